//! A job's rhythm: its waits and its launches, and the rules by which each is judged.

mod judging;
mod steps;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{CallClass, CallInFlight, Caller, CudaActivity, Mono, Tally, Tid};

use self::steps::Announced;
use super::evidence::Waits;
use super::pace::Pace;
use super::period::Period;

/// What progress is counted in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Measure {
    /// Those that the job announces. While it does, they are the only measure.
    Steps,
    Waits {
        per_step: u64,
    },
    /// For a job that seldom or never waits.
    Launches,
    /// The launches of a job that has come to wait more often, so that its waits speed up as it slows.
    Overlap,
    /// Milliseconds in the job's own code, while its launches are only estimated. They are known at every
    /// tick, and fall as it slows, unless that code is the reason.
    Work,
}

impl Measure {
    pub(super) fn units_per_step(self) -> u64 {
        match self {
            Self::Waits { per_step } => per_step,
            _ => 1,
        }
    }
}

/// How far back a baseline reaches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Long,
    /// For a job that has only just got up to speed.
    Short,
}

#[derive(Default)]
pub(super) struct Rhythm {
    waits: Pace,
    /// Since the last wait, once the job is judged by those.
    launches: Pace,
    all_launches: Pace,
    work: Pace,
    announced: Announced,
    /// When it was first seen to get on.
    began: Option<Mono>,
    period: Period,
    /// The waits that ended some launched work. Those without are copies, as when a model is loaded.
    steps: u64,
    /// Launches that no such wait has been matched with.
    unmatched_launches: u64,
    /// How many launches there had been at the last wait.
    launches_at_wait: u64,
    /// The threads that launch or wait: when each last did, and how often it has done either. Threads that
    /// only poll are watchdogs.
    feeders: BTreeMap<Tid, (Mono, [u64; 2])>,
    /// If it has not launched since.
    last_kernels: Vec<Arc<str>>,
    /// As of the last tick.
    in_flight: Vec<(Tid, CallInFlight)>,
    /// Whether launches, and waits, are only estimated now and then.
    launches_sampled: bool,
    waits_sampled: bool,
    queries_sampled: bool,
    /// Up to when launches, and waits, were last estimated.
    estimated_until: [Mono; 2],
    /// In each measure, before the last tick.
    done_before: [u64; 5],
}

impl Rhythm {
    const MOST_FEEDERS: usize = 64;
    /// The most waits that one launch can be the reason for.
    const LAUNCHES_AHEAD: u64 = 16;

    pub(super) fn record(&mut self, activity: &CudaActivity, settings: &Settings) {
        let callers = &activity.callers;
        let sum = |tally: fn(&Caller) -> Option<Tally>| {
            let tallies = callers
                .iter()
                .filter_map(tally)
                .filter(|tally| tally.count > 0);
            tallies.reduce(|a, b| Tally {
                count: a.count.saturating_add(b.count),
                last: a.last.max(b.last),
            })
        };
        self.done_before = self.paces_mut().map(|it| it.done());
        let sampling = &activity.sampling;
        self.launches_sampled = sampling.hides(CallClass::is_launch);
        self.waits_sampled = sampling.hides(CallClass::is_wait);
        self.queries_sampled = sampling.classes.contains(&CallClass::Poll);
        for (until, tally) in
            (self.estimated_until.iter_mut()).zip([sampling.launches, sampling.waits])
        {
            *until = tally.map_or(*until, |it| it.last);
        }
        let estimate = |tally: Option<Tally>| tally.filter(|tally| tally.count > 0);

        // The first estimate is measured from the calls that were seen before it.
        let launches = if self.launches_sampled && self.all_launches.latest().is_some() {
            estimate(sampling.launches)
        } else {
            estimate(sampling.launches).or(sum(|caller| caller.launches))
        };
        if let Some(launches) = launches {
            self.began.get_or_insert(launches.last);
            self.launches.record(launches, None);
            self.all_launches.record(launches, None);
            self.last_kernels.clear();
            self.unmatched_launches = self.unmatched_launches.saturating_add(launches.count);
        }
        if self.waits_sampled {
            let seen = sum(|caller| caller.waits).filter(|_| self.waits.latest().is_none());
            if let Some(waits) = estimate(sampling.waits).or(seen) {
                self.record_waits(waits, None, settings);
            }
        } else if let Some((waits, waiter)) = sum(|caller| caller.waits)
            .zip(callers.iter().max_by_key(|it| it.waits.map(|it| it.count)))
        {
            let lead = (
                waiter
                    .beats
                    .iter()
                    .map(|beat| Duration::from_micros(beat.0.into()))
                    .sum(),
                waiter.beats.len() as u64,
            );
            self.period.observe(waiter, !self.launches_sampled);
            self.record_waits(
                waits,
                (waiter.waits == Some(waits)).then_some(lead),
                settings,
            );
        }
        for caller in callers {
            for (index, tally) in [caller.launches, caller.waits].into_iter().enumerate() {
                if let Some(tally) = tally {
                    let (last, counts) = self.feeders.entry(caller.tid).or_default();
                    (*last, counts[index]) = (
                        tally.last.max(*last),
                        counts[index].saturating_add(tally.count),
                    );
                }
            }
            if !caller.last_kernels.is_empty() {
                self.last_kernels.clone_from(&caller.last_kernels);
            }
        }
        while self.feeders.len() > Self::MOST_FEEDERS
            && let Some((&oldest, _)) = self.feeders.iter().min_by_key(|&(_, (last, _))| last)
        {
            self.feeders.remove(&oldest);
        }
        self.in_flight = callers
            .iter()
            .filter_map(|caller| Some((caller.tid, caller.in_flight.clone()?)))
            .collect();
    }

