//! Takes hold of a store's file: makes it, or checks and upgrades it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::header::{self, beside};
use crate::schema::{self, APPLICATION_ID, MIGRATIONS};
use crate::{Error, Problem};

/// Most records then fit in a page with no overflow.
pub(super) const PAGE_SIZE: u64 = 8192;
/// Records name other users' code.
const MODE: u32 = 0o640;

/// A store has one writer, since each remembers which rows it has interned.
pub(super) struct Claim {
    /// With links resolved, as SQLite names the files beside it.
    pub path: PathBuf,
    _lock: File,
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path))
}

fn is_taken(path: &Path) -> bool {
    let lock = File::open(beside(path, ".lock"));
    lock.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Whether the file is one that must be left alone. Nothing is changed.
pub fn vet(path: &Path) -> Result<(), Error> {
    let verdict = match resolve(path) {
        Ok(real) if !is_taken(&real) => is_whole(&real).map(drop),
        _ => Ok(()),
    };
    match verdict {
        Err(problem) if !problem.is_damage() => Err(problem.of(path)),
        _ => Ok(()),
    }
}

/// False where there is nothing yet.
fn is_whole(path: &Path) -> Result<bool, Problem> {
    match header::check(path) {
        Err(Problem::Empty) => Ok(false),
        Err(Problem::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(false),
        verdict => verdict.map(|()| true),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Connection::open_with_flags(path, flags)
}

impl Claim {
    pub(super) fn take(path: &Path) -> Result<Self, Problem> {
        // Before the lock's file is made beside something that is not ours.
        vet(path).map_err(|error| error.problem)?;
        let path = resolve(path)?;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut options = File::options();
        let lock = (options.append(true).create(true).mode(MODE)).open(beside(&path, ".lock"))?;
        // Another's `vet` holds it for a moment.
        for _ in 0..10 {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, _lock: lock }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Err(Problem::Taken)
    }

    /// The log is emptied into the file whenever it has `log_size` bytes.
    pub(super) fn open(&self, log_size: u64) -> Result<Connection, Problem> {
        if !is_whole(&self.path)? {
            self.create()?;
        }
        let mut db = connect(&self.path)?;
        // The log may hold a later version than the header shows, and must then stay as it is.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        schema::check_version(schema::version(&db)?)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        db.busy_timeout(Duration::from_secs(1))?;
        db.set_prepared_statement_cache_capacity(32);
        db.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;
             PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {log_size};",
            log_size / PAGE_SIZE
        ))?;
        schema::migrate(&mut db, MIGRATIONS)?;
        Ok(db)
    }

    /// It appears whole or not at all.
    fn create(&self) -> Result<(), Problem> {
        let new = beside(&self.path, ".new");
        let build = || {
            remove(&new)?;
            let mut options = File::options();
            let file = (options.write(true).create_new(true).mode(MODE)).open(&new)?;
            let mut db = connect(&new)?;
            db.execute_batch(&format!(
                "PRAGMA page_size = {PAGE_SIZE}; PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;
                 PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = {APPLICATION_ID};"
            ))?;
            schema::migrate(&mut db, MIGRATIONS)?;
            drop(db);
            file.sync_all()?;
            // The log of a store that was deleted would be applied to this one.
            remove(&beside(&self.path, "-wal"))?;
            remove(&beside(&self.path, "-shm"))?;
            Ok(fs::rename(&new, &self.path)?)
        };
        build().inspect_err(|_| drop(remove(&new)))
    }

    /// Makes way for a new store, and gives the old one's name.
    pub(super) fn set_aside(&self) -> io::Result<PathBuf> {
        let aside = beside(&self.path, ".damaged");
        remove(&beside(&aside, "-wal"))?;
        fs::rename(&self.path, &aside)?;
        let _ = fs::rename(beside(&self.path, "-wal"), beside(&aside, "-wal"));
        Ok(aside)
    }
}
