//! Wait chains: from a thread that feeds the GPU, through whoever it waited for, to states that end them.

mod mix;
mod open_waits;

use std::cell::Cell;

use gpuwhy_model::{Peer, State, Tid};

use self::mix::Mix;
use super::evidence::{Evidence, most_unlisted};
use crate::frames;

/// A thread in a state, for a part of the lost time.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub tid: Tid,
    pub state: State,
    pub seconds: f64,
    /// For a wait: whether it has not ended, and whom it is for is known only from earlier ones.
    pub is_presumed: bool,
}

/// Where a part of the lost time ends up.
#[derive(Clone)]
pub(super) struct End {
    /// The waits that lead there, from the feeding thread on.
    pub way: Vec<Hop>,
    pub tid: Tid,
    pub state: State,
    pub seconds: f64,
    /// The thread of `way` for which it waits in turn, for good.
    pub deadlocked_with: Option<Tid>,
}

impl End {
    fn new(
        way: &[Hop],
        Hop {
            tid,
            state,
            seconds,
            ..
        }: Hop,
    ) -> Self {
        Self {
            way: way.to_vec(),
            tid,
            state,
            seconds,
            deadlocked_with: None,
        }
    }
}

/// Whether another thread can be the reason for this state.
fn can_lead_on(state: State) -> bool {
    use State::{
        BlockedChild, BlockedFutex, BlockedOther, BlockedPipe, BlockedPoll, BlockedSocket,
    };
    matches!(
        state,
        BlockedFutex | BlockedPoll | BlockedSocket | BlockedPipe | BlockedChild | BlockedOther
    )
}

struct Walk<'a> {
    evidence: &'a Evidence<'a>,
    /// How many more threads it may look at.
    visits: Cell<u32>,
}

/// They add up to the lost time at most.
pub(super) fn ends(evidence: &Evidence<'_>, feeder: Tid) -> Vec<End> {
    let mut mix = Mix::growth(evidence, feeder);
    if evidence.is_starved {
        // The device is idle only while the thread does not wait for it, unless waiting is the fault.
        mix = match evidence.needless_waits {
            Some(_) => mix.moved(State::Running, State::CudaWait, 1.0),
            None => mix.only(|state| state != State::CudaWait).moved(
                State::CudaLaunch,
                State::Running,
                1.0,
            ),
        };
    }
    let walk = Walk {
        evidence,
        visits: Cell::new(512),
    };
    walk.spend(&[], feeder, mix.scaled_to(mix.total().min(evidence.lost)))
}

impl Walk<'_> {
    const MOST_HOPS: usize = 8;

    fn is_worth_it(&self, way: &[Hop], seconds: f64) -> bool {
        seconds >= self.evidence.lost / 200.0
            && way.len() < Self::MOST_HOPS
            && self.visits.get() > 0
    }

    fn spend(&self, way: &[Hop], tid: Tid, mix: Mix) -> Vec<End> {
        self.visits.set(self.visits.get().saturating_sub(1));
        let hops = State::ALL.into_iter().map(|state| Hop {
            tid,
            state,
            seconds: mix.get(state),
            is_presumed: false,
        });
        let mut hops: Vec<_> = hops.filter(|hop| hop.seconds > 0.0).collect();
        hops.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        hops.into_iter()
            .flat_map(|hop| self.follow(way, hop))
            .collect()
    }

    /// A sleep inside a launch or an allocation is on a lock of the driver's if a busy thread ends it.
    /// Otherwise a thread of the driver's own has only passed on news from the device.
    fn is_followed(&self, hop: Hop, waker: &Peer) -> bool {
        let is_busy = || {
            let states = waker.states_ns.iter().flat_map(|it| it.iter());
            2 * states
                .filter(|(state, _)| !state.is_blocked())
                .map(|(_, ns)| u128::from(ns))
                .sum::<u128>()
                > waker.ns.into()
        };
        match hop.state {
            State::CudaLaunch | State::CudaOther => {
                waker.from == Some(hop.state) && waker.pid == self.evidence.pid() && is_busy()
            }
            state => can_lead_on(state) && waker.from.is_none_or(|from| from == state),
        }
    }

    /// A thread that times out on a lock and then asks for it, as for the GIL, may get it before either side
    /// has gone to sleep. The wakeups that were seen, `seen` of the time, then stand for all.
    fn hides_wakeups(&self, hop: Hop, wakers: &[(&Peer, f64)], seen: f64) -> bool {
        let Evidence { scene, when, .. } = self.evidence;
        let Some(pid) = self.evidence.thread(hop.tid).map(|it| it.pid) else {
            return false;
        };
        hop.state == State::BlockedFutex
            && !self.evidence.is_stalled
            && wakers.iter().all(|(waker, _)| waker.pid == pid)
            && (seen >= 0.25
                || seen > 0.0 && frames::takes_gil(&scene.stack(pid, hop.tid, hop.state, when)))
    }

    fn follow(&self, way: &[Hop], hop: Hop) -> Vec<End> {
        if !self.is_worth_it(way, hop.seconds) {
            return vec![End::new(way, hop)];
        }
        let mut wakers = self.evidence.grown_peers(hop.tid, |time| &time.woken_by);
        wakers.retain(|(waker, _)| self.is_followed(hop, waker));
        // The rest of such waits were ended by an interrupt, or have not ended.
        let woken: f64 = wakers.iter().map(|(_, growth)| growth).sum();
        // Those that are listed stand for a crowd of wakers that is not.
        let thread = self
            .evidence
            .thread(hop.tid)
            .filter(|_| !self.evidence.is_stalled);
        let unlisted = thread.map_or(0.0, |it| most_unlisted(&it.time.woken_by));
        let mut all = woken.max(self.evidence.state_growth(hop.tid, hop.state) - unlisted);
        if self.hides_wakeups(hop, &wakers, woken / all) {
            all = woken;
        }
        let onward = [way, &[hop]].concat();
        let (mut ends, mut left) = (Vec::new(), hop.seconds);
        for (waker, growth) in wakers {
            let mix = Mix::while_awaited(self.evidence, hop.tid, waker, growth);
            if mix.total() > 0.0 && onward.iter().all(|it| it.tid != waker.tid) {
                let part = hop.seconds * growth / all;
                left -= part;
                ends.extend(self.spend(&onward, waker.tid, mix.scaled_to(part)));
            }
        }
        let rest = Hop {
            seconds: left,
            ..hop
        };
        if self.evidence.is_stalled && can_lead_on(hop.state) && self.is_worth_it(way, left) {
            ends.extend(self.follow_open_wait(way, rest));
        } else if left > 0.0 {
            ends.push(End::new(way, rest));
        }
        ends
    }
}
