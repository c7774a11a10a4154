//! `[transforms.NAME]`: what is made of events.

mod filter;
mod memory;
mod straggler;
mod symbolize;

use std::time::Duration;

use serde::Deserialize;

pub use self::filter::{Conditions, Filter};
pub use self::memory::Memory;
pub use self::straggler::Straggler;
pub use self::symbolize::Symbolize;
use crate::read::Table;
use crate::value;

#[derive(Clone, Debug, PartialEq)]
pub struct Transform {
    pub name: String,
    /// The sources and transforms that feed it.
    pub inputs: Vec<String>,
    pub settings: TransformSettings,
}

impl Transform {
    pub(crate) fn read(name: &str, table: &mut Table<'_>) -> Option<Self> {
        let inputs = table.required("inputs");
        let settings = table.settings();
        Some(Self {
            name: name.to_owned(),
            inputs: inputs?,
            settings: settings?,
        })
    }
}

/// A transform's `type`, with the keys of that type.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TransformSettings {
    Correlate(Correlate),
    Filter(Box<Filter>),
    Memory(Memory),
    Straggler(Straggler),
    Symbolize(Symbolize),
}

/// Finds jobs that are slow, stuck or dead, and follows them to a cause.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Correlate {
    /// A job is judged from this step on.
    #[serde(deserialize_with = "value::count_from::<10, _>")]
    pub warmup_steps: u32,
    /// Steps this many times as long as the baseline are a slowdown.
    #[serde(deserialize_with = "value::ratio")]
    pub slowdown_ratio: f64,
    /// How long a slowdown must last.
    #[serde(deserialize_with = "value::at_least_ms::<200, _>")]
    pub slowdown_after: Duration,
    /// The shortest silence that is a stall.
    #[serde(deserialize_with = "value::at_least_ms::<200, _>")]
    pub stall_after: Duration,
    /// A slowdown that lasts this long through the job's own doing is closed, and becomes the baseline.
    #[serde(deserialize_with = "value::positive_duration")]
    pub rebaseline_after: Duration,
    /// Less lost time than this is never an incident, nor a spike.
    #[serde(deserialize_with = "value::at_least_ms::<10, _>")]
    pub min_lost: Duration,
    /// Spikes that are at most this far apart are one incident.
    #[serde(deserialize_with = "value::positive_duration")]
    pub repeat_within: Duration,
    /// How long a job must have left its GPU idle to be starved.
    #[serde(deserialize_with = "value::at_least_ms::<1500, _>")]
    pub starved_after: Duration,
    /// In that time, how many times as long the GPU must have been idle as busy.
    #[serde(deserialize_with = "value::ratio")]
    pub starved_ratio: f64,
    /// A stall or a call that lasts this long is a hang.
    #[serde(deserialize_with = "value::positive_duration")]
    pub hang_after: Duration,
    /// A phase that a job has announced excuses it for at most this long.
    #[serde(deserialize_with = "value::positive_duration")]
    pub longest_phase: Duration,
}

impl Default for Correlate {
    fn default() -> Self {
        Self {
            warmup_steps: 50,
            slowdown_ratio: 1.5,
            slowdown_after: Duration::from_secs(1),
            stall_after: Duration::from_millis(1500),
            rebaseline_after: Duration::from_secs(120),
            min_lost: Duration::from_millis(100),
            repeat_within: Duration::from_secs(60),
            starved_after: Duration::from_secs(30),
            starved_ratio: 1.5,
            hang_after: Duration::from_secs(60),
            longest_phase: Duration::from_secs(30 * 60),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{mistakes, with};

    const WHY: &str = "[transforms.why]\ntype = 'correlate'\ninputs = ['host']";

    #[test]
    fn limits_are_inclusive_and_a_ratio_can_be_whole() {
        let config = with(&format!(
            "{WHY}\nwarmup_steps = 10\nslowdown_ratio = 2\nstall_after = '200ms'"
        ));
        assert_eq!(
            config.unwrap().transforms[0].settings,
            TransformSettings::Correlate(Correlate {
                warmup_steps: 10,
                slowdown_ratio: 2.0,
                stall_after: Duration::from_millis(200),
                ..Correlate::default()
            })
        );
    }

    #[test]
    fn values_out_of_range_say_what_the_range_is() {
        for (key, value, problem) in [
            ("warmup_steps", "9", "`9` is too small; the least is 10"),
            (
                "warmup_steps",
                "5_000_000_000",
                "`5000000000` is too large; the most is 4294967295",
            ),
            (
                "warmup_steps",
                "99999999999999999999",
                "this number is too large",
            ),
            (
                "warmup_steps",
                "50.5",
                "expected a whole number, found a decimal number",
            ),
            (
                "slowdown_ratio",
                "1.0",
                "`1` must be a finite number above 1",
            ),
            (
                "slowdown_ratio",
                "nan",
                "`NaN` must be a finite number above 1",
            ),
            (
                "slowdown_ratio",
                "inf",
                "`inf` must be a finite number above 1",
            ),
            (
                "slowdown_after",
                "'199ms'",
                "`199ms` is too short; the least is 200ms",
            ),
            (
                "hang_after",
                "'0s'",
                "`0s` is too short; it must be above zero",
            ),
            (
                "hang_after",
                "00:01:00",
                "expected a duration such as \"5s\", found a date or time",
            ),
        ] {
            assert_eq!(
                mistakes(&format!("{WHY}\n{key} = {value}")),
                format!("a.toml:4: transforms.why.{key}: {problem}")
            );
        }
    }

    #[test]
    fn inputs_are_a_required_list() {
        for (line, message) in [
            ("", "a.toml:1: transforms.t.inputs: this key is required"),
            (
                "input = ['host']",
                "a.toml:3: transforms.t.input: unknown key; did you mean `inputs`?",
            ),
            (
                "inputs = 'host'",
                r#"a.toml:3: transforms.t.inputs: expected a list, as in ["a", "b"], found a quoted string"#,
            ),
        ] {
            assert_eq!(
                mistakes(&format!("[transforms.t]\ntype = 'correlate'\n{line}")),
                message
            );
        }
    }
}
