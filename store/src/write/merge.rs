//! Puts old records of one series together, so that a week takes the room of a few hours.
//!
//! The result is again a record of its kind, and can be merged with more.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use gpuwhy_model::{Api, MemoryKind, Timestamp};
use rusqlite::{Connection, params};
use serde::Deserialize;

use super::intern::{Interned, Use};
use crate::Problem;
use crate::figures::{Calls, Health, Profile, StackId};
use crate::schema::time_text;
use crate::tier::Tier;

/// The seconds that one record of this kind comes to stand for. Other kinds are dropped.
fn span(kind: &str) -> Option<i64> {
    match kind {
        "job_health" => Some(60),
        "gpu_memory" => Some(300),
        "cuda_calls" | "cuda_call" | "gpu" | "host" => Some(600),
        "profile" => Some(3600),
        _ => None,
    }
}

/// What tells the series of one subject and kind apart. No kind has all of it.
#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Series {
    api: Option<Api>,
    function: Option<String>,
    #[serde(rename = "type")]
    measure: Option<String>,
    memory: Option<MemoryKind>,
    device: Option<u32>,
    uuid: Option<String>,
    result: Option<i32>,
}

/// Of a record that is kept whole if it is the largest of its series, or else the latest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    #[serde(alias = "live_bytes", alias = "duration_ns")]
    size: u64,
    stack_id: Option<StackId>,
}

enum Sum {
    Health(Health),
    Calls(Calls),
    Profile(Profile),
    Largest(Size, String),
}

impl Sum {
    fn parse(kind: &str, body: &str) -> serde_json::Result<(Option<Series>, Self)> {
        let sum = match kind {
            "job_health" => return Ok((None, Self::Health(serde_json::from_str(body)?))),
            "host" => return Ok((None, Self::Largest(Size::default(), body.into()))),
            "cuda_calls" => Self::Calls(serde_json::from_str(body)?),
            "profile" => Self::Profile(serde_json::from_str(body)?),
            _ => Self::Largest(serde_json::from_str(body)?, body.into()),
        };
        Ok((Some(serde_json::from_str(body)?), sum))
    }

    /// Says whether `later` has a part in the result, which then takes its time and id.
    fn add(&mut self, later: Self) -> bool {
        match (self, later) {
            (Self::Health(sum), Self::Health(more)) => sum.add(&more),
            (Self::Calls(sum), Self::Calls(more)) => sum.add(&more),
            (Self::Profile(sum), Self::Profile(more)) => return sum.add(more),
            (Self::Largest(kept, _), Self::Largest(next, _)) if next.size < kept.size => {
                return false;
            }
            (kept, next) => *kept = next,
        }
        true
    }

    fn finish(self) -> serde_json::Result<(String, Vec<StackId>)> {
        Ok(match self {
            Self::Health(sum) => (serde_json::to_string(&sum)?, Vec::new()),
            Self::Calls(sum) => (serde_json::to_string(&sum)?, Vec::new()),
            Self::Profile(sum) => {
                let stacks = sum.samples.iter().map(|it| it.stack_id).collect();
                (serde_json::to_string(&sum)?, stacks)
            }
            Self::Largest(size, body) => (body, Vec::from_iter(size.stack_id)),
        })
    }
}

/// Does away with the records in full of this kind from `first` to `last`, merging them if it can.
pub(super) fn merge(
    db: &Connection,
    interned: &mut Interned,
    kind: &str,
    [first, last]: [&str; 2],
) -> Result<(), Problem> {
    const DETAIL: &str = "FROM entries WHERE merged = 0 AND kind = ?1 AND time <= ?2";
    const BEGUN: &str = "FROM entries WHERE merged = 1 AND kind = ?1 AND time BETWEEN ?3 AND ?4";
    let Some(span) = span(kind) else {
        db.execute(&format!("DELETE {DETAIL}"), [kind, last])?;
        return Ok(());
    };
    let period = |time: Timestamp| time.as_second().div_euclid(span);
    let start = |period: i64, or| time_text(Timestamp::from_second(period * span).unwrap_or(or));
    let from = start(period(first.parse()?), Timestamp::MIN);
    let to = start(period(last.parse()?) + 1, Timestamp::MAX);
    let bounds = [kind, last, &from, &to];

    const COLUMNS: &str = "time, id, subject, body";
    let mut select = db.prepare_cached(&format!(
        "SELECT {COLUMNS} {BEGUN} UNION ALL SELECT {COLUMNS} {DETAIL} ORDER BY time"
    ))?;
    let (mut rows, mut sums) = (select.query(bounds)?, HashMap::new());
    while let Some(row) = rows.next()? {
        let time: Timestamp = row.get_ref(0)?.as_str()?.parse()?;
        let (id, subject): ([u8; 16], i64) = (row.get(1)?, row.get(2)?);
        let (series, sum) = Sum::parse(kind, row.get_ref(3)?.as_str()?)?;
        match sums.entry((period(time), subject, series)) {
            Entry::Vacant(free) => drop(free.insert((time, id, sum))),
            Entry::Occupied(mut known) => {
                let known = known.get_mut();
                if known.2.add(sum) {
                    (known.0, known.1) = (time, id);
                }
            }
        }
    }

    db.execute(&format!("DELETE {DETAIL}"), [kind, last])?;
    db.execute(&format!("DELETE {BEGUN}"), bounds)?;
    let mut insert =
        db.prepare_cached("INSERT OR IGNORE INTO entries VALUES (1, ?, ?, ?, ?, ?)")?;
    let mut sums = Vec::from_iter(
        sums.into_iter()
            .map(|((_, subject, _), sum)| (subject, sum)),
    );
    // In the table's order, which leaves its pages fuller.
    sums.sort_unstable_by_key(|&(_, (time, id, _))| (time, id));
    for (subject, (time, id, sum)) in sums {
        let (body, stacks) = sum.finish()?;
        let tier = Tier::Merged;
        let by = Use { tier, time };
        for StackId(stack) in stacks {
            interned.stacks.hold(db, stack, by)?;
        }
        interned.subjects.hold(db, subject, by)?;
        insert.execute(params![kind, time_text(time), id, subject, body])?;
    }
    Ok(())
}
