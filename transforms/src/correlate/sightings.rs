//! Where a process's threads were seen lately.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use gpuwhy_model::{Frame, LinkState, Stack, State, ThreadStack, Tid, Timestamp};

use crate::frames;

struct Sighting {
    /// Wall time, since a stack that was slow to name has a later event time.
    time: Timestamp,
    state: State,
    stack: Stack,
}

#[derive(Default)]
pub(super) struct Sightings {
    threads: BTreeMap<Tid, VecDeque<Sighting>>,
    /// The latest places from which the process has queried the device over and over.
    query_loops: VecDeque<Frame>,
}

impl Sightings {
    const MOST_THREADS: usize = 64;
    const MOST_FOR_A_THREAD: usize = 48;
    const MOST_LOOPS: usize = 8;

    pub(super) fn record(&mut self, time: Timestamp, seen: &ThreadStack) {
        if seen.stack.is_empty() {
            return;
        }
        if seen.in_query_loop {
            let place = frames::telling(&seen.stack).filter(|it| !self.query_loops.contains(it));
            self.query_loops.extend(place.cloned());
            self.query_loops
                .drain(..self.query_loops.len().saturating_sub(Self::MOST_LOOPS));
            return;
        }
        // The kernel does not know of a call whose probes are detached.
        let is_in_cuda = seen
            .stack
            .iter()
            .any(|it| frames::is_in(it, &["libcuda.so", "libcudart"]));
        let state = match seen.state {
            State::Running if is_in_cuda => State::CudaWait,
            state => state,
        };
        let sightings = self.threads.entry(seen.tid).or_default();
        sightings.drain(..sightings.len().saturating_sub(Self::MOST_FOR_A_THREAD - 1));
        sightings.push_back(Sighting {
            time,
            state,
            stack: seen.stack.clone(),
        });
        if self.threads.len() > Self::MOST_THREADS
            && let Some((&tid, _)) = self
                .threads
                .iter()
                .min_by_key(|(_, it)| it.back().map(|it| it.time))
        {
            self.threads.remove(&tid);
        }
    }

    /// How much of what passes for the thread's own code was between the queries of a loop. `None` if no such
    /// loop is known, or the thread was not seen often enough.
    pub(super) fn polling_share(&self, tid: Tid, when: &Range<Timestamp>) -> Option<f64> {
        let seen = self
            .threads
            .get(&tid)
            .filter(|_| !self.query_loops.is_empty())?
            .iter();
        let running: Vec<_> = seen
            .filter(|it| when.contains(&it.time) && it.state == State::Running)
            .collect();
        let polling = running.iter().filter(|it| {
            self.query_loops
                .iter()
                .any(|place| frames::is_near(&it.stack, place))
        });
        (running.len() >= 2).then(|| polling.count() as f64 / running.len() as f64)
    }

    /// Where the thread was seen most often in this state.
    pub(super) fn typical(&self, tid: Tid, state: State, when: &Range<Timestamp>) -> Stack {
        let fits = |seen: State| match LinkState::from(state) {
            LinkState::Cuda => LinkState::from(seen) == LinkState::Cuda,
            // It is not sampled then, and goes on where it was.
            LinkState::Runnable | LinkState::Throttled => seen == State::Running,
            _ => seen == state,
        };
        let sightings = self.threads.get(&tid).into_iter().flatten();
        let seen: Vec<_> = sightings
            .filter(|it| when.contains(&it.time) && fits(it.state))
            .map(|it| &it.stack)
            .collect();
        // Samples of one place differ in their innermost frames, and in the line of the last that they share.
        let likeness = |a: &Stack, b: &Stack| {
            let pairs = a.iter().rev().zip(b.iter().rev());
            pairs.take_while(|(a, b)| a.function == b.function).count()
        };
        let votes = |&(index, a): &(usize, &&Stack)| {
            let others = seen.iter().enumerate().filter(|&(other, _)| other != index);
            let mut shared: Vec<_> = others.map(|(_, b)| likeness(a, b)).collect();
            shared.sort_unstable();
            // What it shares with half of the others comes first, so that a deep stack has no head start.
            (
                shared.get(shared.len() / 2).copied(),
                shared.iter().sum::<usize>(),
            )
        };
        let typical = seen.iter().enumerate().max_by_key(votes);
        typical.map(|(_, &stack)| stack.clone()).unwrap_or_default()
    }
}
