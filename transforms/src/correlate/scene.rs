//! All that is known at one tick.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{Event, Mono, Pid, Process, Stack, State, Tid, Timestamp};

use super::calls::{Calls, Sums};
use super::deaths::Deaths;
use super::rhythm::Rhythm;
use super::surroundings::{GpuState, Surroundings};
use super::timeline::{Profile, Timelines};
use crate::notes::Notes;

/// What all jobs have in common.
#[derive(Default)]
pub(super) struct Stage {
    pub timelines: Timelines,
    pub surroundings: Surroundings,
    pub deaths: Deaths,
    pub notes: Notes,
}

/// One job's view.
pub(super) struct Scene<'a> {
    /// The tick's event, which chains take their host, time and id from.
    pub event: &'a Event,
    pub process: &'a Process,
    pub rhythm: &'a Rhythm,
    pub calls: &'a Calls,
    pub stage: &'a Stage,
    pub settings: &'a Settings,
}

/// How the job and what is around it spent some time. It is a copy, since the ledger coarsens with age.
#[derive(Clone, Default)]
pub(super) struct Period {
    pub profile: Profile,
    pub calls: Sums,
    pub gpus: Vec<GpuState>,
    pub retransmit_rate: Option<f64>,
    pub refault_rate: Option<f64>,
    /// For each thread of the job for which it is known: how much of its own code only polled the device.
    pub polling: BTreeMap<Tid, f64>,
}

pub(super) fn wall_time(event: &Event, at: Mono) -> Timestamp {
    event.time.checked_sub(event.at - at).unwrap_or(event.time)
}

impl Scene<'_> {
    /// The very latest stacks may not have been named yet, and a replay must give the same chain.
    const NAMED_WITHIN: Duration = Duration::from_millis(300);

    /// It also covers the processes of `earlier`.
    pub(super) fn period(&self, when: &Range<Mono>, earlier: &Period) -> Period {
        let Stage {
            timelines,
            surroundings,
            ..
        } = self.stage;
        let pids = [&[self.process.pid][..], &earlier.profile.pids].concat();
        let (profile, own) = (
            timelines.profile(&pids, when),
            timelines.get(self.process.pid),
        );
        let polling = |&tid: &Tid| {
            Some((
                tid,
                own?.sightings.polling_share(tid, &self.named_part(when))?,
            ))
        };
        Period {
            polling: profile.threads.keys().filter_map(polling).collect(),
            profile,
            calls: self.calls.sums(when),
            gpus: surroundings.gpus(self.process.pid, when),
            retransmit_rate: surroundings.retransmits.rate(when),
            refault_rate: surroundings.refaults.rate(when),
        }
    }

    fn named_part(&self, when: &Range<Mono>) -> Range<Timestamp> {
        let end = when.end.min(self.event.at - Self::NAMED_WITHIN);
        wall_time(self.event, when.start)..wall_time(self.event, end)
    }

    pub(super) fn stack(&self, pid: Pid, tid: Tid, state: State, when: &Range<Mono>) -> Stack {
        let timeline = self.stage.timelines.get(pid);
        timeline
            .map(|it| it.sightings.typical(tid, state, &self.named_part(when)))
            .unwrap_or_default()
    }

    /// How much of `when` every thread that feeds the GPU spent in its two longest pauses.
    pub(super) fn two_longest_pauses(&self, fed_since: Mono, when: &Range<Mono>) -> Duration {
        let timeline = self.stage.timelines.get(self.process.pid);
        let of_thread = |tid| Some(timeline?.pauses(tid, when).into_iter().take(2).sum());
        let feeders = self.rhythm.feeders(fed_since).into_iter();
        feeders.filter_map(of_thread).min().unwrap_or_default()
    }

    /// Whether it is the job's process or a descendant.
    pub(super) fn is_family(&self, pid: Pid) -> bool {
        let mut lineage = self.stage.timelines.lineage(pid);
        pid == self.process.pid || lineage.any(|it| it.process.pid == self.process.pid)
    }
}
