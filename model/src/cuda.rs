//! What the CUDA probes see.

use std::borrow::Cow;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::nanos;
use crate::{MemoryKind, Mono, Process, Stack, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Driver,
    Runtime,
}

/// What a function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallClass {
    Launch,
    GraphLaunch,
    /// A copy that returns once it is queued.
    Copy,
    /// A copy that returns once it is done, and so is also a wait.
    BlockingCopy,
    Wait,
    /// Asks whether work is done, without waiting.
    Poll,
    Alloc,
    Free,
    ModuleLoad,
    /// Captures or instantiates a graph.
    Graph,
    /// Destroys or resets a context.
    Teardown,
    /// Makes a context or chooses the current one, or looks a kernel up.
    Setup,
}

impl CallClass {
    pub fn is_launch(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch)
    }

    /// Whether it returns only once the device has done some work.
    pub fn is_wait(self) -> bool {
        matches!(self, Self::Wait | Self::BlockingCopy)
    }

    /// Whether it changes what memory the process holds.
    pub fn is_memory(self) -> bool {
        matches!(self, Self::Alloc | Self::Free | Self::Teardown)
    }
}

/// The `cuda_calls` record: one function's calls in the interval that ends at the record's time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaCalls {
    pub process: Process,
    pub api: Api,
    pub function: Cow<'static, str>,
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    pub calls: u64,
    pub errors: u64,
    pub latency: Histogram,
    /// The share of the interval in which the function was probed, by the job's own clock, so that
    /// `calls / coverage` estimates all its calls.
    pub coverage: f64,
}

impl CudaCalls {
    /// The calls that were seen, and those that were likely made while the probes were detached.
    pub fn estimated_calls(&self) -> u64 {
        estimate_calls(self.calls, self.coverage).round() as u64
    }
}

/// All the calls of an interval, from those that were seen in this share of it.
pub fn estimate_calls(seen: u64, coverage: f64) -> f64 {
    match coverage > 0.0 {
        true => seen as f64 / coverage.min(1.0),
        false => seen as f64,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub sum_ns: u64,
    /// The buckets that have calls, in rising order.
    pub buckets: Vec<Bucket>,
}

impl Histogram {
    /// The calls that were timed.
    pub fn count(&self) -> u64 {
        (self.buckets.iter()).fold(0, |sum, it| sum.saturating_add(it.count))
    }

    /// The bound of the first bucket by which this share of the calls has returned.
    pub fn quantile_ns(&self, share: f64) -> Option<u64> {
        let (wanted, mut seen) = (self.count() as f64 * share, 0.0);
        let reached = self.buckets.iter().find(|bucket| {
            seen += bucket.count as f64;
            seen >= wanted
        });
        reached.map(|bucket| bucket.below_ns)
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, more: &Self) {
        self.sum_ns = self.sum_ns.saturating_add(more.sum_ns);
        for bucket in &more.buckets {
            match (self.buckets).binary_search_by_key(&bucket.below_ns, |it| it.below_ns) {
                Ok(place) => {
                    let count = &mut self.buckets[place].count;
                    *count = count.saturating_add(bucket.count);
                }
                Err(place) => self.buckets.insert(place, *bucket),
            }
        }
    }
}

/// Calls that took less than `below_ns` and at least half of it. The lowest bucket starts at zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub below_ns: u64,
    pub count: u64,
}

/// The `cuda_call` record: one call that is worth a record of its own. Its time is that of the return.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaCall {
    pub process: Process,
    pub tid: Tid,
    pub api: Api,
    pub function: Cow<'static, str>,
    pub class: CallClass,
    pub reason: CallReason,
    #[serde(rename = "duration_ns", with = "nanos")]
    pub duration: Duration,
    /// The `CUresult` or `cudaError_t`.
    pub result: i32,
    pub arguments: Arguments,
    /// Whether this is a driver call made by a runtime call, and so part of the same operation.
    pub nested: bool,
    /// For a call that allocates, frees or ends a context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// The name of `arguments.kernel`, where it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_name: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Stack::is_empty")]
    pub stack: Stack,
}

