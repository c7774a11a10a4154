//! What the commands that read a history have in common.

use std::path::{Path, PathBuf};

use gpuwhy_config::Store;
use gpuwhy_model::{Pid, Timestamp};
use gpuwhy_store::Filter;

use crate::history::{History, Need};

#[derive(clap::Args)]
pub(crate) struct Scope {
    /// A store, JSON Lines of records, or a capture; gzip is fine, and - is standard input [default: /var/lib/gpuwhy/history.db]
    path: Option<PathBuf>,
    /// From this long ago, such as 1h or 2d, or from a time, such as 2026-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = gpuwhy_views::parse_time)]
    since: Option<Timestamp>,
    /// The same, for the end
    #[arg(long, value_name = "TIME", value_parser = gpuwhy_views::parse_time)]
    until: Option<Timestamp>,
    /// Only this process
    #[arg(long)]
    pid: Option<u32>,
    /// Only this job, such as slurm:8812 or 8812
    #[arg(long)]
    job: Option<String>,
    /// Only this host, where the input has several
    #[arg(long)]
    host: Option<String>,
}

impl Scope {
    pub(super) fn open(&self, need: Need) -> anyhow::Result<(History, Filter)> {
        let filter = Filter {
            since: self.since,
            until: self.until,
            pid: self.pid.map(Pid),
            job: self.job.clone(),
            host: self.host.clone(),
        };
        if filter.is_backwards() {
            return Err(Misuse("--since is later than --until".into()).into());
        }
        Ok((History::open(self.path.as_deref(), need)?, filter))
    }

    pub(super) fn input(&self) -> &Path {
        self.path
            .as_deref()
            .unwrap_or(Path::new(Store::DEFAULT_PATH))
    }
}

/// The command line is at fault, in a way that its parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Misuse(pub String);
