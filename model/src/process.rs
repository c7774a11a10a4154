//! Processes, threads and their lifecycle.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Identity, text};

/// A process id in the host's pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pid(pub u32);

/// A thread id in the host's pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// The name of a process or thread. A job chooses it, so `Display` makes it safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comm(Arc<str>);

impl Comm {
    /// Reads a name as the kernel keeps it: any bytes, up to a NUL.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        Self(String::from_utf8_lossy(name).into())
    }

    /// The name as the job set it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Comm {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Comm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&text::printable(&self.0))
    }
}

/// The process that a record is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: Pid,
    pub comm: Comm,
    /// When it started, in hundredths of a second after boot, as in `/proc/PID/stat`.
    pub start_ticks: u64,
    #[serde(flatten)]
    pub identity: Arc<Identity>,
}

/// Tells a process from a later one that reuses its pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessKey {
    pub pid: Pid,
    pub start_ticks: u64,
}

impl Process {
    pub fn key(&self) -> ProcessKey {
        ProcessKey {
            pid: self.pid,
            start_ticks: self.start_ticks,
        }
    }
}

/// A change in the life of a watched process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessEvent {
    pub process: Process,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Change {
    /// `process` is the new child.
    Fork {
        parent: Pid,
    },
    Exec,
    /// Has `exit_code` or `signal`.
    Exit {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exit_code: Option<u8>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signal: Option<u8>,
    },
    /// The OOM killer chose this process. Its `Exit` follows.
    OomKill,
}
