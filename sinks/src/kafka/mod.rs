//! Sink `kafka`: one JSON record a message, through librdkafka's idempotent producer.
//!
//! In an outage the messages stay with the producer, which sends them again under the same sequence
//! numbers, so that the broker can drop duplicates. A retry by the delivery layer only waits again.

mod censor;
mod producer;
mod request;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::kafka::Kafka;
use gpuwhy_model::{Event, Loss, text};
use tokio::time::Instant;

pub use self::censor::Censor;
use self::producer::{Producer, Ticket};
use self::request::Request;
pub use self::settings::Settings;
use crate::delivery::{Dropped, Encoded, Outcome, Retry, Transport};
use crate::{OpenError, Reach};

pub(crate) struct KafkaTransport {
    settings: Settings,
    producer: Producer,
    topic: String,
    timeout: Duration,
    next_ticket: Ticket,
}

/// Called on the sink's thread, inside its runtime. It does not wait for a broker.
pub(crate) fn open(kafka: &Kafka) -> Result<KafkaTransport, OpenError> {
    let settings = Settings::new(kafka)?;
    Ok(KafkaTransport {
        producer: Producer::start(&settings).map_err(OpenError::new)?,
        settings,
        topic: kafka.topic.clone(),
        timeout: kafka.timeout,
        next_ticket: 0,
    })
}

impl KafkaTransport {
    /// Blocks.
    pub(crate) fn reach(&self) -> Reach {
        const LONGEST: Duration = Duration::from_secs(5);
        let topic = &self.topic;
        match self.producer.topics(self.timeout.min(LONGEST)) {
            Ok(topics) if topics.contains(topic) => {
                Reach::Answers(format!("the brokers have the topic {topic}"))
            }
            Ok(_) => Reach::Doubtful(format!("the brokers answer, and list no topic {topic}")),
            Err(reason) => Reach::Silent(reason),
        }
    }

    /// Fails with the reason why some of the request is still unsettled.
    async fn settle(&mut self, request: &mut Request) -> Result<(), String> {
        let deadline = Instant::now() + self.timeout;
        let refused = |code| format!("cannot write to the topic {}: {code}", self.topic);
        while request.remaining() > 0 {
            if request.unreported() == 0 {
                request
                    .start_round(&self.topic, &mut self.next_ticket, |record| {
                        self.producer.produce(record)
                    })
                    .map_err(refused)?;
            }
            request.note(self.producer.reports(request.unreported(), deadline).await);
            if request.unreported() == 0 {
                request.end_round().map_err(refused)?;
            }
            if request.unreported() > 0 || (request.remaining() > 0 && Instant::now() >= deadline) {
                return Err(self.producer.trouble().unwrap_or_else(|| {
                    format!("not acknowledged within {}", text::duration(self.timeout))
                }));
            }
        }
        Ok(())
    }

    /// What the old producer had in flight may arrive twice.
    fn restart(&mut self, request: &mut Request, cause: &str) -> String {
        // Whatever the round's messages failed with, `cause` is behind it.
        let _ = request.end_round();
        match Producer::start(&self.settings) {
            Ok(producer) => {
                self.producer = producer;
                format!("started a new producer after a fatal error: {cause}")
            }
            Err(error) => format!("cannot start a new producer: {error}"),
        }
    }
}

impl Transport for KafkaTransport {
    type Request = Request;

    /// One batch is in flight at a time, so it must be large to make up for the round trip.
    fn batch(&self) -> usize {
        10_000
    }

    fn encode(&mut self, events: &[Arc<Event>]) -> Encoded<Request> {
        let mut request = Request::default();
        let failures = events.iter().filter_map(|event| request.push(event).err());
        let dropped = failures
            .map(|error| Dropped {
                records: 1,
                reason: Loss::Unencodable,
                detail: error.to_string(),
            })
            .collect();
        let records = request.remaining();
        Encoded {
            requests: vec![(request, records)],
            dropped,
        }
    }

    async fn send(&mut self, request: &mut Request) -> Outcome {
        let retry = self.settle(request).await.err().map(|detail| Retry {
            detail: match self.producer.fatal_error() {
                Some(cause) => self.restart(request, &cause),
                None => detail,
            },
            remaining: Some(request.remaining()),
            after: None,
        });
        Outcome {
            dropped: request.take_dropped(),
            retry,
        }
    }
}
