//! CUDA calls: in flight, summed, and one by one.

use bytemuck::{Pod, Zeroable};

use crate::ledger::Work;

/// How the programs treat a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Traits(u16);

impl Traits {
    pub const NONE: Self = Self(0);
    /// In the runtime, not the driver.
    pub const RUNTIME: Self = Self(1);
    /// Counts as a launch in the thread's rhythm.
    pub const LAUNCH: Self = Self(1 << 1);
    /// Counts as a wait in the thread's rhythm.
    pub const WAIT: Self = Self(1 << 2);
    /// "Not ready" is an answer, not an error.
    pub const POLL: Self = Self(1 << 3);
    /// Every successful call gets an event.
    pub const REPORT_ALL: Self = Self(1 << 4);
    /// Successful calls get an event, within the rate limit.
    pub const REPORT_SOME: Self = Self(1 << 5);
    /// The first argument points to its output.
    pub const OUTPUT_FIRST: Self = Self(1 << 6);
    /// The second argument points to its output.
    pub const OUTPUT_SECOND: Self = Self(1 << 7);
    /// The probe is on the way out, and the result is in its register.
    pub const EXIT: Self = Self(1 << 8);
    /// It has no probe on the way out, so a call is counted as it begins.
    pub const UNTIMED: Self = Self(1 << 9);
    /// It allocates, and its second argument is the size.
    pub const ALLOCATES: Self = Self(1 << 10);
    /// The second argument points to where it puts a pitch, and the fourth is a height.
    pub const PITCHED: Self = Self(1 << 11);
    /// The third argument points to the properties of an allocation.
    pub const LOCATED: Self = Self(1 << 12);
    /// The third argument is the name of the kernel that it looks up.
    pub const NAMES: Self = Self(1 << 13);
    /// In NCCL, where the cookie's `function` and `variant` are those of [`crate::nccl`].
    pub const NCCL: Self = Self(1 << 14);

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// The attach cookie: all that the program knows about the place that it fired in.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cookie {
    /// Its row in the daemon's table.
    pub function: u8,
    /// Which of the library's symbols for that row this is, below [`Self::VARIANTS`].
    pub variant: u8,
    pub traits: Traits,
    /// The [`Work`] that time inside it counts as.
    pub work: u8,
    /// How many words the stack pointer is below where the function found it.
    pub depth: i8,
    /// What a hit here costs the thread, in units of [`Self::COST_UNIT_NS`].
    pub cost: u16,
}

impl Cookie {
    pub const VARIANTS: u8 = 64;
    pub const COST_UNIT_NS: u64 = 8;

    pub const fn work(self) -> Work {
        Work(self.work as u32)
    }

    pub const fn cost_ns(self) -> u64 {
        self.cost as u64 * Self::COST_UNIT_NS
    }

    /// Its bit in [`Histogram::variants`].
    pub const fn variant_bit(self) -> u64 {
        1 << (self.variant % Self::VARIANTS)
    }
}

/// The arguments that are kept: those that x86-64 passes in registers.
pub type Arguments = [u64; 6];

/// A call in flight. `started` is zero when there is none.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    pub started: u64,
    /// As it was at the function's first instruction.
    pub stack_pointer: u64,
    pub cookie: Cookie,
    pub arguments: Arguments,
}

/// How many calls have returned, and when the last one did.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub count: u64,
    pub last: u64,
}

/// One completed wait, against the thread's previous one.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Beat {
    pub micros: u32,
    pub launches: u32,
}

/// As much of a launch as names its kernel.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Launch {
    pub cookie: Cookie,
    pub arguments: [u64; 2],
}

/// A rate limit on one sort of event from one thread.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Quota {
    renewed: u64,
    used: u64,
}

impl Quota {
    #[inline(always)]
    pub fn take(&mut self, now: u64, per_second: u64) -> bool {
        if now.wrapping_sub(self.renewed) >= 1_000_000_000 {
            *self = Self {
                renewed: now,
                used: 0,
            };
        }
        self.used += 1;
        self.used <= per_second
    }
}

/// What the probes have cost a thread.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cost {
    pub ns: u64,
    marked_ns: u64,
    marked_at: u64,
}

impl Cost {
    /// What the daemon would notice at its next tick anyway is not worth waking it for.
    const URGENT_WITHIN_NS: u64 = 100_000_000;

    /// Says whether another `alarm_ns` has now been spent in a short time.
    #[inline(always)]
    pub fn add(&mut self, ns: u64, now: u64, alarm_ns: u64) -> bool {
        self.ns += ns;
        if self.ns - self.marked_ns < alarm_ns {
            return false;
        }
        self.marked_ns = self.ns;
        now - core::mem::replace(&mut self.marked_at, now) < Self::URGENT_WITHIN_NS
    }
}

