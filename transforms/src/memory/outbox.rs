//! Puts one process's records and chains in their envelopes.

use std::sync::Arc;

use gpuwhy_model::{
    Body, Cause, Chain, Culprit, Event, Id, IncidentState, Link, LinkState, Process, Severity,
    Stack, Symptom, Tid, Timestamp,
};

pub(super) struct Outbox<'a> {
    /// What set this off.
    pub event: &'a Event,
    pub process: &'a Process,
    /// How many ids the process has had.
    pub serial: &'a mut u64,
    pub output: &'a mut Vec<Arc<Event>>,
}

/// What a chain says.
#[derive(Clone)]
pub(super) struct Finding {
    pub symptom: Symptom,
    pub cause: Cause,
    pub severity: Severity,
    pub started: Timestamp,
    pub lost_ms: u64,
    pub culprit: Option<Culprit>,
    pub links: Vec<Link>,
    pub summary: String,
    pub advice: String,
}

/// One that has been opened.
#[derive(Clone, Copy)]
pub(super) struct Incident {
    id: Id,
    pub severity: Severity,
}

pub(super) fn link(process: &Process, tid: Tid, state: LinkState, stack: Stack) -> Link {
    Link {
        pid: process.pid,
        tid,
        comm: process.comm.clone(),
        state,
        ms: 0,
        detail: None,
        stack,
    }
}

pub(super) fn envelop(cause: &Event, id: Id, body: Body) -> Arc<Event> {
    Arc::new(Event {
        id,
        at: cause.at,
        time: cause.time,
        host: cause.host.clone(),
        labels: cause.labels.clone(),
        body,
    })
}

impl Outbox<'_> {
    fn next_id(&mut self) -> Id {
        *self.serial += 1;
        let Process {
            pid, start_ticks, ..
        } = self.process;
        let detail = format!("memory {pid} {start_ticks} {}", self.serial);
        self.event.id.derive(&detail)
    }

    pub(super) fn send(&mut self, body: Body) {
        let id = self.next_id();
        self.output.push(envelop(self.event, id, body));
    }

    /// Opens the incident. One that is open is sent again only if it has become more severe.
    pub(super) fn open(&mut self, incident: &mut Option<Incident>, finding: Finding) {
        if incident.is_some_and(|it| it.severity >= finding.severity) {
            return;
        }
        let opened = Incident {
            id: incident.map_or_else(|| self.next_id(), |it| it.id),
            severity: finding.severity,
        };
        *incident = Some(opened);
        self.chain(opened, IncidentState::Open, finding);
    }

    pub(super) fn close(&mut self, incident: Option<Incident>, finding: Finding) {
        if let Some(incident) = incident {
            self.chain(incident, IncidentState::Closed, finding);
        }
    }

    fn chain(&mut self, incident: Incident, state: IncidentState, finding: Finding) {
        self.send(Body::Chain(Box::new(Chain {
            annotations: Default::default(),
            ranks: None,
            incident: incident.id,
            state,
            severity: finding.severity.max(incident.severity),
            process: self.process.clone(),
            symptom: finding.symptom,
            started: finding.started,
            lost_ms: finding.lost_ms,
            other_causes: Vec::new(),
            period_ms: None,
            threads: Vec::new(),
            explained_ms: finding.lost_ms,
            cause: finding.cause,
            culprit: finding.culprit,
            links: finding.links,
            summary: finding.summary,
            advice: finding.advice,
        })));
    }
}
