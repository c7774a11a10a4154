//! The bounded queue in front of each transform and sink.

use std::sync::Arc;

use gpuwhy_model::{Batch, Event, Level, Loss, Meter, Mono};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::gaps::Gaps;

/// What a sender does about a full queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// Drop and count: a kernel ring cannot wait.
    Live,
    /// Wait for room.
    Replay,
}

/// Everything that arrived since the last delivery.
#[derive(Debug, Default)]
pub(crate) struct Delivery {
    /// Each with the index of its input.
    pub events: Vec<(usize, Arc<Event>)>,
    /// The latest from each input. `Mono::MAX` once it has closed.
    pub watermarks: Vec<Mono>,
}

struct State {
    pending: Delivery,
    /// Bulk and vital events each have the whole bound, so that neither crowds out the other.
    bulk_bytes: usize,
    vital_bytes: usize,
    max_bytes: usize,
    interest: Interest,
    gaps: Gaps,
}

impl State {
    fn level(&self) -> Level {
        Level {
            events: self.pending.events.len() as u64,
            on_disk: 0,
            bytes: (self.bulk_bytes + self.vital_bytes) as u64,
            oldest: self.pending.events.first().map(|(_, event)| event.time),
        }
    }
}

/// What a queue's reader has a use for.
pub(crate) struct Interest {
    pub events: Box<dyn Fn(&Event) -> bool + Send + Sync>,
    /// Whether it is woken when only time has passed.
    pub watermarks: bool,
}

impl Interest {
    pub(crate) fn everything() -> Self {
        Self {
            events: Box::new(|_| true),
            watermarks: true,
        }
    }
}

pub(crate) struct Queue {
    state: Mutex<State>,
    pub(super) pace: Pace,
    meter: Meter,
    filled: Notify,
    emptied: Notify,
}

impl Queue {
    pub(crate) fn new(max_bytes: usize, pace: Pace, interest: Interest, meter: Meter) -> Arc<Self> {
        let state = State {
            pending: Delivery::default(),
            bulk_bytes: 0,
            vital_bytes: 0,
            max_bytes,
            interest,
            gaps: Gaps::default(),
        };
        Arc::new(Self {
            state: state.into(),
            pace,
            meter,
            filled: Notify::new(),
            emptied: Notify::new(),
        })
    }

    /// What is in it stays.
    pub(super) fn redefine(&self, max_bytes: usize, interest: Interest) {
        let mut state = self.state.lock();
        (state.max_bytes, state.interest) = (max_bytes, interest);
    }

    /// For a reader that starts while the daemon is running.
    pub(super) fn joins_late(&self) {
        self.state.lock().gaps.join(crate::stamp::boot_ticks());
    }

    /// Gives the new input's index.
    pub(super) fn add_input(&self) -> usize {
        let watermarks = &mut self.state.lock().pending.watermarks;
        watermarks.push(Mono::default());
        watermarks.len() - 1
    }

