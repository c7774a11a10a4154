//! Each watched process's ledger over time: fine for the last seconds, and coarser with age.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use gpuwhy_model::{Ledger, Mono, Peer, Pid, Process, Sleep, State, StateTimes, ThreadTime, Tid};

use super::sightings::Sightings;

struct Span {
    when: Range<Mono>,
    threads: Vec<ThreadTime>,
}

impl Span {
    const MOST_THREADS: usize = 256;

    fn absorb(&mut self, later: Self) {
        self.when.end = later.when.end;
        for thread in later.threads {
            match self
                .threads
                .iter_mut()
                .find(|known| known.tid == thread.tid)
            {
                Some(known) => *known += &thread,
                None => self.threads.push(thread),
            }
        }
        if self.threads.len() > Self::MOST_THREADS {
            self.threads
                .sort_by_cached_key(|thread| std::cmp::Reverse(thread.states_ns.total()));
            self.threads.truncate(Self::MOST_THREADS);
        }
    }
}

pub(super) struct Timeline {
    pub process: Process,
    pub parent: Option<Pid>,
    pub first_seen: Mono,
    pub has_called_cuda: bool,
    pub sightings: Sightings,
    spans: VecDeque<Span>,
    /// The waits that have not been seen to end.
    asleep: Vec<Sleep>,
}

impl Timeline {
    const MOST_SPANS: usize = 128;
    const MOST_ASLEEP: usize = 1024;
    /// A thread that runs for less than this, as between two timeouts, has not ended its wait.
    const GLANCE: Duration = Duration::from_millis(1);

    /// Joins neighbours that are together under an eighth of their age, or more if that frees too little.
    fn coarsen(&mut self, now: Mono) {
        for fraction in [8, 4, 2, 1, 0] {
            if self.spans.len() <= Self::MOST_SPANS * 3 / 4 {
                return;
            }
            for span in std::mem::take(&mut self.spans) {
                match self.spans.back_mut() {
                    Some(last)
                        if (span.when.end - last.when.start).saturating_mul(fraction)
                            <= now - span.when.end =>
                    {
                        last.absorb(span)
                    }
                    _ => self.spans.push_back(span),
                }
            }
        }
    }

    pub(super) fn in_last_tick(&self, now: Mono, tid: Tid, state: State) -> Duration {
        let span = self.spans.back().filter(|it| it.when.end == now);
        let thread = span.and_then(|it| it.threads.iter().find(|it| it.tid == tid));
        Duration::from_nanos(thread.map_or(0, |it| it.states_ns[state]))
    }

    pub(super) fn sleep(&self, tid: Tid) -> Option<&Sleep> {
        self.asleep.iter().find(|it| it.tid == tid)
    }

    /// How much of `when` lies in each wait of this thread that held a whole tick, the longest first.
    pub(super) fn pauses(&self, tid: Tid, when: &Range<Mono>) -> Vec<Duration> {
        // The ticks in which it did more than glance up, each with its time blocked.
        let awake = self.spans.iter().filter_map(|span| {
            let states = span.threads.iter().find(|it| it.tid == tid)?.states_ns;
            let blocked: StateTimes = states.iter().filter(|(it, _)| it.is_blocked()).collect();
            (states.total().saturating_sub(blocked.total()) > Self::GLANCE)
                .then(|| (span.when.clone(), blocked.total()))
        });
        let awake: Vec<_> = awake
            .chain([(when.end..when.end, Duration::ZERO)])
            .collect();
        let mut pauses: Vec<_> = (awake.iter().zip(&awake[1..]))
            .filter(|((before, _), (after, _))| after.start - before.end > Self::GLANCE)
            .map(|((before, tail), (after, head))| {
                (after.start + *head).min(when.end) - (before.end - *tail).max(when.start)
            })
            .collect();
        pauses.sort_unstable_by(|a, b| b.cmp(a));
        pauses
    }

    /// Whoever has ever ended such a wait of this thread, the latest first.
    pub(super) fn wakers(&self, tid: Tid, from: State) -> impl Iterator<Item = Tid> {
        let threads = self.spans.iter().rev().flat_map(|span| &span.threads);
        let wakers = threads
            .filter(move |it| it.tid == tid)
            .flat_map(|it| &it.woken_by);
        wakers
            .filter(move |it| it.from.is_none_or(|it| it == from))
            .map(|it| it.tid)
    }

