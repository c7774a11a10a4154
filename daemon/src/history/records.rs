//! Loads JSON Lines, as the sinks write them.

use std::io::{BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use gpuwhy_config::Store;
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
    Other,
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
            let record = Published::deserialize(value);
            record.map_or(Line::Other, |it| {
                Line::Record(it.into_event(Mono::default()).map(Arc::new))
            })
        }
        _ => Line::Other,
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

pub(super) fn load(
    mut input: impl BufRead,
    name: &str,
    need: Need,
    store: &Path,
) -> anyhow::Result<()> {
    let mut writer = Writer::new(&Store::unlimited(store.into()));
    let (mut line, mut events) = (Vec::new(), Vec::new());
    let (mut has_records, mut is_blank, mut is_cut, mut skipped) = (false, true, false, None);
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
        let is_whole = text.starts_with(b"{") && text.ends_with(b"}") && line.ends_with(b"\n");
        let may_be_chain = || memchr::memmem::find(text, b"\"chain\"").is_some();
        if text.is_empty() || need == Need::Chains && has_records && is_whole && !may_be_chain() {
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
            Line::Other if !line.ends_with(b"\n") && starts_a_record(text) => is_cut = true,
            Line::Other if !has_records && number > MOST_FOREIGN_LINES => break,
            Line::Other => skipped.get_or_insert((0, number)).0 += 1,
        }
        if events.len() >= IN_ONE_COMMIT {
            writer.write(&std::mem::take(&mut events))?;
        }
    }
    match skipped {
        _ if is_blank => bail!("{name} is empty"),
        None if !has_records => bail!("{name} is truncated inside its first record"),
        _ if !has_records => bail!("{name} is not a gpuwhy store, capture or file of records"),
        Some((count, first)) => {
            tracing::warn!(
                "{name}: skipped {count} line(s) that are not records, the first at line {first}"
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
