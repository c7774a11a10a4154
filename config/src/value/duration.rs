//! `500ms`, `1.5s`, `1m30s`.

use std::time::Duration;

use serde::Deserializer;

use super::{ValueError, quantity};

const DAY: Duration = Duration::from_hours(24);

/// Reads a duration of up to 30 days, which is far from any overflow. It may be zero, but must have a unit.
pub fn parse_duration(text: &str) -> Result<Duration, ValueError> {
    parse(text, 30)
}

/// The same for the age of a record, of up to ten years.
pub fn parse_age(text: &str) -> Result<Duration, ValueError> {
    parse(text, 3650)
}

fn parse(text: &str, most_days: u32) -> Result<Duration, ValueError> {
    let text = text.trim();
    let refuse = |problem: &str| Err(ValueError::new(text, problem));
    if text.len() < 16
        && text
            .parse::<f64>()
            .is_ok_and(|number| number.is_finite() && number >= 0.0)
    {
        return refuse(r#"has no unit; write, for example, "5s" or "5ms""#);
    }
    match sum_of_terms(text) {
        // So that `1M` is not taken for `1m`.
        Ok(sum) if text.contains('M') && sum > DAY * 30 => {
            refuse("is not taken, since `M` is months, and `m` minutes; for days, write `d`")
        }
        Ok(duration) if duration <= DAY * most_days => Ok(duration),
        Ok(_) => refuse(&format!("is longer than the limit of {most_days} days")),
        Err(humantime::DurationError::NumberOverflow) => refuse(&format!(
            "is longer than {most_days} days, or finer than 1ns"
        )),
        Err(_) => refuse(
            r#"is not a duration; write it like "500ms", "1.5s" or "1m30s" (units: us, ms, s, m, h, d)"#,
        ),
    }
}

/// humantime can add the terms itself, but panics on a sum just past `Duration::MAX`.
fn sum_of_terms(mut text: &str) -> Result<Duration, humantime::DurationError> {
    let mut sum = Duration::ZERO;
    loop {
        let from_unit = text.trim_start_matches(|c: char| !c.is_alphabetic());
        let rest = from_unit.trim_start_matches(char::is_alphabetic);
        sum = sum.saturating_add(humantime::parse_duration(&text[..text.len() - rest.len()])?);
        if rest.is_empty() {
            return Ok(sum);
        }
        text = rest;
    }
}

fn at_least<'de, D: Deserializer<'de>>(
    input: D,
    least: Duration,
    problem: &str,
) -> Result<Duration, D::Error> {
    quantity(input, r#"a duration such as "5s""#, |text| {
        Some(parse_duration(text)?)
            .filter(|&duration| duration >= least)
            .ok_or_else(|| ValueError::new(text, problem))
    })
}

pub(crate) fn at_least_ms<'de, const MS: u64, D: Deserializer<'de>>(
    input: D,
) -> Result<Duration, D::Error> {
    at_least(
        input,
        Duration::from_millis(MS),
        &format!("is too short; the least is {MS}ms"),
    )
}

pub(crate) fn positive_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    at_least(
        input,
        Duration::from_nanos(1),
        "is too short; it must be above zero",
    )
}

pub(crate) fn age<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    quantity(input, r#"a duration such as "7d""#, |text| {
        Some(parse_age(text)?)
            .filter(|it| !it.is_zero())
            .ok_or_else(|| ValueError::new(text, "is too short; it must be above zero"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_combine_and_take_fractions() {
        for (text, ms) in [
            ("500ms", 500),
            ("1m30s", 90_000),
            ("1m 30s", 90_000),
            ("1.5s", 1500),
            (" 2 min ", 120_000),
            ("0s", 0),
            ("30d", 2_592_000_000),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_millis(ms)),
                "{text}"
            );
        }
    }

    #[test]
    fn a_bare_number_is_shown_with_a_unit() {
        assert_eq!(
            parse_duration("5").unwrap_err().to_string(),
            r#"`5` has no unit; write, for example, "5s" or "5ms""#
        );
    }

    #[test]
    fn nonsense_and_huge_values_are_refused() {
        for text in [
            "",
            "0",
            "-1s",
            "1,5s",
            "1m30",
            "soon",
            "inf",
            "1M",
            "31d",
            "99999999999999999999s",
            "18446744073709551615s 1000000000ns",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
