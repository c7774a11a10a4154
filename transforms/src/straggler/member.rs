//! One rank: who it is, and what it has last sent.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{
    Annotations, Cause, Chain, Communicator, Event, Id, IncidentState, JobHealth, Labels, Mono,
    ProcessKey, Status, Symptom, Timestamp,
};

pub(super) type Key = (Arc<str>, ProcessKey);

pub(super) struct Member {
    pub host: Arc<str>,
    pub labels: Labels,
    pub rank: u32,
    pub health: JobHealth,
    /// Of that record, and when it came.
    pub record: (Id, Timestamp, Mono),
    /// The seconds of its records in this round, and whether one is of the round's latest burst.
    pub delivered: f64,
    pub burst: u64,
    /// Whether the round waits for it.
    pub is_expected: bool,
    /// The job's seconds since its last record.
    pub unheard: f64,
    /// How far it has been late beyond the threshold, less how far within, and for how many seconds of that time late.
    pub credit: f64,
    pub late_for: f64,
    /// Its own latest, and when that was sent.
    pub chain: Option<Box<(Timestamp, Chain)>>,
    /// Those that it has told of since it fell silent.
    pub communicators: Vec<Communicator>,
}

/// A rank's helpers inherit its number, and launch nothing.
pub(super) fn rank(health: &JobHealth) -> Option<u32> {
    health.launch_rate.and(health.process.identity.rank)
}

/// Whether it can be why a rank is late. Every peer of that rank has a chain that cannot.
pub(super) fn may_explain(chain: &Chain) -> bool {
    use Symptom::{Hang, Slowdown, Stall, Starved};
    chain.ranks.is_none()
        && matches!(chain.symptom, Slowdown | Stall | Hang | Starved)
        && (chain.cause != Cause::Device || chain.state == IncidentState::Closed)
}

impl Member {
    const MOST_COMMUNICATORS: usize = 64;

    pub(super) fn new(event: &Event, health: &JobHealth, rank: u32) -> Self {
        Self {
            host: event.host.clone(),
            labels: event.labels.clone(),
            rank,
            health: health.clone(),
            record: (event.id, event.time, event.at),
            delivered: 0.0,
            burst: 0,
            is_expected: false,
            unheard: 0.0,
            credit: 0.0,
            late_for: 0.0,
            chain: None,
            communicators: Vec::new(),
        }
    }

    /// Whether the record is neither a repeat nor overtaken. A last one can have the time of the one before.
    pub(super) fn is_news(&self, health: &JobHealth) -> bool {
        let place = |it: &JobHealth| (it.mono_ns, it.end.is_some());
        place(health) > place(&self.health)
    }

    pub(super) fn update(&mut self, event: &Event, health: &JobHealth) {
        if health.silent_ns == 0 {
            self.communicators = Vec::new();
        } else if let Some(new) = &health.communicator {
            self.communicators.retain(|it| it.id != new.id);
            self.communicators.truncate(Self::MOST_COMMUNICATORS - 1);
            self.communicators.push(new.clone());
        }
        self.rank = rank(health).unwrap_or(self.rank);
        self.health.clone_from(health);
        (self.labels, self.record) = (event.labels.clone(), (event.id, event.time, event.at));
        self.delivered += self.seconds();
        self.unheard = 0.0;
    }

    pub(super) fn record_chain(&mut self, time: Timestamp, chain: &Chain) {
        if self.chain.as_ref().is_some_and(|it| it.0 > time) {
            return;
        }
        if chain.cause == Cause::Device {
            self.chain = None;
        } else {
            self.chain = Some(Box::new((time, chain.clone())));
        }
    }

    /// Its own chain, if that is open and has this cause, or had it when it closed.
    pub(super) fn chain_for(&self, cause: Cause) -> Option<&Chain> {
        self.chain
            .as_ref()
            .map(|it| &it.1)
            .filter(|it| it.cause == cause)
    }

    pub(super) fn annotations(&self) -> Annotations {
        Annotations {
            step: self.health.step,
            phase: self.health.phase.clone(),
            labels: (self.chain.as_ref())
                .map_or_else(Default::default, |it| it.1.annotations.labels.clone()),
        }
    }

    /// That its latest record covers. A record may claim anything.
    pub(super) fn seconds(&self) -> f64 {
        let interval = self.health.interval;
        interval
            .clamp(Duration::from_millis(1), Duration::from_secs(60))
            .as_secs_f64()
    }

    pub(super) fn share(&self, ns: u64) -> f64 {
        (ns as f64 / 1e9 / self.seconds()).min(1.0)
    }

    pub(super) fn share_of(&self, cause: Cause) -> f64 {
        let share = self.health.causes.iter().find(|it| it.cause == cause);
        share.map_or(0.0, |it| {
            self.share(it.explained_ms.saturating_mul(1_000_000))
        })
    }

    /// The share of its time in which it did not wait for a sound device.
    pub(super) fn busy(&self) -> f64 {
        1.0 - self.share(self.health.waiting_ns) + self.share_of(Cause::GpuThrottle)
    }

    pub(super) fn is_present(&self) -> bool {
        self.delivered > 0.0 && self.health.end.is_none()
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_present() && self.health.status == Status::Running
    }

    pub(super) fn name(&self) -> String {
        name(self.rank, &self.host)
    }
}

/// As in `rank 3 on gpu-17`.
pub(super) fn name(rank: u32, host: &str) -> String {
    format!("rank {rank} on {}", gpuwhy_model::text::printable(host))
}

/// The lower one, so that of two ranks, or two halves, the better stands for both.
pub(super) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}
