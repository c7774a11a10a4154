//! `thread_stack` events: where threads were when sampled on a CPU, and in waits.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use gpuwhy_ebpf::ledger::Thread;
use gpuwhy_ebpf::sample::Sample;
use gpuwhy_model::{Body, Mono, Pid, Process, ProcessKey, Stack, State, ThreadStack, Tid};

use super::CudaSource;
use super::attention::Attention;
use crate::kernel::{self, Kernel, Table};
use crate::sources::scheduler::{Sleeper, off_cpu, working};
use crate::stacks::Tracked;
use crate::tracer::{Output, Processes};

/// The threads that have attention, in any watched process.
pub(super) struct Followed {
    attention: Attention,
    wanted: Table<u32, u32>,
    ledgers: Table<u32, Thread>,
    /// The entries of `wanted`: when each last had attention, and the start of the wait whose stack was read.
    threads: HashMap<Tid, (Mono, u64)>,
    /// Those processes that have no probes.
    processes: BTreeMap<ProcessKey, (Mono, Tracked)>,
}

impl Followed {
    /// Each keeps its files open.
    const MOST_PROCESSES: usize = 32;
    const PATIENCE: Duration = Duration::from_secs(10);

    pub(super) fn new(kernel: &Kernel) -> Result<Self, kernel::Error> {
        Ok(Self {
            attention: Attention::default(),
            wanted: kernel.table("WANTED")?,
            ledgers: kernel.table("THREADS")?,
            threads: HashMap::new(),
            processes: BTreeMap::new(),
        })
    }

    /// For a process that is about to be probed.
    pub(super) fn hand_over(&mut self, process: &Process) -> Option<Tracked> {
        Some(self.processes.remove(&process.key())?.1)
    }

    fn expire(&mut self, now: Mono, processes: &Processes) {
        let is_over = |seen: Mono| now - seen > Self::PATIENCE;
        for (tid, _) in self.threads.extract_if(|_, (seen, _)| is_over(*seen)) {
            self.wanted.remove(&tid.0);
        }
        self.processes
            .retain(|key, (seen, _)| !is_over(*seen) && processes.get(key.pid).is_some());
    }
}

impl CudaSource {
    /// Asks for the next sample of each thread that has attention, and gives those that are asleep.
    pub(crate) fn follow(
        &mut self,
        now: Mono,
        processes: &Processes,
        cuda: &Output,
        scheduler: &Output,
    ) -> Vec<Sleeper> {
        let (followed, mut sleepers) = (&mut self.followed, Vec::new());
        let Some(stacks) = &self.stacks else {
            return sleepers;
        };
        followed.expire(now, processes);
        for (pid, tid) in followed.attention.choose(now, cuda, scheduler) {
            let Some((watched, ledger)) = processes.get(pid).zip(followed.ledgers.get(&tid.0))
            else {
                continue;
            };
            if !self.probed.contains_key(&pid) {
                let key = watched.process.key();
                if followed.processes.len() >= Followed::MOST_PROCESSES
                    && !followed.processes.contains_key(&key)
                {
                    continue;
                }
                let track = || (now, stacks.track(&watched.process).surveyed_soon());
                followed.processes.entry(key).or_insert_with(track).0 = now;
            }
            // If the table is full, the thread has no samples.
            let _ = followed.wanted.set(&tid.0, 1);
            let (seen, read_since) = followed.threads.entry(tid).or_default();
            *seen = now;
            if ledger.mode.is_asleep()
                && ledger.registers.stack != 0
                && ledger.since != std::mem::replace(read_since, ledger.since)
            {
                let state = off_cpu(ledger.mode);
                sleepers.push(Sleeper { tid, state, ledger });
            }
        }
        sleepers
    }

    fn thread_stack(
        &self,
        processes: &Processes,
        (pid, tid): (Pid, Tid),
        (state, waited): (State, Duration),
        stack: impl FnOnce(&Tracked) -> Stack,
    ) -> Option<ThreadStack> {
        let process = processes.get(pid)?.process.clone();
        let tracked = match self.probed.get(&pid) {
            Some(probed) => probed.stacks.as_ref()?,
            None => &self.followed.processes.get(&process.key())?.1,
        };
        Some(ThreadStack {
            process,
            tid,
            state,
            waited,
            in_query_loop: false,
            stack: stack(tracked),
        })
    }

    pub(super) fn sampled_stacks(
        &self,
        samples: &[Sample],
        processes: &Processes,
        output: &mut Output,
    ) {
        for sample in samples.iter().filter(|it| it.sort != Sample::PLAIN) {
            let (tid, at) = (Tid(sample.tid), Mono(sample.at));
            let state = (working(sample.work), Duration::ZERO);
            let seen = self.thread_stack(processes, (Pid(sample.pid), tid), state, |it| {
                it.claim(tid, at, None)
            });
            let in_query_loop = sample.sort == Sample::IN_QUERY_LOOP;
            output.extend(seen.map(|it| {
                (
                    at,
                    Body::ThreadStack(ThreadStack {
                        in_query_loop,
                        ..it
                    }),
                )
            }));
        }
    }

    pub(crate) fn sleepers_stacks(
        &self,
        now: Mono,
        sleepers: &[Sleeper],
        processes: &Processes,
        output: &mut Output,
    ) {
        for &Sleeper {
            tid,
            state,
            ref ledger,
        } in sleepers
        {
            let state = (state, now - Mono(ledger.since));
            let seen = self.thread_stack(processes, (Pid(ledger.pid), tid), state, |it| {
                it.of_sleeper(tid, ledger)
            });
            output.extend(seen.map(|it| (now, Body::ThreadStack(it))));
        }
    }
}