/// The value in `CALLERS`, which is keyed by tid: a thread's calls in flight, and its rhythm.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Caller {
    pub pid: u32,
    /// Set to 1 when the thread ends, for the daemon to read and then remove it.
    pub exited: u32,
    pub driver: Call,
    pub runtime: Call,
    pub cost: Cost,
    pub launches: Tally,
    pub waits: Tally,
    pub launches_at_last_wait: u64,
    /// Wait number `n`, from zero, is at `n % BEATS`.
    pub beats: [Beat; Caller::BEATS],
    /// The time from the end of a wait to the next launch or wait, in which the device has had nothing to do,
    /// and how many of those there were. Only those count in which no launch can have gone unseen.
    pub idle_ns: u64,
    pub idle_spells: u64,
    /// The latest launches in the driver: number `n` is at `n % LAUNCHES`.
    pub latest_launches: [Launch; Caller::LAUNCHES],
    pub driver_launches: u64,
    pub failed_quota: Quota,
    pub slow_quota: Quota,
    pub other_quota: Quota,
    pub allocation_stack_quota: Quota,
    pub slow_stack_quota: Quota,
    /// The call whose stack is about to be taken, and when it returned.
    pub stack_of: Cookie,
    pub stack_at: u64,
    /// Allocations, frees and choices of context for whose events the ring had no room.
    pub lost_events: u64,
    /// When the timer last took its stack.
    pub sampled_at: u64,
    /// When its stack was last taken in a loop of queries.
    pub loop_seen_at: u64,
}

impl Caller {
    pub const BEATS: usize = 32;
    pub const LAUNCHES: usize = 4;
}

/// The key in `HISTOGRAMS` and `PROBED_SINCE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct HistogramKey {
    pub pid: u32,
    pub function: u32,
}

/// Running totals for one function in one process.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Histogram {
    pub errors: u64,
    pub sum_ns: u64,
    /// Calls that are in no bucket, because their return is not probed.
    pub untimed: u64,
    /// Calls that cost their probes but were part of another call in the same library.
    pub inner: u64,
    /// What taking stacks has cost.
    pub stack_ns: u64,
    /// A bit for each variant that has been called.
    pub variants: u64,
    pub buckets: [u64; Histogram::BUCKETS],
}

impl Histogram {
    pub const BUCKETS: usize = 32;
    const FIRST_BOUND_LOG2: u32 = 10;

    pub fn calls(&self) -> u64 {
        self.untimed + self.buckets.iter().sum::<u64>()
    }

    /// The duration that calls in a bucket stay below. The last also takes any that are longer.
    pub const fn bound_ns(bucket: usize) -> u64 {
        1 << (bucket as u32 + Self::FIRST_BOUND_LOG2)
    }

    #[inline(always)]
    pub fn bucket(ns: u64) -> usize {
        // BPF has no instruction that counts leading zeros.
        let mut rest = ns >> Self::FIRST_BOUND_LOG2;
        let mut bits = 0;
        for shift in [16, 8, 4, 2, 1] {
            if rest >> shift != 0 {
                rest >>= shift;
                bits += shift;
            }
        }
        (bits + usize::from(rest != 0)).min(Self::BUCKETS - 1)
    }
}

/// An entry of the `CALLS` ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CallEvent {
    pub returned: u64,
    pub call: Call,
    /// What the output argument pointed to after a successful call, or zero.
    pub output: u64,
    /// Likewise the pitch, or the `CUmemLocation`, as the function's traits say.
    pub detail: u64,
    pub pid: u32,
    pub tid: u32,
    pub result: i32,
    /// Whether a runtime call was in flight around it (1) or not (0).
    pub nested: u16,
    /// Whether its stack follows in the `STACKS` ring, room permitting (1), or not (0).
    pub has_stack: u16,
}

/// An entry of the `CALLS` ring, just before that of the call that looked the kernel up.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct KernelName {
    pub handle: u64,
    pub pid: u64,
    /// Up to a NUL.
    pub name: [u8; 1024],
}

/// Whether `result` is an error for a function with these traits.
#[inline(always)]
pub const fn is_error(traits: Traits, result: i32) -> bool {
    const NOT_READY: i32 = 600;
    result != 0 && !(result == NOT_READY && traits.has(Traits::POLL))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cost_that_builds_up_fast_raises_an_alarm() {
        let alarms = |every_ns: u64| {
            let mut cost = Cost::zeroed();
            (1..=10_000)
                .filter(|hit| cost.add(2_000, (1 << 40) + hit * every_ns, 2_000_000))
                .count()
        };
        assert_eq!((alarms(10_000), alarms(1_000_000)), (9, 0));
    }

    #[test]
    fn a_duration_lands_in_the_first_bucket_that_it_is_below() {
        for bucket in 0..Histogram::BUCKETS - 1 {
            assert_eq!(Histogram::bucket(Histogram::bound_ns(bucket) - 1), bucket);
            assert_eq!(Histogram::bucket(Histogram::bound_ns(bucket)), bucket + 1);
        }
        assert_eq!(Histogram::bucket(0), 0);
        assert_eq!(Histogram::bucket(u64::MAX), Histogram::BUCKETS - 1);
    }
}
