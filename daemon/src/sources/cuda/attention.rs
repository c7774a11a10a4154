//! Chooses whose stacks are worth more than the steady trickle: while a job's pace is changing, those of
//! the threads that feed its GPU and of the threads that they depend on.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use gpuwhy_model::{Body, CallClass, CudaActivity, Ledger, Mono, Pid, ThreadTime, Tid};

use crate::tracer::Output;

type Thread = (Pid, Tid);

/// A count for each tick: lately, and as a rule.
#[derive(Default)]
struct Rate {
    lately: f64,
    usual: f64,
    ticks: f64,
}

impl Rate {
    /// Says whether the two now differ. "Lately" covers several events, however rare those are.
    fn add(&mut self, count: u64) -> bool {
        self.ticks += f64::from(self.ticks > 0.0 || count > 0);
        let first = 1.0 / self.ticks.max(1.0);
        self.usual += (count as f64 - self.usual) * first.max(0.01);
        self.lately +=
            (count as f64 - self.lately) * first.max((self.usual / 6.0).clamp(0.02, 0.4));
        self.usual > 0.01 && !(0.7..1.5).contains(&(self.lately / self.usual))
    }
}

struct Job {
    waits: Rate,
    launches: Rate,
    /// The feeders' milliseconds on a CPU or in CUDA, for while none of their calls are counted.
    active: Rate,
    /// The latest first.
    feeders: Vec<Tid>,
    /// In how many more ticks it may have attention.
    allowance: f64,
}

#[derive(Default)]
pub(super) struct Attention {
    jobs: BTreeMap<Pid, Job>,
    /// For each thread, the latest that it has waited for and, in second place, that it has woken.
    partners: HashMap<Tid, (Mono, [Vec<Thread>; 2])>,
}

impl Attention {
    const BURST: f64 = 30.0;
    const REFILL: f64 = 0.05;
    const MOST_OF_A_SORT: usize = 4;
    const MOST_FOR_A_JOB: usize = 12;
    const MOST_IN_A_TICK: usize = 32;
    const MOST_THREADS: usize = 16_384;
    const MEMORY: Duration = Duration::from_secs(120);

    /// Takes in a tick's events.
    pub(super) fn choose(&mut self, now: Mono, cuda: &Output, scheduler: &Output) -> Vec<Thread> {
        let mut ledgers = HashMap::new();
        for (_, body) in scheduler {
            if let Body::Ledger(ledger) = body {
                self.note_partners(now, ledger);
                ledgers.insert(ledger.process.pid, ledger);
            }
        }
        let (mut jobs, mut chosen) = (BTreeMap::new(), Vec::new());
        for (_, body) in cuda {
            let Body::CudaActivity(activity) = body else {
                continue;
            };
            let pid = activity.process.pid;
            let mut job = self.jobs.remove(&pid).unwrap_or_else(Job::new);
            if job.wants_attention(activity, ledgers.get(&pid).copied())
                && chosen.len() < Self::MOST_IN_A_TICK
            {
                job.allowance -= 1.0;
                chosen.extend(self.around(job.feeders.iter().map(|&tid| (pid, tid)).collect()));
            }
            jobs.insert(pid, job);
        }
        self.jobs = jobs;
        chosen
    }

    fn note_partners(&mut self, now: Mono, ledger: &Ledger) {
        if self.partners.len() >= self.partners.capacity().min(Self::MOST_THREADS) {
            self.partners
                .retain(|_, (seen, _)| now - *seen < Self::MEMORY);
            if self.partners.len() >= Self::MOST_THREADS / 2 {
                self.partners.clear();
            }
            self.partners.reserve(self.partners.len() + 64);
        }
        let mut note = |tid, sort: usize, partner| {
            let (seen, partners) = self.partners.entry(tid).or_default();
            *seen = now;
            put_first(&mut partners[sort], partner);
        };
        let pid = ledger.process.pid;
        for thread in &ledger.threads {
            for waker in thread.woken_by.iter().take(Self::MOST_OF_A_SORT).rev() {
                note(thread.tid, 0, (waker.pid, waker.tid));
                note(waker.tid, 1, (pid, thread.tid));
            }
        }
        for sleep in ledger.asleep.iter().flatten() {
            sleep
                .owner
                .inspect(|&owner| note(sleep.tid, 0, (pid, owner)));
        }
    }

    /// A loader that has kept ahead has never been waited for, but has been woken for more.
    fn around(&self, mut threads: Vec<Thread>) -> Vec<Thread> {
        for sorts in [1, 2] {
            let mut next = 0;
            while let Some((_, tid)) = threads.get(next) {
                next += 1;
                let partners = self
                    .partners
                    .get(tid)
                    .into_iter()
                    .flat_map(|(_, it)| &it[..sorts]);
                for partner in partners.flatten() {
                    if threads.len() < Self::MOST_FOR_A_JOB && !threads.contains(partner) {
                        threads.push(*partner);
                    }
                }
            }
        }
        threads
    }
}

fn put_first<T: PartialEq>(latest: &mut Vec<T>, new: T) {
    latest.retain(|it| *it != new);
    latest.truncate(Attention::MOST_OF_A_SORT - 1);
    latest.insert(0, new);
}

impl Job {
    fn new() -> Self {
        Self {
            waits: Rate::default(),
            launches: Rate::default(),
            active: Rate::default(),
            feeders: Vec::new(),
            allowance: Attention::BURST,
        }
    }

    fn wants_attention(&mut self, activity: &CudaActivity, ledger: Option<&Ledger>) -> bool {
        let (mut waits, mut launches) = (0, 0);
        for caller in &activity.callers {
            waits += caller.waits.map_or(0, |it| it.count);
            launches += caller.launches.map_or(0, |it| it.count);
            if caller.waits.or(caller.launches).is_some() {
                put_first(&mut self.feeders, caller.tid);
            }
        }
        let hides = |class| activity.sampling.hides(class);
        let feeders = || {
            let threads = ledger.into_iter().flat_map(|it| &it.threads);
            threads.filter(|it| self.feeders.contains(&it.tid))
        };
        let blocked = |thread: &ThreadTime| {
            let states = thread.states_ns.iter();
            Duration::from_nanos(states.filter(|it| it.0.is_blocked()).map(|it| it.1).sum())
        };
        // A job that has always waited for its input never changes, and gets what would overflow.
        let is_blocked = feeders().any(|it| blocked(it) > activity.interval / 3);
        let active: Duration = feeders().map(|it| it.states_ns.total() - blocked(it)).sum();
        let is_uncounted =
            hides(CallClass::is_launch) && (hides(CallClass::is_wait) || self.waits.usual == 0.0);
        let is_changing = (!hides(CallClass::is_wait) && self.waits.add(waits))
            | (!hides(CallClass::is_launch) && self.launches.add(launches))
            | (is_uncounted && self.active.add(active.as_millis() as u64));
        self.allowance = (self.allowance + Attention::REFILL).min(Attention::BURST);
        is_changing && self.allowance >= 1.0 || is_blocked && self.allowance >= Attention::BURST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pace_is_changing_soon_after_it_halves_and_not_while_long_steps_are_steady() {
        let mut rate = Rate::default();
        assert!(!(0..50).any(|_| rate.add(10)));
        assert!((0..3).any(|_| rate.add(5)));
        let mut rate = Rate::default();
        assert!(!(0..600).any(|tick| rate.add(u64::from(tick % 4 == 0))));
    }
}
