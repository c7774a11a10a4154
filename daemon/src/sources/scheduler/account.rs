//! Turns one thread's running totals into the time of each tick.

use std::time::Duration;

use gpuwhy_ebpf::ledger::{Mode, Thread, Work};
use gpuwhy_model::{
    Comm, Mono, Pid, Process, Sleep, State, StateTimes, ThreadRecord, ThreadTime, Tid,
};

use crate::procfs;

/// What has been reported of one thread.
pub(super) struct Account {
    born: u64,
    raw_comm: gpuwhy_ebpf::Comm,
    comm: Comm,
    states: StateTimes,
    /// As in [`counters`].
    counters: [u64; 4],
    /// The time that `states` reaches.
    until: Mono,
    /// The next record so far, and when its interval began.
    held: Option<ThreadTime>,
    held_since: Mono,
    /// When the last wait began whose stack was asked for.
    long_wait: Mono,
    /// When the last long wait for a mutex began, and who had that.
    owner: (Mono, Option<Tid>),
}

fn counters(thread: &Thread) -> [u64; 4] {
    [
        thread.device_busy_ns,
        thread.minor_faults,
        thread.major_faults,
        thread.pages_allocated,
    ]
}

impl Account {
    /// For a thread that the kernel has followed from its birth.
    pub(super) fn new(thread: &Thread) -> Self {
        Self {
            born: thread.born,
            raw_comm: thread.comm,
            comm: Comm::from_bytes(&thread.comm),
            states: StateTimes::default(),
            counters: [0; 4],
            until: Mono(thread.born),
            held: None,
            held_since: Mono(thread.born),
            long_wait: Mono::default(),
            owner: Default::default(),
        }
    }

    /// For a thread with a past, whose faults so far belong to no interval.
    pub(super) fn opened_with(thread: &Thread) -> Self {
        Self {
            counters: counters(thread),
            ..Self::new(thread)
        }
    }

    pub(super) fn is_renamed(&self, thread: &Thread) -> bool {
        thread.comm != self.raw_comm
    }

    /// The thread's time since the last call.
    pub(super) fn advance(
        &mut self,
        tid: Tid,
        thread: &Thread,
        now: Mono,
        counts_pages: bool,
    ) -> ThreadTime {
        if thread.born != self.born {
            // Another thread has the tid now.
            *self = Self::opened_with(thread);
        } else if self.is_renamed(thread) {
            (self.raw_comm, self.comm) = (thread.comm, Comm::from_bytes(&thread.comm));
        }
        let mut time = ThreadTime::new(tid, self.comm.clone());
        let (totals, until) = totals(thread, now);
        for (state, total) in totals.iter() {
            time.states_ns[state] = rise(&mut self.states[state], total);
        }
        self.until = self.until.max(until);
        let mut risen = counters(thread);
        for (reported, counter) in self.counters.iter_mut().zip(&mut risen) {
            *counter = rise(reported, *counter);
        }
        let pages;
        [
            time.runnable_device_busy_ns,
            time.minor_faults,
            time.major_faults,
            pages,
        ] = risen;
        time.cpus_allowed = Some(thread.cpus_allowed as u32).filter(|&cpus| cpus > 0);
        time.pages_allocated = counts_pages.then_some(pages);
        time
    }

    /// Says so once for a wait, and for one wait in two seconds at most.
    pub(super) fn is_in_long_wait(&mut self, thread: &Thread, now: Mono) -> bool {
        let since = Mono(thread.since);
        let is_long = thread.mode.is_asleep()
            && now - since >= Duration::from_millis(400)
            && since - self.long_wait >= Duration::from_secs(2);
        if is_long {
            self.long_wait = since;
        }
        is_long
    }

    /// The wait that it is in, outside CUDA.
    pub(super) fn sleep(&mut self, tid: Tid, thread: &Thread, now: Mono) -> Option<Sleep> {
        let state =
            Some(off_cpu(thread.mode)).filter(|it| thread.mode.is_asleep() && it.is_blocked())?;
        let (since, pid) = (Mono(thread.wait_began.max(thread.born)), Pid(thread.pid));
        // Finding the owner reads `/proc`, and is done once for a wait that is long.
        if thread.lock_owner != 0
            && self.owner.0 != since
            && now - since >= Duration::from_millis(300)
        {
            self.owner = (since, procfs::thread_known_as(pid, thread.lock_owner));
        }
        Some(Sleep {
            tid,
            comm: self.comm.clone(),
            state,
            since,
            owner: self.owner.1.filter(|_| self.owner.0 == since),
        })
    }