/// Where a call's memory is, or which context it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub memory: MemoryKind,
    /// The context that was current, or that is destroyed. `None` for the device's primary context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Handle>,
    /// The process's own number for the GPU. `None` if the context was made before the probes came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    /// What `CUDA_VISIBLE_DEVICES` has in that position: the host's index, or the start of a UUID.
    /// Without that variable, it is `device`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub visible_as: Option<Arc<str>>,
    /// Whether the process was running before the daemon, so that earlier calls were not seen.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub joined_late: bool,
}

/// Why a call has a record. The first that applies is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallReason {
    Failed,
    /// An allocation, a free, or the end of a context.
    Memory,
    /// A graph's capture, instantiation or launch.
    Graph,
    Slow,
    /// A module's load.
    Module,
}

/// The arguments and outputs that a function has, of those that are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arguments {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The block that was allocated or freed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Handle>,
    /// The physical allocation of `cuMemCreate` and `cuMemRelease`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Handle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Handle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Handle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Handle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Handle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<Handle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<Handle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph_exec: Option<Handle>,
}

/// A pointer or handle. Written in hexadecimal, since JSON readers round large numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Handle(pub u64);

impl From<Handle> for String {
    fn from(handle: Handle) -> Self {
        format!("{:#x}", handle.0)
    }
}

impl TryFrom<String> for Handle {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self)
    }
}

/// One process's CUDA rhythm over one tick of the tracer. For transforms; never a record.
///
/// A runtime call and the driver calls inside it count once, and failed calls do not count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaActivity {
    pub process: Process,
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    /// The threads that made progress or are inside a call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<Caller>,
    #[serde(default, skip_serializing_if = "Sampling::is_empty")]
    pub sampling: Sampling,
    /// Whether the process has ended, so that this is its last tick.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
}

/// What the overhead budget kept from being seen in a tick.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampling {
    /// The classes in which some function is probed only now and then. The callers' tallies of those
    /// are not whole.
    pub classes: Vec<CallClass>,
    /// At the end of a sampling window: an estimate of all launches since the previous estimate, or
    /// since they came to be sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launches: Option<Tally>,
    /// The same for waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<Tally>,
}

impl Sampling {
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    pub fn hides(&self, is_of_kind: fn(CallClass) -> bool) -> bool {
        self.classes.iter().copied().any(is_of_kind)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub tid: Tid,
    /// Launches of kernels and graphs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launches: Option<Tally>,
    /// Completed waits and blocking copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits: Option<Tally>,
    /// The latest of those waits, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub beats: Vec<Beat>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<CallInFlight>,
    /// The time from the ends of its waits to the launches after them, and for how many waits that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_ns: Option<(u64, u64)>,
    /// Once, when it has not launched for a while: what it launched last, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_kernels: Vec<Arc<str>>,
}

/// How many calls returned in the tick, and when the last one did.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub last: Mono,
}

/// One completed wait: the microseconds since the thread's previous one, and its launches in between.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beat(pub u32, pub u32);

/// A call that has not returned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallInFlight {
    pub function: Cow<'static, str>,
    pub class: CallClass,
    pub since: Mono,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn histograms_add_up_and_give_the_bound_of_a_quantile() {
        let histogram = |buckets: &[(u64, u64)]| Histogram {
            sum_ns: 5,
            buckets: Vec::from_iter(
                buckets
                    .iter()
                    .map(|&(below_ns, count)| Bucket { below_ns, count }),
            ),
        };
        let mut sum = histogram(&[(1024, 90), (8192, 1)]);
        sum += &histogram(&[(1024, 8), (2048, 1)]);
        assert_eq!((sum.sum_ns, sum.count()), (10, 100));
        let quantiles = [0.5, 0.99, 1.0].map(|share| sum.quantile_ns(share));
        assert_eq!(quantiles, [1024, 2048, 8192].map(Some));
        assert_eq!(Histogram::default().quantile_ns(0.99), None);
    }
}
