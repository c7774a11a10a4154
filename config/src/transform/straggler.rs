//! `type = "straggler"`

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

use crate::value;

/// Compares the ranks of each job, and names the one that the others wait for.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Straggler {
    /// In each second, a late rank spends at least this much longer than its peers on not waiting.
    #[serde(deserialize_with = "part_of_a_second")]
    pub min_late: Duration,
    /// And this many standard deviations, as the median absolute deviation estimates them.
    #[serde(deserialize_with = "value::ratio")]
    pub deviations: f64,
    /// For how long it must have been late.
    #[serde(deserialize_with = "value::at_least_ms::<2000, _>")]
    pub late_after: Duration,
    /// For how long it must then be less than half as late.
    #[serde(deserialize_with = "value::at_least_ms::<1000, _>")]
    pub recover_after: Duration,
    /// A rank that has sent nothing for this long, while others have, is missing.
    #[serde(deserialize_with = "value::at_least_ms::<3000, _>")]
    pub missing_after: Duration,
}

impl Default for Straggler {
    fn default() -> Self {
        Self {
            min_late: Duration::from_millis(200),
            deviations: 3.0,
            late_after: Duration::from_secs(3),
            recover_after: Duration::from_secs(5),
            missing_after: Duration::from_secs(10),
        }
    }
}

fn part_of_a_second<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Some(value::at_least_ms::<10, _>(input)?)
        .filter(|&it| it < Duration::from_secs(1))
        .ok_or_else(|| D::Error::custom("this is a part of each second, so it must be under 1s"))
}

#[cfg(test)]
mod tests {
    use crate::samples::mistakes;

    #[test]
    fn a_floor_that_no_rank_could_pass_is_a_mistake() {
        assert_eq!(
            mistakes("[transforms.t]\ntype = 'straggler'\ninputs = ['host']\nmin_late = '1s'"),
            "a.toml:4: transforms.t.min_late: this is a part of each second, so it must be under 1s"
        );
    }
}
