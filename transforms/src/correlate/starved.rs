//! Symptom `starved`: a job that has no good past to be compared with leaves its GPU idle most of the time.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Cause, CudaActivity, Event, Mono, Severity, State, Symptom};

use super::calls::Figure;
use super::causes::{self, Finding, show};
use super::evidence::{Evidence, Waits};
use super::idle::Idle;
use super::report::{Gist, Report, Verdict};
use super::rhythm::Measure;
use super::scene::{Period, Scene};

/// Bad parts in a row.
struct Run {
    from: Mono,
    parts: u32,
    idle: f64,
}

/// What one part shows.
struct Look {
    /// The share of the time in which the GPU is known to have been idle.
    idle: f64,
    needless_waits: Option<Waits>,
    utilization: Option<f64>,
}

#[derive(Default)]
pub(super) struct Starved {
    /// When the present part began: a third of `starved_after`. All three must be bad, so that a slow start does not count.
    part_from: Option<Mono>,
    run: Option<Run>,
    idle: Idle,
    good_parts: u32,
    has_been_well: bool,
    /// Whether the present run has been closed for having lasted.
    is_accepted: bool,
    open: Option<(Mono, Report, Verdict)>,
}

impl Starved {
    const PARTS: u32 = 3;
    /// Launches a second at which the last kernel before a wait can stand for all.
    const DENSE: f64 = 10_000.0;
    const BUSY: f64 = 0.9;

    /// `is_explained` says that another incident covers this time.
    pub(super) fn tick(
        &mut self,
        scene: &Scene<'_>,
        activity: &CudaActivity,
        is_explained: bool,
    ) -> Option<Arc<Event>> {
        let (now, settings) = (scene.event.at, scene.settings);
        if scene.rhythm.has_no_progress() {
            return None;
        }
        let from = *self.part_from.get_or_insert(now);
        self.idle.add(activity);
        if now - from < settings.starved_after / Self::PARTS {
            return None;
        }
        self.part_from = Some(now);
        if is_explained && self.open.is_none() {
            self.idle.skip();
            self.run = None;
            return None;
        }
        let look = look(scene, &(from..now), self.idle.take_mean());
        let least = settings.starved_ratio / (1.0 + settings.starved_ratio);
        // Waits in the loop make the two take turns, so neither is idle for much more than half of the time.
        let is_bad = |it: &Look| {
            it.idle
                >= if it.needless_waits.is_some() {
                    least / 2.0
                } else {
                    least
                }
        };
        let Some(look) = look.as_ref().filter(|it| is_bad(it)) else {
            self.good_parts = if look.is_some() {
                self.good_parts + 1
            } else {
                0
            }
            .min(Self::PARTS);
            self.has_been_well |= self.good_parts == Self::PARTS;
            self.is_accepted &= self.good_parts < Self::PARTS;
            self.run = None;
            return self.close(scene, "");
        };
        self.good_parts = 0;
        let run = self.run.get_or_insert(Run {
            from,
            parts: 0,
            idle: 0.0,
        });
        run.parts = run.parts.saturating_add(1);
        run.idle += look.idle * (now - from).as_secs_f64();
        // Otherwise it has been reported as a slowdown, and the GPU's own figures show it too.
        let is_news = !self.has_been_well || look.utilization.is_some_and(|it| it >= Self::BUSY);
        let is_due = run.parts >= Self::PARTS
            && is_news
            && !self.is_accepted
            && scene.rhythm.measures(settings).next().is_some();
        if !is_due {
            return None;
        }
        let named = self.open.as_ref().and_then(|(_, report, _)| report.named());
        let verdict = verdict(scene, run, look, named)?;
        let Some((opened, report, latest)) = &mut self.open else {
            let mut report = Report::new(scene.event, "starved", run.from);
            let chain = report.open(scene.event, scene.process, verdict.clone());
            self.open = Some((now, report, verdict));
            return Some(chain);
        };
        *latest = verdict.clone();
        if now - *opened >= settings.rebaseline_after && !verdict.finding.is_imposed() {
            self.is_accepted = true;
            return self.close(scene, Report::NOW_USUAL);
        }
        report.review(scene.event, scene.process, verdict)
    }

    pub(super) fn sent(&self) -> Option<&Gist> {
        self.open.as_ref()?.1.sent()
    }

    pub(super) fn close(&mut self, scene: &Scene<'_>, postscript: &str) -> Option<Arc<Event>> {
        let (_, report, verdict) = self.open.take()?;
        Some(report.close(scene.event, scene.process, verdict, postscript))
    }
}

