//! The time ledger: where each thread's wall time went.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::time::nanos;
use crate::{Comm, LinkState, Mono, Pid, Process, Tid};

/// What a thread is doing. At any moment it is in exactly one state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// On a CPU, outside CUDA.
    Running,
    /// Spinning or asleep in a synchronize, a query or a copy.
    CudaWait,
    /// Spinning or asleep in a launch.
    CudaLaunch,
    /// Spinning or asleep in any other probed call.
    CudaOther,
    /// Waiting for a CPU, inside a CUDA call or not.
    Runnable,
    /// Held back by its cgroup's CPU quota.
    Throttled,
    BlockedFutex,
    /// In `poll`, `select` or `epoll`, unless for one socket or for nothing.
    BlockedPoll,
    BlockedSocket,
    BlockedPipe,
    BlockedSleep,
    /// Waiting for a child to exit.
    BlockedChild,
    BlockedDisk,
    /// Stopped by a signal or a debugger.
    Stopped,
    BlockedOther,
    /// In direct reclaim, for the host or for its cgroup, or waiting for pages that were reclaimed.
    Reclaim,
    Compaction,
}

impl State {
    pub const ALL: [Self; 17] = [
        Self::Running,
        Self::CudaWait,
        Self::CudaLaunch,
        Self::CudaOther,
        Self::Runnable,
        Self::Throttled,
        Self::BlockedFutex,
        Self::BlockedPoll,
        Self::BlockedSocket,
        Self::BlockedPipe,
        Self::BlockedSleep,
        Self::BlockedChild,
        Self::BlockedDisk,
        Self::Stopped,
        Self::BlockedOther,
        Self::Reclaim,
        Self::Compaction,
    ];

    /// Whether the thread is asleep outside CUDA, until something wakes it.
    pub fn is_blocked(self) -> bool {
        LinkState::from(self) == LinkState::Blocked
    }
}

/// Time by state. Serialized as a map of nanoseconds, without the states that had none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StateTimes([u64; State::ALL.len()]);

impl StateTimes {
    /// The states that had any time, with their nanoseconds.
    pub fn iter(&self) -> impl Iterator<Item = (State, u64)> {
        State::ALL.into_iter().zip(self.0).filter(|&(_, ns)| ns > 0)
    }

    pub fn total(&self) -> Duration {
        self.0.iter().map(|&ns| Duration::from_nanos(ns)).sum()
    }
}

impl AddAssign<&Self> for StateTimes {
    fn add_assign(&mut self, more: &Self) {
        for (total, ns) in self.0.iter_mut().zip(more.0) {
            *total = total.saturating_add(ns);
        }
    }
}

impl Index<State> for StateTimes {
    type Output = u64;

    fn index(&self, state: State) -> &u64 {
        &self.0[state as usize]
    }
}

impl IndexMut<State> for StateTimes {
    fn index_mut(&mut self, state: State) -> &mut u64 {
        &mut self.0[state as usize]
    }
}

impl FromIterator<(State, u64)> for StateTimes {
    fn from_iter<I: IntoIterator<Item = (State, u64)>>(entries: I) -> Self {
        let mut times = Self::default();
        for (state, ns) in entries {
            times[state] = times[state].saturating_add(ns);
        }
        times
    }
}

impl Serialize for StateTimes {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for StateTimes {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::deserialize(input)?.into_iter().collect())
    }
}

/// Another thread that cost this one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    /// The name of its process, where that differs from the thread's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process_comm: Option<Comm>,
    /// For the holder of a CPU, that CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<u32>,
    /// For a waker, the state that it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<State>,
    pub ns: u64,
    /// For a waker, its own states during those waits, as far as they are known. All of its time on a CPU
    /// is `running` here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub states_ns: Option<Box<StateTimes>>,
}

