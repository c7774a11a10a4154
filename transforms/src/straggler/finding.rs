//! The rank at fault, and what is known of why.

use std::sync::Arc;

use gpuwhy_model::{
    Annotations, Cause, Chain, Culprit, End, Id, Labels, Link, Pid, Process, Symptom, Timestamp,
};

use super::member::{self, Key, Member};

/// What one round says of the rank at fault.
#[derive(Clone)]
pub(super) struct Finding {
    pub host: Arc<str>,
    pub labels: Labels,
    pub process: Process,
    pub annotations: Annotations,
    /// The rank's latest record, and the time by its clock.
    pub record: (Id, Timestamp),
    pub symptom: Symptom,
    /// Whether it is sure enough to be sent.
    pub is_due: bool,
    pub cause: Cause,
    pub culprit: Option<Culprit>,
    /// As a share of the loss.
    pub explained: f64,
    pub links: Vec<Link>,
    pub threads: Vec<Link>,
    pub own_incident: Option<Id>,
    pub also: Vec<u32>,
    pub end: Option<End>,
    pub summary: String,
    pub advice: String,
}

impl Finding {
    pub(super) const MOST_ALSO: usize = 32;

    pub(super) fn new(
        host: Arc<str>,
        process: Process,
        record: (Id, Timestamp),
        symptom: Symptom,
    ) -> Self {
        Self {
            host,
            labels: Labels::default(),
            process,
            annotations: Annotations::default(),
            record,
            symptom,
            is_due: false,
            cause: Cause::Unknown,
            culprit: None,
            explained: 0.0,
            links: Vec::new(),
            threads: Vec::new(),
            own_incident: None,
            also: Vec::new(),
            end: None,
            summary: String::new(),
            advice: String::new(),
        }
    }

    pub(super) fn of(member: &Member, symptom: Symptom) -> Self {
        let (id, time, _) = member.record;
        Self {
            labels: member.labels.clone(),
            annotations: member.annotations(),
            ..Self::new(
                member.host.clone(),
                member.health.process.clone(),
                (id, time),
                symptom,
            )
        }
    }

    /// Takes the cause from the rank's own chain.
    pub(super) fn adopt(&mut self, chain: &Chain) {
        (self.cause, self.culprit) = (chain.cause, chain.culprit.clone());
        (self.links, self.threads) = (chain.links.clone(), chain.threads.clone());
        self.explained = (chain.explained_ms as f64 / chain.lost_ms.max(1) as f64).min(1.0);
        self.own_incident = Some(chain.incident);
        self.summary += &format!(" There: {}", chain.summary);
        self.advice.clone_from(&chain.advice);
    }

    pub(super) fn key(&self) -> Key {
        (self.host.clone(), self.process.key())
    }

    pub(super) fn name(&self) -> String {
        let rank = self.process.identity.rank.unwrap_or_default();
        member::name(rank, &self.host)
    }

    pub(super) fn gist(&self) -> Gist {
        Gist {
            symptom: self.symptom,
            cause: self.cause,
            rank: self.process.identity.rank,
            culprit: self.culprit.as_ref().map(|it| it.pid),
            has_own_chain: self.own_incident.is_some(),
        }
    }
}

/// What must change for an open incident to be sent again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Gist {
    pub symptom: Symptom,
    pub cause: Cause,
    pub rank: Option<u32>,
    pub culprit: Option<Pid>,
    pub has_own_chain: bool,
}
