//! Holds each process's probes within `overhead_budget`.
//!
//! The tracer charges a process's [`purse`] at every tick, and whenever the kernel raises an alarm.
//! When that runs out, the process gets a thread that [`watch`]es it: it finds what is hot, has a
//! [`plan`] say what to detach, and attaches those functions again for short windows, from which
//! their calls are [`estimate`]d. It ends when everything fits again.

mod estimate;
mod plan;
mod purse;
mod queue;
mod reading;
mod sampled;
mod shared;
mod watch;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};

use gpuwhy_model::{CallClass, Mono, Process, Sampling, State, Tally, Tid};

pub(super) use self::sampled::Unseen;
use self::sampled::{Reckoning, Sampled};
pub(super) use self::shared::{Shared, Tools};
use self::watch::Watch;
use super::contexts::Contexts;
use super::functions::Row;
use super::spin::Landmarks;

/// From the watching thread to the tracer.
struct Report {
    sampled: Sampled,
    reckoning: Reckoning,
    landmarks: Option<Landmarks>,
}

/// What has come of a process's sampling since the last tick.
#[derive(Default)]
pub(super) struct News {
    pub sampling: Sampling,
    pub unseen: Vec<Unseen>,
}

/// The tracer's side, which never blocks. Dropping it ends the watch and detaches the probes.
pub(super) struct Governor {
    shared: Arc<Shared>,
    nudges: Option<SyncSender<()>>,
    reports: Receiver<Report>,
    sampled: Sampled,
    landmarks: Option<Landmarks>,
    /// What time in an unprobed call counts as, by what was sampled last.
    unprobed_state: State,
}

impl Governor {
    pub(super) fn new(process: Process, tools: Arc<Tools>) -> Self {
        let (sender, reports) = mpsc::channel();
        Self {
            shared: Shared::new(process, tools, sender).into(),
            nudges: None,
            reports,
            sampled: Sampled::default(),
            landmarks: None,
            unprobed_state: State::CudaLaunch,
        }
    }

    /// For the same process after an exec that has voided its probes.
    pub(super) fn successor(&self) -> Self {
        Self::new(self.shared.process.clone(), self.shared.tools.clone())
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// `costs` has the running total of each of the process's calling threads.
    pub(super) fn charge(&mut self, now: Mono, costs: impl IntoIterator<Item = (Tid, u64)>) {
        let mut purse = self.shared.purse.lock();
        purse.set_budget(self.shared.tools.budget());
        purse.charge(now, costs);
        if !purse.is_sinking() || self.shared.has_given_up() {
            return;
        }
        drop(purse);
        let nudged = self.nudges.as_ref().map(|nudges| nudges.try_send(()));
        if matches!(nudged, None | Some(Err(TrySendError::Disconnected(())))) {
            let (nudges, receiver) = mpsc::sync_channel(1);
            self.nudges = Some(nudges);
            let watch = Watch::new(self.shared.clone(), receiver);
            tokio::task::spawn_blocking(|| watch.run());
        }
    }

    pub(super) fn forget(&self, tid: Tid) {
        self.shared.purse.lock().forget(tid);
    }

    pub(super) fn is_sampled(&self, row: Row) -> bool {
        self.sampled.rows().any(|it| it == row)
    }

    pub(super) fn hides_choice_of_context(&self) -> bool {
        let mut sampled = self.sampled.rows();
        sampled.any(|row| Contexts::is_chosen_by(row.function().name()))
    }

    /// How to read the process's CPU samples. `None` while every call is seen.
    pub(super) fn unprobed(&self) -> Option<(&Landmarks, State)> {
        let has_unseen = !self.sampled.is_empty() || self.shared.spins_unseen();
        let landmarks = self.landmarks.as_ref().filter(|_| has_unseen)?;
        Some((landmarks, self.unprobed_state))
    }

    /// If this is the process's last tick, the gap that is still open is reckoned up too.
    pub(super) fn news(&mut self, is_last: bool) -> News {
        let mut news = News::default();
        let sampling = &mut news.sampling;
        sampling.classes.extend(self.sampled.classes());
        for report in self.reports.try_iter() {
            self.sampled = report.sampled;
            self.landmarks = report.landmarks.or(self.landmarks.take());
            sampling.classes.extend(self.sampled.classes());
            news.unseen.extend(report.reckoning.unseen);
            add(&mut sampling.launches, report.reckoning.launches);
            add(&mut sampling.waits, report.reckoning.waits);
        }
        if self.shared.has_given_up() {
            self.sampled = Sampled::default();
            sampling.classes.extend(Shared::BLIND);
        }
        sampling.classes.sort_unstable_by_key(|&class| class as u8);
        sampling.classes.dedup();
        if !self.sampled.is_empty() {
            self.unprobed_state = unprobed_state(sampling);
        }
        if is_last && !self.sampled.is_empty() {
            let rows: Vec<_> = self.sampled.rows().collect();
            news.unseen.extend(self.sampled.unseen(
                self.sampled.rows(),
                &self.shared.read(&rows),
                None,
            ));
        }
        news
    }
}

/// A sample shows the library but not the call, so it is put down to what is most likely.
fn unprobed_state(sampling: &Sampling) -> State {
    let waits = |class: CallClass| class.is_wait() || class == CallClass::Poll;
    if sampling.hides(waits) || sampling.classes == [CallClass::Copy] {
        State::CudaWait
    } else if sampling.is_empty() || sampling.hides(CallClass::is_launch) {
        State::CudaLaunch
    } else {
        State::CudaOther
    }
}

fn add(sum: &mut Option<Tally>, later: Option<Tally>) {
    if let Some(Tally { count, last }) = later {
        let count = count + sum.map_or(0, |sum| sum.count);
        *sum = Some(Tally { count, last });
    }
}
