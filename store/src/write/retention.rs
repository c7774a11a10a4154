//! Keeps a store within its limits, a step at a time. For room, records in full go first, then merged ones,
//! and chains last.

use gpuwhy_config::Store as Settings;
use gpuwhy_model::Timestamp;
use rusqlite::Connection;

use super::file::PAGE_SIZE;
use super::intern::Interned;
use super::merge::merge;
use crate::Problem;
use crate::schema::time_text;
use crate::tier::Tier;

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

impl Tier {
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
    for tier in Tier::ALL {
        let (age, rows_in_page) = match tier {
            Tier::Detail => (settings.merge_after.min(settings.max_age), 20),
            Tier::Merged => (settings.max_age, 20),
            Tier::Chains => (settings.max_age, 2),
        };
        let until = now.and_then(|now| now.checked_sub(age).ok());
        let until = until.filter(|_| !is_full).map(time_text);
        if (is_full || until.is_some()) && tier.prune(db, interned, pages * rows_in_page, until)? {
            interned.sweep(db)?;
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
