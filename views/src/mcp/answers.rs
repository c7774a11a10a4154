//! What each tool finds.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use gpuwhy_model::{CallClass, Kind, Process, ProfileType, Stack};
use gpuwhy_sinks::Layout;
use gpuwhy_store::figures::{Call, Calls};
use gpuwhy_store::sql::{Limits, caution};
use gpuwhy_store::{Incident, Reader, Subject};
use serde_json::{Value, json};

use super::arguments::{Memory, Scope, Sql};
use super::reply::MOST_BYTES;
use crate::gather::call_totals;
use crate::{Profiles, Survey};

const QUERY_TIME: Duration = Duration::from_secs(10);
const MOST_FRAMES: usize = 12;

fn frames(stack: &Stack, most: usize) -> Value {
    (Layout::telling_frames(stack, most).iter())
        .map(ToString::to_string)
        .collect()
}

fn brief(process: &Process) -> Value {
    let identity = &process.identity;
    json!({"pid": process.pid, "comm": process.comm, "job": identity.job, "rank": identity.rank})
}

fn overview(incident: &Incident) -> Value {
    let chain = &incident.chain;
    json!({
        "incident": chain.incident, "host": incident.host, "process": brief(&chain.process),
        "state": chain.state, "started": chain.started, "time": incident.time, "interrupted": incident.interrupted,
        "severity": chain.severity, "symptom": chain.symptom, "cause": chain.cause, "culprit": chain.culprit,
        "lost_ms": chain.lost_ms, "explained_ms": chain.explained_ms, "summary": chain.summary, "advice": chain.advice,
    })
}

pub(super) fn incidents(reader: &Reader, scope: &Scope) -> anyhow::Result<Value> {
    let survey = Survey::read(reader, &scope.filter()?, scope.rows())?;
    let tallies = (survey.tallies.iter()).map(|it| {
        (
            it.cause.to_string(),
            json!({"incidents": it.incidents, "lost_ms": it.lost_ms}),
        )
    });
    Ok(json!({
        "total": survey.total(),
        "caveat": survey.caveat(),
        "last_record": survey.span.map(|(_, last)| last),
        "by_cause": Value::from_iter(tallies),
        "incidents": Value::from_iter(survey.incidents.iter().map(overview)),
    }))
}

pub(super) fn incident(reader: &Reader, id: &str) -> anyhow::Result<Value> {
    let incident = crate::find_incident(reader, id)?;
    let (mut found, chain) = (json!(incident.event().record()), &incident.chain);
    for (key, links, most) in [
        ("links", &chain.links, 40),
        ("threads", &chain.threads, MOST_FRAMES),
    ] {
        for (place, link) in links.iter().enumerate() {
            found[key][place]["stack"] = frames(&link.stack, most);
        }
    }
    found["interrupted"] = json!(incident.interrupted);
    Ok(found)
}

fn statistics(subject: &Subject, calls: &Calls) -> Value {
    json!({
        "host": subject.host, "process": subject.process.as_ref().map(brief),
        "api": calls.api, "function": calls.function,
        "calls_seen": calls.calls, "calls_estimated": calls.estimated().round() as u64, "errors": calls.errors,
        "coverage": calls.coverage, "mean_ns": calls.mean_ns().map(|it| it as u64),
        "p50_below_ns": calls.latency.quantile_ns(0.5), "p99_below_ns": calls.latency.quantile_ns(0.99),
    })
}

fn totals(
    reader: &Reader,
    scope: &Scope,
    is_wanted: impl Fn(&Calls) -> bool,
) -> anyhow::Result<Value> {
    let totals = call_totals(reader, &scope.filter()?, is_wanted)?;
    let rows = totals.iter().take(scope.rows() as usize);
    let rows = Value::from_iter(rows.map(|(subject, calls)| statistics(subject, calls)));
    Ok(json!({"total": totals.len(), "functions": rows}))
}

pub(super) fn calls(reader: &Reader, scope: &Scope) -> anyhow::Result<Value> {
    totals(reader, scope, |_| true)
}

pub(super) fn memory(reader: &Reader, which: &Memory) -> anyhow::Result<Value> {
    let measure = which.profile.unwrap_or(ProfileType::LiveBytes);
    let profiles = Profiles::read(reader, &which.scope.filter()?, measure)?;
    let stacks = profiles.stacks(
        reader,
        (which.memory.unwrap_or_default(), which.api),
        |_| true,
    )?;
    let samples =
        (stacks.parts.iter()).flat_map(|part| part.samples.iter().map(move |it| (part, it)));
    let mut samples = Vec::from_iter(samples);
    samples.sort_by_key(|(_, it)| Reverse(it.value));
    let rows = samples
        .iter()
        .take(which.scope.rows() as usize)
        .map(|(part, it)| {
            json!({
                "host": part.host, "process": brief(&part.process), "time": part.end,
                "bytes": it.value, "stack": frames(&it.stack, MOST_FRAMES),
            })
        });
    Ok(json!({"measure": stacks.title, "total": samples.len(), "stacks": Value::from_iter(rows)}))
}

pub(super) fn graphs(reader: &Reader, scope: &Scope) -> anyhow::Result<Value> {
    let mut latest = VecDeque::new();
    reader.each::<Call>(Kind::CudaCall, &scope.filter()?, |entry| {
        let call = &entry.body;
        let has_failed = call.class == CallClass::GraphLaunch && call.result != 0;
        if !call.nested && (call.class == CallClass::Graph || has_failed) {
            latest.push_front(entry);
            latest.truncate(scope.rows() as usize);
        }
    })?;
    let latest = latest.iter().map(|entry| {
        let call = &entry.body;
        let stack = call.stack_id.map(|it| reader.stack(it)).transpose()?;
        anyhow::Ok(json!({
            "time": entry.time, "process": entry.subject.process.as_ref().map(brief), "function": call.function,
            "duration_ns": call.duration_ns, "result": call.result, "arguments": call.arguments,
            "stack": stack.map(|it| frames(&it, MOST_FRAMES / 2)),
        }))
    });
    let is_of_graphs =
        |it: &Calls| it.function.contains("Graph") || it.function.contains("Capture");
    let mut found = totals(reader, scope, is_of_graphs)?;
    found["latest"] = latest.collect::<Result<_, _>>()?;
    Ok(found)
}

pub(super) fn query(reader: Reader, sql: &Sql) -> anyhow::Result<Value> {
    let limits = Limits {
        time: QUERY_TIME,
        rows: sql.rows() as usize,
        bytes: 4 * MOST_BYTES,
    };
    let table = reader.query(&sql.sql, limits)?;
    let (names, found) = (table.distinct_columns(), table.rows.len());
    let rows = (table.rows.into_iter()).map(|row| Value::from_iter(names.iter().zip(row)));
    Ok(json!({
        "found": found, "is_over_limit": table.is_cut, "caution": caution(&sql.sql), "rows": Value::from_iter(rows),
    }))
}
