//! Wording for people: figures, and text that came from a job.

use std::borrow::Cow;
use std::time::Duration;

/// Spells out the characters that could move a terminal's cursor, restyle it or reorder its text.
pub fn printable(text: &str) -> Cow<'_, str> {
    fn unsafe_to_print(c: char) -> bool {
        c.is_control()
            || matches!(c, '\u{061c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
    if !text.chars().any(unsafe_to_print) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if unsafe_to_print(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    Cow::Owned(out)
}

/// Printable, and at most `limit` bytes long, so at most as many characters however a peer counts.
pub fn clip(text: &str, limit: usize) -> String {
    let text = printable(text);
    if text.len() <= limit {
        return text.into_owned();
    }
    let end = text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// A duration to two or three digits, in the unit that suits it: `850 µs`, `9.1 ms`, `47 ms`, `3.1 s`.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (value, unit) = match seconds {
        ..0.000_999_5 => (seconds * 1e6, "µs"),
        ..0.999_5 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    let decimals = usize::from(value < 9.95);
    format!("{value:.decimals$} {unit}")
}

pub fn millis(ms: u64) -> String {
    match ms {
        0 => "0 ms".to_owned(),
        _ => duration(Duration::from_millis(ms)),
    }
}

/// As in `1 incident` and `2 incidents`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// As in `SIGBUS`.
pub fn signal(number: u8) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    match NAMES.get(usize::from(number).wrapping_sub(1)) {
        Some(name) => format!("SIG{name}"),
        None if number == 31 => "SIGSYS".to_owned(),
        None => format!("signal {number}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_overrides_are_spelled_out() {
        assert_eq!(
            printable("\x1b[2J\n\u{9b}\u{202e}é"),
            r"\u{1b}[2J\n\u{9b}\u{202e}é"
        );
    }

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!(clip("ééé", 6), "ééé");
        assert_eq!(clip("éééé", 6), "é…");
    }

    #[test]
    fn durations_take_the_unit_that_suits_them() {
        let shown = [850, 9_140, 47_000, 999_900, 3_100_000, 600_000_000]
            .map(|micros| duration(Duration::from_micros(micros)));
        assert_eq!(
            shown,
            ["850 µs", "9.1 ms", "47 ms", "1.0 s", "3.1 s", "10 min"]
        );
    }
}
