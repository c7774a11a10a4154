//! How each rank is doing, for comparison with its peers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::thread::is_zero;
use crate::time::nanos;
use crate::{
    Cause, Communicator, Mono, Operation, Process, Share, StateTimes, Symptom, Tid, lenient,
};

/// The `job_health` record: one process in the interval that ends at the record's time.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobHealth {
    pub process: Process,
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    /// The interval's end on the host's monotonic clock, which orders one process's records.
    pub mono_ns: Mono,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub status: Status,
    /// A second.
    pub step_rate: Option<f64>,
    pub launch_rate: Option<f64>,
    /// The feeding thread that waited most for the device, and its time.
    pub tid: Option<Tid>,
    #[serde(default, deserialize_with = "lenient::state_times")]
    pub states_ns: StateTimes,
    /// Its time waiting for the device: in a wait, at a full launch queue, or by polling.
    pub waiting_ns: u64,
    /// Its time blocked on something outside the job's processes, which may be a peer.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub blocked_outside_ns: u64,
    /// From the ends of its waits to its next launches.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub device_idle_ns: u64,
    /// How long it has made no progress, from a second on.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub silent_ns: u64,
    /// That of its open incident.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub symptom: Option<Symptom>,
    /// That of its open incident, or else of most of its time.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub cause: Cause,
    /// Where the time went in which it did not wait for a sound device, most first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Share>,
    pub step: Option<u64>,
    pub phase: Option<Arc<str>>,
    /// Calls since the previous record.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub collectives: BTreeMap<Operation, u64>,
    /// Its largest. While it is silent, each in turn, and with its latest collectives.
    pub communicator: Option<Communicator>,
    /// In its last record.
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    WarmingUp,
    /// In a phase that it has announced.
    Excused,
    /// It seems to wait for work.
    Idle,
    /// Where its time goes is not known.
    #[default]
    Unknown,
}

/// How a process's CUDA work ended. It is empty if the process lives on, or its status was not seen.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct End {
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub oom_killed: bool,
}

impl End {
    pub fn is_untimely(self) -> bool {
        self.oom_killed || self.signal.is_some() || self.exit_code.is_some_and(|it| it != 0)
    }
}

/// What an analyser must know of a job to go on where another left off: JSON that only its writer reads.
pub type Memo = Arc<str>;

/// A change in which jobs a source reads. For transforms; never a record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handover {
    /// The jobs that another reader now has, as [`JobHealth::job`] names them.
    pub released: Vec<Arc<str>>,
    pub resumed: Vec<(Arc<str>, Memo)>,
}

impl JobHealth {
    /// What its ranks have in common. It is also the key of their Kafka messages.
    pub fn job<'a>(process: &'a Process, host: &'a Arc<str>) -> &'a Arc<str> {
        process.identity.job.as_ref().unwrap_or(host)
    }
}
