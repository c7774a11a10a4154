//! One slowdown, stall or hang of a job that has a baseline, from its onset to its end.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Cause, Event, Mono, Severity, State, Symptom};

use super::causes::{self, Finding, show};
use super::evidence::Evidence;
use super::hang;
use super::pace::{Baseline, Extent, Point, Rule, Stretch};
use super::report::{Gist, Report, Verdict};
use super::rhythm::Measure;
use super::scene::{Period, Scene};
use super::spikes::Spikes;

/// How the job ran before.
#[derive(Clone)]
pub(super) struct Usual {
    pub measure: Measure,
    pub baseline: Baseline,
    pub period: Period,
    /// For how long it had run without waiting for work.
    pub steady_for: Duration,
}

impl Usual {
    pub(super) fn step(&self) -> f64 {
        self.baseline.unit * self.measure.units_per_step() as f64
    }
}

/// Why an incident closes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Recovered,
    /// The job was only waiting for work, and now has some.
    Resumed,
    /// It has run like this for so long that this is its pace now.
    NewPace,
    /// The job or the trace has ended.
    Unseen,
}

pub(super) struct Incident {
    report: Report,
    pub usual: Usual,
    onset: Point,
    /// The point at which the job was furthest behind: where the incident ends if it has recovered.
    worst: Point,
    spikes: Spikes,
    /// How long before it a like one began.
    pub recurs_after: Option<Duration>,
    stall_after: Duration,
    longest_silence: Duration,
    next_review: Mono,
}

impl Incident {
    const REVIEW_EVERY: Duration = Duration::from_secs(1);

    pub(super) fn new(scene: &Scene<'_>, usual: Usual, onset: Point) -> Self {
        let Scene { event, rhythm, .. } = scene;
        let mut incident = Self {
            report: Report::new(event, "incident", onset.at),
            onset,
            worst: rhythm.pace(usual.measure).latest().unwrap_or(onset),
            spikes: Spikes::since(onset.at),
            recurs_after: None,
            stall_after: rhythm.stall_after(usual.measure, &usual.baseline, scene.settings),
            longest_silence: rhythm.silence(event.at),
            usual,
            next_review: event.at + Self::REVIEW_EVERY,
        };
        incident.read_spikes(scene);
        incident
    }

    /// For one pause that is over, and that was too short to be a stall by itself.
    pub(super) fn of_pause(scene: &Scene<'_>, usual: Usual, pause: Stretch) -> Self {
        let silence = scene
            .rhythm
            .pace(usual.measure)
            .longest_gap(&(pause.from.at..pause.to.at), usual.baseline.unit);
        let incident = Self::new(scene, usual, pause.from);
        Self {
            worst: pause.to,
            longest_silence: silence,
            ..incident
        }
    }

    fn read_spikes(&mut self, scene: &Scene<'_>) {
        let Usual {
            measure, baseline, ..
        } = &self.usual;
        if !scene.rhythm.is_sampled(*measure)
            && self.spikes.read(
                scene.rhythm.pace(*measure),
                baseline.unit,
                self.usual.step(),
                scene.settings,
            )
            && let Some(last) = self.spikes.recent.back().filter(|_| self.spikes.count > 1)
            && (last.to.at > self.worst.at
                || self.report.sent().is_none() && !self.spikes.is_rising())
        {
            self.worst = last.to;
        }
    }

    pub(super) fn when(&self) -> Range<Mono> {
        self.onset.at..self.worst.at
    }

    pub(super) fn lost_share(&self) -> f64 {
        let (from, to) = (self.onset, self.worst);
        let stretch = Stretch { from, to };
        (stretch.excess(self.usual.baseline.unit) / stretch.seconds()).max(0.0)
    }

    pub(super) fn sent(&self) -> Option<&Gist> {
        self.report.sent()
    }

    pub(super) fn longest_silence(&self) -> Duration {
        self.longest_silence
    }

    fn is_stalled(&self, scene: &Scene<'_>) -> bool {
        scene.rhythm.silence(scene.event.at) >= self.stall_after
    }

    /// The time between its spikes, if those hold most of what it has lost.
    fn period(&self) -> Option<Duration> {
        let lost = Stretch {
            from: self.onset,
            to: self.worst,
        }
        .excess(self.usual.baseline.unit);
        let period = self
            .spikes
            .period()
            .or(self.recurs_after.filter(|_| self.spikes.count < 3));
        period.filter(|_| self.recurs_after.is_some() || self.spikes.lost >= 0.6 * lost)
    }

    /// The verdict on the incident so far.
    pub(super) fn verdict(&self, scene: &Scene<'_>) -> Verdict {
        let latest = scene
            .rhythm
            .pace(self.usual.measure)
            .latest()
            .unwrap_or(self.worst);
        let to = if self.is_stalled(scene) {
            Point {
                at: scene.event.at,
                ..latest
            }
        } else {
            self.worst
        };
        self.judge(
            scene,
            Stretch {
                from: self.onset,
                to,
            },
        )
    }

