//! Symptom `hang`: what every thread is doing, and calls that do not return in a job that has no baseline.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Event, Link, LinkState, Mono, Severity, Symptom, Tid};

use super::causes::{self, show};
use super::evidence::{Evidence, millis};
use super::report::{Gist, Report, Verdict};
use super::scene::{Period, Scene};

/// The threads of the job and its descendants: first those in CUDA, then the busy ones, then the rest.
pub(super) fn threads(evidence: &Evidence<'_>) -> Vec<Link> {
    const MOST: usize = 256;
    let Evidence { scene, .. } = evidence;
    let now = scene.event.at;
    let lately = scene
        .stage
        .timelines
        .profile(&[evidence.pid()], &(now - Duration::from_secs(1)..now));
    let family = lately
        .threads
        .iter()
        .filter(|(_, it)| scene.is_family(it.pid));
    let link = |(&tid, thread): (&Tid, &super::timeline::ThreadSum)| {
        let state = thread.leading_state()?;
        let mut link = evidence.link(
            tid,
            state,
            evidence.thread(tid)?.seconds_in(|it| it == state),
        )?;
        let (sleep, call) = (evidence.sleep(tid), evidence.stuck_in(tid));
        if let Some(since) = call.map(|it| it.since).or(sleep.map(|it| it.since)) {
            link.ms = millis((now - since).as_secs_f64());
            link.stack = scene.stack(thread.pid, tid, state, &(since..now));
        }
        if let Some(call) = call {
            (link.state, link.detail) = (LinkState::Cuda, Some(format!("in {}", call.function)));
        } else if let Some(owner) = sleep.and_then(|it| it.owner) {
            link.detail = Some(format!("on a mutex that thread {owner} holds"));
        }
        Some(link)
    };
    let mut links: Vec<_> = family.filter_map(link).collect();
    links.sort_by_key(|it| {
        (
            it.state != LinkState::Cuda,
            it.state == LinkState::Blocked,
            !evidence.feeders.contains(&it.tid),
            it.pid != evidence.pid(),
        )
    });
    links.truncate(MOST);
    links
}

/// Watches for a call that does not return, while the job's pace has nothing to say.
#[derive(Default)]
pub(super) struct StuckCall {
    open: Option<(Mono, Report, Verdict)>,
    next_review: Mono,
    /// The longest that has been reported, and has returned.
    known: Duration,
}

impl StuckCall {
    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn sent(&self) -> Option<&Gist> {
        self.open.as_ref()?.1.sent()
    }

    pub(super) fn tick(&mut self, scene: &Scene<'_>) -> Option<Arc<Event>> {
        let Scene {
            event,
            process,
            rhythm,
            settings,
            ..
        } = scene;
        let oldest = rhythm.in_flight().iter().min_by_key(|(_, call)| call.since);
        if let Some((since, ..)) = self.open
            && rhythm
                .in_flight()
                .iter()
                .all(|(_, call)| call.since != since)
        {
            self.known = event.at - since;
            return self.end(scene);
        }
        let (tid, call) = oldest?;
        let age = event.at - call.since;
        // Other threads may get on well without it.
        let is_alone = rhythm.silence(event.at) >= settings.hang_after || rhythm.has_no_progress();
        if age < settings.hang_after.max(self.known.saturating_mul(3))
            || !is_alone
            || event.at < self.next_review
        {
            return None;
        }
        self.next_review = event.at + Duration::from_secs(1);
        let none = Period::default();
        let evidence = Evidence {
            feeders: vec![*tid],
            is_stalled: true,
            ..Evidence::new(
                scene,
                &none,
                call.since,
                call.since..event.at,
                age.as_secs_f64(),
            )
        };
        let mut finding = causes::judge(&evidence);
        scene
            .stage
            .deaths
            .explain(&evidence, Duration::ZERO, &mut finding);
        let lead = format!(
            "{} has not returned for {}",
            call.function,
            show(evidence.lost)
        );
        let verdict = Verdict {
            threads: threads(&evidence),
            ..Verdict::new(
                Symptom::Hang,
                Severity::Critical,
                evidence.lost,
                lead,
                finding,
            )
        };
        if let Some((_, report, latest)) = &mut self.open {
            *latest = verdict.clone();
            return report.review(event, process, verdict);
        }
        let mut report = Report::new(event, "hang", call.since);
        let chain = report.open(event, process, verdict.clone());
        self.open = Some((call.since, report, verdict));
        Some(chain)
    }

    pub(super) fn end(&mut self, scene: &Scene<'_>) -> Option<Arc<Event>> {
        let (_, report, verdict) = self.open.take()?;
        Some(report.close(scene.event, scene.process, verdict, ""))
    }
}
