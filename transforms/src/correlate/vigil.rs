//! Compares a job with its own past at every tick, opens an incident when it falls behind, and remembers
//! what has been reported.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Cause, Event, Mono, Severity, Symptom};

use super::calls::Figure;
use super::incident::{Ending, Incident, Usual};
use super::pace::{Baseline, Stretch};
use super::report::{Gist, Verdict};
use super::rhythm::{Measure, Reach, Rhythm};
use super::scene::{Period, Scene};
use super::spikes::Spikes;

type Found = (Incident, Verdict);

pub(super) struct Vigil {
    incident: Option<Incident>,
    /// From before the last incident, for a fault that returns before there is a new baseline.
    earlier: Option<Usual>,
    /// The last incident that the job recovered from.
    previous: Option<(Range<Mono>, Cause)>,
    /// The longest stall of its own making that has been reported, and has ended. It may be a checkpoint.
    known_pause: Duration,
    /// The cause of spikes that have come to count as usual.
    known_spikes: Option<Cause>,
    /// When a symptom was first held back, for its cause to become clear.
    forming_since: Option<Mono>,
    /// When it last went on after waiting for work.
    steady_since: Mono,
    spikes: Spikes,
    /// The pace between spikes, and when that was last found.
    calm: Option<(Measure, f64)>,
    calm_at: Mono,
}

/// Whether a job may well pause for this as part of its work.
fn may_be_routine(cause: Cause) -> bool {
    use Cause::{DiskIo, HostCode, InputStarvation, NetworkWait, Sleep, Unknown};
    matches!(
        cause,
        Unknown | HostCode | DiskIo | NetworkWait | Sleep | InputStarvation
    )
}

impl Vigil {
    /// The least share of the time that spikes must cost.
    const SPIKES_COST: f64 = 0.05;

