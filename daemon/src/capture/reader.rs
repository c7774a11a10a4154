//! Reads a capture, as far as it is whole.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use gpuwhy_model::Batch;
use serde_json::Value;

use super::{FORMAT, Frame, Header, Source, VERSION};

pub(crate) struct Reader<R> {
    input: R,
    path: PathBuf,
    sources: Vec<Source>,
    line: Vec<u8>,
    line_number: u64,
    /// How many lines were damaged, and the first of them.
    damaged: Option<(u64, u64)>,
    /// From the last line, if that was reached.
    lost: Option<u64>,
    /// Whether anything follows that line.
    goes_on: bool,
}

impl Reader<BufReader<File>> {
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Self::new(BufReader::new(file), path)
    }
}

impl<R: BufRead> Reader<R> {
    const LONGEST_HEADER: u64 = 1 << 20;
    const LONGEST_LINE: u64 = 64 << 20;

    pub(crate) fn new(input: R, path: &Path) -> anyhow::Result<Self> {
        let mut reader = Self {
            input,
            path: path.to_owned(),
            sources: Vec::new(),
            line: Vec::new(),
            line_number: 0,
            damaged: None,
            lost: None,
            goes_on: false,
        };
        let path = path.display();
        if !reader.read_line(Self::LONGEST_HEADER)? {
            bail!("{path} is empty");
        }
        let line = reader
            .line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&reader.line);
        let header: Value = serde_json::from_slice(line).unwrap_or_default();
        if header["schema"].is_number() {
            bail!(
                "{path} holds records from a sink, not a capture: make one with `gpuwhy run --record FILE`"
            );
        } else if header.is_null()
            && line.starts_with(format!(r#"{{"format":"{FORMAT}""#).as_bytes())
        {
            bail!("{path} is truncated inside its first line, and holds no events");
        } else if header["format"] != FORMAT {
            bail!("{path} is not a gpuwhy capture: make one with `gpuwhy run --record FILE`");
        } else if let Some(version) = header["version"]
            .as_u64()
            .filter(|&version| version > VERSION.into())
        {
            bail!(
                "{path} has format version {version}, and this gpuwhy reads up to {VERSION}: use a newer gpuwhy"
            );
        }
        let header: Header = serde_json::from_value(header)
            .with_context(|| format!("{path} has a damaged first line"))?;
        reader.sources = header.sources;
        Ok(reader)
    }

    pub(crate) fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// The next batch, with the index of its source.
    pub(crate) fn next(&mut self) -> anyhow::Result<Option<(usize, Batch)>> {
        while self.read_line(Self::LONGEST_LINE)? {
            if self.lost.is_some() && !self.line.trim_ascii().is_empty() {
                self.goes_on = true;
                break;
            }
            match parse(self.line.trim_ascii()) {
                Some(Frame::Batch(source, batch)) if source < self.sources.len() => {
                    return Ok(Some((source, batch)));
                }
                Some(Frame::End { lost }) => self.lost = Some(lost),
                // Half a line at the very end is where the file was cut.
                None if self.line.trim_ascii().is_empty() || !self.line.ends_with(b"\n") => {}
                _ => self.damaged.get_or_insert((0, self.line_number)).0 += 1,
            }
        }
        Ok(None)
    }

    /// What was wrong with the file. Complete once `next` has given `None`.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let path = self.path.display();
        let damaged = self.damaged.map(|(count, first)| {
            format!("{path}: skipped {count} damaged line(s), the first at line {first}")
        });
        let end = match self.lost {
            None => Some(format!("{path} is truncated: replayed what it holds")),
            Some(0) => None,
            Some(lost) => Some(format!(
                "{path} lacks {lost} events that were lost while recording"
            )),
        };
        let rest = self.goes_on.then(|| {
            format!(
                "{path} goes on after its end, at line {}: the rest was not replayed",
                self.line_number
            )
        });
        damaged.into_iter().chain(end).chain(rest).collect()
    }

    fn read_line(&mut self, longest: u64) -> anyhow::Result<bool> {
        self.line.clear();
        self.line_number += 1;
        let read = self
            .input
            .by_ref()
            .take(longest)
            .read_until(b'\n', &mut self.line);
        Ok(read.with_context(|| format!("cannot read {}", self.path.display()))? > 0)
    }
}

fn parse(line: &[u8]) -> Option<Frame> {
    let (checksum, json) = str::from_utf8(line).ok()?.split_once(' ')?;
    if u32::from_str_radix(checksum, 16).ok()? != crc32fast::hash(json.as_bytes()) {
        return None;
    }
    serde_json::from_str(json).ok()
}