    /// Adds a tick to the next record.
    pub(super) fn hold(&mut self, time: &ThreadTime) {
        match &mut self.held {
            Some(held) => *held += time,
            None => self.held = Some(time.clone()),
        }
    }

    pub(super) fn take_record(&mut self, process: &Process) -> Option<ThreadRecord> {
        let interval = self.until - std::mem::replace(&mut self.held_since, self.until);
        let thread = self.held.take().filter(|_| !interval.is_zero())?;
        Some(ThreadRecord {
            process: process.clone(),
            interval,
            thread,
        })
    }
}

/// How far `total` is above what was reported. If it is below, the next rise makes up for that.
fn rise(reported: &mut u64, total: u64) -> u64 {
    let rise = total.saturating_sub(*reported);
    *reported += rise;
    rise
}

/// The totals with the current stretch counted up to `now`, and the time that they reach.
fn totals(thread: &Thread, now: Mono) -> (StateTimes, Mono) {
    let thread = thread.up_to(now.0);
    let off_cpu = (0..)
        .map(Mode)
        .zip(thread.mode_ns)
        .filter(|&(mode, _)| mode != Mode::ON_CPU)
        .map(|(mode, ns)| (off_cpu(mode), ns));
    let on_cpu = (0..)
        .map(Work)
        .zip(thread.work_ns)
        .map(|(work, ns)| (working(work), ns));
    (off_cpu.chain(on_cpu).collect(), Mono(thread.since))
}

pub(crate) fn working(work: Work) -> State {
    match work {
        Work::CUDA_WAIT => State::CudaWait,
        Work::CUDA_LAUNCH => State::CudaLaunch,
        Work::CUDA_OTHER => State::CudaOther,
        Work::RECLAIM => State::Reclaim,
        Work::COMPACTION => State::Compaction,
        _ => State::Running,
    }
}

pub(crate) fn off_cpu(mode: Mode) -> State {
    match mode {
        Mode::RUNNABLE => State::Runnable,
        Mode::THROTTLED => State::Throttled,
        Mode::FUTEX => State::BlockedFutex,
        Mode::POLL => State::BlockedPoll,
        Mode::SOCKET => State::BlockedSocket,
        Mode::PIPE => State::BlockedPipe,
        Mode::SLEEP => State::BlockedSleep,
        Mode::CHILD => State::BlockedChild,
        Mode::DISK => State::BlockedDisk,
        Mode::STOPPED => State::Stopped,
        Mode::OTHER => State::BlockedOther,
        _ => working(mode.work()),
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn advance(account: &mut Account, thread: &Thread, now: u64) -> Vec<(State, u64)> {
        account
            .advance(Tid(1), thread, Mono(now), false)
            .states_ns
            .iter()
            .collect()
    }

    #[test]
    fn a_call_that_spins_is_preempted_and_sleeps_is_split_without_overlap() {
        let mut thread = Thread::zeroed();
        let mut account = Account::new(&thread);
        thread.begin(Work::CUDA_WAIT, 10);
        thread.enter(Mode::RUNNABLE, 30);
        thread.enter(Mode::ON_CPU, 70);
        assert_eq!(
            advance(&mut account, &thread, 100),
            [
                (State::Running, 10),
                (State::CudaWait, 50),
                (State::Runnable, 40)
            ]
        );
        thread.enter(Mode::asleep_in(Work::CUDA_WAIT), 120);
        assert_eq!(
            advance(&mut account, &thread, 200),
            [(State::CudaWait, 100)]
        );
    }

    #[test]
    fn a_thread_that_has_exited_gains_no_more_time() {
        let mut thread = Thread::zeroed();
        let mut account = Account::new(&thread);
        thread.enter(Mode::EXITED, 40);
        assert_eq!(advance(&mut account, &thread, 100), [(State::Running, 40)]);
        assert_eq!(advance(&mut account, &thread, 200), []);
    }
}