    pub(super) fn new(now: Mono) -> Self {
        Self {
            incident: None,
            earlier: None,
            previous: None,
            known_pause: Duration::ZERO,
            known_spikes: None,
            forming_since: None,
            steady_since: now,
            spikes: Spikes::default(),
            calm: None,
            calm_at: now,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.incident.is_some()
    }

    pub(super) fn sent(&self) -> Option<&Gist> {
        self.incident.as_ref()?.sent()
    }

    /// As a share of the time.
    pub(super) fn lost_to_throttling(&self) -> f64 {
        let is_throttled = self.sent().is_some_and(|it| it.cause == Cause::GpuThrottle);
        let incident = self.incident.as_ref().filter(|_| is_throttled);
        incident.map_or(0.0, Incident::lost_share)
    }

    /// Keeps the baseline, for after a phase.
    pub(super) fn remember(&mut self, scene: &Scene<'_>) {
        let present = || {
            let measure = scene.rhythm.measures(scene.settings).next()?;
            let earlier = self.earlier_baseline(measure);
            let rule = Rhythm::rule(measure, Reach::Long, earlier, scene.settings);
            Some(self.usual(scene, measure, scene.rhythm.pace(measure).baseline(&rule)?))
        };
        let usual = self.incident.as_ref().map(|it| it.usual.clone());
        self.earlier = usual.or_else(present).or(self.earlier.take());
    }

    pub(super) fn resume(&mut self, now: Mono) {
        (self.spikes, self.calm, self.previous) = (Spikes::since(now), None, None);
    }

    /// Gives the time and the ending of an incident that has closed.
    pub(super) fn tick(
        &mut self,
        scene: &Scene<'_>,
        output: &mut Vec<Arc<Event>>,
    ) -> Option<(Range<Mono>, Ending)> {
        let Some(incident) = &mut self.incident else {
            output.extend(self.open(scene));
            return None;
        };
        let Some(ending) = incident.follow(scene) else {
            output.extend(incident.review(scene));
            return None;
        };
        output.push(incident.close(scene, ending));
        let incident = self.incident.take()?;
        let (when, sent) = (incident.when(), incident.sent()?.clone());
        if (sent.symptom, sent.severity) == (Symptom::Stall, Severity::Warning)
            && may_be_routine(sent.cause)
        {
            self.known_pause = self.known_pause.max(incident.longest_silence());
        }
        match ending {
            Ending::NewPace if sent.repeats => self.known_spikes = Some(sent.cause),
            Ending::Resumed => self.steady_since = scene.event.at,
            _ => {}
        }
        self.previous = (ending == Ending::Recovered).then(|| (when.clone(), sent.cause));
        self.earlier = Some(incident.usual).filter(|_| ending != Ending::NewPace);
        (self.spikes, self.calm) = (Spikes::since(scene.event.at), None);
        Some((when, ending))
    }

    pub(super) fn end(&mut self, scene: &Scene<'_>) -> Option<Arc<Event>> {
        Some(self.incident.take()?.close(scene, Ending::Unseen))
    }

    fn open(&mut self, scene: &Scene<'_>) -> Option<Arc<Event>> {
        let (now, settings) = (scene.event.at, scene.settings);
        let (mut incident, mut verdict) = match self.symptom(scene) {
            Some((_, verdict)) if self.holds_back(scene, &verdict) => return None,
            Some(found) => found,
            None => self.spiked(scene)?,
        };
        if let Some((before, cause)) = self.previous.take()
            && let gap = incident.when().start - before.start
            && cause == verdict.finding.cause
            && now - before.start <= settings.repeat_within
            && before.end - before.start <= gap / 2
        {
            incident.recurs_after = Some(gap);
            verdict = incident.verdict(scene);
        }
        let chain = incident.open(scene, verdict);
        self.incident = Some(incident);
        Some(chain)
    }

    fn holds_back(&mut self, scene: &Scene<'_>, verdict: &Verdict) -> bool {
        let (now, least) = (scene.event.at, scene.settings.slowdown_after);
        if !verdict.finding.is_forming {
            return false;
        }
        let since = self
            .forming_since
            .filter(|&since| now - since < least.saturating_mul(4))
            .unwrap_or(now);
        self.forming_since = Some(since);
        now - since < least / 2
    }

    fn symptom(&self, scene: &Scene<'_>) -> Option<Found> {
        let silence = scene.rhythm.silence(scene.event.at);
        let found = scene.rhythm.measures(scene.settings).find_map(|measure| {
            if silence >= scene.settings.stall_after {
                self.stall(scene, measure)
            } else if scene.rhythm.has_advanced(measure) {
                self.slowdown(scene, measure, Reach::Long)
                    .or_else(|| self.slowdown(scene, measure, Reach::Short))
            } else {
                None
            }
        });
        found.filter(|(_, verdict)| verdict.lost >= scene.settings.min_lost.as_secs_f64())
    }

    fn stall(&self, scene: &Scene<'_>, measure: Measure) -> Option<Found> {
        let Scene {
            event,
            rhythm,
            settings,
            ..
        } = scene;
        let rule = Rhythm::rule(
            measure,
            Reach::Long,
            self.earlier_baseline(measure),
            settings,
        );
        let baseline = rhythm.pace(measure).baseline(&rule)?;
        let onset = rhythm.stall(measure, &baseline, event.at, settings)?;
        let incident = Incident::new(scene, self.usual(scene, measure, baseline), onset);
        let verdict = incident.verdict(scene);
        let is_known = may_be_routine(verdict.finding.cause)
            && rhythm.silence(event.at) < self.known_pause.mul_f32(1.5);
        (!is_known).then_some((incident, verdict))
    }

    /// Any lasting slowdown counts if it is done to the job. Otherwise it must also be unusual for this job.
    fn slowdown(&self, scene: &Scene<'_>, measure: Measure, reach: Reach) -> Option<Found> {
        let Scene {
            rhythm, settings, ..
        } = scene;
        let is_for_hidden_sync = measure == Measure::Overlap
            || measure == Measure::Work && rhythm.is_judged_by_exact_waits(settings);
        if is_for_hidden_sync && reach == Reach::Short {
            return None;
        }
        let rule = Rhythm::rule(measure, reach, self.earlier_baseline(measure), settings);
        let slowdown = rhythm.pace(measure).slowdown(&rule)?;
        if is_for_hidden_sync && !rhythm.has_come_to_wait_more(scene.event.at) {
            return None;
        }
        let when = slowdown.stretch.from.at..slowdown.stretch.to.at;
        // What is captured into a graph looks like launches.
        if rhythm.is_misleading(measure, &slowdown, settings)
            && scene.calls.sums(&when).get(Figure::Captures) < 1.0
        {
            return None;
        }
        let incident = Incident::new(
            scene,
            self.usual(scene, measure, slowdown.baseline.clone()),
            slowdown.stretch.from,
        );
        let verdict = incident.verdict(scene);
        // Estimates spread a pause over the time around it, so the ledger must tell it from a slower pace.
        let is_pause_or_two = || {
            let pauses = scene.two_longest_pauses(slowdown.baseline.when.start, &when);
            rhythm.is_rough(measure, when.start) && pauses.as_secs_f64() >= 0.6 * verdict.lost
        };
        let is_unusual = || {
            reach == Reach::Long
                && rhythm.is_unusual(measure, &slowdown, &verdict, settings)
                && !is_pause_or_two()
        };
        let is_hidden_sync = verdict.finding.cause == Cause::HiddenSync;
        let counts = match measure {
            _ if is_for_hidden_sync || is_hidden_sync => is_hidden_sync && is_unusual(),
            Measure::Work => verdict.is_imposed() || verdict.is_plain() && is_unusual(),
            _ => verdict.is_imposed() || is_unusual(),
        };
        counts.then_some((incident, verdict))
    }

    /// What is over too soon to be a slowdown or a stall counts if it is a compile, or if it repeats.
    fn spiked(&mut self, scene: &Scene<'_>) -> Option<Found> {
        let Scene {
            event,
            rhythm,
            settings,
            ..
        } = scene;
        let measure = rhythm
            .measures(settings)
            .find(|&it| !rhythm.is_sampled(it) && it != Measure::Overlap)?;
        let pace = rhythm.pace(measure);
        let is_due = event.at - self.calm_at >= Duration::from_secs(1) && !self.spikes.is_rising();
        if self.calm.is_none_or(|(known, _)| known != measure) {
            self.spikes = Spikes::since(pace.latest()?.at);
            self.calm = pace.median_unit().map(|unit| (measure, unit));
        } else if is_due {
            (self.calm, self.calm_at) = (pace.median_unit().map(|unit| (measure, unit)), event.at);
        }
        let (_, unit) = self.calm?;
        if !self
            .spikes
            .read(pace, unit, unit * measure.units_per_step() as f64, settings)
        {
            // A slowdown that has become the job's pace is no spike.
            if event.at - self.calm_at > settings.stall_after.saturating_mul(8) {
                (self.calm, self.calm_at) = (None, event.at);
            }
            return None;
        }
        let recent: Vec<Stretch> = self.spikes.recent.iter().copied().collect();
        let last = *recent.last()?;
        let calm_before = |spike: &Stretch, earlier: Option<&Stretch>| {
            let from = earlier
                .map_or(Mono::default(), |it| it.to.at)
                .max(spike.from.at - Duration::from_secs(5));
            Some(self.usual(scene, measure, pace.baseline_in(&(from..spike.from.at))?))
        };
        let usual = calm_before(&last, recent.iter().rev().nth(1))?;
        if let (Some(period), [.., first, _, _]) = (self.spikes.period(), &recent[..]) {
            let incident = Incident::new(scene, usual.clone(), first.from);
            let verdict = incident.verdict(scene);
            let cost = verdict.lost / (3.0 * period.as_secs_f64());
            // A checkpoint waits for the disk, and an evaluation for the device or has steps of its own.
            let pause = pace.longest_gap(&(last.from.at..last.to.at), unit);
            let is_routine = verdict.severity == Severity::Info
                && (matches!(
                    verdict.finding.cause,
                    Cause::DiskIo | Cause::Device | Cause::Unknown
                ) || pause.as_secs_f64() < last.excess(unit) / 2.0
                    || !usual.baseline.rules_out(&last, usual.baseline.unit));
            let is_clear = verdict.period.is_some()
                && verdict.finding.explained >= 0.6 * verdict.lost
                && (measure != Measure::Work || verdict.is_imposed() || verdict.is_plain());
            if is_clear
                && cost >= Self::SPIKES_COST
                && !is_routine
                && !rhythm.are_steps(measure, &incident.when(), period, &verdict)
                && self.known_spikes != Some(verdict.finding.cause)
            {
                return Some((incident, verdict));
            }
        }
        if last.excess(unit) < settings.slowdown_after.as_secs_f64() / 2.0 {
            return None;
        }
        let incident = Incident::of_pause(scene, usual, last);
        let verdict = incident.verdict(scene);
        (verdict.finding.cause == Cause::Compilation
            && self.known_spikes != Some(Cause::Compilation))
        .then_some((incident, verdict))
    }

    fn earlier_baseline(&self, measure: Measure) -> Option<&Baseline> {
        let earlier = self
            .earlier
            .as_ref()
            .filter(|it| it.measure == measure && measure != Measure::Launches);
        earlier.map(|earlier| &earlier.baseline)
    }

    fn usual(&self, scene: &Scene<'_>, measure: Measure, baseline: Baseline) -> Usual {
        let period = match &self.earlier {
            Some(earlier) if earlier.baseline == baseline => earlier.period.clone(),
            _ => scene.period(&baseline.when, &Period::default()),
        };
        Usual {
            measure,
            period,
            steady_for: baseline.when.end - self.steady_since,
            baseline,
        }
    }
}
