//! What the NCCL probes see.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::time::nanos;
use crate::{Handle, Process, size_text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    AllToAll,
    Gather,
    Scatter,
    Send,
    Recv,
    /// From a later version.
    #[serde(other)]
    Other,
}

/// One collective: its operation, and its `count` argument in bytes. All ranks must agree on both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Collective(pub Operation, pub u64);

impl fmt::Display for Collective {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.serialize(&mut *out)?;
        write!(out, " of {}", size_text(self.1))
    }
}

/// One process's end of a communicator.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Communicator {
    /// The same on all its ranks. It is known only if the communicator's creation was seen.
    pub id: Option<Handle>,
    pub rank: Option<u32>,
    pub size: Option<u32>,
    /// How many collectives have been seen on it. Sends and receives are none.
    pub sequence: u64,
    /// Of their order, operations and sizes.
    pub digest: u32,
    /// The last of them, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub latest: Vec<Collective>,
    /// Whether some may have gone unseen, so that `sequence` and `digest` compare with no other rank's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

/// The `collectives` record: one communicator's calls in the interval that ends at the record's time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collectives {
    pub process: Process,
    pub handle: Handle,
    pub communicator: Communicator,
    /// In the communicator's first record, and in its last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<Milestone>,
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    pub operations: BTreeMap<Operation, Volume>,
    /// The share of the interval in which they were probed.
    pub coverage: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    Created,
    Destroyed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub calls: u64,
    pub bytes: u64,
}
