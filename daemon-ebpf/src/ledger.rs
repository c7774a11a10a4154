//! A thread's time by state, summed in the kernel.
//!
//! Two clocks are kept, each with one writer, because the scheduler can interrupt a CUDA probe
//! halfway. The scheduler's hooks split wall time by [`Mode`]. The thread itself, in the CUDA probes
//! and the reclaim hooks, splits its time on a CPU by [`Work`].

use bytemuck::{Pod, Zeroable};

use crate::Comm;
use crate::sample::Registers;

/// What the scheduler does with a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Mode(pub u32);

impl Mode {
    pub const ON_CPU: Self = Self(0);
    pub const RUNNABLE: Self = Self(1);
    pub const THROTTLED: Self = Self(2);
    pub const FUTEX: Self = Self(3);
    pub const POLL: Self = Self(4);
    pub const SOCKET: Self = Self(5);
    pub const PIPE: Self = Self(6);
    pub const SLEEP: Self = Self(7);
    pub const CHILD: Self = Self(8);
    pub const DISK: Self = Self(9);
    pub const STOPPED: Self = Self(10);
    const ASLEEP_IN_WORK: u32 = 11;
    /// Asleep for no known reason.
    pub const OTHER: Self = Self::asleep_in(Work::HOST);
    pub const COUNT: usize = Self::ASLEEP_IN_WORK as usize + Work::COUNT;
    /// Takes no time: the ledger is final.
    pub const EXITED: Self = Self(Self::COUNT as u32);

    pub const fn asleep_in(work: Work) -> Self {
        Self(Self::ASLEEP_IN_WORK + work.0)
    }

    /// The inverse of [`Self::asleep_in`].
    pub const fn work(self) -> Work {
        Work(self.0.saturating_sub(Self::ASLEEP_IN_WORK))
    }

    pub const fn is_asleep(self) -> bool {
        self.0 >= Self::FUTEX.0 && self.0 < Self::EXITED.0
    }
}

/// What a thread is in the middle of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Work(pub u32);

impl Work {
    pub const HOST: Self = Self(0);
    pub const CUDA_WAIT: Self = Self(1);
    pub const CUDA_LAUNCH: Self = Self(2);
    pub const CUDA_OTHER: Self = Self(3);
    pub const RECLAIM: Self = Self(4);
    pub const COMPACTION: Self = Self(5);
    pub const COUNT: usize = 6;
}

/// A place on a thread's stack, which tells a wait for the device while its function has no probes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WaitSite {
    pub stack_pointer: u64,
    pub function: u64,
}

/// The value in `THREADS`, which is keyed by tid. Every figure is a running total.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// When the ledger was opened.
    pub born: u64,
    /// When `mode` began.
    pub since: u64,
    pub mode_ns: [u64; Mode::COUNT],
    /// The time on a CPU so far when `work` began.
    pub work_since: u64,
    pub work_ns: [u64; Work::COUNT],
    /// Runnable time in the current CUDA wait, until it is known whether the device outlasted it.
    pub held_in_wait_ns: u64,
    /// Runnable time in CUDA waits that the device outlasted.
    pub device_busy_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub pages_allocated: u64,
    /// The latest modes before `mode`, each in the low byte of the time at which it began.
    pub stints: [u64; Thread::STINTS],
    pub stint_count: u64,
    /// When its wait began. One on a futex goes on through timeouts, as that for Python's GIL does.
    pub wait_began: u64,
    /// Its time on a CPU so far, if a timeout ended its last wait on a futex. Otherwise zero.
    pub timed_out_at: u64,
    /// When a query last told it that the device is busy, until it next sleeps.
    pub polled_at: u64,
    /// Where it has slept while it waited for the device, by a hash of the place.
    pub wait_sites: [WaitSite; Thread::WAIT_SITES],
    /// Of the query at `polled_at`.
    pub poll_function: u32,
    /// While it waits for a pthread mutex, who has that, by the tids of its own pid namespace.
    pub lock_owner: u32,
    /// How many CPUs its affinity allows.
    pub cpus_allowed: u64,
    /// As they were when it last went to sleep, if stacks are taken.
    pub registers: Registers,
    pub comm: Comm,
    pub pid: u32,
    /// The CPU that it last ran on.
    pub cpu: u32,
    pub mode: Mode,
    pub work: Work,
    /// What `work` returns to after reclaim or compaction.
    pub interrupted_work: Work,
    /// Whether it became runnable by being preempted (1) or woken (0).
    pub preempted: u32,
}

/// Hides what the compiler knows about a value, so that it checks the very register that it indexes
/// with. Older verifiers cannot follow a check that was made on a copy.
#[inline(always)]
fn index(value: u32) -> usize {
    core::hint::black_box(value as usize)
}

impl Thread {
    /// A wait that goes on for this long after the thread gets a CPU was not over in the meantime.
    const STILL_WAITING_NS: u64 = 100_000;
    const STINTS: usize = 16;
    pub const WAIT_SITES: usize = 4;

