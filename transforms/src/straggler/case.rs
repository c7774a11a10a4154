//! A job's one incident, from the first suspicion to its close, and the note by which another analyser takes it over.

use std::sync::Arc;

use gpuwhy_config::Straggler as Settings;
use gpuwhy_model::{
    Body, Cause, Chain, Comm, End, Event, Id, Identity, IncidentState, Mono, Pid, Process, Ranks,
    Severity, Symptom, Timestamp,
};
use serde::{Deserialize, Serialize};

use super::finding::{Finding, Gist};
use super::late::Verdict;
use super::member::Key;

pub(super) struct Now<'a> {
    pub at: Mono,
    pub time: Timestamp,
    pub settings: &'a Settings,
}

impl<'a> Now<'a> {
    pub(super) fn of(event: &Event, settings: &'a Settings) -> Self {
        Self {
            at: event.at,
            time: event.time,
            settings,
        }
    }
}

/// It is stored with a consumer group's offsets, so a field may be added, with a default, and none may change.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub step: Option<Arc<str>>,
    pub usual_rate: Option<f64>,
    incident: Id,
    started: Timestamp,
    lost_ms: u64,
    count: u32,
    /// The rank's host, pid, start, name and number.
    rank: (Arc<str>, Pid, u64, Comm, Option<u32>),
    sent: Option<(Symptom, Cause)>,
    end: Option<End>,
}

pub(super) struct Case {
    incident: Id,
    started: Timestamp,
    finding: Finding,
    /// In seconds of all the job's GPUs.
    lost: f64,
    count: u32,
    sent: Option<Gist>,
    /// A different verdict, which is sent if the next round confirms it.
    doubt: Option<Gist>,
    /// The job's seconds since the rank was last late, and the longest such time after which it was again.
    calm_for: f64,
    longest_calm: f64,
}

impl Note {
    pub(super) fn is_open(&self) -> bool {
        self.sent.is_some()
    }
}

impl Case {
    /// A suspicion is dropped once the rank has not been late for this many seconds.
    const SUSPECTED_FOR: f64 = 15.0;

    /// The id is settled now, seconds before it is sent, so that it has reached whoever may take over.
    fn new(finding: Finding, seconds: f64) -> Self {
        let (id, time) = finding.record;
        let since = std::time::Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Self {
            incident: id.derive("straggler"),
            started: time.checked_sub(since).unwrap_or(time),
            finding,
            lost: 0.0,
            count: 0,
            sent: None,
            doubt: None,
            calm_for: 0.0,
            longest_calm: 0.0,
        }
    }

    pub(super) fn note(&self, step: Option<Arc<str>>, usual_rate: Option<f64>) -> Note {
        let Finding { host, process, .. } = &self.finding;
        Note {
            step,
            usual_rate: usual_rate.map(|it| (it * 1e3).round() / 1e3),
            incident: self.incident,
            started: self.started,
            lost_ms: (self.lost * 1e3) as u64,
            count: self.count,
            rank: (
                host.clone(),
                process.pid,
                process.start_ticks,
                process.comm.clone(),
                process.identity.rank,
            ),
            sent: self.sent.map(|it| (it.symptom, it.cause)),
            end: self.finding.end,
        }
    }

    /// It is sent as open once more, since the last analyser may have closed it as it stopped, or never sent it.
    pub(super) fn resume(note: &Note, job: &Arc<str>) -> Self {
        let (host, pid, start_ticks, comm, rank) = note.rank.clone();
        let identity = Identity {
            job: Some(job.clone()).filter(|it| *it != host),
            step: note.step.clone(),
            rank,
            ..Identity::default()
        };
        let process = Process {
            pid,
            comm,
            start_ticks,
            identity: identity.into(),
        };
        let (symptom, cause) = note.sent.unwrap_or((Symptom::Straggler, Cause::Unknown));
        let mut finding = Finding::new(host, process, (note.incident, note.started), symptom);
        (finding.summary, finding.cause) =
            (format!("The job waited for {}.", finding.name()), cause);
        if let Some(end) = note.end {
            finding = Finding {
                symptom: Symptom::Hang,
                ..finding
            }
            .with_end(end);
        }
        Self {
            incident: note.incident,
            lost: note.lost_ms as f64 / 1e3,
            count: note.count,
            sent: note.sent.map(|_| Gist {
                rank: None,
                ..finding.gist()
            }),
            ..Self::new(finding, 0.0)
        }
    }

    pub(super) fn key(&self) -> Key {
        self.finding.key()
    }

    pub(super) fn is_hang(&self) -> bool {
        self.finding.symptom == Symptom::Hang
    }

    pub(super) fn death(&self) -> Option<Finding> {
        self.finding
            .end
            .is_some_and(End::is_untimely)
            .then(|| self.finding.clone())
    }

