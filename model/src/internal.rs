//! The daemon's figures about itself.

use serde::{Deserialize, Serialize};

/// The `internal` record. Counts are totals since the daemon started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Internal {
    pub components: Vec<Component>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Component {
    /// As in the config, such as `sinks.bus`; or `kernel` or `capture`.
    pub name: String,
    /// Offered to it, of the kinds that it takes.
    pub events_in: u64,
    /// Sent on; for a sink, written or delivered.
    pub events_out: u64,
    /// The sum of `losses`.
    pub events_dropped: u64,
    /// Requests that a network sink had to send again.
    pub retries: u64,
    /// What waits in its queue and buffer now.
    pub buffer_events: u64,
    pub buffer_bytes: u64,
    /// The age of the oldest event that it is working on, or zero.
    pub lag_ns: u64,
    /// Only the reasons that have occurred.
    pub losses: Vec<Lost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lost {
    pub reason: Loss,
    pub count: u64,
}

/// Why something was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    QueueFull,
    BufferFull,
    /// The peer refused it for good.
    Rejected,
    /// Larger than a request may be.
    Oversized,
    /// It could not be put in the peer's format.
    Unencodable,
    /// Damaged in a disk buffer.
    Corrupt,
    WriteFailed,
    /// Still in memory when the daemon stopped.
    Shutdown,
    TableFull,
    CallRingFull,
    LifecycleRingFull,
    ProcessTableFull,
    ThreadTableFull,
    CallerTableFull,
    HistogramTableFull,
    PeerTableFull,
    SampleRingFull,
    StackRingFull,
    CommunicatorTableFull,
    CommunicatorRingFull,
    /// A source could not make sense of it.
    Malformed,
    /// Its sender had no right to it.
    Forbidden,
    RateLimited,
}
