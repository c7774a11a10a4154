//! SIGHUP. All that can block or refuse a config is done first, on another thread. Only then does
//! anything change.

use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use gpuwhy_config::{Config, Sink, SinkSettings, Source, SourceSettings};
use gpuwhy_sinks::DataDir;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout_at};

use crate::pipeline::{Pipeline, must_restart};
use crate::sources::{Plan, Sources};

/// A config that can be applied.
pub(super) struct Candidate {
    config: Config,
    plan: Plan,
    data_dir: Option<DataDir>,
    /// The keys whose new values it leaves out.
    held_back: Vec<String>,
}

pub(super) struct Reloader {
    file: Option<PathBuf>,
    /// What the tracer was built from.
    first: Config,
    running: Config,
    reading: Option<(JoinHandle<anyhow::Result<Candidate>>, Instant)>,
    /// Whether a signal came during the reading, which may have missed what that was sent for.
    is_outdated: bool,
}

impl Reloader {
    /// For a file system or a user database that hangs.
    const PATIENCE: Duration = Duration::from_secs(20);

    pub(super) fn new(file: Option<&Path>, config: &Config) -> Self {
        Self {
            file: file.map(Path::to_owned),
            first: config.clone(),
            running: config.clone(),
            reading: None,
            is_outdated: false,
        }
    }

    pub(super) fn begin(&mut self, has_data_dir: bool) {
        self.is_outdated = self.reading.is_some();
        if self.is_outdated {
            return;
        }
        let (file, first, running) = (self.file.clone(), self.first.clone(), self.running.clone());
        let reading = spawn_blocking(move || {
            let config = crate::commands::config_or_default(file.as_deref())?.serving_top();
            Candidate::new(config, &first, &running, has_data_dir)
        });
        self.reading = Some((reading, Instant::now() + Self::PATIENCE));
    }

    /// Waits for what [`Self::begin`] has started. Pass the result to [`Self::finish`].
    pub(super) async fn read(&mut self) -> anyhow::Result<Candidate> {
        let Some((reading, deadline)) = &mut self.reading else {
            return pending().await;
        };
        let result = timeout_at(*deadline, reading).await;
        self.reading = None;
        result.map_err(|_| {
            anyhow!("reading the new one, or the files that it names, takes too long")
        })??
    }

    /// Gives a line on the outcome, unless another reload follows. It fails only for want of a thread.
    pub(super) fn finish(
        &mut self,
        candidate: anyhow::Result<Candidate>,
        pipeline: &mut Pipeline,
        sources: &mut Sources,
    ) -> anyhow::Result<Option<String>> {
        let status = match candidate {
            Ok(candidate) => self.apply(candidate, pipeline, sources)?,
            Err(error) => {
                tracing::error!("SIGHUP: keeping the old config: {error:#}");
                "The last reload failed, and the config from before it is running".into()
            }
        };
        if self.is_outdated {
            self.begin(pipeline.has_data_dir());
            return Ok(None);
        }
        Ok(Some(status))
    }

    fn apply(
        &mut self,
        candidate: Candidate,
        pipeline: &mut Pipeline,
        sources: &mut Sources,
    ) -> anyhow::Result<String> {
        let Candidate {
            config,
            plan,
            data_dir,
            held_back,
        } = candidate;
        let mut outlets = pipeline.reload(&config, data_dir)?;
        sources.reload(&config, plan, &mut outlets)?;
        let mut status = "Reloaded".to_owned();
        if !held_back.is_empty() {
            let keys = held_back.join(", ");
            tracing::warn!("these keep their old values until a restart: {keys}");
            status += &format!("; waiting for a restart: {}", keys.escape_debug());
        }
        tracing::info!("SIGHUP: reloaded: {}", changes(&self.running, &config));
        self.running = config;
        Ok(status)
    }
}

