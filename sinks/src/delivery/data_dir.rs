//! The folder for state that outlives the daemon, which one daemon at a time may use.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use gpuwhy_config::{Config, Medium, Sink};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::OpenError;

const BUFFERS: &str = "buffers";

pub struct DataDir {
    path: PathBuf,
    /// The lock is on the folder itself, so that it needs no room and ends with the process.
    _lock: File,
}

pub(super) fn is_out_of_room(error: &std::io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

/// Records name processes and their users, so the folders are private.
pub(super) fn make_folder(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl DataDir {
    /// Warns of each buffer that no sink will send.
    pub fn report_strays(config: &Config) {
        let folders = fs::read_dir(config.data_dir.join(BUFFERS));
        for folder in folders.into_iter().flatten().flatten().map(|it| it.path()) {
            if !on_disk(config).any(|sink| buffer_of(&config.data_dir, &sink.name) == folder) {
                tracing::warn!(
                    "{} belongs to no sink with a disk buffer: its records stay there unsent",
                    folder.display()
                );
            }
        }
    }

    /// `None` if no sink has a disk buffer, or if the disk is too full even for the folder.
    pub fn lock(config: &Config) -> Result<Option<Self>, OpenError> {
        if on_disk(config).next().is_none() {
            return Ok(None);
        }
        let (path, shown) = (&config.data_dir, config.data_dir.display());
        let lock = match make_folder(path).and_then(|()| File::open(path)) {
            Ok(lock) => lock,
            Err(error) if is_out_of_room(&error) => {
                tracing::warn!(
                    "cannot make {shown}, so the buffers stay in memory until a restart: {error}"
                );
                return Ok(None);
            }
            Err(error) => {
                return Err(OpenError::new(format!(
                    "cannot use {shown}: {error}; set `data_dir` to a folder that gpuwhy may write to"
                )));
            }
        };
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::new(format!(
                "another gpuwhy is using {shown}: stop it, or give this one its own `data_dir`"
            )),
            TryLockError::Error(error) => OpenError::new(format!("cannot lock {shown}: {error}")),
        })?;
        Ok(Some(Self {
            path: path.clone(),
            _lock: lock,
        }))
    }

    pub(super) fn buffer_of(&self, sink: &str) -> PathBuf {
        buffer_of(&self.path, sink)
    }
}

fn on_disk(config: &Config) -> impl Iterator<Item = &Sink> {
    let sinks = config.sinks.iter();
    sinks.filter(|sink| sink.buffer.medium == Medium::Disk)
}

fn buffer_of(data_dir: &Path, sink: &str) -> PathBuf {
    const NOT_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    data_dir
        .join(BUFFERS)
        .join(utf8_percent_encode(sink, NOT_IN_FILE_NAMES).to_string())
}
