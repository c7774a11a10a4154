//! The causal chain: a symptom, the time it cost, and the way from the job to the cause.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Annotations, Comm, Id, Pid, Process, Stack, State, Tid, Timestamp, lenient, size_text, text,
};

/// The `chain` record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    pub incident: Id,
    pub state: IncidentState,
    pub severity: Severity,
    pub process: Process,
    pub symptom: Symptom,
    /// When the job began to lose time.
    #[serde(serialize_with = "crate::event::rfc3339_micros")]
    pub started: Timestamp,
    pub lost_ms: u64,
    /// The part of `lost_ms` that the cause accounts for.
    pub explained_ms: u64,
    #[serde(deserialize_with = "lenient::or_default")]
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub culprit: Option<Culprit>,
    /// What else covers a tenth of `lost_ms` or more, most first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_causes: Vec<Share>,
    /// Where the time is lost in spikes that repeat, how far apart those are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period_ms: Option<u64>,
    /// From the thread that feeds the GPU to the cause.
    pub links: Vec<Link>,
    /// In a hang, what each thread of the process and of its descendants is doing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<Link>,
    pub summary: String,
    pub advice: String,
    /// What the job had said of itself by then.
    #[serde(default, skip_serializing_if = "Annotations::is_empty")]
    pub annotations: Annotations,
    /// In a chain about a whole job, whose `process` is the rank at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Ranks>,
}

impl Chain {
    /// Its cause, and then the others.
    pub fn shares(&self) -> impl Iterator<Item = Share> {
        let first = Share {
            cause: self.cause,
            explained_ms: self.explained_ms,
            culprit: self.culprit.clone(),
        };
        [first].into_iter().chain(self.other_causes.iter().cloned())
    }

    /// Its links, each with its depth. Holders of memory stand side by side, where threads wait one for the next.
    pub fn tree(&self) -> impl Iterator<Item = (usize, &Link)> {
        (self.links.iter().enumerate()).map(|(place, link)| match link.state {
            LinkState::Holding { .. } => (place.min(1), link),
            LinkState::Growing { .. } | LinkState::Churning { .. } => (0, link),
            _ => (place, link),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranks {
    /// How many GPUs `lost_ms` is summed over.
    pub count: u32,
    /// Some of the others that are at fault as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<u32>,
    /// The rank's own, if the cause and the links are from one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IncidentState {
    Open,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    Slowdown,
    Stall,
    Hang,
    Starved,
    GpuOom,
    HostOom,
    Leak,
    Crash,
    Straggler,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    CpuContention,
    CpuQuota,
    HostCode,
    LockContention,
    InputStarvation,
    DiskIo,
    NetworkWait,
    Sleep,
    MemoryPressure,
    Compilation,
    HiddenSync,
    AllocatorChurn,
    GpuMemory,
    GpuThrottle,
    Device,
    #[default]
    Unknown,
}

/// A cause's part in the lost time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    #[serde(deserialize_with = "lenient::or_default")]
    pub cause: Cause,
    pub explained_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub culprit: Option<Culprit>,
}

/// Another process, or with `tid` a thread of the job's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    pub pid: Pid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tid: Option<Tid>,
    pub comm: Comm,
}

/// One thread on the way to the cause, or one holder of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    #[serde(flatten)]
    pub state: LinkState,
    /// How much longer than usual it spent in that state.
    pub ms: u64,
    /// What it was blocked on, the call that it was in, or the CPU that it waited for or held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Stack::is_empty")]
    pub stack: Stack,
}

impl Link {
    /// Its state and figures, for people.
    pub fn doing(&self) -> String {
        let state = self.state;
        match state {
            LinkState::Refused { bytes: None, .. } => state.to_string(),
            LinkState::Refused {
                bytes: Some(bytes), ..
            }
            | LinkState::Holding { bytes } => format!("{state} {}", size_text(bytes)),
            LinkState::Growing {
                bytes,
                bytes_per_second,
                ..
            } => format!(
                "{state} by {} a second, now at {}",
                size_text(bytes_per_second),
                size_text(bytes)
            ),
            LinkState::Dead {
                signal: Some(signal),
                ..
            } => format!("{state} of {}", text::signal(signal)),
            LinkState::Dead {
                exit_code: Some(code),
                ..
            } => format!("{state}, with exit code {code}"),
            LinkState::Dead { .. } => state.to_string(),
            LinkState::Churning { blocks } => format!("{state} through {blocks} blocks"),
            _ => format!(
                "{state} for {}",
                text::duration(Duration::from_millis(self.ms))
            ),
        }
    }
}

/// A [`State`] without its detail, or a part in a chain about memory, with its figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum LinkState {
    Running,
    Cuda,
    Runnable,
    Throttled,
    Blocked,
    Reclaim,
    /// The process has ended.
    Dead {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signal: Option<u8>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exit_code: Option<u8>,
    },
    /// An allocation failed. The device's figures are those of that moment, where NVML gives them.
    Refused {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        bytes: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        free_bytes: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        total_bytes: Option<u64>,
    },
    /// The live bytes of one stack, or of another process.
    Holding {
        bytes: u64,
    },
    /// The live bytes of one stack keep rising.
    Growing {
        bytes: u64,
        bytes_per_second: u64,
        /// When the device will be full, at the pace of the whole process.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exhausted_in_ms: Option<u64>,
    },
    /// One stack allocated this many blocks that were then freed.
    Churning {
        blocks: u64,
    },
}

impl fmt::Display for LinkState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Running => "running",
            Self::Cuda => "cuda",
            Self::Runnable => "runnable",
            Self::Throttled => "throttled",
            Self::Blocked => "blocked",
            Self::Reclaim => "reclaim",
            Self::Dead { .. } => "dead",
            Self::Refused { .. } => "refused",
            Self::Holding { .. } => "holding",
            Self::Growing { .. } => "growing",
            Self::Churning { .. } => "churning",
        })
    }
}

impl From<State> for LinkState {
    fn from(state: State) -> Self {
        match state {
            State::Running => Self::Running,
            State::CudaWait | State::CudaLaunch | State::CudaOther => Self::Cuda,
            State::Runnable => Self::Runnable,
            State::Throttled => Self::Throttled,
            State::BlockedFutex
            | State::BlockedPoll
            | State::BlockedSocket
            | State::BlockedPipe
            | State::BlockedSleep
            | State::BlockedChild
            | State::BlockedDisk
            | State::Stopped
            | State::BlockedOther => Self::Blocked,
            State::Reclaim | State::Compaction => Self::Reclaim,
        }
    }
}
