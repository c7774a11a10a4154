//! From a message to an event.

use gpuwhy_model::{Body, Event, Kind, Loss, Mono, Published, SCHEMA};
use serde::Deserialize;
use serde::de::IntoDeserializer;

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
    let Ok(record) = serde_json::from_slice::<Published>(bytes) else {
        let head: Head = serde_json::from_slice(bytes).map_err(|_| Loss::Malformed)?;
        let kind: Result<_, serde_json::Error> = Kind::deserialize(head.kind.into_deserializer());
        return kind.map_or(Ok(None), |_| Err(Loss::Malformed));
    };
    match record.body {
        _ if record.schema != SCHEMA => Err(Loss::Malformed),
        Body::JobHealth(_) if bytes.len() > LARGEST_HEALTH => Err(Loss::Oversized),
        _ => Ok(record.into_event(at)),
    }
}
