//! What `gpuwhy check` finds. Where it can, it does what the daemon would do, and reports how that went.

mod finding;
mod gpu;
mod host;
mod processes;
mod sinks;
mod text;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gpuwhy_config::Config;
use serde::Serialize;

use self::finding::{Finding, Status};
use self::processes::Coverage;

#[derive(Serialize)]
pub(crate) struct Report {
    schema: u32,
    host: Arc<str>,
    /// Whether nothing has failed.
    pub ok: bool,
    checks: Vec<Finding>,
    processes: Vec<Coverage>,
    sinks: Vec<Finding>,
}

impl Report {
    pub(crate) fn new(config: &Config, asks_sinks: bool) -> Self {
        let (mut checks, trial) = host::check(config);
        // Only now, since loading the programs forks, and measures what a probe costs.
        let sinks = config.sinks.iter().filter(|_| asks_sinks);
        let (sinks, nvml) = (Vec::from_iter(sinks.map(sinks::ask)), gpu::ask_nvml(config));
        let (survey, processes) = processes::check(config, trial);
        checks.push(gpu::driver());
        checks.extend(nvml.into_iter().map(Errand::outcome));
        checks.extend(survey);
        let sinks = Vec::from_iter(sinks.into_iter().map(Errand::outcome));
        let ok = (checks.iter().chain(&sinks))
            .chain(processes.iter().flat_map(Coverage::findings))
            .all(|it| it.status != Status::Failed);
        Self {
            schema: 1,
            host: crate::stamp::host(),
            ok,
            checks,
            processes,
            sinks,
        }
    }
}

/// Work on a thread of its own, since a driver, a peer or a job's file system can hang.
struct Errand<T> {
    result: mpsc::Receiver<T>,
    deadline: Instant,
    if_late: T,
}

impl<T: Send + 'static> Errand<T> {
    const PATIENCE: Duration = Duration::from_secs(20);

    fn start(if_late: T, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, result) = mpsc::channel();
        tokio::task::spawn_blocking(move || drop(sender.send(work())));
        Self {
            result,
            deadline: Instant::now() + Self::PATIENCE,
            if_late,
        }
    }

    fn outcome(self) -> T {
        let left = self.deadline.saturating_duration_since(Instant::now());
        self.result.recv_timeout(left).unwrap_or(self.if_late)
    }
}
