//! The incidents that are worth showing, and the count of them all.

use std::collections::HashSet;

use gpuwhy_model::text::{count, duration, millis, printable};
use gpuwhy_model::{IncidentState, Timestamp};
use gpuwhy_store::{Error, Filter, Incident, Reader, Tally};

pub(crate) fn interruption(incident: &Incident) -> Option<String> {
    let time = incident.interrupted?;
    Some(format!(
        "gpuwhy stopped at about {time:.0}, and never saw its end."
    ))
}

pub struct Survey {
    pub(crate) filter: Filter,
    /// By time lost. Then the latest of two sorts that would else be lost among the rest: those that are open, and
    /// those that lost no time, such as crashes.
    pub incidents: Vec<Incident>,
    pub(crate) tallies: Vec<Tally>,
    /// Of the whole history.
    pub(crate) span: Option<(Timestamp, Timestamp)>,
    is_known: bool,
}

impl Survey {
    /// Up to `most` by time lost, and beyond that up to half as many of each other sort.
    pub fn read(reader: &Reader, filter: &Filter, most: u32) -> Result<Self, Error> {
        let mut incidents = reader.incidents(filter, Some(most))?;
        incidents.retain(|it| it.chain.lost_ms > 0);
        let room = (most - incidents.len() as u32).max(most / 2);
        let mut shown = HashSet::<_>::from_iter(incidents.iter().map(|it| it.id));
        let others = [
            reader.open_incidents(filter, most / 2)?,
            reader.timeless(filter, room)?,
        ];
        incidents.extend(
            others
                .into_iter()
                .flatten()
                .filter(|it| shown.insert(it.id)),
        );
        Ok(Self {
            filter: filter.clone(),
            is_known: !incidents.is_empty() || !filter.is_narrow() || reader.knows(filter)?,
            incidents,
            tallies: reader.tallies(filter)?,
            span: reader.span()?,
        })
    }

    /// Silence may mean that nothing was recorded, and not that all was well.
    pub(crate) fn caveat(&self) -> Option<String> {
        let Some((first, last)) = self.span else {
            return Some("The history has no records.".into());
        };
        if !self.is_known {
            Some("The history has no record of such a process.".into())
        } else if self.filter.since.is_some_and(|it| it > last) {
            Some(format!(
                "The history has no record since then: its last is from {last:.0}."
            ))
        } else {
            (self.total() == 0)
                .then(|| format!("The history has records from {first:.0} to {last:.0}."))
        }
    }

    /// What an open incident's chain cannot say of itself.
    pub(crate) fn remark(&self, incident: &Incident) -> Option<String> {
        let (_, last) = self.span?;
        let stale = last.duration_since(incident.time).unsigned_abs();
        let is_stale = incident.chain.state == IncidentState::Open && stale.as_secs() >= 10;
        interruption(incident).or_else(|| {
            let open = duration(last.duration_since(incident.chain.started).unsigned_abs());
            is_stale.then(|| format!("It had been open for {open} at the history's last record. Its figures are older."))
        })
    }

    pub(crate) fn total(&self) -> u64 {
        self.tallies.iter().map(|it| it.incidents).sum()
    }

    pub(crate) fn left_out(&self) -> u64 {
        self.total().saturating_sub(self.incidents.len() as u64)
    }

    /// As in `3 incidents of pid 4121 since 2026-01-01T12:00:00Z, with 12 s lost`.
    pub(crate) fn headline(&self) -> String {
        let filter = &self.filter;
        let lost = (self.tallies.iter()).fold(0_u64, |sum, it| sum.saturating_add(it.lost_ms));
        let parts = [
            Some(match self.total() {
                0 => "No incidents".into(),
                total => count(total, "incident"),
            }),
            filter.pid.map(|it| format!(" of pid {it}")),
            (filter.job.as_ref()).map(|it| format!(" in job {}", printable(it))),
            (filter.host.as_ref()).map(|it| format!(" on {}", printable(it))),
            filter.since.map(|it| format!(" since {it:.0}")),
            filter.until.map(|it| format!(" until {it:.0}")),
            (lost > 0).then(|| format!(", with {} lost", millis(lost))),
        ];
        parts.into_iter().flatten().collect()
    }
}
