//! Keeps a store within its limits, a step at a time. For room, records in full go first, then merged ones,
//! and chains last.

use gpuwhy_config::Store as Settings;
use gpuwhy_model::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::file::PAGE_SIZE;
use super::intern::Interned;
use super::merge::merge;
use crate::Problem;
use crate::schema::time_text;

/// The log's share of `max_size`. A transaction can take it further for a moment.
pub(super) fn log_size(settings: &Settings) -> u64 {
    (settings.max_size / 16).min(8 << 20)
}

fn most_pages(settings: &Settings) -> i64 {
    ((settings.max_size - 2 * log_size(settings)) / PAGE_SIZE) as i64
}

fn pragma(db: &Connection, name: &str) -> rusqlite::Result<i64> {
    db.pragma_query_value(None, name, |row| row.get(0))
}

/// Whether the file is larger than it may be.
pub(super) fn is_too_large(db: &Connection, settings: &Settings) -> rusqlite::Result<bool> {
    Ok(pragma(db, "page_count")? > most_pages(settings))
}

/// The rows of one age class, which are pruned from the old end.
#[derive(Clone, Copy, PartialEq)]
enum Tier {
    Detail,
    Merged,
    Chains,
}

impl Tier {
    /// As SQL, with the kind as `?1`.
    fn rows(self) -> &'static str {
        match self {
            Self::Detail => "entries WHERE merged = 0 AND kind = ?1",
            Self::Merged => "entries WHERE merged = 1 AND kind = ?1",
            Self::Chains => "chains WHERE ?1 = 'chain'",
        }
    }

    fn kinds(self, db: &Connection) -> rusqlite::Result<Vec<String>> {
        if self == Self::Chains {
            return Ok(vec!["chain".into()]);
        }
        let mut next =
            db.prepare_cached("SELECT min(kind) FROM entries WHERE merged = ? AND kind > ?")?;
        let mut kinds: Vec<String> = Vec::new();
        loop {
            let after = params![self == Self::Merged, kinds.last().map_or("", |it| it)];
            match next.query_row(after, |row| row.get(0))? {
                Some(kind) => kinds.push(kind),
                None => return Ok(kinds),
            }
        }
    }

    /// The time of a kind's row that has `skip` others before it, in the order of `ASC` or `DESC`.
    fn time(
        self,
        db: &Connection,
        kind: &str,
        order: &str,
        skip: i64,
    ) -> rusqlite::Result<Option<String>> {
        let rows = self.rows();
        let select = format!("SELECT time FROM {rows} ORDER BY time {order} LIMIT 1 OFFSET ?2");
        let mut select = db.prepare_cached(&select)?;
        (select.query_row(params![kind, skip], |row| row.get(0))).optional()
    }

    /// The same for each kind that has so many.
    fn times(self, db: &Connection, order: &str, skip: i64) -> rusqlite::Result<Vec<String>> {
        let kinds = self.kinds(db)?.into_iter();
        (kinds.filter_map(|kind| self.time(db, &kind, order, skip).transpose())).collect()
    }

    fn oldest(self, db: &Connection) -> rusqlite::Result<Option<String>> {
        Ok(self.times(db, "ASC", 0)?.into_iter().min())
    }

    /// Prunes up to about `most` rows of each kind, and none after `until`. Says whether there were any.
    fn prune(
        self,
        db: &Connection,
        interned: &mut Interned,
        most: i64,
        until: Option<String>,
    ) -> Result<bool, Problem> {
        let last = self.times(db, "ASC", most)?.into_iter().chain(until).min();
        let last = last.unwrap_or_else(|| time_text(Timestamp::MAX));
        let mut has_pruned = false;
        for kind in self.kinds(db)? {
            let Some(first) = self.time(db, &kind, "ASC", 0)?.filter(|it| *it <= last) else {
                continue;
            };
            has_pruned = true;
            if self == Self::Detail {
                merge(db, interned, &kind, [&first, &last])?;
            } else {
                let delete = format!("DELETE FROM {} AND time <= ?2", self.rows());
                db.execute(&delete, [&kind, &last])?;
            }
        }
        Ok(has_pruned)
    }
}

const TIERS: [Tier; 3] = [Tier::Detail, Tier::Merged, Tier::Chains];

/// The time of the latest record.
pub(super) fn newest(db: &Connection) -> rusqlite::Result<Option<String>> {
    let times = TIERS.map(|tier| tier.times(db, "DESC", 0));
    let times = times.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(times.into_iter().flatten().max())
}

/// Does a bounded piece of work, and says whether there was any. Ages count from `now`.
pub(super) fn step(
    db: &Connection,
    interned: &mut Interned,
    settings: &Settings,
    now: Option<Timestamp>,
) -> Result<bool, Problem> {
    // About a fiftieth of a full store, or what is done in some tens of milliseconds.
    let pages = (most_pages(settings) / 50).clamp(2, 256);
    let is_full =
        pragma(db, "page_count")? - pragma(db, "freelist_count")? + pages > most_pages(settings);
    for tier in TIERS {
        let (age, rows_in_page) = match tier {
            Tier::Detail => (settings.merge_after.min(settings.max_age), 20),
            Tier::Merged => (settings.max_age, 20),
            Tier::Chains => (settings.max_age, 2),
        };
        let until = now.and_then(|now| now.checked_sub(age).ok());
        let until = until.filter(|_| !is_full).map(time_text);
        if (is_full || until.is_some()) && tier.prune(db, interned, pages * rows_in_page, until)? {
            let kept = [Tier::Merged.oldest(db)?, Tier::Chains.oldest(db)?];
            let kept = kept.into_iter().flatten().min();
            interned.sweep(db, Tier::Detail.oldest(db)?.as_deref(), kept.as_deref())?;
            return Ok(true);
        }
    }
    // Free pages are used again, so only what is over the limit is given back.
    let spare =
        (pragma(db, "page_count")? - most_pages(settings)).min(pragma(db, "freelist_count")?);
    if spare > 0 {
        db.pragma(None, "incremental_vacuum", spare.min(1024), |_| Ok(()))?;
    }
    Ok(spare > 0)
}
