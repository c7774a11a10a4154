//! The ranks of one job, and the rounds in which they are compared.
//!
//! Hosts' clocks are never compared. A round is over when every rank has sent a new record, and the job's time
//! moves on by what those cover. So a backlog is judged as it would have been at the time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Chain, Event, JobHealth, Mono, Status, Symptom};

use super::case::{Case, Note, Now};
use super::member::{self, Key, Member, median};
use super::{hang, late};

pub(super) struct World {
    pub step: Option<Arc<str>>,
    members: BTreeMap<Key, Member>,
    pub case: Option<Case>,
    round: Round,
    heard: Mono,
    /// Steps a second, while nobody was late.
    usual_rate: Option<f64>,
    /// The job's seconds so far.
    age: f64,
}

#[derive(Default)]
struct Round {
    began: Option<Mono>,
    /// Ranks tend to report together, and one round should not take from two such bursts.
    burst: u64,
    has_begun_again: bool,
    expected: usize,
    arrived: usize,
    /// How many have sent more than they should have had to.
    ahead: usize,
}

impl World {
    const BETWEEN_BURSTS: Duration = Duration::from_millis(600);
    const LONGEST_ROUND: Duration = Duration::from_millis(1800);
    /// In seconds of records.
    const AHEAD: f64 = 2.5;
    /// A rank that has ended or fallen silent is forgotten once the job has run for this long without it.
    const FORGOTTEN_AFTER: f64 = 30.0;

    pub(super) fn new(step: Option<Arc<str>>, at: Mono) -> Self {
        Self {
            step,
            members: BTreeMap::new(),
            case: None,
            round: Round {
                burst: 1,
                ..Round::default()
            },
            heard: at,
            usual_rate: None,
            age: 0.0,
        }
    }

    pub(super) fn resume(note: Note, job: &Arc<str>, at: Mono) -> Self {
        Self {
            usual_rate: note.usual_rate,
            case: Some(Case::resume(&note, job)),
            ..Self::new(note.step, at)
        }
    }

