//! The config of the sink or the source, in librdkafka's terms.

use std::collections::BTreeMap;
use std::path::Path;

use gpuwhy_config::Tls;
use gpuwhy_config::kafka::{Compression, Consumer, Kafka, Mechanism};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use super::censor::Censor;
use crate::{OpenError, http};

/// Under librdkafka's main names, as the config's options are, so that those replace these.
type Properties = BTreeMap<String, String>;

pub struct Settings {
    client: ClientConfig,
    pub censor: Censor,
}

impl Settings {
    pub(super) fn new(kafka: &Kafka) -> Result<Self, OpenError> {
        Self::with(kafka, of_producer(kafka))
    }

    pub fn of_consumer(keys: &Consumer) -> Result<Self, OpenError> {
        let kafka = keys.connection();
        let session = keys.timeout.as_millis().min(300_000);
        let own = properties([
            ("group.id", &keys.group),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
            ("session.timeout.ms", &session.to_string()),
            ("heartbeat.interval.ms", &(session / 10).to_string()),
            ("fetch.wait.max.ms", "100"),
            // At a backlog, these bound the memory and keep the queue from running dry.
            ("queued.max.messages.kbytes", "16384"),
            ("fetch.queue.backoff.ms", "20"),
            // For a topic that is made after the analyser has started.
            ("topic.metadata.refresh.interval.ms", "10000"),
        ]);
        Self::with(&kafka, own)
    }

    /// It connects in the background.
    pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
    ) -> Result<T, String> {
        self.client
            .create_with_context(context)
            .map_err(|error| match error {
                // The error's own wording quotes the value.
                KafkaError::ClientConfig(_, _, name, _) => {
                    format!("librdkafka does not take the value of `{name}`")
                }
                other => self.censor.clean(&other.to_string()),
            })
    }

    /// Whether librdkafka takes these settings and their files. It asks no broker.
    pub fn vet(&self) -> Result<(), OpenError> {
        let mut client = self.client.clone();
        client
            .remove("metadata.broker.list")
            .set_log_level(RDKafkaLogLevel::Emerg);
        let censor = self.censor.clone();
        super::Producer::start(&Self { client, censor })
            .map(drop)
            .map_err(OpenError::new)
    }

    fn with(kafka: &Kafka, mut properties: Properties) -> Result<Self, OpenError> {
        properties.append(&mut of_any_client(kafka));
        let mut censor = Censor::default();
        if let Some(sasl) = &kafka.sasl {
            let mechanism = match sasl.mechanism {
                Mechanism::Plain => "PLAIN",
                Mechanism::ScramSha256 => "SCRAM-SHA-256",
                Mechanism::ScramSha512 => "SCRAM-SHA-512",
            };
            properties.insert("sasl.mechanisms".into(), mechanism.into());
        }
        if let Some(tls) = &kafka.tls {
            add_files(&mut properties, tls)?;
        }
        let login = kafka.sasl.iter().flat_map(|sasl| {
            [
                ("sasl.username", &sasl.username),
                ("sasl.password", &sasl.password),
            ]
        });
        for (name, value) in login.chain(kafka.options.iter()) {
            let value = value.reveal()?;
            censor.add(name, &value);
            properties.insert(name.to_owned(), value);
        }
        if !properties.contains_key("ssl.ca.pem") {
            let location = properties.entry("ssl.ca.location".into());
            location.or_insert_with(system_authorities);
        }
        let level = match properties.contains_key("debug") {
            true => RDKafkaLogLevel::Debug,
            false => RDKafkaLogLevel::Info,
        };
        let mut client = ClientConfig::from_iter(properties);
        client.set_log_level(level);
        Ok(Self { client, censor })
    }
}

fn properties<const N: usize>(pairs: [(&str, &str); N]) -> Properties {
    pairs
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}

/// In the range that all three of librdkafka's timeouts take.
fn timeout(kafka: &Kafka) -> String {
    kafka.timeout.as_millis().clamp(1000, 300_000).to_string()
}

fn of_any_client(kafka: &Kafka) -> Properties {
    let protocol = match (&kafka.sasl, &kafka.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    properties([
        ("metadata.broker.list", &kafka.brokers.join(",")),
        ("client.id", "gpuwhy"),
        ("security.protocol", protocol),
        ("socket.timeout.ms", &timeout(kafka)),
        ("socket.connection.setup.timeout.ms", &timeout(kafka)),
        // So that the log's first complaint about a missing topic says that it is missing.
        ("topic.metadata.propagation.max.ms", "5000"),
    ])
}

fn of_producer(kafka: &Kafka) -> Properties {
    let codec = match kafka.compression {
        Compression::None => "none",
        Compression::Gzip => "gzip",
        Compression::Snappy => "snappy",
        Compression::Lz4 => "lz4",
        Compression::Zstd => "zstd",
    };
    properties([
        ("compression.codec", codec),
        ("enable.idempotence", "true"),
        ("request.required.acks", "all"),
        // A message that librdkafka gave up on would be sent again under a new sequence number, and
        // the broker could not tell it for a duplicate.
        ("message.timeout.ms", "0"),
        ("request.timeout.ms", &timeout(kafka)),
        // A key goes to the partition that Java clients would choose.
        ("partitioner", "murmur2_random"),
        // Batches come whole from the delivery layer: this only spans the time to hand one over.
        ("queue.buffering.max.ms", "5"),
    ])
}

fn add_files(properties: &mut Properties, tls: &Tls) -> Result<(), OpenError> {
    for (name, file) in [
        ("ssl.ca.location", &tls.ca_file),
        ("ssl.certificate.location", &tls.cert_file),
        ("ssl.key.location", &tls.key_file),
    ] {
        if let Some(file) = file {
            // OpenSSL's error would not say which file.
            http::read(file)?;
            // `./` keeps a file named `probe` from being taken for the keyword.
            let path = Path::new(".").join(file);
            properties.insert(name.into(), path.to_string_lossy().into_owned());
        }
    }
    Ok(())
}

/// The OpenSSL that is built in knows nothing of this system's paths. With `probe`, librdkafka
/// tries those of the common distributions. The variables are those that the other sinks heed.
fn system_authorities() -> String {
    ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|path| !path.is_empty()))
        .unwrap_or_else(|| "probe".to_owned())
}
