//! The capture: what the sources sent, as a file that replays to the same chains.
//!
//! It is text. The first line is the [`Header`] in JSON. Every other line is a [`Frame`]: the CRC-32
//! of its JSON in eight hexadecimal digits, a space, and the JSON. So a damaged line costs only itself.

mod reader;
mod writer;

use gpuwhy_model::Batch;
use serde::{Deserialize, Serialize};

pub(crate) use self::reader::Reader;
pub(crate) use self::writer::Writer;

const FORMAT: &str = "gpuwhy-capture";
/// Raise it when an older reader would misread a new file. Every earlier version must stay readable.
const VERSION: u32 = 1;

/// Whether a file with these first bytes is a capture.
pub(crate) fn starts(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, FORMAT.as_bytes()).is_some()
}

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    #[serde(default)]
    sources: Vec<Source>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Frame {
    /// With the index of its source in the header.
    Batch(usize, Batch),
    /// The recording was ended properly, and lacks this many events.
    End { lost: u64 },
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use gpuwhy_model::Mono;

    use super::*;
    use crate::pipeline::samples::{bulk, vital};

    fn batches() -> Vec<(usize, Batch)> {
        (0..3)
            .map(|n| {
                (
                    0,
                    Batch {
                        watermark: Mono(n),
                        events: vec![bulk(n), vital(n)],
                    },
                )
            })
            .collect()
    }

    fn recorded(batches: &[(usize, Batch)]) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = Source {
            name: "host".into(),
            type_name: "proc".into(),
        };
        let mut writer = Writer::create(file.path(), vec![source]).unwrap();
        for (source, batch) in batches {
            writer.write(&Frame::Batch(*source, batch.clone())).unwrap();
        }
        writer.write(&Frame::End { lost: 0 }).unwrap();
        std::fs::read(file.path()).unwrap()
    }

    type Batches = Vec<(usize, Batch)>;

    fn read(bytes: &[u8]) -> anyhow::Result<(Batches, Vec<String>)> {
        let mut reader = Reader::new(bytes, Path::new("x.capture"))?;
        let batches =
            std::iter::from_fn(|| reader.next().transpose()).collect::<anyhow::Result<_>>()?;
        Ok((batches, reader.warnings()))
    }

    #[test]
    fn a_whole_capture_reads_back_without_a_warning() {
        let batches = batches();
        assert_eq!(read(&recorded(&batches)).unwrap(), (batches, vec![]));
    }

    #[test]
    fn a_capture_cut_anywhere_gives_its_whole_lines_and_a_warning() {
        let batches = batches();
        let bytes = recorded(&batches);
        let header = bytes.iter().position(|&byte| byte == b'\n').unwrap();
        for length in header..bytes.len() - 1 {
            let (read, warnings) = read(&bytes[..length]).unwrap();
            let whole_lines = bytes[..=length]
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count();
            assert_eq!(read, batches[..whole_lines - 1], "cut at {length}");
            assert!(
                matches!(&warnings[..], [only] if only.contains("truncated")),
                "{warnings:?}"
            );
        }
    }

    #[test]
    fn a_damaged_line_costs_only_itself() {
        let batches = batches();
        let text = String::from_utf8(recorded(&batches))
            .unwrap()
            .replace(r#""watermark":1"#, r#""watermark":7"#);
        let (read, warnings) = read(text.as_bytes()).unwrap();
        assert_eq!(read, [batches[0].clone(), batches[2].clone()]);
        assert_eq!(
            warnings,
            ["x.capture: skipped 1 damaged line(s), the first at line 3"]
        );
    }

    #[test]
    fn line_ends_and_a_byte_order_mark_from_windows_are_fine() {
        let batches = batches();
        let text = format!(
            "\u{feff}{}",
            String::from_utf8(recorded(&batches))
                .unwrap()
                .replace('\n', "\r\n")
        );
        assert_eq!(read(text.as_bytes()).unwrap(), (batches, vec![]));
    }

    #[test]
    fn a_second_capture_in_the_same_file_is_left_out_with_a_warning() {
        let batches = batches();
        let (read, warnings) = read(&recorded(&batches).repeat(2)).unwrap();
        assert_eq!(read, batches);
        assert_eq!(
            warnings,
            ["x.capture goes on after its end, at line 6: the rest was not replayed"]
        );
    }

    #[test]
    fn other_files_are_refused_with_the_reason() {
        for (bytes, reason) in [
            (&b""[..], "is empty"),
            (b"\x7fELF\x02\x01", "is not a gpuwhy capture"),
            (b"{\"schema\":1,\"kind\":\"chain\"}\n", "holds records"),
            (
                b"{\"format\":\"gpuwhy-capture\",\"vers",
                "truncated inside its first line",
            ),
            (
                b"{\"format\":\"gpuwhy-capture\",\"version\":2,\"sources\":7}\n",
                "format version 2",
            ),
        ] {
            let message = read(bytes).unwrap_err().to_string();
            assert!(message.contains(reason), "{message}");
        }
    }
}
