//! Source `scheduler`: the time ledger of every thread of the watched processes.
//!
//! Output: a `ledger` event for each process at every tick, `thread_time` records at the
//! configured interval, and `process_event` records (which `Processes` makes).

mod account;
mod peers;
mod seed;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use gpuwhy_config::Scheduler;
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::ledger::{Mode, Thread};
use gpuwhy_model::{Body, Comm, Ledger, Mono, Pid, State, ThreadTime, Tid};

use self::account::Account;
pub(crate) use self::account::{off_cpu, working};
use self::peers::Peers;
use self::seed::Edition;
use crate::kernel::{self, Hooks, Kernel, Roster};
use crate::procfs::Stat;
use crate::sources::cuda::Spin;
use crate::tracer::{Output, Processes, Role, Tick};

/// A thread that is asleep, and whose stack is to be read.
pub(crate) struct Sleeper {
    pub tid: Tid,
    pub state: State,
    pub ledger: Thread,
}

pub(crate) struct SchedulerSource {
    threads: Roster<u32, Thread>,
    edition: Edition,
    peers: Peers,
    /// Bounded by the kernel's `THREADS` map, which it mirrors.
    accounts: HashMap<Tid, Account>,
    interval: Duration,
    next_records: Mono,
    next_sleeps: Mono,
    counts_pages: bool,
}

impl SchedulerSource {
    /// A waker is worth watching once it has ended this much waiting in one tick.
    const NOTABLE_WAIT_NS: u64 = 1_000_000;
    /// How many processes in a row, outside the job, are watched for waking one another.
    const MOST_HOPS: u8 = 4;
    /// In one tick. The others come at the next.
    const MOST_SLEEPERS: usize = 8;
    /// How often a ledger lists the waits that have not ended.
    const SLEEPS_EVERY: Duration = Duration::from_secs(1);

    pub(crate) fn add_hooks(settings: &Scheduler, hooks: &mut Hooks) {
        hooks.required.extend(["sched_switch", "sched_waking"]);
        hooks.optional.extend([
            "mark_victim",
            "mm_vmscan_direct_reclaim_end",
            "mm_vmscan_direct_reclaim_begin",
            "mm_vmscan_memcg_reclaim_end",
            "mm_vmscan_memcg_reclaim_begin",
            "mm_compaction_end",
            "mm_compaction_begin",
        ]);
        hooks
            .required
            .extend(settings.page_allocations.then_some("mm_page_alloc"));
    }

    pub(crate) fn new(settings: &Scheduler, kernel: &Kernel) -> Result<Self, kernel::Error> {
        Ok(Self {
            threads: Roster::new(kernel, "THREADS", Loss::ThreadTableFull)?,
            edition: Edition::new(kernel)?,
            peers: Peers::new(kernel)?,
            accounts: HashMap::new(),
            interval: settings.interval,
            next_records: Mono::default(),
            next_sleeps: Mono::default(),
            counts_pages: settings.page_allocations,
        })
    }

    /// `page_allocations` is built into the set of hooks.
    pub(crate) fn reconfigure(&mut self, settings: &Scheduler) {
        self.next_records = self.next_records - self.interval + settings.interval;
        self.interval = settings.interval;
    }

    /// Opens ledgers for the threads of processes that were running before they were watched.
    pub(crate) fn open_ledgers(&mut self, processes: &mut Processes) {
        for pid in processes.take_joined() {
            self.threads.expect_news();
            for (tid, thread) in seed::open_ledgers(pid, &self.threads, &mut self.edition) {
                self.accounts.insert(tid, Account::opened_with(&thread));
            }
        }
    }

