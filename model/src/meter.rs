//! The counters that one component keeps about itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Component, Event, Loss, Lost, Timestamp};

/// Events that are waiting somewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    pub events: u64,
    /// How many of them would outlive the daemon.
    pub on_disk: u64,
    pub bytes: u64,
    pub oldest: Option<Timestamp>,
}

impl Level {
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Arc<Event>>) -> Self {
        events
            .into_iter()
            .fold(Self::default(), |level, event| Self {
                events: level.events + 1,
                on_disk: 0,
                bytes: level.bytes + event.weight() as u64,
                oldest: level.oldest.or(Some(event.time)),
            })
    }
}

#[derive(Default)]
struct Figures {
    events_in: u64,
    events_out: u64,
    retries: u64,
    queued: Level,
    held: Level,
    losses: BTreeMap<Loss, u64>,
}

/// Shared by the component, its queue, and whoever reports on them. It is updated once a batch.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Figures>>);

impl Meter {
    pub fn take_in(&self, events: usize) {
        self.0.lock().events_in += events as u64;
    }

    pub fn pass_on(&self, events: usize) {
        self.0.lock().events_out += events as u64;
    }

    pub fn retry(&self) {
        self.0.lock().retries += 1;
    }

    pub fn lose(&self, reason: Loss, count: u64) {
        if count > 0 {
            let mut figures = self.0.lock();
            let total = figures.losses.entry(reason).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// For a total that is kept elsewhere.
    pub fn set_lost(&self, reason: Loss, total: u64) {
        if total > 0 {
            self.0.lock().losses.insert(reason, total);
        }
    }

    /// What is in its queue.
    pub fn set_queued(&self, level: Level) {
        self.0.lock().queued = level;
    }

    /// What it has taken from its queue and not yet passed on.
    pub fn set_held(&self, level: Level) {
        self.0.lock().held = level;
    }

    /// Counts what it holds in memory as lost, since the daemon will not wait for it.
    pub fn abandon(&self) {
        let (queued, held) = {
            let figures = self.0.lock();
            (figures.queued, figures.held)
        };
        self.lose(Loss::Shutdown, queued.events + (held.events - held.on_disk));
    }

    /// Whether this is the only copy, so that its figures are final.
    pub fn is_alone(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub fn lost(&self) -> u64 {
        self.0
            .lock()
            .losses
            .values()
            .fold(0, |sum, &count| sum.saturating_add(count))
    }

    pub fn read(&self, name: &str, now: Timestamp) -> Component {
        let figures = self.0.lock();
        let (queued, held) = (figures.queued, figures.held);
        let oldest = queued
            .oldest
            .into_iter()
            .chain(held.oldest)
            .min()
            .unwrap_or(now);
        Component {
            name: name.to_owned(),
            events_in: figures.events_in,
            events_out: figures.events_out,
            events_dropped: figures
                .losses
                .values()
                .fold(0, |sum, &count| sum.saturating_add(count)),
            retries: figures.retries,
            buffer_events: queued.events.saturating_add(held.events),
            buffer_bytes: queued.bytes + held.bytes,
            lag_ns: u64::try_from(now.duration_since(oldest).as_nanos()).unwrap_or(0),
            losses: figures
                .losses
                .iter()
                .map(|(&reason, &count)| Lost { reason, count })
                .collect(),
        }
    }
}
