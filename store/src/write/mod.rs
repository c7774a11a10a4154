//! The one writer of a store.

mod file;
mod insert;
mod intern;
mod merge;
mod retention;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use gpuwhy_config::Store as Settings;
use gpuwhy_model::{Event, Timestamp};
use rusqlite::{Connection, TransactionBehavior};

use self::file::Claim;
pub use self::file::vet;
use self::intern::Interned;
use crate::schema::time_text;
use crate::{Error, Problem, tier};

/// Tells this process from those that wrote before it.
static RUN: LazyLock<String> =
    LazyLock::new(|| format!("{} {}", std::process::id(), Timestamp::now()));

/// After any failure it can be used again, and opens the file anew if it must.
pub struct Writer {
    settings: Settings,
    /// With the file's inode. It is closed before the claim is given up.
    open: Option<(Connection, u64)>,
    claim: Option<Claim>,
    interned: Interned,
    /// That of the latest record that it has written. Ages count from here, so that the replay of an old
    /// capture is kept.
    now: Option<Timestamp>,
    /// What `now` was when nothing was too old.
    tidied: Option<Timestamp>,
}

fn inode(path: &Path) -> std::io::Result<u64> {
    Ok(path.metadata()?.ino())
}

impl Writer {
    const TIDY_EVERY: Duration = Duration::from_mins(1);

    /// It touches nothing until it is used.
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            open: None,
            claim: None,
            interned: Interned::default(),
            now: None,
            tidied: None,
        }
    }

    /// Stores all of these, or none.
    pub fn write(&mut self, events: &[Arc<Event>]) -> Result<(), Error> {
        self.transact(|db, interned, _| {
            (events.iter()).try_for_each(|event| insert::record(db, interned, event))
        })?;
        // A peer's clock may be far ahead, and so may this one have been.
        let latest = events.iter().map(|event| event.time).max();
        self.now = self.now.max(latest).map(|it| it.min(Timestamp::now()));
        Ok(())
    }

    /// Does a short piece of what the limits call for, and says whether more may be left.
    pub fn tidy(&mut self) -> Result<bool, Error> {
        let shortest = self.settings.max_age.min(self.settings.merge_after);
        let period = Self::TIDY_EVERY.min(shortest / 8);
        let is_due = match (self.now, self.tidied) {
            (Some(now), Some(tidied)) => now.duration_since(tidied).unsigned_abs() >= period,
            (now, _) => now.is_some(),
        };
        let now = self.now.filter(|_| is_due);
        let has_worked = self.transact(|db, interned, settings| {
            Ok((is_due || retention::is_too_large(db, settings)?)
                && retention::step(db, interned, settings, now)?)
        })?;
        if !has_worked {
            self.tidied = now.or(self.tidied);
        }
        Ok(has_worked)
    }

    fn transact<T>(
        &mut self,
        work: impl Fn(&Connection, &mut Interned, &Settings) -> Result<T, Problem>,
    ) -> Result<T, Error> {
        let mut outcome = self.attempt(&work);
        if let Err(problem) = &outcome
            && problem.is_damage()
            && let Some(claim) = &self.claim
        {
            self.open = None;
            if let Ok(aside) = claim.set_aside() {
                let (path, aside) = (self.settings.path.display(), aside.display());
                tracing::error!("{path} {problem}; it is now {aside}, and a new store begins");
                outcome = self.attempt(&work);
            }
        }
        outcome.map_err(|problem| problem.of(&self.settings.path))
    }

    fn attempt<T>(
        &mut self,
        work: impl Fn(&Connection, &mut Interned, &Settings) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        // What it remembers holds only if the transaction does.
        let mut interned = std::mem::take(&mut self.interned);
        if let Some((_, opened)) = &self.open
            && inode(&self.settings.path).ok() != Some(*opened)
        {
            (self.open, self.claim, interned) = (None, None, Interned::default());
        }
        let (db, _) = match &mut self.open {
            Some(open) => open,
            closed => {
                let claim = match &mut self.claim {
                    Some(claim) => claim,
                    none => none.insert(Claim::take(&self.settings.path)?),
                };
                let db = claim.open(retention::log_size(&self.settings))?;
                take_over(&db)?;
                closed.insert((db, inode(&claim.path)?))
            }
        };
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = work(&transaction, &mut interned, &self.settings)?;
        transaction.commit()?;
        self.interned = interned;
        Ok(outcome)
    }
}

/// What an earlier daemon of this host has left open, nobody will close.
fn take_over(db: &Connection) -> rusqlite::Result<()> {
    let transaction = db.unchecked_transaction()?;
    if db.execute("UPDATE writer SET run = ?1 WHERE run != ?1", [&*RUN])? > 0
        && let Some((_, last)) = tier::span(db)?
    {
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        db.execute(
            "UPDATE chains SET interrupted = ? WHERE rowid IN
                (SELECT rowid FROM chains WHERE latest AND state = 'open' AND interrupted IS NULL AND host = ?)",
            [last.min(time_text(Timestamp::now())), host],
        )?;
    }
    transaction.commit()
}