    pub(crate) fn read(
        &mut self,
        tick: Tick,
        processes: &mut Processes,
        spin: Option<&Spin>,
        output: &mut Output,
    ) -> Vec<Sleeper> {
        let mut sleepers = Vec::new();
        if processes.is_empty() && self.accounts.is_empty() {
            return sleepers;
        }
        let mut threads = self.threads.entries();
        // A ledger is too large for a program's stack, so it is made empty and then filled in.
        threads.retain(|(_, it)| it.pid != 0 && it.born != 0 && it.since != 0);
        threads.sort_unstable_by_key(|&(tid, _)| tid);
        let mut peers = self.peers.read(tick, &threads);
        let records_due = tick.last || tick.is_due(&mut self.next_records, self.interval);
        let (mut ledgers, mut wakers) = (BTreeMap::<Pid, (Vec<_>, Vec<_>)>::new(), Vec::new());
        let sleeps_due = tick.is_due(&mut self.next_sleeps, Self::SLEEPS_EVERY);

        for (tid, thread) in threads {
            let thread = self.whole(tid, thread);
            let (tid, pid) = (Tid(tid), Pid(thread.pid));
            let account = self
                .accounts
                .entry(tid)
                .or_insert_with(|| Account::new(&thread));
            let renamed = account.is_renamed(&thread);
            let mut time = account.advance(tid, &thread, tick.now, self.counts_pages);
            spin.inspect(|spin| spin.correct(&mut time));
            if renamed && tid.0 == pid.0 {
                processes.rename(pid, Comm::from_bytes(&thread.comm));
            }
            let Some(watched) = processes.get(pid) else {
                // A child born since the ring was read is announced at the next tick.
                if Mono(thread.born) < tick.previous && !processes.is_in_kernel(pid) {
                    self.close(tid);
                } else {
                    account.hold(&time);
                }
                continue;
            };
            peers.fill(&mut time);
            account.hold(&time);
            let hops = match watched.role {
                Role::Waker { hops, .. } => hops + 1,
                _ => 1,
            };
            if hops <= Self::MOST_HOPS {
                let notable = time
                    .woken_by
                    .iter()
                    .filter(|peer| peer.ns >= Self::NOTABLE_WAIT_NS);
                wakers.extend(notable.map(|peer| (peer.pid, hops)));
            }
            if has_called_cuda(&thread)
                && thread.registers.stack != 0
                && sleepers.len() < Self::MOST_SLEEPERS
                && account.is_in_long_wait(&thread, tick.now)
            {
                sleepers.push(Sleeper {
                    tid,
                    state: off_cpu(thread.mode),
                    ledger: thread,
                });
            }
            if is_of_interest(&time, &thread) {
                ledgers.entry(pid).or_default().0.push(time);
            }
            if sleeps_due {
                let (_, asleep) = ledgers.entry(pid).or_default();
                asleep.extend(account.sleep(tid, &thread, tick.now));
            }
            // A thread that ended just as its ledger was opened is never marked.
            let ended = thread.mode == Mode::EXITED
                || watched.is_ending()
                || records_due
                    && thread.since == thread.born
                    && Stat::of_thread(pid, tid).is_none();
            if ended || records_due {
                output.extend(
                    account
                        .take_record(&watched.process)
                        .map(|record| (tick.now, Body::ThreadTime(record.into()))),
                );
            }
            if ended {
                self.close(tid);
            }
        }

        for (pid, (threads, asleep)) in ledgers {
            if let Some(watched) = processes.get(pid) {
                let ledger = Ledger {
                    process: watched.process.clone(),
                    parent: watched.parent,
                    interval: tick.now - tick.previous,
                    threads,
                    asleep: sleeps_due.then_some(asleep),
                };
                output.push((tick.now, Body::Ledger(ledger)));
            }
        }
        for (pid, hops) in wakers {
            processes.saw_waker(pid, hops, tick.now);
        }
        self.open_ledgers(processes);
        sleepers
    }

    /// Reads the entry again if the kernel was in the middle of changing it. If two CPUs once changed it
    /// together, it is off by that one stretch for good, and is used as it is.
    fn whole(&self, tid: u32, first: Thread) -> Thread {
        let again = std::iter::repeat_with(|| self.threads.get(&tid))
            .take(3)
            .flatten();
        std::iter::once(first)
            .chain(again)
            .find(Thread::is_whole)
            .unwrap_or(first)
    }

    fn close(&mut self, tid: Tid) {
        self.threads.remove(&tid.0);
        self.accounts.remove(&tid);
    }
}

fn has_called_cuda(thread: &Thread) -> bool {
    thread.work_ns[1..=3].iter().any(|&ns| ns > 0)
}

/// Most threads of a job sleep all the time, and would only weigh the pipeline down.
fn is_of_interest(time: &ThreadTime, thread: &Thread) -> bool {
    has_called_cuda(thread)
        || !time.woken_by.is_empty()
        || time.states_ns.iter().any(|(state, _)| {
            !state.is_blocked() || matches!(state, State::BlockedDisk | State::Stopped)
        })
}
