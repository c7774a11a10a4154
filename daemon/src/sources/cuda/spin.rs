//! Tells time in CUDA's libraries from host code while probes are detached, by on-CPU samples.

use std::collections::HashMap;
use std::ops::Range;

use gpuwhy_ebpf::ledger::Work;
use gpuwhy_ebpf::sample::Sample;
use gpuwhy_model::{Pid, State, ThreadTime, Tid};

use super::system_code::SystemCode;
use crate::procfs::Mapping;
use crate::stacks::unwind;

/// Where things lie in one process.
pub(super) struct Landmarks {
    cuda: Vec<Range<u64>>,
    system: SystemCode,
}

impl Landmarks {
    /// Reads the process's files, and so can block.
    pub(super) fn read(pid: Pid, libraries: &[Mapping]) -> Self {
        let mappings = Mapping::all(pid).unwrap_or_default();
        let is_cuda = |mapping: &&Mapping| libraries.iter().any(|it| mapping.continues(it));
        Self {
            cuda: mappings
                .iter()
                .filter(is_cuda)
                .map(|it| it.range.clone())
                .collect(),
            system: SystemCode::read(pid, &mappings),
        }
    }
}

#[derive(Clone, Copy)]
struct Share {
    pid: Pid,
    state: State,
    in_cuda: u32,
    samples: u32,
}

/// For each thread with unprobed calls, how much of what passes for host code is in those.
pub(crate) struct Spin {
    cache: unwind::Cache,
    /// By the thread's latest tick that had samples. Bounded by the table of callers.
    shares: HashMap<Tid, Share>,
}

impl Spin {
    pub(super) fn new() -> Self {
        Self {
            cache: unwind::Cache::new(),
            shares: HashMap::new(),
        }
    }

    /// `sampled` gives, for a process with unprobed calls, the state that time in them counts as.
    /// Returns the processes that have a thread with most of these samples in such calls.
    pub(super) fn read<'a>(
        &mut self,
        samples: &[Sample],
        sampled: impl Fn(Pid) -> Option<(&'a Landmarks, State)>,
    ) -> Vec<Pid> {
        self.shares.retain(|_, share| sampled(share.pid).is_some());
        let mut shares = HashMap::new();
        for sample in samples.iter().filter(|it| it.work == Work::HOST) {
            let pid = Pid(sample.pid);
            let Some((landmarks, state)) = sampled(pid) else {
                continue;
            };
            let address = landmarks.system.caller(sample, &mut self.cache);
            let in_cuda =
                address.is_some_and(|it| landmarks.cuda.iter().any(|range| range.contains(&it)));
            let share = shares.entry(Tid(sample.tid)).or_insert(Share {
                pid,
                state,
                in_cuda: 0,
                samples: 0,
            });
            share.in_cuda += u32::from(in_cuda);
            share.samples += 1;
        }
        let spinning = shares.values().filter(|it| 2 * it.in_cuda > it.samples);
        let spinning = spinning.map(|it| it.pid).collect();
        self.shares.extend(shares);
        spinning
    }

    pub(super) fn forget(&mut self, tid: Tid) {
        self.shares.remove(&tid);
    }

    /// Moves the thread's time in unprobed calls out of `running`.
    pub(crate) fn correct(&self, time: &mut ThreadTime) {
        if let Some(share) = self.shares.get(&time.tid) {
            let running = &mut time.states_ns[State::Running];
            let moved = *running * u64::from(share.in_cuda) / u64::from(share.samples);
            *running -= moved;
            time.states_ns[share.state] += moved;
        }
    }
}
