//! What a running daemon tells `gpuwhy top`: one JSON object to each connection.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Api, Cause, GpuMemory, Id, Process, Severity, StateTimes, Status, Symptom, Timestamp};

/// Raise it when an older `top` would misread a snapshot.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    pub time: Timestamp,
    pub processes: Vec<Job>,
    /// Those that are open, the gravest first.
    pub incidents: Vec<Incident>,
}

/// One CUDA process, over the latest interval of each of its records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub process: Process,
    #[serde(deserialize_with = "crate::lenient::or_default")]
    pub status: Status,
    pub step_rate: Option<f64>,
    /// Of the thread that feeds the GPU.
    #[serde(deserialize_with = "crate::lenient::state_times")]
    pub states_ns: StateTimes,
    /// The most frequent first.
    pub calls: Vec<Calls>,
    pub memory: Vec<Memory>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    pub api: Api,
    pub function: String,
    /// A second, estimated where `coverage` is below 1.
    pub rate: f64,
    pub error_rate: f64,
    /// The upper bound of its bucket.
    pub p99_ns: Option<u64>,
    pub coverage: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub totals: GpuMemory,
    /// Calls a second. They are known from the second reading on.
    pub alloc_rate: Option<f64>,
    pub free_rate: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub incident: Id,
    pub host: Arc<str>,
    pub process: Process,
    pub started: Timestamp,
    pub severity: Severity,
    pub symptom: Symptom,
    #[serde(deserialize_with = "crate::lenient::or_default")]
    pub cause: Cause,
    pub summary: String,
}