    /// Adds its threads' time in `when`.
    fn add_to(&self, threads: &mut BTreeMap<Tid, ThreadSum>, when: &Range<Mono>) {
        let new = |tid, comm: &gpuwhy_model::Comm| ThreadSum {
            pid: self.process.pid,
            time: ThreadTime::new(tid, comm.clone()),
        };
        let first = self.spans.partition_point(|it| it.when.end <= when.start);
        let later = self.spans.range(first..);
        for span in later.filter(|it| share(&it.when, when) > 0.0) {
            for thread in &span.threads {
                let sum = &mut threads
                    .entry(thread.tid)
                    .or_insert_with(|| new(thread.tid, &thread.comm))
                    .time;
                if when.start <= span.when.start && span.when.end <= when.end {
                    *sum += thread;
                } else {
                    *sum += &part_of(thread, &span.when, when);
                }
            }
        }
        // A ledger leaves out the ticks that a thread slept through.
        let from =
            |since: Mono| (when.end - since.max(when.start).max(self.first_seen)).as_nanos() as u64;
        for sleep in &self.asleep {
            let states = &mut threads
                .entry(sleep.tid)
                .or_insert_with(|| new(sleep.tid, &sleep.comm))
                .time
                .states_ns;
            let missing = from(when.start).saturating_sub(states.total().as_nanos() as u64);
            let in_this_sleep = missing.min(from(sleep.since));
            let blocked = states.iter().filter(|(state, _)| state.is_blocked());
            if let Some((usual, _)) = blocked.max_by_key(|&(_, ns)| ns) {
                states[usual] += missing - in_this_sleep;
            }
            states[sleep.state] = states[sleep.state].saturating_add(in_this_sleep);
        }
    }

    fn last_seen(&self) -> Mono {
        self.spans
            .back()
            .map_or(Mono::default(), |span| span.when.end)
    }
}

/// One thread's time over some range.
#[derive(Clone, Debug)]
pub(super) struct ThreadSum {
    pub pid: Pid,
    pub time: ThreadTime,
}

/// Where the threads that matter to one job spent some range of time.
#[derive(Clone, Debug, Default)]
pub(super) struct Profile {
    pub seconds: f64,
    pub pids: Vec<Pid>,
    pub threads: BTreeMap<Tid, ThreadSum>,
}

#[derive(Default)]
pub(super) struct Timelines(BTreeMap<Pid, Timeline>);

impl Timelines {
    const MOST_PROCESSES: usize = 8192;
    const MOST_IN_PROFILE: usize = 128;
    /// A process with no ledger for this long has ended or is asleep, and has nothing to add.
    const EXPIRY: Duration = Duration::from_secs(120);

    /// Says whether there was room.
    pub(super) fn record(&mut self, at: Mono, ledger: &Ledger) -> bool {
        let pid = ledger.process.pid;
        if self.0.len() >= Self::MOST_PROCESSES && !self.0.contains_key(&pid) {
            return false;
        }
        let new = || Timeline {
            process: ledger.process.clone(),
            parent: None,
            first_seen: at - ledger.interval,
            has_called_cuda: false,
            sightings: Sightings::default(),
            spans: VecDeque::new(),
            asleep: Vec::new(),
        };
        let timeline = self.0.entry(pid).or_insert_with(new);
        if timeline.process.key() != ledger.process.key() {
            *timeline = new();
        }
        let has_woken = |thread: &ThreadTime| {
            !thread.woken_by.is_empty()
                || Duration::from_nanos(thread.states_ns[State::Running]) > Timeline::GLANCE
        };
        for thread in ledger.threads.iter().filter(|it| has_woken(it)) {
            timeline.asleep.retain(|it| it.tid != thread.tid);
        }
        if let Some(asleep) = &ledger.asleep {
            timeline.asleep = asleep.iter().take(Timeline::MOST_ASLEEP).cloned().collect();
        }
        (timeline.process, timeline.parent) = (ledger.process.clone(), ledger.parent);
        timeline.spans.push_back(Span {
            when: at - ledger.interval..at,
            threads: ledger.threads.clone(),
        });
        if timeline.spans.len() > Timeline::MOST_SPANS {
            timeline.coarsen(at);
        }
        true
    }

    pub(super) fn get(&self, pid: Pid) -> Option<&Timeline> {
        self.0.get(&pid)
    }

    pub(super) fn get_mut(&mut self, pid: Pid) -> Option<&mut Timeline> {
        self.0.get_mut(&pid)
    }

    /// The process, its parent and so on, as far as they are watched.
    pub(super) fn lineage(&self, pid: Pid) -> impl Iterator<Item = &Timeline> {
        std::iter::successors(self.get(pid), |it| self.get(it.parent?)).take(32)
    }

    pub(super) fn expire(&mut self, now: Mono) {
        self.0
            .retain(|_, timeline| now - timeline.last_seen() < Self::EXPIRY);
    }

