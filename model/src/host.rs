//! Host-wide readings. Whatever the kernel does not offer is absent, never zero.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::Pid;
use crate::time::nanos;

/// The `host` record: one sample.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// The time since the previous sample, which `cpu` covers.
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    pub cpu: Option<Cpu>,
    pub load: Option<Load>,
    pub memory: Option<Memory>,
    pub swap: Option<Swap>,
    pub paging: Option<Paging>,
    pub pressure: Option<Pressure>,
    pub tcp: Option<Tcp>,
    /// The cgroups of the CUDA processes, and the daemon's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cgroups: Vec<Cgroup>,
}

/// Shares of all CPUs' time, from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    pub count: u32,
    /// Everything but `idle` and `iowait`.
    pub utilization: f64,
    pub user: f64,
    pub nice: f64,
    pub system: f64,
    pub idle: f64,
    pub iowait: f64,
    pub interrupt: f64,
    pub steal: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub avg1: f64,
    pub avg5: f64,
    pub avg15: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub total_bytes: u64,
    pub available_bytes: u64,
    pub free_bytes: u64,
    pub cached_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Swap {
    pub total_bytes: u64,
    pub used_bytes: u64,
}

/// Totals since boot.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Paging {
    pub page_faults: Option<u64>,
    pub major_faults: Option<u64>,
    pub pages_allocated: Option<u64>,
    pub pages_swapped_in: Option<u64>,
    pub pages_swapped_out: Option<u64>,
    /// Pages that were read in again after being reclaimed.
    pub refaults: Option<u64>,
    pub reclaim_stalls: Option<u64>,
    pub compaction_stalls: Option<u64>,
    pub oom_kills: Option<u64>,
}

/// Totals since boot, in the daemon's network namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tcp {
    pub segments_sent: u64,
    pub segments_retransmitted: u64,
}

/// The kernel's pressure stall information.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pressure {
    pub cpu: Option<Stall>,
    pub memory: Option<Stall>,
    pub io: Option<Stall>,
}

/// Time in which some or all tasks were stalled: the share of the last 10 s, and the total so far.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub some_avg10: f64,
    pub some_ns: u64,
    pub full_avg10: Option<f64>,
    pub full_ns: Option<u64>,
}

/// Counters are totals so far. A limit is absent where there is none.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cgroup {
    /// Under cgroup v1, that of the `cpu` controller.
    pub path: String,
    /// Under cgroup v1, that of the `memory` controller where it differs.
    pub memory_path: Option<String>,
    /// The CUDA processes in it.
    pub pids: Vec<Pid>,
    pub cpu_ns: Option<u64>,
    /// In CPUs.
    pub cpu_limit: Option<f64>,
    pub periods: Option<u64>,
    pub throttled_periods: Option<u64>,
    pub throttled_ns: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub pressure: Option<Pressure>,
}
