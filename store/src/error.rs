//! What is wrong with a store.

use std::io;
use std::path::{Path, PathBuf};

use gpuwhy_model::text::printable;
use rusqlite::ErrorCode;

/// Its `Display` is complete, so it has no `source` to print as well.
#[derive(Debug, thiserror::Error)]
#[error("{} {}", printable(&path.to_string_lossy()), printable(&problem.to_string()))]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

/// Each reads on from the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("is empty")]
    Empty,
    #[error("is not a gpuwhy store")]
    Foreign,
    #[error("is the SQLite database of another program, not a gpuwhy store")]
    OtherDatabase,
    #[error("is truncated: it has {length} bytes, and needs {needed}")]
    Truncated { length: u64, needed: u64 },
    #[error("has schema version {found}, and this gpuwhy knows up to {known}: use a newer gpuwhy")]
    Newer { found: u32, known: u32 },
    #[error("is being written by another gpuwhy")]
    Taken,
    #[error(
        "has a log that this user cannot open: copy it, with its -wal file, to a folder of your own"
    )]
    LogOutOfReach,
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("cannot be written: the disk is full")]
    Full,
    #[error("cannot be opened: {0}")]
    Io(io::Error),
    #[error("cannot be used: {0}")]
    Sqlite(rusqlite::Error),
}

impl Problem {
    pub(crate) fn of(self, path: &Path) -> Error {
        Error {
            path: path.into(),
            problem: self,
        }
    }

    /// Whether it comes from the disk, and may go away with no change to the config or the file.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Sqlite(error) => matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::SystemIoFailure | ErrorCode::DatabaseBusy)
            ),
            other => matches!(other, Self::Full),
        }
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Truncated { .. } | Self::Damaged(_))
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(error),
        }
    }
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Sqlite(error),
        }
    }
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a record does not parse: {error}"))
    }
}

impl From<jiff::Error> for Problem {
    fn from(error: jiff::Error) -> Self {
        Self::Damaged(format!("a time does not parse: {error}"))
    }
}

impl From<rusqlite::types::FromSqlError> for Problem {
    fn from(error: rusqlite::types::FromSqlError) -> Self {
        Self::Damaged(error.to_string())
    }
}