impl Candidate {
    fn new(
        mut config: Config,
        first: &Config,
        running: &Config,
        has_data_dir: bool,
    ) -> anyhow::Result<Self> {
        let mut held_back = built_in_changes(first, &config)?;
        if has_data_dir && config.data_dir != running.data_dir {
            config.data_dir.clone_from(&running.data_dir);
            held_back.push("data_dir".into());
        }
        let plan = Plan::of(&config)?;
        for sink in config.sinks.iter().filter(|it| needs_vetting(it, running)) {
            gpuwhy_sinks::vet(sink).with_context(|| format!("sinks.{}", sink.name))?;
        }
        let data_dir = match has_data_dir {
            true => None,
            false => DataDir::lock(&config)?,
        };
        if config.sinks != running.sinks {
            DataDir::report_strays(&config);
        }
        Ok(Self {
            config,
            plan,
            data_dir,
            held_back,
        })
    }
}

/// A port that a running sink has is known to work, and will be free when it is needed.
fn needs_vetting(sink: &Sink, running: &Config) -> bool {
    let port = |sink: &Sink| match &sink.settings {
        SinkSettings::Prometheus(settings) => Some(settings.listen.port()),
        _ => None,
    };
    !running.sinks.iter().any(|old| {
        old.name == sink.name && !must_restart(old, sink)
            || port(sink).is_some() && port(sink) == port(old)
    })
}

/// The keys that differ and are built into the kernel programs, the probes or the threads for stacks.
fn built_in_changes(first: &Config, new: &Config) -> anyhow::Result<Vec<String>> {
    fn traced(config: &Config) -> Vec<&Source> {
        let mut sources = Vec::from_iter(
            config
                .sources
                .iter()
                .filter(|it| it.settings.is_exclusive()),
        );
        sources.sort_by_key(|it| it.settings.type_name());
        sources
    }
    let (before, after) = (traced(first), traced(new));
    let pairs = || before.iter().zip(&after);
    ensure!(
        before.len() == after.len() && pairs().all(|(old, new)| old.is_continued_by(new)),
        "adding, removing or renaming a `cuda`, `scheduler` or `nccl` source takes a restart"
    );
    let mut keys = Vec::new();
    for (old, source) in pairs() {
        let differences = match (&old.settings, &source.settings) {
            (SourceSettings::Cuda(old), SourceSettings::Cuda(new)) => vec![
                ("slow_call", old.slow_call != new.slow_call),
                ("attach", old.attach != new.attach),
                ("uretprobes", old.uretprobes != new.uretprobes),
            ],
            (SourceSettings::Scheduler(old), SourceSettings::Scheduler(new)) => {
                vec![(
                    "page_allocations",
                    old.page_allocations != new.page_allocations,
                )]
            }
            _ => Vec::new(),
        };
        let changed = differences.into_iter().filter(|(_, differs)| *differs);
        keys.extend(changed.map(|(key, _)| format!("sources.{}.{key}", source.name)));
    }
    if !before.is_empty() && first.stacks() != new.stacks() {
        keys.push("whether and how stacks are taken (`symbolize`)".into());
    }
    Ok(keys)
}

/// For the log. It names no value, since some are secrets.
fn changes(old: &Config, new: &Config) -> String {
    fn compare<T: PartialEq>(
        role: &str,
        old: &[T],
        new: &[T],
        name: fn(&T) -> &str,
    ) -> Vec<String> {
        let namesake = |list: &[T], one: &T| list.iter().any(|it| name(it) == name(one));
        let fresh = new.iter().filter(|it| !old.contains(it));
        let fresh = fresh.map(|it| {
            (
                if namesake(old, it) {
                    "changed"
                } else {
                    "added"
                },
                it,
            )
        });
        let gone = old.iter().filter(|it| !namesake(new, it));
        fresh
            .chain(gone.map(|it| ("removed", it)))
            .map(|(verb, it)| format!("{verb} {role}.{}", name(it)))
            .collect()
    }
    let mut all = compare("sources", &old.sources, &new.sources, |it| &it.name);
    all.extend(compare(
        "transforms",
        &old.transforms,
        &new.transforms,
        |it| &it.name,
    ));
    all.extend(compare("sinks", &old.sinks, &new.sinks, |it| &it.name));
    all.extend((old.labels != new.labels).then(|| "changed labels".into()));
    all.extend((old.data_dir != new.data_dir).then(|| "changed data_dir".into()));
    if all.is_empty() {
        return "nothing has changed".into();
    }
    all.join(", ")
}