    /// `own_code` gives a thread's time in that during the tick.
    pub(super) fn record_work(&mut self, now: Mono, own_code: impl Fn(Tid) -> Duration) {
        // A loop of queries passes for work.
        let is_telling = self.launches_sampled && !self.queries_sampled;
        if is_telling || self.work.latest().is_some() {
            let launchers = self.feeders.iter().filter(|(_, (_, counts))| counts[0] > 0);
            let count = launchers
                .map(|(&tid, _)| own_code(tid))
                .sum::<Duration>()
                .as_millis() as u64;
            if count > 0 {
                self.work.record(Tally { count, last: now }, None);
            }
        }
        if !is_telling {
            self.work.restart_at(now);
        }
    }

    fn record_waits(&mut self, waits: Tally, lead: Option<(Duration, u64)>, settings: &Settings) {
        self.waits.record(waits, lead);
        // Launches are sampled only when they come by the thousand.
        let steps = if self.launches_sampled {
            waits.count
        } else {
            waits.count.min(self.unmatched_launches)
        };
        self.steps = self.steps.saturating_add(steps);
        self.unmatched_launches = self
            .unmatched_launches
            .saturating_sub(steps)
            .min(Self::LAUNCHES_AHEAD);
        if self.is_warm(settings) {
            self.launches.restart_at(waits.last);
        } else if steps < waits.count / Self::LAUNCHES_AHEAD {
            self.waits.restart_at(waits.last);
        }
        self.launches_at_wait = self.launches.done();
    }

    pub(super) fn is_sampled(&self, measure: Measure) -> bool {
        match measure {
            Measure::Waits { .. } => self.waits_sampled,
            Measure::Work | Measure::Steps => false,
            _ => self.launches_sampled,
        }
    }

    /// Whether any progress since `at` is known without the moment at which it was made.
    pub(super) fn is_rough(&self, measure: Measure, at: Mono) -> bool {
        let [launches, waits] = self.estimated_until;
        match measure {
            Measure::Waits { .. } => waits > at,
            Measure::Launches | Measure::Overlap => launches > at,
            Measure::Work => true,
            Measure::Steps => false,
        }
    }

    pub(super) fn are_queries_sampled(&self) -> bool {
        self.queries_sampled
    }

    pub(super) fn has_no_progress(&self) -> bool {
        self.waits.latest().or(self.launches.latest()).is_none()
    }

    pub(super) fn waits_per_step(&self) -> u64 {
        self.period.waits_per_step()
    }

    pub(super) fn last_kernels(&self) -> &[Arc<str>] {
        &self.last_kernels
    }

    /// Waits and launches a second.
    pub(super) fn rates(&self, when: &Range<Mono>) -> (f64, f64) {
        let rate = |pace: &Pace| pace.rate(when).unwrap_or(0.0);
        (rate(&self.waits), rate(&self.all_launches))
    }

    pub(super) fn waits_in(&self, when: &Range<Mono>) -> Waits {
        let (per_second, launches) = self.rates(when);
        Waits {
            per_second,
            launches_between: launches / per_second.max(f64::MIN_POSITIVE),
        }
    }

    pub(super) fn waits_more(&self, before: &Range<Mono>, now: &Range<Mono>) -> bool {
        self.waits_in(now).are_more_than(self.waits_in(before))
    }

    /// A quick look, so that few ticks need a close one.
    pub(super) fn has_come_to_wait_more(&self, now: Mono) -> bool {
        let ago = |seconds| now - Duration::from_secs(seconds);
        let latest = self.waits_in(&(ago(1)..now));
        let around = |seconds: u64| self.waits_in(&(ago(seconds + 1)..ago(seconds - 1)));
        [2, 4, 6, 8]
            .into_iter()
            .any(|seconds| latest.are_more_than(around(seconds)))
    }

    /// Whether the last tick brought news of progress in this measure. An estimate can be of older progress.
    pub(super) fn has_advanced(&self, measure: Measure) -> bool {
        let index = match measure {
            Measure::Waits { .. } => 0,
            Measure::Launches => 1,
            Measure::Overlap => 2,
            Measure::Work => 3,
            Measure::Steps => 4,
        };
        self.pace(measure).done() > self.done_before[index]
    }

