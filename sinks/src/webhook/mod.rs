//! Sink `webhook`: records, a template or a preset, POSTed to one URL.

mod alertmanager;
mod endpoint;
mod pagerduty;
mod payload;
mod slack;
mod wording;

use std::sync::Arc;

use gpuwhy_config::webhook::Webhook;
use gpuwhy_model::{Event, Loss};

use self::endpoint::{Answer, Endpoint};
use self::payload::{Item, Payload};
use crate::delivery::{Dropped, Encoded, Outcome, Retry, Transport};
use crate::{OpenError, Reach};

pub(crate) struct WebhookTransport {
    endpoint: Endpoint,
    payload: Payload,
    max_request_size: usize,
}

/// The items of each body that is still to be sent, the next one last. It starts as one body, and
/// becomes more if the peer finds that too large.
pub(crate) struct Request(Vec<Vec<Item>>);

/// Called on the sink's thread, inside its runtime. It does not wait for the peer.
pub(crate) fn open(settings: &Webhook) -> Result<WebhookTransport, OpenError> {
    let payload = Payload::open(&settings.payload)?;
    Ok(WebhookTransport {
        endpoint: Endpoint::open(settings, &payload)?,
        payload,
        max_request_size: usize::try_from(settings.max_request_size).unwrap_or(usize::MAX),
    })
}

impl WebhookTransport {
    pub(crate) async fn reach(&self) -> Reach {
        self.endpoint.reach().await
    }
}

impl Transport for WebhookTransport {
    type Request = Request;
    /// A restart repeats a batch whole, which for one request a record would page people again.
    fn batch(&self) -> usize {
        if self.payload.is_array() { 500 } else { 1 }
    }

    fn encode(&mut self, events: &[Arc<Event>]) -> Encoded<Request> {
        let (mut bodies, mut dropped) = (Vec::<Vec<Item>>::new(), Vec::new());
        let is_array = self.payload.is_array();
        // An array is its opening bracket, and each item with a comma or the closing bracket.
        let punctuation = usize::from(is_array);
        let capacity = self.max_request_size - punctuation;
        let mut room = 0;
        for event in events {
            let item = match self.payload.item(event, self.endpoint.clock_lag()) {
                Ok(Some(item)) => item,
                Ok(None) => continue,
                Err(detail) => {
                    dropped.push(lose(1, Loss::Unencodable, detail));
                    continue;
                }
            };
            let size = item.len() + punctuation;
            if size > capacity {
                let detail = format!(
                    "a record of {} bytes exceeds `max_request_size`",
                    item.len()
                );
                dropped.push(lose(1, Loss::Oversized, detail));
                continue;
            }
            match bodies.last_mut() {
                Some(body) if is_array && size <= room => body.push(item),
                _ => {
                    bodies.push(vec![item]);
                    room = capacity;
                }
            }
            room -= size;
        }
        let requests = bodies.into_iter().map(|items| {
            let records = items.len();
            (Request(vec![items]), records)
        });
        Encoded {
            requests: requests.collect(),
            dropped,
        }
    }

    async fn send(&mut self, Request(bodies): &mut Request) -> Outcome {
        let mut outcome = Outcome::delivered();
        while let Some(items) = bodies.last_mut() {
            let records = items.len();
            match self.endpoint.post(self.payload.body(items)).await {
                Answer::Accepted => {}
                Answer::TooLarge(_) if records > 1 => {
                    let first_half = items.drain(..records / 2).collect();
                    bodies.push(first_half);
                    continue;
                }
                Answer::TooLarge(detail) => outcome.dropped.push(lose(1, Loss::Oversized, detail)),
                Answer::Refused(detail) => {
                    outcome.dropped.push(lose(records, Loss::Rejected, detail));
                }
                Answer::Later(after, detail) => {
                    outcome.retry = Some(Retry {
                        remaining: Some(bodies.iter().map(Vec::len).sum()),
                        after,
                        detail,
                    });
                    break;
                }
            }
            bodies.pop();
        }
        outcome
    }
}

fn lose(records: usize, reason: Loss, detail: String) -> Dropped {
    Dropped {
        records,
        reason,
        detail,
    }
}
