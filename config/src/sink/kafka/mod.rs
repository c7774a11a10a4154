//! `type = "kafka"`

mod names;
mod options;
mod source;

use std::time::Duration;

use serde::Deserialize;

pub use self::options::Options;
pub use self::source::Consumer;
use crate::{Secret, Tls, value};

/// One JSON record a message, keyed by its job or else its host.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Kafka {
    /// The brokers to ask for the rest of the cluster, as `host` or `host:port`.
    #[serde(deserialize_with = "names::brokers")]
    pub brokers: Vec<String>,
    #[serde(deserialize_with = "names::topic")]
    pub topic: String,
    #[serde(default)]
    pub compression: Compression,
    /// Turns TLS on, even when it is empty.
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    /// How long a broker may take to connect or to answer.
    #[serde(default = "timeout", deserialize_with = "value::at_least_ms::<100, _>")]
    pub timeout: Duration,
    /// Passed to librdkafka. They override what the other keys set.
    #[serde(default)]
    pub options: Options,
}

fn timeout() -> Duration {
    Duration::from_secs(10)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    /// Cheap on a host whose CPUs belong to its jobs, and known to every broker.
    #[default]
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Sasl {
    pub mechanism: Mechanism,
    /// A secret as well, since hosted clusters put an API key here.
    pub username: Secret,
    pub password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SinkSettings;
    use crate::samples::{mistakes, with};

    const SINK: &str = "[sinks.k]\ntype = 'kafka'\ninputs = ['host']";
    const WHERE: &str = "brokers = ['a:1']\ntopic = 't'";

    fn kafka(keys: &str) -> Kafka {
        let mut config = with(&format!("{SINK}\n{WHERE}\n{keys}")).unwrap();
        match config.sinks.remove(0).settings {
            SinkSettings::Kafka(kafka) => *kafka,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn brokers_and_a_topic_are_all_that_is_needed() {
        let plain = kafka("");
        assert_eq!(
            (plain.compression, plain.tls, plain.sasl),
            (Compression::Lz4, None, None)
        );
        assert_eq!(kafka("tls = {}").tls, Some(Tls::default()));
        assert!(mistakes(SINK).contains("sinks.k.brokers: this key is required"));
    }

    #[test]
    fn a_broker_is_a_host_with_or_without_a_port() {
        let problems = |list| mistakes(&format!("{SINK}\nbrokers = {list}\ntopic = 't'"));
        assert_eq!(problems("['a', 'a-1.b_c:9', '[::1]', '[::1]:9']"), "");
        for list in [
            "[]",
            "['']",
            "['a:1,b:1']",
            "['a:0']",
            "['a:65536']",
            "['::1']",
            "['ssl://a:1']",
            "['me:hunter2@a:1']",
        ] {
            let problems = problems(list);
            assert!(problems.starts_with("a.toml:4: sinks.k.brokers"), "{list}");
            assert!(!problems.contains("hunter2"), "{problems}");
        }
    }

    #[test]
    fn a_topic_that_kafka_would_refuse_is_a_mistake() {
        for topic in ["", "..", "a b", "é", &"a".repeat(250)] {
            let problems = mistakes(&format!("{SINK}\nbrokers = ['a']\ntopic = '{topic}'"));
            assert!(problems.starts_with("a.toml:5: sinks.k.topic"), "{topic}");
        }
    }

    #[test]
    fn options_are_dotted_with_or_without_quotes_and_get_their_main_names() {
        let keys = "options = { 'client.id' = 'me', linger.ms = 0.5, batch.size = 9, socket = { 'nagle.disable' = true } }";
        let options = kafka(keys).options;
        let options: Vec<_> = options
            .iter()
            .map(|(name, value)| format!("{name}={}", value.reveal().unwrap()))
            .collect();
        assert_eq!(
            options,
            [
                "batch.size=9",
                "client.id=me",
                "queue.buffering.max.ms=0.5",
                "socket.nagle.disable=true"
            ]
        );
    }

    #[test]
    fn a_bad_option_is_named_without_its_value() {
        for (option, problem) in [
            ("lingering.ms = 1", "librdkafka has no such option"),
            ("acks = 'hunter2'", "librdkafka does not take this value"),
            ("batch.size = 0", "librdkafka does not take this value"),
            ("transactional.id = 'hunter2'", "this option would keep"),
            ("debug = ['hunter2']", "expected a string, a number"),
            ("'linger.ms' = 1, linger.ms = 2", "is set twice"),
        ] {
            let problems = mistakes(&format!("{SINK}\n{WHERE}\noptions = {{ {option} }}"));
            assert!(
                problems.starts_with("a.toml:6: sinks.k.options.")
                    && problems.contains(problem)
                    && !problems.contains("hunter2"),
                "{problems}"
            );
        }
    }

    #[test]
    fn debug_output_holds_no_secret() {
        let kafka = kafka(
            "sasl = { mechanism = 'PLAIN', username = 'hunter2', password = 'hunter2' }\noptions.ssl.key.password = 'hunter2'\noptions.ssl.keystore.password = 27182818",
        );
        let shown = format!("{kafka:?}");
        assert!(!shown.contains("hunter2") && !shown.contains("27182818"));
    }
}
