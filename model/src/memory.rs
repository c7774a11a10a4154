//! The account of a process's GPU memory.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::nanos;
use crate::{Api, Process, Stack};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    #[default]
    Device,
    /// Pinned.
    Host,
}

impl MemoryKind {
    /// For people: `device 0`, or `pinned`.
    pub fn place(self, device: Option<u32>) -> String {
        match (self, device) {
            (Self::Device, Some(device)) => format!("device {device}"),
            (Self::Device, None) => "device".into(),
            (Self::Host, Some(device @ 1..)) => format!("pinned, for device {device}"),
            (Self::Host, _) => "pinned".into(),
        }
    }
}

/// The `gpu_memory` record: totals so far, for one process, GPU, API and kind of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuMemory {
    pub process: Process,
    pub api: Api,
    pub memory: MemoryKind,
    /// The process's own number for the GPU, where it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    /// The GPU's UUID, where `gpu` records reveal it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Arc<str>>,
    pub alloc_bytes: u64,
    pub alloc_calls: u64,
    pub free_bytes: u64,
    pub free_calls: u64,
    /// Blocks that went with their context or their process.
    pub implicit_free_bytes: u64,
    pub implicit_free_calls: u64,
    pub live_bytes: u64,
    /// Why some allocations or frees are not in these totals. Empty if all are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partial: Vec<Partial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Partial {
    /// The process is older than the daemon.
    JoinedLate,
    /// Calls went unseen: they were sampled, or their records were lost.
    Sampled,
    /// The table of live blocks was full.
    Overflow,
}

/// The `profile` record: one process's bytes by stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub process: Process,
    #[serde(rename = "type")]
    pub measure: ProfileType,
    pub api: Api,
    pub memory: MemoryKind,
    /// The time since the previous profile, which `alloc_bytes` covers.
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    pub samples: Vec<ProfileSample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProfileType {
    AllocBytes,
    LiveBytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProfileSample {
    pub stack: Stack,
    pub value: u64,
}

/// A size in the unit that suits it: `512 B`, `1.5 MiB`, `300 MiB`.
pub fn size_text(bytes: u64) -> String {
    let mut value = bytes as f64;
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB", "TiB"] {
        if value >= 1023.5 {
            (value, unit) = (value / 1024.0, larger);
        }
    }
    let decimals = usize::from(unit != "B" && value < 99.95);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_unit_that_suits_them() {
        assert_eq!(
            [512, 3 << 19, 300 << 20, (1 << 30) - 1, 20 << 30].map(size_text),
            ["512 B", "1.5 MiB", "300 MiB", "1.0 GiB", "20.0 GiB"]
        );
    }
}