    fn judge(&self, scene: &Scene<'_>, stretch: Stretch) -> Verdict {
        let Usual {
            measure,
            baseline,
            period: usual,
            ..
        } = &self.usual;
        let (lost, when) = (
            stretch.excess(baseline.unit).max(0.0),
            stretch.from.at..stretch.to.at,
        );
        let waits_more = *measure == Measure::Overlap
            || matches!(measure, Measure::Work | Measure::Steps)
                && scene.rhythm.waits_more(&baseline.when, &when);
        let evidence = Evidence {
            is_stalled: self.is_stalled(scene),
            needless_waits: waits_more.then(|| scene.rhythm.waits_in(&when)),
            named: self.report.named(),
            ..Evidence::new(scene, usual, baseline.when.start, when, lost)
        };
        let mut finding = causes::judge(&evidence);
        let step = Duration::try_from_secs_f64(self.usual.step()).unwrap_or_default();
        let is_bereft = scene.stage.deaths.explain(&evidence, step, &mut finding);

        // A pause that is over at once is reported only for what caused it.
        let is_pause = self.longest_silence >= self.stall_after
            || finding.cause == Cause::Compilation && self.period().is_none();
        let is_stall = is_pause && self.longest_silence.as_secs_f64() >= lost / 2.0;
        let is_hang = self.longest_silence >= scene.settings.hang_after.max(self.stall_after);
        let is_idle = is_stall
            && !is_bereft
            && seems_idle(&evidence, &finding)
            && !(is_hang && self.cannot_be_idle(&evidence));
        let (symptom, severity) = if is_idle {
            finding.advice = "Nothing in the job was busy: a server between requests looks like this. Otherwise, find what it waits for.".to_owned();
            (Symptom::Stall, Severity::Info)
        } else if is_hang {
            (Symptom::Hang, Severity::Critical)
        } else if is_stall {
            (Symptom::Stall, Severity::Warning)
        } else {
            (Symptom::Slowdown, self.severity_of_slowdown(&finding))
        };
        let threads = if symptom == Symptom::Hang && evidence.is_stalled {
            hang::threads(&evidence)
        } else {
            Vec::new()
        };
        Verdict {
            period: self.period(),
            threads,
            ..Verdict::new(
                symptom,
                severity,
                lost,
                self.lead(symptom, stretch),
                finding,
            )
        }
    }

    /// Short spikes of the job's own making may be its evaluation or its checkpoints.
    fn severity_of_slowdown(&self, finding: &Finding) -> Severity {
        let is_fault = finding.is_imposed()
            || finding.cause == Cause::Compilation
            || finding.collects_garbage();
        let share = self
            .period()
            .map(|it| self.spikes.lost / f64::from(self.spikes.count.max(1)) / it.as_secs_f64());
        let is_slight = self.recurs_after.is_none() && share.is_some_and(|it| it < 0.5);
        if is_slight && !is_fault {
            Severity::Info
        } else {
            Severity::Warning
        }
    }

    /// Whether it waits on nothing that can bring a request, and either no other thread does, or it had run
    /// for long without ever waiting for one.
    fn cannot_be_idle(&self, evidence: &Evidence<'_>) -> bool {
        let mut own = evidence
            .during
            .profile
            .threads
            .values()
            .filter(|it| it.pid == evidence.pid());
        let mut feeders = evidence
            .feeders
            .iter()
            .filter_map(|&tid| evidence.thread(tid)?.leading_state());
        feeders.all(|state| !matches!(state, State::BlockedPoll | State::BlockedSocket))
            && (self.usual.steady_for >= evidence.scene.settings.hang_after / 2
                || own.all(|it| {
                    matches!(
                        it.leading_state(),
                        None | Some(State::BlockedFutex | State::BlockedOther)
                    )
                }))
    }

    /// Takes in a tick, and says whether the incident is over.
    pub(super) fn follow(&mut self, scene: &Scene<'_>) -> Option<Ending> {
        let Scene {
            event,
            rhythm,
            settings,
            ..
        } = scene;
        self.longest_silence = self.longest_silence.max(rhythm.silence(event.at));
        if self.is_stalled(scene) {
            return None;
        }
        self.read_spikes(scene);
        let pace = rhythm.pace(self.usual.measure);
        let divide = self.usual.baseline.unit * Rule::divide(settings.slowdown_ratio);
        if let Some(latest) = pace.latest()
            && (Stretch {
                from: self.worst,
                to: latest,
            })
            .excess(divide)
                > 0.0
        {
            self.worst = latest;
        }
        if self
            .sent()
            .is_some_and(|it| (it.symptom, it.severity) == (Symptom::Stall, Severity::Info))
            && self.worst != self.onset
        {
            return Some(Ending::Resumed);
        }
        let units = 2 * self.usual.measure.units_per_step();
        let well = pace.recent(
            Extent {
                time: self.proof_of_recovery(scene),
                units,
            },
            self.worst.at,
        );
        if well.is_some_and(|well| well.excess(divide) <= 0.0) {
            return Some(Ending::Recovered);
        }
        if event.at >= self.next_review
            && event.at - self.onset.at >= settings.rebaseline_after + self.longest_silence
        {
            // Without progress in this measure, the job has gone over to the other one.
            let time = settings
                .rebaseline_after
                .min(Duration::from_secs(10))
                .max(self.period().unwrap_or_default() * 2);
            let lately = pace
                .recent(Extent { time, units }, self.onset.at)
                .filter(|it| event.at - it.to.at < settings.rebaseline_after);
            if lately.is_none_or(|lately| !self.judge(scene, lately).finding.is_imposed()) {
                return Some(Ending::NewPace);
            }
        }
        None
    }

