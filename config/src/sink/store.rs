//! `type = "store"`

use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuwhy_model::Kind;
use serde::{Deserialize, Deserializer};

use crate::value::{self, Size};
use crate::{Config, Sink, SinkSettings, SourceSettings};

/// The host's history, in SQLite.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Store {
    /// Made if it is missing. A relative path starts at the working directory.
    #[serde(deserialize_with = "value::file_path")]
    pub path: PathBuf,
    /// Older records are deleted.
    #[serde(default = "Store::max_age", deserialize_with = "value::age")]
    pub max_age: Duration,
    /// In bytes, with the log. Records are merged and deleted sooner to stay within it.
    #[serde(default = "Store::max_size", deserialize_with = "max_size")]
    pub max_size: u64,
    /// Older records, other than chains, are merged into one for some minutes.
    #[serde(default = "Store::merge_after", deserialize_with = "value::age")]
    pub merge_after: Duration,
}

impl Store {
    /// Where the packaged config has it, and the commands look for it.
    pub const DEFAULT_PATH: &str = "/var/lib/gpuwhy/history.db";

    /// With the default limits.
    pub fn at(path: PathBuf) -> Self {
        Self {
            path,
            max_age: Self::max_age(),
            max_size: Self::max_size(),
            merge_after: Self::merge_after(),
        }
    }

    /// One that keeps all that it is given, as it is.
    pub fn unlimited(path: PathBuf) -> Self {
        Self {
            path,
            max_age: Duration::MAX,
            max_size: u64::MAX,
            merge_after: Duration::MAX,
        }
    }

    fn max_age() -> Duration {
        Duration::from_hours(7 * 24)
    }

    fn max_size() -> u64 {
        1 << 30
    }

    fn merge_after() -> Duration {
        Duration::from_hours(2)
    }
}

impl Config {
    /// The default pipeline, with one sink that keeps every record; or the chains, and what shows who was traced when.
    pub fn storing_all(path: &Path, only_chains: bool) -> Self {
        let mut config = Self::default();
        // These reach it through `symbolize`, which names their stacks.
        let is_raw = |it: &SourceSettings| {
            matches!(it, SourceSettings::Cuda(_) | SourceSettings::Scheduler(_))
        };
        let sources = config.sources.iter().filter(|it| !is_raw(&it.settings));
        let inputs =
            (sources.map(|it| &it.name)).chain(config.transforms.iter().map(|it| &it.name));
        let settings = SinkSettings::Store(Store::unlimited(path.into()));
        let kinds = only_chains.then(|| vec![Kind::Chain, Kind::JobHealth, Kind::Host]);
        config.sinks = vec![Sink::implicit(
            "store".into(),
            inputs.cloned().collect(),
            kinds,
            settings,
        )];
        config
    }
}

fn max_size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    Size::<{ 1 << 20 }>::deserialize(input).map(|Size(bytes)| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{mistakes, settings};

    #[test]
    fn only_the_path_is_needed_and_no_other_sink_may_have_it() {
        assert_eq!(settings("path = 'a'", &[]), Ok(Store::at("a".into())));
        let sink = |name, kind| {
            format!("[sinks.{name}]\ntype = '{kind}'\ninputs = ['host']\npath = 'a'\n")
        };
        let found = mistakes(&(sink("f", "file") + &sink("s", "store")));
        assert!(
            found.contains("sinks.s.path: sink `f` already writes"),
            "{found}"
        );
    }
}
