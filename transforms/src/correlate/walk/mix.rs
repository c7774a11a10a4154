//! How a thread's time divides among states: in all, or during the waits that it ended.

use gpuwhy_model::{Peer, State, ThreadTime, Tid};

use crate::correlate::evidence::{Evidence, seconds};

/// Seconds by state, none below zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Mix([f64; State::ALL.len()]);

fn is_active(state: State) -> bool {
    !state.is_blocked() && !matches!(state, State::Runnable | State::Throttled)
}

impl Mix {
    pub(super) fn of(seconds: impl Fn(State) -> f64) -> Self {
        Self(State::ALL.map(|state| seconds(state).max(0.0)))
    }

    pub(super) fn get(&self, state: State) -> f64 {
        self.0[state as usize]
    }

    pub(super) fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    /// In the same proportions, unless it is empty.
    pub(super) fn scaled_to(&self, total: f64) -> Self {
        let factor = Some(total / self.total()).filter(|it| it.is_finite());
        Self::of(|state| self.get(state) * factor.unwrap_or(0.0))
    }

    pub(super) fn only(&self, filter: impl Fn(State) -> bool) -> Self {
        Self::of(|state| if filter(state) { self.get(state) } else { 0.0 })
    }

    pub(super) fn moved(mut self, from: State, to: State, share: f64) -> Self {
        let part = self.get(from) * share;
        self.0[from as usize] -= part;
        self.0[to as usize] += part;
        self
    }

    fn plus(&self, other: &Self) -> Self {
        Self::of(|state| self.get(state) + other.get(state))
    }

    pub(super) fn growth(evidence: &Evidence<'_>, tid: Tid) -> Self {
        Self::of(|state| evidence.growth(tid, |time| mattering(time, state)))
    }

    pub(super) fn whole(time: &ThreadTime) -> Self {
        Self::of(|state| seconds(mattering(time, state)))
    }

    /// What grew of the waker's time while `waiter` waited for it. Those waits grew by `growth`.
    pub(super) fn while_awaited(
        evidence: &Evidence<'_>,
        waiter: Tid,
        waker: &Peer,
        growth: f64,
    ) -> Self {
        let Some(thread) = evidence.thread(waker.tid) else {
            return Self::default();
        };
        let of_peer =
            |of: &dyn Fn(&Peer) -> u64| evidence.peer_growth(waiter, |it| &it.woken_by, waker, of);
        let known =
            Self::of(|state| of_peer(&|it| it.states_ns.as_ref().map_or(0, |it| it[state])));
        // The kernel remembers only a waker's last few switches. One with more has many in each wait, so
        // its time as a whole stands for the rest.
        let unknown = of_peer(&|it| {
            it.ns.saturating_sub(
                it.states_ns
                    .as_ref()
                    .map_or(0, |it| it.total().as_nanos() as u64),
            )
        });
        let whole = Self::whole(&thread.time);
        // Nor does it know there what a thread does on its CPU.
        let mut active = Self::growth(evidence, waker.tid).only(is_active);
        if active.total() < known.get(State::Running) / 4.0 {
            active = whole.only(is_active);
        }
        let busy = thread.time.runnable_device_busy_ns as f64
            / thread.time.states_ns[State::Runnable].max(1) as f64;
        known
            .only(|state| state != State::Running || active.total() == 0.0)
            .moved(State::Runnable, State::CudaWait, busy.min(1.0))
            .plus(&active.scaled_to(known.get(State::Running)))
            .plus(&whole.scaled_to(unknown.min(growth)))
            .less_the_usual(&Self::growth(evidence, waker.tid), &whole, growth)
    }

    /// A producer that has fallen behind is awaited through its usual work too. If its states have `grown`
    /// by enough to account for the `waits`, each counts only as far as it is new.
    fn less_the_usual(self, grown: &Self, whole: &Self, waits: f64) -> Self {
        let in_waits = grown.only(|state| self.get(state) >= self.total() / 20.0);
        if in_waits.total() < waits / 2.0 {
            return self;
        }
        Self::of(|state| {
            self.get(state) * grown.get(state) / whole.get(state).max(f64::MIN_POSITIVE)
        })
    }
}

/// Being off the CPU while the device is still busy costs nothing, and counts as waiting for the device.
fn mattering(time: &ThreadTime, state: State) -> u64 {
    let ns = time.states_ns[state];
    match state {
        State::Runnable => ns.saturating_sub(time.runnable_device_busy_ns),
        State::CudaWait => ns.saturating_add(time.runnable_device_busy_ns),
        _ => ns,
    }
}