    /// Covers these processes, their descendants, and whoever woke any of them, and so on.
    pub(super) fn profile(&self, pids: &[Pid], when: &Range<Mono>) -> Profile {
        let mut profile = Profile {
            seconds: (when.end - when.start).as_secs_f64(),
            ..Profile::default()
        };
        let mut waiting = VecDeque::from(pids.to_vec());
        while let Some(pid) = waiting
            .pop_front()
            .filter(|_| profile.pids.len() < Self::MOST_IN_PROFILE)
        {
            let Some(timeline) = self.get(pid).filter(|_| !profile.pids.contains(&pid)) else {
                continue;
            };
            let mut threads = BTreeMap::new();
            timeline.add_to(&mut threads, when);
            // Children that have long ended must not take the places of those that live.
            if threads.is_empty()
                && timeline.last_seen() <= when.start
                && Some(&pid) != pids.first()
            {
                continue;
            }
            profile.pids.push(pid);
            waiting.extend(
                threads
                    .values()
                    .flat_map(|it| &it.time.woken_by)
                    .map(|peer| peer.pid),
            );
            profile.threads.extend(threads);
            // A child that is asleep has a ledger only now and then.
            let is_child = |it: &&Timeline| {
                it.parent == Some(pid) && (it.last_seen() > when.start || !it.asleep.is_empty())
            };
            waiting.extend(self.0.values().filter(is_child).map(|it| it.process.pid));
        }
        profile
    }
}

/// How much of `whole` lies in `when`.
pub(super) fn share(whole: &Range<Mono>, when: &Range<Mono>) -> f64 {
    let overlap = whole.end.min(when.end) - whole.start.max(when.start);
    overlap.div_duration_f64((whole.end - whole.start).max(Duration::from_nanos(1)))
}

/// What lies in `when` of a thread's time in `span`.
fn part_of(thread: &ThreadTime, span: &Range<Mono>, when: &Range<Mono>) -> ThreadTime {
    let scale = |ns: u64, share: f64| (ns as f64 * share) as u64;
    let states = |states: &StateTimes, share| -> StateTimes {
        states
            .iter()
            .map(|(state, ns)| (state, scale(ns, share)))
            .collect()
    };
    // A wait counts whole in the span in which it ends, and may have begun long before.
    let peer = |peer: &Peer| {
        let share = share(
            &(span.start.min(span.end - Duration::from_nanos(peer.ns))..span.end),
            when,
        );
        Peer {
            ns: scale(peer.ns, share),
            states_ns: peer.states_ns.as_ref().map(|it| states(it, share).into()),
            ..peer.clone()
        }
    };
    let share = share(span, when);
    ThreadTime {
        states_ns: states(&thread.states_ns, share),
        runnable_device_busy_ns: scale(thread.runnable_device_busy_ns, share),
        cpu_held_by: thread.cpu_held_by.iter().map(peer).collect(),
        woken_by: thread.woken_by.iter().map(peer).collect(),
        minor_faults: scale(thread.minor_faults, share),
        major_faults: scale(thread.major_faults, share),
        cpus_allowed: thread.cpus_allowed,
        ..ThreadTime::new(thread.tid, thread.comm.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_ticks_stays_bounded_and_keeps_its_last_seconds_exact() {
        let (mut timelines, tick) = (Timelines::default(), Duration::from_millis(100));
        let process = Process {
            pid: Pid(1),
            comm: "job".into(),
            start_ticks: 0,
            identity: Default::default(),
        };
        let mut now = Mono::default();
        for left in (0..86_400).rev() {
            let mut thread = ThreadTime::new(Tid(1), "job".into());
            let interval = if left < 100 { tick } else { tick * 10 };
            thread.states_ns[if left < 10 {
                State::Runnable
            } else {
                State::Running
            }] = interval.as_nanos() as u64;
            now = now + interval;
            timelines.record(
                now,
                &Ledger {
                    process: process.clone(),
                    parent: None,
                    interval,
                    threads: vec![thread],
                    asleep: None,
                },
            );
            assert!(timelines.0[&Pid(1)].spans.len() <= Timeline::MOST_SPANS);
        }
        let states = |when| {
            timelines.profile(&[Pid(1)], &when).threads[&Tid(1)]
                .time
                .states_ns
        };
        assert_eq!(
            states(now - tick * 10..now).iter().collect::<Vec<_>>(),
            [(State::Runnable, 1_000_000_000)]
        );
        assert_eq!(states(Mono::default()..now).total(), now - Mono::default());
    }
}
