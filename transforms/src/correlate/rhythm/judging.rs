//! When a change of rhythm counts as a slowdown or a stall.

use std::ops::Range;
use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{Cause, Mono};

use crate::correlate::pace::{Baseline, Extent, Point, Rule, Slowdown, Stretch};
use crate::correlate::report::Verdict;

use super::{Measure, Reach, Rhythm};

impl Rhythm {
    /// A launch queue holds about 1,000. A host that is 1.5 times as fast as its GPU has filled it
    /// after 3,000 launches, and then seems to slow down.
    const QUEUE_SETTLED: u64 = 4096;
    /// Launches come in bursts, so it takes this long to know a job by them.
    const LAUNCHES_KNOWN: Duration = Duration::from_secs(2);
    /// How many estimates it takes to know a job by them, and then to be sure that it has slowed.
    const ESTIMATES_KNOWN: usize = 12;
    const ESTIMATES_SLOW: usize = 4;

    pub(in crate::correlate) fn rule<'a>(
        measure: Measure,
        reach: Reach,
        earlier_baseline: Option<&'a Baseline>,
        settings: &Settings,
    ) -> Rule<'a> {
        let (warmup, step) = (u64::from(settings.warmup_steps), measure.units_per_step());
        // The probes may have missed the first steps, and the tick of the onset is not used.
        let least = match reach {
            Reach::Long => warmup / 2 * step,
            Reach::Short => (warmup / 2).max(3 * step),
        };
        let least_time = match measure {
            Measure::Work => Duration::from_secs(1),
            _ => Duration::ZERO,
        };
        Rule {
            ratio: settings.slowdown_ratio,
            lasting: Extent {
                time: settings.slowdown_after.max(settings.min_lost),
                units: step.max(2),
            },
            least_baseline: Extent {
                time: least_time,
                units: least,
            },
            most_baseline: match reach {
                Reach::Long => Extent {
                    time: Duration::from_secs(10),
                    units: warmup * step,
                },
                Reach::Short => Extent {
                    time: Duration::from_millis(500).max(least_time),
                    units: least,
                },
            },
            earlier_baseline,
        }
    }

    /// Whether what looks like a slowdown in this measure may be only the job's way of working.
    pub(in crate::correlate) fn is_misleading(
        &self,
        measure: Measure,
        Slowdown {
            baseline, stretch, ..
        }: &Slowdown,
        settings: &Settings,
    ) -> bool {
        if measure == Measure::Work {
            // A small share is known only roughly, from the timer's samples.
            return baseline.unit > 1e-3 / 0.3;
        }
        if measure == Measure::Launches {
            return self.has_waited_since(baseline.when.start) && !is_known_by_launches(baseline);
        }
        if measure == Measure::Overlap {
            return !self.waits_more(&baseline.when, &(stretch.from.at..stretch.to.at));
        }
        // It may have come to wait less often, while it launches as much as before.
        let rates = self
            .launches
            .rate(&baseline.when)
            .zip(self.launch_rate(stretch));
        rates.is_some_and(|(before, now)| before < now * Rule::divide(settings.slowdown_ratio))
    }

    /// An estimate that reaches back to before the stretch would hide a change.
    fn launch_rate(&self, stretch: &Stretch) -> Option<f64> {
        let from = if self.launches_sampled {
            self.launches.since(stretch.from.at).first()?.from.at
        } else {
            stretch.from.at
        };
        self.launches
            .rate(&(from..stretch.to.at.max(from + Duration::from_nanos(1))))
    }

    /// Whether a slowdown is sure enough to report though it may be the job's own doing. If it `is_plain` in
    /// the ledger, it is neither a queue that fills nor the scatter of estimates. Nor is it that queue if it
    /// `is_on_host`, every launch is seen, and the job has no waits to be judged by.
    pub(in crate::correlate) fn is_unusual(
        &self,
        measure: Measure,
        slowdown: &Slowdown,
        verdict: &Verdict,
        settings: &Settings,
    ) -> bool {
        let (
            pace,
            Slowdown {
                stretch, baseline, ..
            },
        ) = (self.pace(measure), slowdown);
        let is_plain = verdict.is_plain();
        let known = measure != Measure::Launches
            || is_known_by_launches(baseline)
                && (is_plain
                    || verdict.is_on_host()
                        && !self.launches_sampled
                        && !self.has_waited_since(baseline.when.start)
                    || stretch.from.done
                        >= self.launches_at_wait.saturating_add(Self::QUEUE_SETTLED));
        let slow = pace.since(stretch.from.at).len();
        let has_enough = || {
            slow >= Self::ESTIMATES_SLOW
                && pace.since(Mono::default()).len() - slow >= Self::ESTIMATES_KNOWN
        };
        // Only estimates can show that the job launches as much as before.
        let is_sure = (is_plain || !self.is_sampled(measure) || has_enough())
            && (measure == Measure::Work
                || !self.launches_sampled
                || self.launch_rate(stretch).is_some());
        known
            && is_sure
            && self.pace(measure).is_unusual(
                slowdown,
                settings.slowdown_ratio,
                warmup_units(measure, settings),
            )
    }

    /// Whether what look like spikes are long steps, in which the launches come in one burst. Such a job
    /// has a wait in each, or polls, and is judged by its launches until it has made enough of them.
    pub(in crate::correlate) fn are_steps(
        &self,
        measure: Measure,
        when: &Range<Mono>,
        period: Duration,
        verdict: &Verdict,
    ) -> bool {
        let (waits, _) = self.rates(when);
        measure == Measure::Launches
            && !verdict.finding.is_imposed()
            && verdict.finding.cause != Cause::Compilation
            && (!verdict.is_on_host() || waits * period.as_secs_f64() >= 0.75)
    }

    /// Where progress stopped, if the present silence is a stall.
    pub(in crate::correlate) fn stall(
        &self,
        measure: Measure,
        baseline: &Baseline,
        now: Mono,
        settings: &Settings,
    ) -> Option<Point> {
        // A job that has launched for long without waiting has a full queue to wait for.
        let is_waiting = self
            .in_flight
            .iter()
            .any(|(_, call)| !call.class.is_launch());
        if matches!(measure, Measure::Overlap | Measure::Work)
            || measure == Measure::Launches
                && (is_waiting
                    || !is_known_by_launches(baseline)
                    || self.has_waited_since(baseline.when.start))
        {
            return None;
        }
        self.pace(measure)
            .latest()
            .filter(|_| self.silence(now) >= self.stall_after(measure, baseline, settings))
    }

    /// The shortest silence that is a stall for this job.
    pub(in crate::correlate) fn stall_after(
        &self,
        measure: Measure,
        baseline: &Baseline,
        settings: &Settings,
    ) -> Duration {
        self.pace(measure)
            .longest_pause(baseline, warmup_units(measure, settings))
            .saturating_mul(3)
            .max(settings.stall_after)
    }
}

fn is_known_by_launches(baseline: &Baseline) -> bool {
    baseline.when.end - baseline.when.start >= Rhythm::LAUNCHES_KNOWN
}

/// Warm-up may go on a while after the job is first judged.
fn warmup_units(measure: Measure, settings: &Settings) -> u64 {
    2 * u64::from(settings.warmup_steps) * measure.units_per_step()
}
