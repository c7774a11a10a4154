//! Waits that have not ended, and so have no waker yet.
//!
//! A mutex names its owner. For any other wait, the threads that it has had to do with are tried, and
//! one is taken only if it has changed its ways.

use gpuwhy_model::{State, Tid};

use super::mix::Mix;
use super::{End, Hop, Walk, can_lead_on};

/// How a thread is known to be the one that is waited for.
#[derive(Clone, Copy, PartialEq)]
enum Tie {
    Owner,
    /// It has ended such waits before, or is a new child.
    Likely,
    /// It has been woken by the waiter, as a loader is that has always kept ahead.
    Possible,
}

impl Walk<'_> {
    const MOST_CANDIDATES: usize = 16;
    /// By how much of the time a state must have grown to count as a change.
    const CHANGE: f64 = 0.25;

    pub(super) fn follow_open_wait(&self, way: &[Hop], hop: Hop) -> Vec<End> {
        let outcomes: Vec<_> = self
            .candidates(hop)
            .into_iter()
            .map(|(tid, tie)| (tie, self.outcome(way, hop, tid, tie)))
            .collect();
        let seconds = |ends: &[End], counts: &dyn Fn(&End) -> bool| -> f64 {
            ends.iter()
                .filter(|it| counts(it))
                .map(|it| it.seconds)
                .sum()
        };
        let telling = |ends: &[End]| {
            seconds(ends, &|end| {
                !can_lead_on(end.state) || end.state == State::BlockedSocket
            })
        };
        let is_deadlock =
            |ends: &[End]| seconds(ends, &|end| end.deadlocked_with.is_some()) >= hop.seconds / 2.0;
        // On a tie `max_by` takes the last, which here is the likeliest.
        let best = outcomes
            .iter()
            .rev()
            .max_by(|a, b| telling(&a.1).total_cmp(&telling(&b.1)));
        match best {
            Some((tie, ends)) if *tie == Tie::Owner || telling(ends) >= hop.seconds / 2.0 => {
                ends.clone()
            }
            // An idle worker waits for its master too, so every way must lead round.
            Some((_, ends)) if outcomes.iter().all(|(_, ends)| is_deadlock(ends)) => ends.clone(),
            _ => vec![End::new(way, hop)],
        }
    }

    fn candidates(&self, Hop { tid, state, .. }: Hop) -> Vec<(Tid, Tie)> {
        let evidence = self.evidence;
        let Some(sleep) = evidence.sleep(tid).filter(|it| it.state == state) else {
            return Vec::new();
        };
        if let Some(owner) = sleep.owner.filter(|&it| evidence.thread(it).is_some()) {
            return vec![(owner, Tie::Owner)];
        }
        let (timelines, pid) = (
            &evidence.scene.stage.timelines,
            evidence.thread(tid).map(|it| it.pid),
        );
        let wakers = pid
            .and_then(|it| timelines.get(it))
            .into_iter()
            .flat_map(|it| it.wakers(tid, state));
        let children = evidence
            .during
            .profile
            .pids
            .iter()
            .filter_map(|&it| timelines.get(it))
            .filter(|it| {
                it.parent == pid
                    && (state == State::BlockedChild
                        || it.first_seen + std::time::Duration::from_millis(200) >= sleep.since)
            });
        let woken = [&evidence.during.profile, &evidence.usual.profile]
            .into_iter()
            .flat_map(|it| it.threads.values());
        let woken = woken.filter(|it| it.time.woken_by.iter().any(|waker| waker.tid == tid));
        let all = wakers
            .chain(children.map(|it| Tid(it.process.pid.0)))
            .map(|tid| (tid, Tie::Likely))
            .chain(woken.map(|it| (it.time.tid, Tie::Possible)));
        let mut candidates = Vec::new();
        for (other, tie) in all {
            let is_new = other != tid && candidates.iter().all(|&(known, _)| known != other);
            // One that has ended is no longer waited for.
            let is_there = || {
                evidence
                    .thread(other)
                    .is_some_and(|it| it.seconds_in(|_| true) >= evidence.lost / 4.0)
            };
            if candidates.len() < Self::MOST_CANDIDATES && is_new && is_there() {
                candidates.push((other, tie));
            }
        }
        candidates
    }

    fn outcome(&self, way: &[Hop], hop: Hop, other: Tid, tie: Tie) -> Vec<End> {
        let evidence = self.evidence;
        let onward = [
            way,
            &[Hop {
                is_presumed: tie != Tie::Owner,
                ..hop
            }],
        ]
        .concat();
        if let Some(first) = onward.iter().position(|it| it.tid == other) {
            // Any third party can end a wait on a condition, a socket or in poll.
            let is_firm = |it: &Hop| {
                let sleep = evidence
                    .sleep(it.tid)
                    .filter(|sleep| sleep.state == it.state);
                sleep.is_some_and(|sleep| {
                    sleep.owner.is_some()
                        || matches!(it.state, State::BlockedPipe | State::BlockedChild)
                })
            };
            let deadlocked_with = onward[first..].iter().all(is_firm).then_some(other);
            return vec![End {
                deadlocked_with,
                ..End::new(way, hop)
            }];
        }
        let shares = |profile: &crate::correlate::timeline::Profile| {
            profile
                .threads
                .get(&other)
                .map_or(Mix::default(), |it| Mix::whole(&it.time).scaled_to(1.0))
        };
        let (now, before) = (
            shares(&evidence.during.profile),
            shares(&evidence.usual.profile),
        );
        let counts = |state| {
            let has_changed = now.get(state) - before.get(state) >= Self::CHANGE;
            match state {
                _ if tie == Tie::Owner || has_changed => true,
                State::Running => tie == Tie::Likely && now.get(state) >= 0.8,
                state => can_lead_on(state) && state != State::BlockedSocket,
            }
        };
        let mix = now.scaled_to(hop.seconds).only(counts);
        let mut ends = self.spend(&onward, other, mix);
        ends.push(End::new(
            way,
            Hop {
                seconds: (hop.seconds - mix.total()).max(0.0),
                ..hop
            },
        ));
        ends
    }
}
