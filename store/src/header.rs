//! Judges a file by its first bytes. SQLite would recover it, or make files beside it, before it said
//! whose it is.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::Problem;
use crate::schema::{APPLICATION_ID, check_version};

/// How every SQLite database starts.
pub const MAGIC: &[u8] = b"SQLite format 3\0";
const LENGTH: u64 = 100;

/// The file that is named like the store, with this ending added.
pub(crate) fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(ending);
    name.into()
}

/// This process must not have the store open: closing any descriptor of it drops SQLite's locks.
pub(crate) fn check(path: &Path) -> Result<(), Problem> {
    let found = fs::metadata(path)?;
    if !found.is_file() {
        return Err(Problem::Foreign);
    }
    let (length, mut header) = (found.len(), Vec::new());
    File::open(path)?.take(LENGTH).read_to_end(&mut header)?;
    if header.is_empty() {
        return Err(Problem::Empty);
    } else if !header.starts_with(MAGIC) && !MAGIC.starts_with(&header) {
        return Err(Problem::Foreign);
    } else if (header.len() as u64) < LENGTH {
        let needed = LENGTH;
        return Err(Problem::Truncated { length, needed });
    }
    let number = |at: usize, bytes: usize| {
        (header[at..at + bytes].iter()).fold(0, |sum, &byte| sum << 8 | u32::from(byte))
    };
    let (page_size, pages) = (number(16, 2), number(28, 4));
    let (version, application) = (number(60, 4), number(68, 4));
    if application != APPLICATION_ID {
        return Err(Problem::OtherDatabase);
    }
    check_version(version)?;
    // In the middle of a checkpoint, the last pages are in the log alone.
    let has_log = fs::metadata(beside(path, "-wal")).is_ok_and(|log| log.len() > 0);
    let needed = u64::from(page_size) * u64::from(pages);
    if length < needed && !has_log {
        return Err(Problem::Truncated { length, needed });
    }
    Ok(())
}
