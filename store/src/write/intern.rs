//! Stacks and subjects are stored once, and go when the last record that could refer to them has gone.

use std::collections::HashMap;

use gpuwhy_model::{Event, Labels, Process, Stack, Timestamp};
use jiff::SignedDuration;
use rusqlite::{Connection, params};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use crate::Problem;
use crate::figures::StackId;
use crate::schema::time_text;
use crate::tier::Tier;

const MOST_REMEMBERED: usize = 4096;

/// Who refers to a row, and when. Each tier is pruned at its own pace.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub tier: Tier,
    pub time: Timestamp,
}

pub(super) struct Table {
    name: &'static str,
    ids: HashMap<u128, i64>,
    held_until: HashMap<(i64, Tier), Timestamp>,
}

impl Table {
    /// A row that is in constant use is updated only this often.
    const LEASE: SignedDuration = SignedDuration::from_mins(1);

    fn new(name: &'static str) -> Self {
        Self {
            name,
            ids: HashMap::new(),
            held_until: HashMap::new(),
        }
    }

    fn id(&mut self, db: &Connection, value: &impl Serialize) -> Result<i64, Problem> {
        let body = serde_json::to_string(value)?;
        let hash = xxh3_128(body.as_bytes());
        if let Some(&id) = self.ids.get(&hash) {
            return Ok(id);
        }
        let (name, key) = (self.name, hash.to_be_bytes());
        let insert = format!("INSERT OR IGNORE INTO {name} (hash, body) VALUES (?, ?)");
        db.prepare_cached(&insert)?.execute(params![key, body])?;
        let mut select = db.prepare_cached(&format!("SELECT id FROM {name} WHERE hash = ?"))?;
        let id = select.query_row([key], |row| row.get(0))?;
        if self.ids.len() >= MOST_REMEMBERED {
            self.ids.clear();
        }
        self.ids.insert(hash, id);
        Ok(id)
    }

    pub(super) fn hold(&mut self, db: &Connection, id: i64, by: Use) -> Result<i64, Problem> {
        if self.held_until.get(&(id, by.tier)) < Some(&by.time) {
            let until = by.time.checked_add(Self::LEASE).unwrap_or(by.time);
            let column = match by.tier {
                Tier::Detail => "detail_until",
                Tier::Merged => "merged_until",
                Tier::Chains => "chains_until",
            };
            let name = self.name;
            let update = format!("UPDATE {name} SET {column} = ?1 WHERE id = ?2 AND {column} < ?1");
            (db.prepare_cached(&update)?).execute(params![time_text(until), id])?;
            if self.held_until.len() >= MOST_REMEMBERED {
                self.held_until.clear();
            }
            self.held_until.insert((id, by.tier), until);
        }
        Ok(id)
    }
}

pub(super) struct Interned {
    pub stacks: Table,
    pub subjects: Table,
    /// Equal stacks share their frames, so most are known by their address. The copy keeps that in use.
    by_address: HashMap<usize, (Stack, i64)>,
}

impl Default for Interned {
    fn default() -> Self {
        Self {
            stacks: Table::new("stacks"),
            subjects: Table::new("subjects"),
            by_address: HashMap::new(),
        }
    }
}

impl Interned {
    pub(super) fn stack(
        &mut self,
        db: &Connection,
        stack: &Stack,
        by: Use,
    ) -> Result<StackId, Problem> {
        let address = stack.as_ptr().addr();
        let id = match self.by_address.get(&address) {
            Some(&(_, id)) => id,
            None => {
                let id = self.stacks.id(db, stack)?;
                if self.by_address.len() >= MOST_REMEMBERED {
                    self.by_address.clear();
                }
                self.by_address.insert(address, (stack.clone(), id));
                id
            }
        };
        self.stacks.hold(db, id, by).map(StackId)
    }

    pub(super) fn subject(
        &mut self,
        db: &Connection,
        event: &Event,
        by: Use,
    ) -> Result<i64, Problem> {
        #[derive(Serialize)]
        struct Subject<'a> {
            host: &'a str,
            labels: &'a Labels,
            #[serde(skip_serializing_if = "Option::is_none")]
            process: Option<&'a Process>,
        }
        let subject = Subject {
            host: &event.host,
            labels: &event.labels,
            process: event.process(),
        };
        let id = self.subjects.id(db, &subject)?;
        self.subjects.hold(db, id, by)
    }

    /// Deletes what no record can refer to.
    pub(super) fn sweep(&mut self, db: &Connection) -> rusqlite::Result<()> {
        const UNUSED: &str =
            "(?1 IS NULL OR detail_until < ?1) AND (?2 IS NULL OR merged_until < ?2)
            AND (?3 IS NULL OR chains_until < ?3)";
        let [detail, merged, chains] = Tier::ALL.map(|it| it.oldest(db));
        let (oldest, mut deleted) = ([detail?, merged?, chains?], 0);
        for name in [self.stacks.name, self.subjects.name] {
            deleted += db.execute(
                &format!("DELETE FROM {name} WHERE {UNUSED}"),
                oldest.clone(),
            )?;
        }
        if deleted > 0 {
            *self = Self::default();
        }
        Ok(())
    }
}