    pub(super) fn pace(&self, measure: Measure) -> &Pace {
        match measure {
            Measure::Waits { .. } => &self.waits,
            Measure::Launches => &self.launches,
            Measure::Overlap => &self.all_launches,
            Measure::Work => &self.work,
            Measure::Steps => &self.announced.pace,
        }
    }

    pub(super) fn paces_mut(&mut self) -> [&mut Pace; 5] {
        [
            &mut self.waits,
            &mut self.launches,
            &mut self.all_launches,
            &mut self.work,
            &mut self.announced.pace,
        ]
    }

    /// The threads that have fed the GPU since `at`, without those that do so only now and then.
    pub(super) fn feeders(&self, at: Mono) -> Vec<Tid> {
        let active = || self.feeders.iter().filter(|(_, (last, _))| *last >= at);
        let most = [0, 1].map(|index| {
            active()
                .map(|(_, (_, counts))| counts[index])
                .max()
                .unwrap_or(0)
        });
        let matters = |counts: &[u64; 2]| {
            counts
                .iter()
                .zip(most)
                .any(|(&count, most)| count > most / 10)
        };
        active()
            .filter(|(_, (_, counts))| matters(counts))
            .map(|(&tid, _)| tid)
            .collect()
    }

    pub(super) fn in_flight(&self) -> &[(Tid, CallInFlight)] {
        &self.in_flight
    }

    /// How long it has been since any launch or wait returned. Nothing can be said while either is
    /// sampled, but a job that has fallen silent soon has its probes back.
    pub(super) fn silence(&self, now: Mono) -> Duration {
        if self.launches_sampled || self.waits_sampled {
            return Duration::ZERO;
        }
        let latest = self
            .waits
            .latest()
            .into_iter()
            .chain(self.launches.latest())
            .map(|point| point.at)
            .max();
        latest.map_or(Duration::ZERO, |at| now - at)
    }

    /// Counts each wait as a step, which is early for a job that has several a step, and never late.
    fn is_warm(&self, settings: &Settings) -> bool {
        self.steps >= settings.warmup_steps.into()
    }

    fn has_waited_since(&self, at: Mono) -> bool {
        self.waits.latest().is_some_and(|latest| latest.at > at)
    }

    pub(super) fn is_judged_by_exact_waits(&self, settings: &Settings) -> bool {
        self.is_warm(settings) && !self.waits_sampled
    }

    /// The measures that have passed the warm-up. Launches stand in for a job that waits too seldom for that.
    pub(super) fn measures(&self, settings: &Settings) -> impl Iterator<Item = Measure> + use<> {
        let (warmup, per_step) = (
            u64::from(settings.warmup_steps),
            self.period.waits_per_step(),
        );
        let by_waits = self.is_warm(settings);
        let by_launches =
            self.launches.done() - if by_waits { self.launches_at_wait } else { 0 } >= warmup;
        let by_steps = self.announced.is_regular;
        let inferred = by_waits
            .then_some(Measure::Waits { per_step })
            .into_iter()
            .chain((self.launches_sampled && !self.queries_sampled).then_some(Measure::Work))
            .chain(by_launches.then_some(Measure::Launches))
            .chain(by_waits.then_some(Measure::Overlap));
        let announced = by_steps.then_some(Measure::Steps).into_iter();
        announced.chain(inferred.filter(move |_| !by_steps))
    }

    /// Whether it is past its warm-up, or has run for so long that its peers should not still be waiting for that.
    pub(super) fn has_settled(&self, now: Mono, settings: &Settings) -> bool {
        let patience = Duration::from_secs(if self.steps == 0 { 10 } else { 60 });
        self.is_warm(settings)
            || self.announced.is_regular
            || self.began.is_some_and(|it| now - it >= patience)
    }

    /// Steps and launches a second. Each is unknown for a job that has made none.
    pub(super) fn present_rates(&self, when: &Range<Mono>) -> (Option<f64>, Option<f64>) {
        let is_silent = self.silence(when.end) >= when.end - when.start;
        let rate = |pace: &Pace, is_sampled: bool| {
            let Some(last) = pace.since(Mono::default()).last() else {
                return pace.latest().map(|_| 0.0);
            };
            // In the middle of a long step, the one before stands for it.
            let is_overdue = (when.end - last.to.at).as_secs_f64() > 1.5 * last.seconds();
            let has_stopped = is_overdue && (is_silent || !is_sampled);
            let before = if has_stopped {
                0.0
            } else {
                last.units() / last.seconds()
            };
            Some(pace.rate(when).unwrap_or(before))
        };
        let steps = match self.announced.is_regular {
            true => rate(&self.announced.pace, false),
            false => {
                rate(&self.waits, self.waits_sampled).map(|it| it / self.waits_per_step() as f64)
            }
        };
        (steps, rate(&self.all_launches, self.launches_sampled))
    }
}