/// One thread's time in one interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadTime {
    pub tid: Tid,
    pub comm: Comm,
    /// Adds up to the part of the interval in which the thread was alive and watched.
    pub states_ns: StateTimes,
    /// Runnable time inside a CUDA wait after which the device was still busy. It cost nothing.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub runnable_device_busy_ns: u64,
    /// Who was on the CPU while this thread was runnable, longest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpu_held_by: Vec<Peer>,
    /// Who ended its waits, longest first. A wait counts whole in the interval in which it ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub woken_by: Vec<Peer>,
    #[serde(default)]
    pub minor_faults: u64,
    #[serde(default)]
    pub major_faults: u64,
    /// Absent unless the source counts page allocations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pages_allocated: Option<u64>,
    /// How many CPUs its affinity allowed when it last left one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus_allowed: Option<u32>,
}

pub(crate) fn is_zero(value: &u64) -> bool {
    *value == 0
}

impl ThreadTime {
    /// The most peers of either sort that one record lists.
    pub const MAX_PEERS: usize = 16;

    pub fn new(tid: Tid, comm: Comm) -> Self {
        Self {
            tid,
            comm,
            states_ns: StateTimes::default(),
            runnable_device_busy_ns: 0,
            cpu_held_by: Vec::new(),
            woken_by: Vec::new(),
            minor_faults: 0,
            major_faults: 0,
            pages_allocated: None,
            cpus_allowed: None,
        }
    }
}

impl Peer {
    /// Whether both are the same thread in the same part.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.tid, self.from) == (other.tid, other.from)
    }

    /// Adds `more` into `peers`, and keeps the longest [`ThreadTime::MAX_PEERS`].
    pub fn merge(peers: &mut Vec<Self>, more: &[Self]) {
        if more.is_empty() {
            return;
        }
        for peer in more {
            match peers.iter_mut().find(|known| known.is_like(peer)) {
                Some(known) => {
                    (known.pid, known.comm, known.cpu) = (peer.pid, peer.comm.clone(), peer.cpu);
                    known.process_comm = peer.process_comm.clone().or(known.process_comm.take());
                    known.ns = known.ns.saturating_add(peer.ns);
                    if let Some(states) = &peer.states_ns {
                        **known.states_ns.get_or_insert_default() += &**states;
                    }
                }
                None => peers.push(peer.clone()),
            }
        }
        peers.sort_by_key(|peer| (std::cmp::Reverse(peer.ns), peer.tid));
        peers.truncate(ThreadTime::MAX_PEERS);
    }
}

/// Extends an interval with the one that follows it.
impl AddAssign<&Self> for ThreadTime {
    fn add_assign(&mut self, later: &Self) {
        self.comm = later.comm.clone();
        self.states_ns += &later.states_ns;
        self.cpus_allowed = later.cpus_allowed.or(self.cpus_allowed);
        self.runnable_device_busy_ns = self
            .runnable_device_busy_ns
            .saturating_add(later.runnable_device_busy_ns);
        Peer::merge(&mut self.cpu_held_by, &later.cpu_held_by);
        Peer::merge(&mut self.woken_by, &later.woken_by);
        self.minor_faults = self.minor_faults.saturating_add(later.minor_faults);
        self.major_faults = self.major_faults.saturating_add(later.major_faults);
        if let Some(pages) = later.pages_allocated {
            self.pages_allocated = Some(self.pages_allocated.unwrap_or(0).saturating_add(pages));
        }
    }
}

/// The `thread_time` record. Its interval ends at the record's time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadRecord {
    pub process: Process,
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    #[serde(flatten)]
    pub thread: ThreadTime,
}

/// One process's ledger over one tick of the tracer. For transforms; never a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub process: Process,
    /// Left out for a process that is watched only as a waker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Pid>,
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    /// Leaves out threads that slept throughout, unless they call CUDA or wait for a disk.
    pub threads: Vec<ThreadTime>,
    /// Now and then: all of its threads that are blocked at the end of the tick.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asleep: Option<Vec<Sleep>>,
}

/// A wait that has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sleep {
    pub tid: Tid,
    pub comm: Comm,
    pub state: State,
    pub since: Mono,
    /// The thread that has the mutex which it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Tid>,
}
