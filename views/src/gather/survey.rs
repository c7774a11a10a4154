//! The incidents that are worth showing, and the count of them all.

use gpuwhy_model::text::{count, millis, printable};
use gpuwhy_store::{Error, Filter, Incident, Reader, Tally};

pub struct Survey {
    pub(crate) filter: Filter,
    /// By time lost. Then the latest of those that lost none, such as crashes, which would else never be shown.
    pub incidents: Vec<Incident>,
    pub(crate) tallies: Vec<Tally>,
}

impl Survey {
    /// Up to `most` that lost time, and up to half as many beyond that of those that lost none.
    pub fn read(reader: &Reader, filter: &Filter, most: u32) -> Result<Self, Error> {
        let mut incidents = reader.incidents(filter, Some(most))?;
        incidents.retain(|it| it.chain.lost_ms > 0);
        let room = (most - incidents.len() as u32).max(most / 2);
        incidents.extend(reader.timeless(filter, room)?);
        Ok(Self {
            filter: filter.clone(),
            incidents,
            tallies: reader.tallies(filter)?,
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
            filter.since.map(|it| format!(" since {it:.0}")),
            filter.until.map(|it| format!(" until {it:.0}")),
            (lost > 0).then(|| format!(", with {} lost", millis(lost))),
        ];
        parts.into_iter().flatten().collect()
    }
}