    /// For how long the job must run well. A short incident may be the first of many.
    fn proof_of_recovery(&self, scene: &Scene<'_>) -> Duration {
        let unit = scene.settings.slowdown_after;
        let starts = || self.spikes.recent.iter().map(|it| it.from.at);
        let gap = starts()
            .zip(starts().skip(1))
            .map(|(a, b)| b - a)
            .max()
            .or(self.recurs_after);
        let is_short = self.worst.at - self.onset.at < unit.saturating_mul(3);
        unit.saturating_mul(if is_short { 5 } else { 2 })
            .max(gap.unwrap_or_default().saturating_mul(2))
    }

    pub(super) fn open(&mut self, scene: &Scene<'_>, verdict: Verdict) -> Arc<Event> {
        self.report.open(scene.event, scene.process, verdict)
    }

    /// Sends the incident again if its verdict has changed.
    pub(super) fn review(&mut self, scene: &Scene<'_>) -> Option<Arc<Event>> {
        let is_new_hang = self.longest_silence >= scene.settings.hang_after
            && self
                .sent()
                .is_some_and(|it| it.severity == Severity::Warning);
        if scene.event.at < self.next_review && !is_new_hang {
            return None;
        }
        self.next_review = scene.event.at + Self::REVIEW_EVERY;
        let verdict = self.verdict(scene);
        self.report.review(scene.event, scene.process, verdict)
    }

    pub(super) fn close(&self, scene: &Scene<'_>, ending: Ending) -> Arc<Event> {
        let postscript = if ending == Ending::NewPace {
            Report::NOW_USUAL
        } else {
            ""
        };
        self.report
            .close(scene.event, scene.process, self.verdict(scene), postscript)
    }

    fn lead(&self, symptom: Symptom, stretch: Stretch) -> String {
        let step = |unit: f64| show(unit * self.usual.measure.units_per_step() as f64);
        let (usual, now) = (
            step(self.usual.baseline.unit),
            step(stretch.seconds() / stretch.units().max(1.0)),
        );
        let silence = show(self.longest_silence.as_secs_f64());
        let again = self.period().map(|it| show(it.as_secs_f64()));
        let lead = match (symptom, self.usual.measure, &again) {
            (Symptom::Slowdown, _, Some(period)) if self.spikes.count > 1 => {
                let each = show(self.spikes.lost / f64::from(self.spikes.count));
                return format!(
                    "{} spikes, one every {period}, cost {each} each",
                    self.spikes.count
                );
            }
            (Symptom::Slowdown, Measure::Waits { .. } | Measure::Steps, _) => {
                format!("Steps went from {usual} to {now}")
            }
            (Symptom::Slowdown, Measure::Work, _) => {
                let percent = |unit: f64| 0.1 / unit;
                format!(
                    "The job's own work fell from {:.0}% of the time to {:.0}%",
                    percent(self.usual.baseline.unit),
                    percent(stretch.seconds() / stretch.units().max(1.0))
                )
            }
            (_, Measure::Work, _) => format!("No progress for {silence}"),
            (Symptom::Slowdown, ..) => {
                format!("Launches went from one every {usual} to one every {now}")
            }
            (_, Measure::Waits { .. } | Measure::Steps, _) => {
                format!("No progress for {silence}, where a step takes {usual}")
            }
            _ => format!("No launch for {silence}, where there is one every {usual}"),
        };
        lead + &again.map_or(String::new(), |period| format!(", again after {period}"))
    }
}

/// Whether the job only waits for work: nothing in it is busy, and no worker of its own is what it waits for.
fn seems_idle(evidence: &Evidence<'_>, finding: &Finding) -> bool {
    let is_found = finding.end.as_ref().is_some_and(|end| {
        let pid = evidence.thread(end.tid).map_or(evidence.pid(), |it| it.pid);
        let is_owner = end
            .way
            .last()
            .is_some_and(|it| evidence.sleep(it.tid).is_some_and(|it| it.owner.is_some()));
        is_owner
            || pid != evidence.pid()
                && evidence.scene.is_family(pid)
                && finding.cause != Cause::Unknown
    });
    matches!(
        finding.cause,
        Cause::Unknown | Cause::Sleep | Cause::NetworkWait
    ) && !is_found
        && evidence.is_idle()
}
