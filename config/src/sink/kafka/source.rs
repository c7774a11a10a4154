//! The source `type = "kafka"`, which reaches its brokers as the sink does.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Compression, Kafka, Options, Sasl, names, timeout};
use crate::Tls;
use crate::value::{self, Size};

/// Records that other daemons have sent.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Consumer {
    #[serde(deserialize_with = "names::brokers")]
    pub brokers: Vec<String>,
    #[serde(deserialize_with = "names::topic")]
    pub topic: String,
    /// The daemons of one group share the topic's partitions.
    #[serde(default = "default_group", deserialize_with = "group")]
    pub group: String,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    /// How long a broker may take to answer, and a silent member of the group keeps its partitions.
    #[serde(
        default = "timeout",
        deserialize_with = "value::at_least_ms::<1000, _>"
    )]
    pub timeout: Duration,
    /// A larger one is counted and skipped.
    #[serde(default = "default_size", deserialize_with = "size")]
    pub max_message_size: u64,
    #[serde(default, deserialize_with = "options")]
    pub options: Options,
}

impl Consumer {
    /// The keys that it has in common with a sink.
    pub fn connection(&self) -> Kafka {
        Kafka {
            brokers: self.brokers.clone(),
            topic: self.topic.clone(),
            compression: Compression::default(),
            tls: self.tls.clone(),
            sasl: self.sasl.clone(),
            timeout: self.timeout,
            options: self.options.clone(),
        }
    }
}

fn default_group() -> String {
    "gpuwhy".into()
}

fn group<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Some(String::deserialize(input)?)
        .filter(|it| (1..=249).contains(&it.len()) && !it.contains(char::is_control))
        .ok_or_else(|| {
            D::Error::custom("a group's name is 1 to 249 bytes, with no control character")
        })
}

fn default_size() -> u64 {
    1 << 20
}

fn size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    Ok(Size::<1024>::deserialize(input)?.0)
}

fn options<'de, D: Deserializer<'de>>(input: D) -> Result<Options, D::Error> {
    let options = Options::deserialize(input)?;
    if options.iter().any(|(name, _)| name == "enable.auto.commit") {
        let problem =
            "`enable.auto.commit` cannot be set, since offsets are committed after processing";
        return Err(D::Error::custom(problem));
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use crate::samples::mistakes;

    #[test]
    fn brokers_and_a_topic_are_enough_and_bad_values_are_named() {
        let source = "[sources.k]\ntype = 'kafka'\nbrokers = ['a']\ntopic = 't'";
        assert_eq!(mistakes(source), "");
        for key in [
            "group = ''",
            "max_message_size = '1B'",
            "options = { 'enable.auto.commit' = true }",
            "compression = 'lz4'",
        ] {
            let (found, name) = (mistakes(&format!("{source}\n{key}")), key.split(' ').next());
            let place = format!("a.toml:5: sources.k.{}: ", name.unwrap());
            assert!(found.starts_with(&place), "{found}");
        }
    }
}