    /// Ends the current mode at `now`.
    #[inline(always)]
    pub fn enter(&mut self, mode: Mode, now: u64) {
        // Another CPU's clock can read a little behind the one that set `since`.
        let elapsed = now.saturating_sub(self.since);
        if let Some(total) = self.mode_ns.get_mut(index(self.mode.0)) {
            *total += elapsed;
        }
        self.stints[self.stint_count as usize % Self::STINTS] =
            self.since & !0xff | u64::from(self.mode.0);
        self.stint_count += 1;
        self.since += elapsed;
        self.mode = mode;
    }

    /// Adds its modes from `from` to `to`, which is now, into `totals`, as far back as `stints` reaches.
    #[inline(always)]
    pub fn recall(&self, from: u64, to: u64, totals: &mut [u64; Mode::COUNT]) {
        let (mut began, mut mode, mut end) = (self.since, self.mode.0, to);
        for age in 1..=Self::STINTS {
            let start = began.max(from).min(end);
            if let Some(total) = totals.get_mut(index(mode)) {
                *total += end - start;
            }
            end = start;
            let stint = self.stints[(self.stint_count as usize).wrapping_sub(age) % Self::STINTS];
            if end <= from || stint == 0 {
                break;
            }
            (began, mode) = (stint & !0xff, (stint & 0xff) as u32);
        }
    }

    /// Ends the current work when the thread's time on a CPU reads `on_cpu_ns`.
    #[inline(always)]
    pub fn begin(&mut self, work: Work, on_cpu_ns: u64) {
        let elapsed = on_cpu_ns.saturating_sub(self.work_since);
        if let Some(total) = self.work_ns.get_mut(index(self.work.0)) {
            *total += elapsed;
        }
        self.work_since += elapsed;
        self.work = work;
    }

    /// Decides about `held_in_wait_ns`, as the thread leaves the CPU or the wait at `now`.
    #[inline(always)]
    pub fn settle_wait(&mut self, now: u64) {
        if now.saturating_sub(self.since) >= Self::STILL_WAITING_NS {
            self.device_busy_ns += self.held_in_wait_ns;
        }
        self.held_in_wait_ns = 0;
    }

    /// A copy in which the current mode and work are counted up to `now`.
    pub fn up_to(mut self, now: u64) -> Self {
        if self.mode != Mode::EXITED {
            self.enter(self.mode, now);
        }
        self.begin(self.work, self.mode_ns[Mode::ON_CPU.0 as usize]);
        self
    }

    /// Whether this copy was taken between updates: both sets of totals must add up to their clock.
    pub fn is_whole(&self) -> bool {
        let sum = |totals: &[u64]| totals.iter().fold(0, |sum: u64, ns| sum.wrapping_add(*ns));
        sum(&self.mode_ns) == self.since.wrapping_sub(self.born)
            && sum(&self.work_ns) == self.work_since
    }
}

/// How one thread cost another time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Relation(u32);

impl Relation {
    pub const HELD_CPU: Self = Self(0);

    /// It ended a sleep of this sort.
    pub const fn woke_from(mode: Mode) -> Self {
        Self(mode.0)
    }

    /// The inverse of [`Self::woke_from`].
    pub const fn sleep(self) -> Mode {
        Mode(self.0)
    }
}

/// The key in `PEERS`, which the daemon empties at every tick.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PeerKey {
    pub waiter: u32,
    pub peer: u32,
    pub relation: Relation,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PeerTime {
    pub ns: u64,
    /// For a waker that has a ledger: its own modes during those waits.
    pub mode_ns: [u64; Mode::COUNT],
    pub comm: Comm,
    pub pid: u32,
    pub cpu: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_reads_behind_keeps_the_ledger_whole() {
        let mut thread = Thread {
            born: 100,
            since: 100,
            ..Zeroable::zeroed()
        };
        thread.enter(Mode::FUTEX, 150);
        thread.enter(Mode::RUNNABLE, 149);
        thread.enter(Mode::ON_CPU, 160);
        assert!(thread.is_whole());
        assert_eq!(thread.mode_ns[..4], [50, 10, 0, 0]);
    }

    #[test]
    fn a_waker_recalls_only_what_it_did_during_the_wait() {
        let mut thread = Thread::zeroed();
        for (mode, at) in [
            (Mode::SLEEP, 0x100),
            (Mode::ON_CPU, 0x900),
            (Mode::DISK, 0xb00),
            (Mode::ON_CPU, 0xe00),
        ] {
            thread.enter(mode, at);
        }
        let mut totals = [0; Mode::COUNT];
        thread.recall(0xa00, 0xf00, &mut totals);
        let of = |mode: Mode| totals[mode.0 as usize];
        assert_eq!(
            [Mode::ON_CPU, Mode::DISK, Mode::SLEEP].map(of),
            [0x200, 0x300, 0]
        );
    }

    #[test]
    fn a_copy_taken_halfway_through_an_update_is_not_whole() {
        let mut thread = Thread::zeroed();
        thread.mode_ns[0] = 50;
        assert!(!thread.is_whole());
    }
}
