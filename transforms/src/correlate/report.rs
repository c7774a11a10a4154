//! The chains of one incident: one when it opens, one for each new verdict, and one when it closes.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{
    Body, Cause, Chain, Culprit, Event, Id, IncidentState, Link, Mono, Process, Severity, Symptom,
    Timestamp,
};

use super::causes::Finding;
use super::evidence::millis;
use super::scene::wall_time;

#[derive(Clone)]
pub(super) struct Verdict {
    pub symptom: Symptom,
    pub severity: Severity,
    /// In seconds.
    pub lost: f64,
    /// The symptom in words, which begin the summary.
    pub lead: String,
    pub period: Option<Duration>,
    pub finding: Finding,
    pub threads: Vec<Link>,
}

/// What must change for an open incident to be sent again.
#[derive(Clone, PartialEq)]
pub(super) struct Gist {
    pub symptom: Symptom,
    pub severity: Severity,
    pub cause: Cause,
    pub culprit: Option<Culprit>,
    pub repeats: bool,
}

impl Verdict {
    pub(super) fn new(
        symptom: Symptom,
        severity: Severity,
        lost: f64,
        lead: String,
        finding: Finding,
    ) -> Self {
        Self {
            symptom,
            severity,
            lost,
            lead,
            period: None,
            finding,
            threads: Vec::new(),
        }
    }

    /// Whether something that is done to the job clearly accounts for it, so that it is not its own variation.
    pub(super) fn is_imposed(&self) -> bool {
        self.finding.is_imposed() && self.finding.explained >= 0.75 * self.lost
    }

    pub(super) fn is_on_host(&self) -> bool {
        use Cause::{Device, GpuThrottle, Unknown};
        !matches!(self.finding.cause, Device | GpuThrottle | Unknown)
    }

    /// Whether the job's threads are seen to do something else than their work, and than waiting for the device.
    pub(super) fn is_plain(&self) -> bool {
        self.is_on_host()
            && self.finding.cause != Cause::HostCode
            && self.finding.explained >= 0.7 * self.lost
    }
}

pub(super) struct Report {
    id: Id,
    started: Timestamp,
    sent: Option<Gist>,
    /// A different verdict, which is sent if the next review confirms it.
    doubt: Option<Gist>,
}

impl Report {
    pub(super) const NOW_USUAL: &str = " This pace now counts as usual.";

    /// `sort` tells apart the incidents that one event opens.
    pub(super) fn new(event: &Event, sort: &str, onset: Mono) -> Self {
        Self {
            id: event.id.derive(sort),
            started: wall_time(event, onset),
            sent: None,
            doubt: None,
        }
    }

    pub(super) fn sent(&self) -> Option<&Gist> {
        self.sent.as_ref()
    }

    pub(super) fn named(&self) -> Option<&Culprit> {
        self.sent()?.culprit.as_ref()
    }

    /// Sinks with a least severity must see the close of what they saw open, so it never falls.
    fn gist(&self, verdict: &Verdict) -> Gist {
        Gist {
            symptom: verdict.symptom,
            severity: self
                .sent()
                .map_or(verdict.severity, |it| it.severity.max(verdict.severity)),
            cause: verdict.finding.cause,
            culprit: verdict.finding.culprit.clone(),
            repeats: verdict.period.is_some(),
        }
    }

    pub(super) fn open(
        &mut self,
        event: &Event,
        process: &Process,
        verdict: Verdict,
    ) -> Arc<Event> {
        self.sent = Some(self.gist(&verdict));
        self.chain(event, process, verdict, IncidentState::Open, "")
    }

    /// Sends it again if its verdict has changed: at once if for the worse, and otherwise if that lasts.
    pub(super) fn review(
        &mut self,
        event: &Event,
        process: &Process,
        verdict: Verdict,
    ) -> Option<Arc<Event>> {
        let changed = Some(self.gist(&verdict)).filter(|gist| Some(gist) != self.sent());
        let is_clearer = |(new, old): (&Gist, &Gist)| {
            new.severity > old.severity || old.cause == Cause::Unknown && new.cause != old.cause
        };
        let is_due = changed.is_some() && changed == self.doubt
            || changed.as_ref().zip(self.sent()).is_some_and(is_clearer);
        self.doubt = changed;
        is_due.then(|| self.open(event, process, verdict))
    }

    pub(super) fn close(
        &self,
        event: &Event,
        process: &Process,
        verdict: Verdict,
        postscript: &str,
    ) -> Arc<Event> {
        self.chain(event, process, verdict, IncidentState::Closed, postscript)
    }

    fn chain(
        &self,
        event: &Event,
        process: &Process,
        verdict: Verdict,
        state: IncidentState,
        postscript: &str,
    ) -> Arc<Event> {
        let severity = self.gist(&verdict).severity;
        let Verdict {
            symptom,
            lost,
            lead,
            period,
            finding,
            threads,
            ..
        } = verdict;
        let summary = format!("{lead}: {}.{postscript}", finding.account);
        let id = event.id.derive(&format!("{} {state} {summary}", self.id));
        let chain = Chain {
            incident: self.id,
            state,
            severity,
            process: process.clone(),
            symptom,
            started: self.started,
            lost_ms: millis(lost),
            explained_ms: millis(finding.explained),
            cause: finding.cause,
            culprit: finding.culprit,
            other_causes: finding.others,
            period_ms: period.map(|it| millis(it.as_secs_f64())),
            links: finding.links,
            threads,
            summary,
            advice: finding.advice,
            annotations: Default::default(),
            ranks: None,
        };
        Arc::new(Event {
            id,
            at: event.at,
            time: event.time,
            host: event.host.clone(),
            labels: event.labels.clone(),
            body: Body::Chain(chain.into()),
        })
    }
}