    /// The case of this finding's rank. That of another is closed first.
    fn about<'a>(
        slot: &'a mut Option<Self>,
        finding: &Finding,
        seconds: f64,
        now: &Now<'_>,
        output: &mut Vec<Arc<Event>>,
    ) -> &'a mut Self {
        // A job has one hang, whichever rank it turns out to be due to.
        let is_same = |it: &Self| {
            it.key() == finding.key() || it.is_hang() && finding.symptom == Symptom::Hang
        };
        let other = slot.take_if(|it| !is_same(it));
        output.extend(other.and_then(|it| it.close(now, "")));
        slot.get_or_insert_with(|| Self::new(finding.clone(), seconds))
    }

    /// The job's `count` ranks have been `silent` for so many seconds.
    pub(super) fn hang(
        slot: &mut Option<Self>,
        finding: Finding,
        (silent, count): (f64, u32),
        now: &Now<'_>,
        output: &mut Vec<Arc<Event>>,
    ) {
        let case = Self::about(slot, &finding, silent, now, output);
        (case.lost, case.count) = (case.lost.max(silent * f64::from(count)), count);
        // A new analyser knows the ranks that have gone only by their numbers.
        let named = case.finding.process.identity.rank;
        let is_vaguer = finding.process.pid == Pid(0)
            && (finding.process.identity.rank == named
                || named.is_some_and(|it| finding.also.contains(&it)));
        if is_vaguer {
            case.finding.is_due = finding.is_due;
        } else {
            case.finding = finding;
        }
        output.extend(case.review(now));
    }

    /// The round took so many `seconds` of each of `count` ranks.
    pub(super) fn late(
        slot: &mut Option<Self>,
        verdict: Verdict,
        (seconds, count): (f64, u32),
        now: &Now<'_>,
        output: &mut Vec<Arc<Event>>,
    ) {
        output.extend(
            slot.take_if(|it| it.is_hang())
                .and_then(|it| it.close(now, " The job runs again.")),
        );
        // An open incident gives way to another rank only by closing in its own time.
        let yields = |it: &Finding| {
            slot.as_ref()
                .is_none_or(|case| case.sent.is_none() || case.key() == it.key())
        };
        match verdict {
            Verdict::Late(finding, cost) if yields(&finding) => {
                let case = Self::about(slot, &finding, seconds, now, output);
                case.longest_calm = case.longest_calm.max(std::mem::take(&mut case.calm_for));
                (case.lost, case.count) = (case.lost + cost * seconds * f64::from(count), count);
                case.finding = *finding;
                output.extend(case.review(now));
            }
            verdict => {
                let Some(case) = slot else { return };
                // A rank that cannot be compared for long has no incident to keep open either.
                case.calm_for += seconds
                    / if matches!(verdict, Verdict::Unknown) {
                        12.0
                    } else {
                        1.0
                    };
                let enough = match case.sent {
                    Some(_) => now
                        .settings
                        .recover_after
                        .as_secs_f64()
                        .max(2.0 * case.longest_calm),
                    None => Self::SUSPECTED_FOR,
                };
                output.extend(
                    slot.take_if(|it| it.calm_for >= enough - 0.4)
                        .and_then(|it| it.close(now, "")),
                );
            }
        }
    }

    fn review(&mut self, now: &Now<'_>) -> Option<Arc<Event>> {
        let gist = self.finding.gist();
        let is_news = match self.sent {
            None => self.finding.is_due,
            // The rank's own incident may close before this one does, and that is no news.
            Some(sent)
                if [
                    gist,
                    Gist {
                        has_own_chain: true,
                        ..gist
                    },
                ]
                .contains(&sent) =>
            {
                false
            }
            Some(sent) if sent.symptom != gist.symptom => self.finding.is_due,
            Some(_) => self.doubt == Some(gist),
        };
        self.doubt = Some(gist);
        is_news.then(|| {
            self.sent = Some(gist);
            self.chain(now, IncidentState::Open, "")
        })
    }

    /// Nothing for a mere suspicion.
    pub(super) fn close(self, now: &Now<'_>, postscript: &str) -> Option<Arc<Event>> {
        self.sent
            .map(|_| self.chain(now, IncidentState::Closed, postscript))
    }

    fn chain(&self, now: &Now<'_>, state: IncidentState, postscript: &str) -> Arc<Event> {
        let finding = self.finding.clone();
        let id =
            finding
                .record
                .0
                .derive(&format!("{} {state} {:?}", self.incident, finding.gist()));
        let chain = Chain {
            incident: self.incident,
            state,
            severity: match finding.symptom {
                Symptom::Hang => Severity::Critical,
                _ => Severity::Warning,
            },
            process: finding.process,
            symptom: finding.symptom,
            started: self.started,
            lost_ms: (self.lost * 1e3) as u64,
            explained_ms: (self.lost * finding.explained * 1e3) as u64,
            cause: finding.cause,
            culprit: finding.culprit,
            other_causes: Vec::new(),
            period_ms: None,
            links: finding.links,
            threads: finding.threads,
            summary: finding.summary + postscript,
            advice: finding.advice,
            annotations: finding.annotations,
            ranks: Some(Ranks {
                count: self.count,
                also: finding.also,
                incident: finding.own_incident,
            }),
        };
        Arc::new(Event {
            id,
            at: now.at,
            time: now.time.max(self.started),
            host: finding.host,
            labels: finding.labels,
            body: Body::Chain(chain.into()),
        })
    }
}