    pub(super) fn push(&self, input: usize, batch: &Batch) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        // After an input's end the reader may be gone, and a replay would wait for room for ever.
        let is_closed = state.pending.watermarks[input] == Mono::MAX;
        let (mut offered, mut dropped) = (0, 0);
        for event in &batch.events {
            if !(state.interest.events)(event) {
                continue;
            }
            offered += 1;
            let used = if event.is_vital() {
                &mut state.vital_bytes
            } else {
                &mut state.bulk_bytes
            };
            if is_closed || *used >= state.max_bytes && self.pace == Pace::Live {
                dropped += 1;
                state.gaps.note(event);
            } else {
                *used += event.weight();
                state.pending.events.push((input, state.gaps.mark(event)));
            }
        }
        if offered > 0 {
            self.meter.take_in(offered);
            self.meter.lose(Loss::QueueFull, dropped);
            self.meter.set_queued(state.level());
        }
        let watermark = &mut state.pending.watermarks[input];
        *watermark = batch.watermark.max(*watermark);
        if state.interest.watermarks
            || !state.pending.events.is_empty()
            || batch.watermark == Mono::MAX
        {
            self.filled.notify_one();
        }
    }

    /// Puts events that were delivered back at the front. They were within a bound where they come from.
    pub(super) fn put_back(&self, events: Vec<Arc<Event>>) {
        let mut state = self.state.lock();
        let events = events.into_iter().map(|event| (0, event));
        state.pending.events.splice(..0, events);
        self.meter.set_queued(state.level());
        self.wake();
    }

    pub(super) fn is_half_full(&self) -> bool {
        let state = self.state.lock();
        state.bulk_bytes.max(state.vital_bytes) > state.max_bytes / 2
    }

    pub(super) async fn room(&self) {
        loop {
            let emptied = self.emptied.notified();
            let has_room = {
                let state = self.state.lock();
                state.bulk_bytes.max(state.vital_bytes) < state.max_bytes
            };
            if has_room {
                return;
            }
            emptied.await;
        }
    }

    /// Waits for news. Do not call it again after a delivery that [`Delivery::is_last`].
    pub(crate) async fn receive(&self) -> Delivery {
        self.filled.notified().await;
        let delivery = {
            let mut state = self.state.lock();
            (state.bulk_bytes, state.vital_bytes) = (0, 0);
            self.meter.set_queued(Level::default());
            Delivery {
                events: std::mem::take(&mut state.pending.events),
                watermarks: state.pending.watermarks.clone(),
            }
        };
        self.emptied.notify_waiters();
        delivery
    }

    /// Has the reader receive, even if nothing has come.
    pub(super) fn wake(&self) {
        self.filled.notify_one();
    }

    /// Counts what is in it as lost, for a reader that could not start.
    pub(super) fn abandon(&self) {
        let events = std::mem::take(&mut self.state.lock().pending.events);
        self.meter.lose(Loss::Shutdown, events.len() as u64);
        self.meter.set_queued(Level::default());
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().pending.is_last()
    }
}

impl Delivery {
    /// The time up to which every input is complete.
    pub(crate) fn watermark(&self) -> Mono {
        self.watermarks.iter().copied().min().unwrap_or(Mono::MAX)
    }

    pub(crate) fn is_last(&self) -> bool {
        self.watermark() == Mono::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::Outlet;
    use crate::pipeline::samples::{bulk, vital};

    fn connected(max_bytes: usize, pace: Pace) -> (Outlet, Arc<Queue>, Meter) {
        let dropped = Meter::default();
        let (outlet, queue) = (
            Outlet::default(),
            Queue::new(max_bytes, pace, Interest::everything(), dropped.clone()),
        );
        outlet.connect(&queue);
        (outlet, queue, dropped)
    }

    fn batch(events: impl IntoIterator<Item = Arc<Event>>) -> Batch {
        Batch {
            watermark: Mono(1),
            events: events.into_iter().collect(),
        }
    }

    #[tokio::test]
    async fn a_full_queue_drops_and_counts_bulk_events_but_takes_vital_ones() {
        let (outlet, queue, dropped) = connected(3 * bulk(0).weight(), Pace::Live);
        outlet.send(&batch((0..10).map(bulk).chain([vital(10)])));
        let times: Vec<_> = queue
            .receive()
            .await
            .events
            .iter()
            .map(|(_, event)| event.at.0)
            .collect();
        assert_eq!((times, dropped.lost()), (vec![0, 1, 2, 10], 7));
    }

    #[tokio::test]
    async fn a_full_queue_costs_the_other_receivers_nothing() {
        let (outlet, _full, _) = connected(1, Pace::Live);
        let roomy = Queue::new(
            1 << 20,
            Pace::Live,
            Interest::everything(),
            Meter::default(),
        );
        outlet.connect(&roomy);
        outlet.send(&batch((0..10).map(bulk)));
        assert_eq!(roomy.receive().await.events.len(), 10);
    }

    #[tokio::test]
    async fn a_replay_waits_for_room_and_drops_nothing() {
        let (outlet, queue, dropped) = connected(1, Pace::Replay);
        tokio::spawn(async move {
            for at in 0..100 {
                outlet.send_paced(&batch([bulk(at)])).await;
            }
        });
        let mut received = 0;
        loop {
            let delivery = queue.receive().await;
            assert!(delivery.events.len() <= 1);
            received += delivery.events.len();
            if delivery.is_last() {
                break;
            }
        }
        assert_eq!((received, dropped.lost()), (100, 0));
    }
}
