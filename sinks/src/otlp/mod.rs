//! Sink `otlp`: logs, traces, metrics and profiles for an OpenTelemetry receiver.
//!
//! opentelemetry-otlp supplies the variables' names and the defaults, but not the exporters. They
//! take no ready-made metrics (`ResourceMetrics` has no public constructor) and only log a partial
//! success, so lost records could not be counted. This sends opentelemetry-proto's messages with
//! tonic and reqwest instead.

mod answer;
mod attributes;
mod environment;
mod exporter;
mod grpc;
mod http;
mod logs;
mod message;
mod metrics;
mod profiles;
mod request;
mod settings;
mod traces;

use std::sync::Arc;

use gpuwhy_config::otlp::{Otlp, Signal};
use gpuwhy_model::{Body, Event, Loss};

use self::answer::Answer;
use self::environment::Environment;
use self::exporter::Exporter;
use self::message::{Envelope, Items, Part};
use self::request::{MAX_BYTES, Request};
use self::settings::Destination;
use crate::delivery::{Dropped, Encoded, Outcome, Transport};
use crate::metrics::{Limits, Registry};
use crate::{OpenError, Reach};

pub(crate) struct OtlpTransport {
    /// One for each signal that is on, in the order of [`Signal::ALL`].
    exporters: Vec<Exporter>,
    envelope: Envelope,
    registry: Registry,
}

/// Called on the sink's thread, inside its runtime. It does not wait for the peer.
pub(crate) fn open(settings: &Otlp) -> Result<OtlpTransport, OpenError> {
    let env = Environment::PROCESS;
    let wanted = settings::signals(settings, env);
    if wanted.contains(&Signal::Metrics) {
        settings::check_temporality(env);
    }
    let exporters = Signal::ALL
        .into_iter()
        .filter(|signal| wanted.contains(signal))
        .map(|signal| {
            let is_optional = signal == Signal::Profiles && settings.signals.is_none();
            Exporter::new(
                signal,
                Destination::new(settings, signal, env)?,
                is_optional,
            )
        });
    Ok(OtlpTransport {
        exporters: exporters.collect::<Result<_, _>>()?,
        envelope: Envelope::new(settings::resource(settings, env)?),
        registry: Registry::new(Limits::default()),
    })
}

impl OtlpTransport {
    /// Exports nothing of each signal, which the protocol has a receiver accept.
    pub(crate) async fn reach(&mut self) -> Reach {
        let mut taken = Vec::new();
        for exporter in &mut self.exporters {
            let signal = exporter.signal();
            match exporter.export(Vec::new()).await {
                Answer::Accepted | Answer::Partial { .. } => {
                    taken.extend(exporter.is_wanted().then(|| signal.to_string()));
                }
                Answer::TooLarge(detail)
                | Answer::Refused(detail)
                | Answer::Unsupported(detail)
                | Answer::Later { detail, .. } => {
                    return Reach::Silent(format!("{signal}: {detail}"));
                }
            }
        }
        Reach::Answers(format!("the receiver takes {}", taken.join(", ")))
    }

    /// What each exporter sends of a record, with the exporter's index.
    fn parts(&mut self, event: &Arc<Event>) -> Vec<(usize, Part)> {
        let mut parts = Vec::new();
        for (index, exporter) in self.exporters.iter().enumerate() {
            let items = match (exporter.signal(), &event.body) {
                (Signal::Logs, _) => logs::log_record(event).map(|log| Items::Log(log.into())),
                (Signal::Traces, Body::Chain(chain)) => {
                    Some(Items::Spans(traces::spans(event, chain)))
                }
                (Signal::Profiles, Body::Profile(_)) if exporter.is_wanted() => {
                    Some(Items::Profile(event.clone()))
                }
                (Signal::Traces | Signal::Profiles, _) => None,
                (Signal::Metrics, _) => Some(self.registry.points(event))
                    .filter(|points| !points.is_empty())
                    .map(Items::Points),
            };
            if let Some(items) = items {
                let part = Part::new(event.host.clone(), items, parts.is_empty());
                parts.push((index, part));
            }
        }
        parts
    }
}

impl Transport for OtlpTransport {
    /// With the index of its exporter.
    type Request = (usize, Request);

    fn batch(&self) -> usize {
        1000
    }

    fn encode(&mut self, events: &[Arc<Event>]) -> Encoded<Self::Request> {
        let mut by_exporter: Vec<_> = self.exporters.iter().map(|_| Vec::new()).collect();
        let mut dropped = Vec::new();
        for event in events {
            let parts = self.parts(event);
            let largest = parts.iter().map(|(_, part)| part.bytes).max();
            let bytes = largest.unwrap_or(0) + self.envelope.bytes(&event.host);
            if bytes > MAX_BYTES {
                dropped.push(Dropped {
                    records: 1,
                    reason: Loss::Oversized,
                    detail: format!("record {} takes {bytes} bytes, over 4 MiB", event.id),
                });
                continue;
            }
            for (index, part) in parts {
                by_exporter[index].push(part);
            }
        }
        let mut requests = Vec::new();
        for (index, parts) in by_exporter.into_iter().enumerate() {
            for request in Request::pack(parts, &self.envelope) {
                let records = request.records();
                requests.push(((index, request), records));
            }
        }
        Encoded { requests, dropped }
    }

    async fn send(&mut self, (index, request): &mut Self::Request) -> Outcome {
        let (exporter, envelope) = (&mut self.exporters[*index], &self.envelope);
        let signal = exporter.signal();
        let export = async |parts: &[Part]| exporter.export(envelope.encode(parts)).await;
        request.send(signal, export).await
    }
}
