//! From a message to an event.

use std::sync::Arc;

use gpuwhy_model::{Body, Event, Id, Kind, Labels, Loss, Mono, SCHEMA, Timestamp};
use serde::Deserialize;
use serde::de::IntoDeserializer;

#[derive(Deserialize)]
struct Record {
    schema: u32,
    id: Id,
    time: Timestamp,
    host: Arc<str>,
    #[serde(default)]
    labels: Labels,
    #[serde(flatten)]
    body: Body,
}

#[derive(Deserialize)]
struct Head {
    kind: String,
}

/// An analyser keeps one for each rank. Ours are under 1 KiB, besides the site's labels.
const LARGEST_HEALTH: usize = 16 << 10;

/// `None` for a record of a kind that this version does not know.
pub(super) fn read(bytes: &[u8], most: u64, at: Mono) -> Result<Option<Event>, Loss> {
    if bytes.len() as u64 > most {
        return Err(Loss::Oversized);
    }
    let Ok(record) = serde_json::from_slice::<Record>(bytes) else {
        let head: Head = serde_json::from_slice(bytes).map_err(|_| Loss::Malformed)?;
        let kind: Result<_, serde_json::Error> = Kind::deserialize(head.kind.into_deserializer());
        return kind.map_or(Ok(None), |_| Err(Loss::Malformed));
    };
    match record.body {
        _ if record.schema != SCHEMA => return Err(Loss::Malformed),
        Body::JobHealth(_) if bytes.len() > LARGEST_HEALTH => return Err(Loss::Oversized),
        _ => {}
    }
    let event = Event {
        id: record.id,
        at,
        time: record.time,
        host: record.host,
        labels: record.labels,
        body: record.body,
    };
    // What is only for transforms is never sent, so it is no kind of record either.
    Ok(event.kind().map(|_| event))
}
