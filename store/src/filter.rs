//! Which records a reader wants.

use gpuwhy_model::{Pid, Timestamp};
use rusqlite::ToSql;

use crate::schema::time_text;

/// An incident is wanted if any of its time is within the bounds.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub pid: Option<Pid>,
    /// As in `slurm:8812`, or just `8812`.
    pub job: Option<String>,
    pub host: Option<String>,
}

impl Filter {
    pub(crate) const PROCESS: &str = "(?3 IS NULL OR pid = ?3) AND (?4 IS NULL OR job = ?4 OR substr(job, instr(job, ':') + 1) = ?4)
        AND (?5 IS NULL OR host = ?5)";

    /// Whether it leaves out any process.
    pub fn is_narrow(&self) -> bool {
        self.pid.is_some() || self.job.is_some() || self.host.is_some()
    }

    pub fn is_backwards(&self) -> bool {
        self.since
            .zip(self.until)
            .is_some_and(|(since, until)| since > until)
    }

    pub(crate) fn incidents() -> String {
        format!(
            "FROM chains INDEXED BY chains_by_loss WHERE latest AND started <= ?2
                AND iif(state = 'open', coalesce(interrupted, ?1), time) >= ?1 AND {}",
            Self::PROCESS
        )
    }

    /// `?1` to `?5`.
    pub(crate) fn parameters(&self) -> Vec<Box<dyn ToSql>> {
        vec![
            Box::new(self.since.map_or_else(String::new, time_text)),
            Box::new(time_text(self.until.unwrap_or(Timestamp::MAX))),
            Box::new(self.pid.map(|it| it.0)),
            Box::new(self.job.clone()),
            Box::new(self.host.clone()),
        ]
    }
}
