//! Gives a source's events their id, host, labels and times.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Body, Event, Id, Labels, Mono, Timestamp};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// The clock that the kernel programs read.
pub(crate) fn now() -> Mono {
    Mono::default() + Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// The clock by which `/proc` gives a process's start.
pub(crate) fn boot_ticks() -> u64 {
    let time = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    time.as_nanos() as u64 / crate::procfs::NANOS_PER_TICK
}

pub(crate) fn host() -> Arc<str> {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The config's labels, which a reload can replace.
pub(crate) type SiteLabels = Arc<Mutex<Labels>>;

pub(crate) struct Stamper {
    host: Arc<str>,
    labels: SiteLabels,
    /// Starts at a random number, so that no two runs or hosts meet.
    next_id: u128,
    /// One moment on both clocks.
    anchor: (Mono, Timestamp),
}

impl Stamper {
    pub(crate) fn new(labels: SiteLabels) -> Self {
        let random = RandomState::new();
        Self {
            host: host(),
            labels,
            next_id: u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1)),
            anchor: (now(), Timestamp::now()),
        }
    }

    /// Reads both clocks, so that stamps follow the wall clock when it steps.
    pub(crate) fn tick(&mut self) -> Mono {
        self.anchor = (now(), Timestamp::now());
        self.anchor.0
    }

    pub(crate) fn stamp(&mut self, at: Mono, body: Body) -> Event {
        let (mono, wall) = self.anchor;
        let time = if at < mono {
            wall.checked_sub(mono - at)
        } else {
            wall.checked_add(at - mono)
        };
        self.next_id = self.next_id.wrapping_add(1);
        Event {
            id: Id(self.next_id),
            at,
            time: time.unwrap_or(wall),
            host: self.host.clone(),
            labels: self.labels.lock().clone(),
            body,
        }
    }
}
