//! From a record to its row.

use gpuwhy_model::{Body, Chain, Event, IncidentState, Stack};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::Value;

use super::intern::{Interned, Use};
use crate::Problem;
use crate::figures::{Profile, Sample};
use crate::schema::time_text;
use crate::tier::Tier;

/// A record that is there already stays as it is.
pub(super) fn record(
    db: &Connection,
    interned: &mut Interned,
    event: &Event,
) -> Result<(), Problem> {
    let by = Use {
        tier: Tier::Detail,
        time: event.time,
    };
    let Some(kind) = event.kind() else {
        return Ok(());
    };
    let mut body = match &event.body {
        Body::Chain(found) => return chain(db, interned, event, found),
        Body::Profile(profile) => {
            let samples = profile.samples.iter().map(|sample| {
                Ok(Sample {
                    stack_id: interned.stack(db, &sample.stack, by)?,
                    value: sample.value,
                })
            });
            serde_json::to_value(Profile {
                measure: profile.measure,
                api: profile.api,
                memory: profile.memory,
                interval_ns: profile.interval.as_nanos().try_into().unwrap_or(u64::MAX),
                samples: samples.collect::<Result<_, Problem>>()?,
            })?
        }
        Body::CudaCall(call) => {
            let mut call = call.clone();
            let stack = std::mem::take(&mut call.stack);
            let mut body = serde_json::to_value(call)?;
            refer(&mut body, &stack, db, interned, by)?;
            body
        }
        other => serde_json::to_value(other)?,
    };
    if let Some(fields) = body.as_object_mut() {
        fields.remove("kind");
        fields.remove("process");
    }
    let mut insert =
        db.prepare_cached("INSERT OR IGNORE INTO entries VALUES (0, ?, ?, ?, ?, ?)")?;
    insert.execute(params![
        kind.to_string(),
        time_text(event.time),
        event.id.0.to_be_bytes(),
        interned.subject(db, event, by)?,
        body.to_string(),
    ])?;
    Ok(())
}

fn refer(
    owner: &mut Value,
    stack: &Stack,
    db: &Connection,
    interned: &mut Interned,
    by: Use,
) -> Result<(), Problem> {
    if !stack.is_empty() {
        owner["stack_id"] = interned.stack(db, stack, by)?.0.into();
    }
    Ok(())
}

fn chain_body(
    db: &Connection,
    interned: &mut Interned,
    event: &Event,
    chain: &Chain,
) -> Result<Value, Problem> {
    let by = Use {
        tier: Tier::Chains,
        time: event.time,
    };
    let mut bare = chain.clone();
    for link in bare.links.iter_mut().chain(&mut bare.threads) {
        link.stack = Stack::default();
    }
    let mut body = serde_json::to_value(bare)?;
    for (key, links) in [("links", &chain.links), ("threads", &chain.threads)] {
        for (place, link) in links.iter().enumerate() {
            refer(&mut body[key][place], &link.stack, db, interned, by)?;
        }
    }
    Ok(body)
}

fn chain(
    db: &Connection,
    interned: &mut Interned,
    event: &Event,
    chain: &Chain,
) -> Result<(), Problem> {
    let (id, time) = (event.id.to_string(), time_text(event.time));
    if (db.prepare_cached("SELECT 1 FROM chains WHERE id = ?")?).exists([&id])? {
        return Ok(());
    }
    let incident = chain.incident.to_string();
    let mut select = db.prepare_cached(
        "SELECT time, state = 'closed' FROM chains WHERE incident = ? AND latest = 1",
    )?;
    let known: Option<(String, bool)> =
        (select.query_row([&incident], |row| row.try_into())).optional()?;
    // Records can come out of order, from files that were put together or from a peer.
    let is_closed = chain.state == IncidentState::Closed;
    let is_latest =
        known.is_none_or(|(before, was_closed)| (is_closed, &time) >= (was_closed, &before));
    if is_latest {
        let update = "UPDATE chains SET latest = 0 WHERE incident = ? AND latest = 1";
        db.prepare_cached(update)?.execute([&incident])?;
    }
    let (process, culprit) = (&chain.process, chain.culprit.as_ref());
    let whole = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    let mut insert = db.prepare_cached(
        "INSERT INTO chains (id, time, incident, latest, state, started, severity, symptom, cause, lost_ms, explained_ms,
            host, pid, comm, job, rank, user, culprit_pid, culprit_comm, summary, advice, labels, body)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    insert.execute(params![
        id,
        time,
        incident,
        is_latest,
        chain.state.to_string(),
        time_text(chain.started),
        chain.severity.to_string(),
        chain.symptom.to_string(),
        chain.cause.to_string(),
        whole(chain.lost_ms),
        whole(chain.explained_ms),
        &*event.host,
        process.pid.0,
        process.comm.as_str(),
        process.identity.job.as_deref(),
        process.identity.rank,
        process.identity.user.as_deref(),
        culprit.map(|it| it.pid.0),
        culprit.map(|it| it.comm.as_str()),
        chain.summary,
        chain.advice,
        serde_json::to_string(&event.labels)?,
        chain_body(db, interned, event, chain)?.to_string(),
    ])?;
    Ok(())
}
