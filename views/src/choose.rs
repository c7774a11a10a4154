//! From what a user has typed to a time or an incident.

use anyhow::{Context, bail};
use gpuwhy_model::Timestamp;
use gpuwhy_model::text::clip;
use gpuwhy_store::{Incident, Reader};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// How long ago, or a time. One without a zone is in UTC, as all that gpuwhy prints is.
pub fn parse_time(text: &str) -> anyhow::Result<Timestamp> {
    let ago = gpuwhy_config::parse_age(text).ok();
    let ago = ago.map(|it| Timestamp::now().checked_sub(it).unwrap_or(Timestamp::MIN));
    let in_utc = || {
        TimeZone::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let time = ago.or_else(|| text.parse().ok()).or_else(in_utc);
    // Years before 0 would not sort as text.
    (time.map(|it| it.max(Timestamp::UNIX_EPOCH)))
        .context("give how long ago, such as 30m or 2d, or a time, such as 2026-01-31T12:00:00Z")
}

/// By its id, or the start of that.
pub fn find_incident(reader: &Reader, id: &str) -> anyhow::Result<Incident> {
    let (mut found, shown) = (reader.incidents_named(id)?, clip(id, 64));
    match found.pop() {
        Some(only) if found.is_empty() => Ok(only),
        Some(_) => bail!("more than one incident's id starts with `{shown}`: give more of it"),
        None => bail!("no incident's id starts with `{shown}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_age_or_a_moment() {
        let parsed = |text| parse_time(text).map(|it| it.to_string()).ok();
        for text in [
            "2026-01-31T02:00:00+02:00",
            "2026-01-31 00:00",
            "2026-01-31",
        ] {
            assert_eq!(parsed(text).unwrap(), "2026-01-31T00:00:00Z");
        }
        assert_eq!((parsed("yesterday"), parsed("5")), (None, None));
        let age = Timestamp::now().duration_since(parse_time("2d").unwrap());
        assert!((47..=48).contains(&age.as_hours()));
    }
}
