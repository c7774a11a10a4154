//! What the commands that read a history have in common.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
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
}

impl Scope {
    pub(super) fn open(&self, need: Need) -> anyhow::Result<(History, Filter)> {
        if self
            .since
            .zip(self.until)
            .is_some_and(|(since, until)| since > until)
        {
            return Err(Misuse("--since is later than --until".into()).into());
        }
        let filter = Filter {
            since: self.since,
            until: self.until,
            pid: self.pid.map(Pid),
            job: self.job.clone(),
        };
        Ok((History::open(self.path.as_deref(), need)?, filter))
    }

    /// A file appears whole or not at all, and never takes the place of the input. `-` is standard output.
    pub(super) fn write_to(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let identity = |it: &Path| it.metadata().ok().map(|it| (it.dev(), it.ino()));
        let input = identity(
            self.path
                .as_deref()
                .unwrap_or(Path::new(Store::DEFAULT_PATH)),
        );
        let fill = |out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            fill(&mut out)?;
            anyhow::Ok(out.flush()?)
        };
        if path == Path::new("-") {
            return fill(&mut io::stdout());
        }
        let write = || {
            ensure!(
                input.is_none() || identity(path) != input,
                "it is the input"
            );
            // A link, a pipe or a device is written through.
            if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
                return fill(&mut std::fs::File::create(path)?);
            }
            let folder = std::path::absolute(path)?;
            let folder = folder
                .parent()
                .filter(|it| it.is_dir())
                .context("its folder does not exist")?;
            let mut file =
                tempfile::Builder::new().make_in(folder, |it| std::fs::File::create_new(it))?;
            fill(file.as_file_mut())?;
            Ok(file.persist(path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The command line is at fault, in a way that its parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Misuse(pub String);

/// A reader that has seen enough, such as `head`, is no failure.
pub(super) fn print(text: &[u8]) -> io::Result<bool> {
    match io::stdout()
        .write_all(text)
        .and_then(|()| io::stdout().flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