/// `None` if the job hardly ran.
fn look(scene: &Scene<'_>, when: &Range<Mono>, idle_after_wait: f64) -> Option<Look> {
    let length = (when.end - when.start).as_secs_f64();
    // Estimates come late, and may be seconds apart.
    let known = if scene.rhythm.is_sampled(Measure::Launches) {
        when.start - Duration::from_secs(10)..when.end
    } else {
        when.clone()
    };
    let (waits, launches) = scene.rhythm.rates(&known);
    if launches * length < 3.0 || scene.rhythm.silence(when.end) > (when.end - when.start) / 2 {
        return None;
    }
    let period = scene.period(when, &Period::default());
    let feeders = scene.rhythm.feeders(when.start);
    let share = |state| {
        let threads = feeders
            .iter()
            .filter_map(|it| period.profile.threads.get(it));
        threads
            .map(|it| it.seconds_in(|it| it == state))
            .sum::<f64>()
            / length
    };
    let (waiting, launches_between) = (share(State::CudaWait), launches / waits);
    let utilization = period
        .gpus
        .iter()
        .filter_map(|it| it.utilization)
        .reduce(f64::max);
    let calls = scene.calls.sums(&known);
    let copies = calls.get(Figure::CopiesToHost) / length;
    let is_in_loop =
        waits >= 200.0 && (2.0..=16.0).contains(&launches_between) && copies >= waits / 4.0;

    let between_steps = (idle_after_wait * waits).min(1.0 - waiting);
    // A host that is behind waits only for its last kernel, which is then shorter than its launch took.
    let is_behind =
        launches >= Starved::DENSE && launches_between >= 16.0 && share(State::Running) >= 0.5;
    // The driver's own figure has less of the probes' cost in it.
    let in_driver = Some(calls.get(Figure::SeenWaitSeconds) / calls.get(Figure::SeenWaits));
    let wait = (waiting / waits).min(in_driver.filter(|&it| it > 0.0).unwrap_or(f64::INFINITY));
    let between_kernels = 1.0 - wait * launches * scene.rhythm.waits_per_step() as f64;
    // Later work may run on past an event, so NVML knows better.
    let may_overlap = calls.get(Figure::EventWaits) >= waits * length / 4.0;
    let idle = [
        Some(between_steps).filter(|_| !may_overlap || utilization.is_none()),
        Some(between_kernels).filter(|it| is_behind && it.is_finite()),
        utilization.map(|it| 1.0 - it),
    ];
    Some(Look {
        idle: idle.into_iter().flatten().fold(0.0, f64::max).min(1.0),
        needless_waits: is_in_loop.then_some(Waits {
            per_second: waits,
            launches_between,
        }),
        utilization,
    })
}

fn verdict(
    scene: &Scene<'_>,
    run: &Run,
    look: &Look,
    named: Option<&gpuwhy_model::Culprit>,
) -> Option<Verdict> {
    let none = Period::default();
    let evidence = Evidence {
        is_starved: true,
        needless_waits: look.needless_waits,
        named,
        ..Evidence::new(scene, &none, run.from, run.from..scene.event.at, run.idle)
    };
    let finding = Some(causes::judge(&evidence)).filter(|it| is_fault(&evidence, it))?;
    let length = evidence.during.profile.seconds;
    let despite = match look.utilization {
        Some(it) if it >= Starved::BUSY => {
            format!(", though NVML calls it {:.0}% busy", 100.0 * it)
        }
        _ => String::new(),
    };
    let lead = format!(
        "The job has left its GPU idle for {:.0}% of {}{despite}",
        100.0 * run.idle / length,
        show(length)
    );
    Some(Verdict::new(
        Symptom::Starved,
        Severity::Warning,
        run.idle,
        lead,
        finding,
    ))
}

/// A server with few requests leaves its GPU idle too, and so do a rate limit and a warm-up.
fn is_fault(evidence: &Evidence<'_>, finding: &Finding) -> bool {
    let is_worker = finding
        .culprit
        .as_ref()
        .is_some_and(|it| it.tid.is_none() && evidence.scene.is_family(it.pid));
    match finding.cause {
        Cause::Sleep | Cause::NetworkWait | Cause::InputStarvation => is_worker,
        Cause::Unknown | Cause::Device | Cause::Compilation => false,
        _ => true,
    }
}
