//! A record as one line of JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use gpuwhy_model::Event;
use gpuwhy_model::text::printable;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

pub(crate) fn line(event: &Event, out: &mut Vec<u8>) -> io::Result<()> {
    write_json(&event.record(), out)
}

/// One line, which is safe to show in a terminal.
pub fn write_json(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, TerminalSafe))?;
    out.write_all(b"\n")
}

/// JSON lets DEL, C1 controls and direction overrides stand as they are. Files get them escaped
/// too, since people `tail` those, and some readers split lines at U+0085 and U+2028.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) || matches!(printable(text), Cow::Borrowed(_)) {
            return out.write_all(text.as_bytes());
        }
        for one in text.split_inclusive(|_| true) {
            if printable(one) == one {
                out.write_all(one.as_bytes())?;
            } else {
                one.encode_utf16()
                    .try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples;

    #[test]
    fn what_could_garble_a_terminal_is_escaped_and_reads_back() {
        let comm = "é\x1b\n\x7f\u{9b}\u{202e}😀";
        let mut out = Vec::new();
        line(&samples::exec(comm), &mut out).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(
            text.contains(r#""comm":"é\u001b\n\u007f\u009b\u202e😀""#),
            "{text}"
        );
        let record: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(record["process"]["comm"], comm);
    }
}