    pub(super) fn note(&self) -> Option<Note> {
        Some(self.case.as_ref()?.note(self.step.clone(), self.usual_rate))
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn heard(&self) -> Mono {
        self.heard
    }

    /// Says whether there was room.
    pub(super) fn record(&mut self, event: &Event, health: &JobHealth, has_room: bool) -> bool {
        let key = (event.host.clone(), health.process.key());
        let member = match (self.members.get_mut(&key), member::rank(health)) {
            (Some(known), _) if known.is_news(health) => known,
            (Some(_), _) | (None, None) => return true,
            (None, Some(_)) if !has_room => return false,
            (None, Some(rank)) => {
                (self.members.entry(key)).or_insert(Member::new(event, health, rank))
            }
        };
        let round = &mut self.round;
        let quiet = event.at - std::mem::replace(&mut self.heard, event.at);
        if round.began.is_some() && quiet >= Self::BETWEEN_BURSTS && !round.has_begun_again {
            (round.burst, round.arrived, round.has_begun_again) = (round.burst + 1, 0, true);
        }
        round.began.get_or_insert(event.at);
        round.expected += usize::from(!std::mem::replace(&mut member.is_expected, true));
        round.arrived +=
            usize::from(std::mem::replace(&mut member.burst, round.burst) != round.burst);
        let before = member.delivered;
        member.update(event, health);
        round.ahead += usize::from((before..member.delivered).contains(&Self::AHEAD));
        true
    }

    pub(super) fn record_chain(&mut self, event: &Event, chain: &Chain) {
        let key = (event.host.clone(), chain.process.key());
        if let Some(member) = self.members.get_mut(&key) {
            member.record_chain(event.time, chain);
        }
    }

    pub(super) fn is_round_over(&self, now: Mono) -> bool {
        let round = &self.round;
        round.began.is_some_and(|began| {
            round.arrived >= round.expected
                || 2 * round.ahead > round.expected
                || now - began >= Self::LONGEST_ROUND
        })
    }

    /// Ends the round, and says whether the world's note has changed.
    pub(super) fn judge(
        &mut self,
        now: &Now<'_>,
        is_fleet: bool,
        output: &mut Vec<Arc<Event>>,
    ) -> bool {
        let delivered = self.members.values().map(|it| it.delivered);
        let seconds = median(delivered.filter(|&it| it > 0.0)).unwrap_or(0.0);
        let had_case = self.case.is_some();
        self.age += seconds;
        for member in self.members.values_mut() {
            if member.delivered == 0.0 {
                member.unheard += seconds;
            } else if member.delivered > seconds + Self::AHEAD {
                // It is catching up, so its latest record may be of another time than the others'.
                member.health.status = Status::Unknown;
            }
        }
        // The first rounds have only those ranks that happened to report first.
        if self.age >= 1.5 {
            self.compare(now, seconds.min(Self::AHEAD), is_fleet, output);
        }
        self.next_round();
        had_case || self.case.is_some()
    }

    fn is_stopped(&self) -> bool {
        let present = || self.members.values().filter(|it| it.is_present());
        2 * present().filter(|it| it.health.silent_ns > 0).count() >= present().count()
    }

    fn compare(
        &mut self,
        now: &Now<'_>,
        seconds: f64,
        is_fleet: bool,
        output: &mut Vec<Arc<Event>>,
    ) {
        let present = || self.members.values().filter(|it| it.is_present());
        if present().next().is_none() {
            output.extend(
                self.case
                    .take()
                    .and_then(|it| it.close(now, " The job has ended.")),
            );
            return;
        }
        let count = present()
            .filter_map(|it| it.health.process.identity.world_size)
            .max();
        let count = count.unwrap_or(0).max(present().count() as u32);
        let is_stopped = self.is_stopped();
        if is_stopped {
            let members = Vec::from_iter(self.members.values());
            let is_hung = present().any(|it| it.health.symptom == Some(Symptom::Hang));
            let roll = hang::Roll {
                members: &members,
                count,
                may_lack: is_fleet && self.age >= now.settings.missing_after.as_secs_f64(),
                now,
            };
            let known = self.case.as_ref().and_then(Case::death);
            let found = known.or_else(|| hang::find(&roll, is_hung));
            if let Some(mut finding) = found {
                finding.is_due = is_hung;
                let silent = median(present().map(|it| it.health.silent_ns as f64 / 1e9));
                return Case::hang(
                    &mut self.case,
                    finding,
                    (silent.unwrap_or(0.0), count),
                    now,
                    output,
                );
            }
            if self.case.as_ref().is_some_and(Case::is_hang) {
                return;
            }
        }
        let named = self.case.as_ref().map(Case::key);
        let verdict = late::compare(
            &mut self.members,
            named.as_ref(),
            self.usual_rate,
            seconds,
            now.settings,
        );
        if let late::Verdict::Calm(Some(rate)) = verdict
            && self.case.is_none()
        {
            self.usual_rate = Some(self.usual_rate.map_or(rate, |it| it + (rate - it) / 4.0));
        }
        Case::late(&mut self.case, verdict, (seconds, count), now, output);
    }

    fn next_round(&mut self) {
        let (is_stopped, members) = (self.is_stopped(), &mut self.members);
        if members.values().any(|it| !it.is_present()) {
            // A process that has taken over a rank replaces the one that had it.
            let present = members.values().filter(|it| it.is_present());
            let mut taken = Vec::from_iter(present.map(|it| it.rank));
            taken.sort_unstable();
            members.retain(|_, it| {
                let is_gone = it.health.end.is_some() || it.unheard > Self::AHEAD;
                !(is_gone && taken.binary_search(&it.rank).is_ok()
                    || !is_stopped && it.unheard > Self::FORGOTTEN_AFTER)
            });
        }
        self.round = Round {
            burst: self.round.burst + 1,
            ..Round::default()
        };
        for member in members.values_mut() {
            member.is_expected = member.is_present();
            self.round.expected += usize::from(member.is_expected);
            member.delivered = 0.0;
        }
    }
}
