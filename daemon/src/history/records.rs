//! Loads JSON Lines, as the sinks write them.

use std::collections::HashSet;
use std::io::{BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use gpuwhy_config::Store;
use gpuwhy_model::text::clip;
use gpuwhy_model::{Event, Id, Kind, Mono, Published, SCHEMA};
use gpuwhy_store::Writer;
use serde::Deserialize;
use serde_json::Value;

use super::Need;

const LONGEST_LINE: u64 = 64 << 20;
const IN_ONE_COMMIT: usize = 4096;
/// A file with no record in this many lines is of another kind.
const MOST_FOREIGN_LINES: u64 = 1000;

enum Line {
    /// `None` for a kind that this version does not know.
    Record(Option<Arc<Event>>),
    Newer(u64),
    /// With the reason, if it was meant for a record.
    Other(Option<String>),
}

fn parse(line: &[u8]) -> Line {
    if let Ok(record) = serde_json::from_slice::<Published>(line)
        && record.schema == SCHEMA
    {
        return Line::Record(record.into_event(Mono::default()).map(Arc::new));
    }
    let mut value: Value = serde_json::from_slice(line).unwrap_or_default();
    match (value["schema"].as_u64(), value["kind"].is_string()) {
        (Some(schema), true) if schema > SCHEMA.into() => Line::Newer(schema),
        (Some(_), true) if Kind::deserialize(&value["kind"]).is_err() => Line::Record(None),
        (Some(_), true) => {
            complete(&mut value);
            match Published::deserialize(value) {
                Ok(record) => Line::Record(record.into_event(Mono::default()).map(Arc::new)),
                Err(error) => Line::Other(Some(clip(&error.to_string(), 200))),
            }
        }
        _ if memchr::memmem::find(line, b"\"schema\":").is_some() => Line::Other(Some(
            "it is not one whole record; for JSON in another layout, use `jq -c`".into(),
        )),
        _ => Line::Other(None),
    }
}

/// A log pipeline may have dropped fields that only tell records apart, or put in ids of its own.
fn complete(record: &mut Value) {
    for key in ["id", "incident"] {
        if let Some(text) = record[key]
            .as_str()
            .filter(|_| Id::deserialize(&record[key]).is_err())
        {
            record[key] = Id(0).derive(text).to_string().into();
        }
    }
    if record["started"].is_null() {
        record["started"] = record["time"].clone();
    }
    if let Some(process) = record["process"].as_object_mut() {
        process.entry("start_ticks").or_insert(0.into());
    }
}

/// Spares the parser most lines where only chains are needed. It passes one record of each process and keeps the
/// last, which show who was traced when.
#[derive(Default)]
struct Sieve {
    processes: HashSet<Vec<u8>>,
    last: Vec<u8>,
}

impl Sieve {
    fn holds_back(&mut self, line: &[u8]) -> bool {
        let find = |text: &str| memchr::memmem::find(line, text.as_bytes());
        if !line.starts_with(b"{") || !line.ends_with(b"}") || find("\"chain\"").is_some() {
            return false;
        }
        let process = find("\"process\"").and_then(|at| line[at..].split(|&it| it == b'}').next());
        line.clone_into(&mut self.last);
        process.is_none_or(|it| !self.processes.insert(it.into()))
    }
}

pub(super) fn load(
    mut input: impl BufRead,
    name: &str,
    need: Need,
    store: &Path,
) -> anyhow::Result<()> {
    let mut writer = Writer::new(&Store::unlimited(store.into()));
    let (mut line, mut events, mut flaw) = (Vec::new(), Vec::new(), None);
    let (mut has_records, mut is_blank, mut is_cut, mut skipped) = (false, true, false, None);
    let mut sieve = Sieve::default();
    for number in 1_u64.. {
        line.clear();
        let read = input
            .by_ref()
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line);
        if read.with_context(|| format!("cannot read {name}"))? == 0 {
            break;
        }
        let text = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii();
        let is_needed = need == Need::Everything || !has_records || !line.ends_with(b"\n");
        if text.is_empty() || !is_needed && sieve.holds_back(text) {
            continue;
        }
        is_blank = false;
        match parse(text) {
            Line::Record(event) => {
                has_records = true;
                events.extend(event);
            }
            Line::Newer(schema) => bail!(
                "{name} has records of schema {schema}, and this gpuwhy knows up to {SCHEMA}: use a newer gpuwhy"
            ),
            Line::Other(_) if !line.ends_with(b"\n") && starts_a_record(text) => is_cut = true,
            Line::Other(_) if !has_records && number > MOST_FOREIGN_LINES => break,
            Line::Other(reason) => {
                skipped.get_or_insert((0, number)).0 += 1;
                flaw = flaw.or(reason.map(|it| format!("; line {number}: {it}")));
            }
        }
        if events.len() >= IN_ONE_COMMIT {
            writer.write(&std::mem::take(&mut events))?;
        }
    }
    if let Line::Record(last) = parse(&sieve.last) {
        events.extend(last);
    }
    let flaw = flaw.unwrap_or_default();
    match skipped {
        _ if is_blank => bail!("{name} is empty"),
        None if !has_records => bail!("{name} is truncated inside its first record"),
        _ if !has_records && !flaw.is_empty() => {
            bail!("{name} has no record that can be read{flaw}")
        }
        _ if !has_records => bail!("{name} is not a gpuwhy store, capture or file of records"),
        Some((count, first)) => {
            tracing::warn!(
                "{name}: skipped {count} line(s) that are not records, the first at line {first}{flaw}"
            );
        }
        None => {}
    }
    if is_cut {
        tracing::warn!("{name} is truncated: its last record is incomplete, and was left out");
    }
    Ok(writer.write(&events)?)
}

fn starts_a_record(text: &[u8]) -> bool {
    const START: &[u8] = br#"{"schema":"#;
    let ends_early = serde_json::from_slice::<Value>(text).is_err_and(|it| it.is_eof());
    ends_early && (text.starts_with(START) || START.starts_with(text))
}
