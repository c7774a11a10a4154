//! Starts, changes and stops the config's sources.
//!
//! `cuda`, `scheduler` and `nccl` read the same kernel programs, so one tracer thread drives them.

pub(crate) mod annotations;
pub(crate) mod cuda;
mod kafka;
pub(crate) mod nccl;
pub(crate) mod nvml;
pub(crate) mod prober;
mod proc;
mod sampler;
pub(crate) mod scheduler;

use std::collections::HashMap;
use std::future::pending;
use std::io;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use gpuwhy_config::{Annotations, Config, Source, SourceSettings};
use gpuwhy_model::{Body, Internal};

use self::sampler::Task;
use crate::identity::{Identities, Selection};
use crate::meters::Meters;
use crate::pipeline::Outlets;
use crate::stamp::{SiteLabels, Stamper};
use crate::tracer::{self, CudaPids, Loaded, Orders};

/// The sources' settings, with their users looked up.
pub(crate) struct Plan {
    tracer: Option<Orders>,
    /// For each `nvml` source.
    selections: HashMap<String, Selection>,
    /// For each `kafka` source.
    consumers: HashMap<String, kafka::Orders>,
}

impl Plan {
    /// It can block on the user database.
    pub(crate) fn of(config: &Config) -> anyhow::Result<Self> {
        let mut selections = HashMap::<_, Selection>::new();
        let mut consumers = HashMap::new();
        for source in &config.sources {
            if let SourceSettings::Kafka(keys) = &source.settings {
                let orders =
                    kafka::Orders::of(keys).with_context(|| format!("sources.{}", source.name))?;
                consumers.insert(source.name.clone(), orders);
            }
            if let SourceSettings::Nvml(settings) = &source.settings {
                let selection = selections.entry(source.name.clone()).or_default();
                selection.add(&settings.include, &settings.exclude)?;
            }
        }
        Ok(Self {
            tracer: Orders::of(config)?,
            selections,
            consumers,
        })
    }
}

/// Gives a source's thread other settings. The thread ends when this is dropped.
enum Remote {
    Sampler(mpsc::Sender<Task>),
    Kafka(mpsc::Sender<kafka::Orders>),
    Annotations(mpsc::Sender<Annotations>),
}

/// The running sources. Dropping this has them send their last figures and close their outlets.
pub(crate) struct Sources {
    tracer: Option<tracer::Handle>,
    threads: Vec<(Source, Remote)>,
    is_running: bool,
    labels: SiteLabels,
    cuda_pids: CudaPids,
    identities: Identities,
    meters: Meters,
}

/// Sources that have what they need from the kernel, and lack only their outlets.
pub(crate) struct Prepared<'a> {
    config: &'a Config,
    plan: Plan,
    identities: Identities,
    tracer: Option<Loaded>,
}

impl Sources {
    pub(crate) fn prepare(config: &Config) -> anyhow::Result<Prepared<'_>> {
        let (mut plan, identities) = (Plan::of(config)?, Identities::new());
        let load = |orders| Loaded::new(orders, config.stacks(), identities.clone());
        Ok(Prepared {
            tracer: plan.tracer.take().map(load).transpose()?,
            config,
            plan,
            identities,
        })
    }

    /// Changes what differs. The config must have the tracer's sources that it was started with.
    pub(crate) fn reload(
        &mut self,
        config: &Config,
        mut plan: Plan,
        outlets: &mut Outlets,
    ) -> anyhow::Result<()> {
        *self.labels.lock() = config.labels.clone();
        if let Some((tracer, orders)) = self.tracer.as_ref().zip(plan.tracer.take()) {
            tracer.reconfigure(orders);
        }
        let mut old = std::mem::take(&mut self.threads);
        for source in &config.sources {
            let known = old.iter().position(|(it, _)| it.is_continued_by(source));
            let known = known.map(|index| old.swap_remove(index));
            if known.as_ref().is_some_and(|(it, _)| it == source) {
                self.threads.extend(known);
                continue;
            }
            let remote = self.arrange(source, known.map(|it| it.1), &mut plan, outlets);
            let remote = remote.with_context(|| format!("sources.{}", source.name))?;
            self.threads.extend(remote.map(|it| (source.clone(), it)));
        }
        self.is_running = true;
        Ok(())
    }

    /// Starts a source's thread, or changes the `known` one. If that has died, the watchdog and its receivers find out.
    fn arrange(
        &self,
        Source { name, settings }: &Source,
        known: Option<Remote>,
        plan: &mut Plan,
        outlets: &mut Outlets,
    ) -> anyhow::Result<Option<Remote>> {
        let task = self.task(settings, plan.selections.remove(name).unwrap_or_default())?;
        let mut outlet = || outlets.remove(name).unwrap_or_default();
        let remote = match (&known, task, plan.consumers.remove(name), settings) {
            (Some(Remote::Sampler(it)), Some(task), ..) => {
                return Ok(it.send(task).ok().and(known));
            }
            (Some(Remote::Kafka(it)), _, Some(orders), _) => {
                return Ok(it.send(orders).ok().and(known));
            }
            (Some(Remote::Annotations(it)), .., SourceSettings::Annotations(keys)) => {
                return Ok(it.send(keys.clone()).ok().and(known));
            }
            (_, Some(task), ..) => Remote::Sampler(sampler::start(
                settings.type_name(),
                task,
                outlet(),
                self.stamper(),
            )?),
            (_, _, Some(orders), _) => {
                Remote::Kafka(kafka::start(name, orders, outlet(), self.stamper())?)
            }
            (.., SourceSettings::Annotations(keys)) => {
                let (pids, identities) = (self.cuda_pids.clone(), self.identities.clone());
                let server = annotations::Server::new(outlet(), self.stamper(), pids, identities);
                Remote::Annotations(server.start(keys, !self.is_running)?)
            }
            _ => return Ok(None),
        };
        Ok(Some(remote))
    }

    /// `None` for a source that does not take samples.
    fn task(&self, settings: &SourceSettings, selection: Selection) -> io::Result<Option<Task>> {
        let cuda_pids = self.cuda_pids.clone();
        Ok(Some(match settings {
            SourceSettings::Cuda(_)
            | SourceSettings::Scheduler(_)
            | SourceSettings::Nccl(_)
            | SourceSettings::Annotations(_)
            | SourceSettings::Kafka(_) => return Ok(None),
            SourceSettings::Internal(settings) => {
                let meters = self.meters.clone();
                Task {
                    interval: settings.interval,
                    sample: Box::new(move |_| {
                        let components = meters.read();
                        vec![Body::Internal(Internal { components })]
                    }),
                }
            }
            SourceSettings::Proc(settings) => {
                let mut sample = proc::sampler(cuda_pids);
                Task {
                    interval: settings.interval,
                    sample: Box::new(move |now| vec![sample(now)]),
                }
            }
            SourceSettings::Nvml(settings) => {
                let identities = self.identities.clone();
                Task {
                    interval: settings.interval,
                    sample: Box::new(nvml::sampler(settings, selection, cuda_pids, identities)?),
                }
            }
        }))
    }

    fn stamper(&self) -> Stamper {
        Stamper::new(self.labels.clone())
    }

    /// Waits for the tracer to end, which it should not by itself.
    pub(crate) async fn broken(&self) {
        match &self.tracer {
            Some(tracer) => tracer.ended().await,
            None => pending().await,
        }
    }
}

impl Prepared<'_> {
    /// A job on a hung file system must not keep the daemon from starting.
    const READY_LIMIT: Duration = Duration::from_secs(10);

    /// The future ends once the jobs that were already running are being traced.
    pub(crate) fn start(
        self,
        mut outlets: Outlets,
        meters: &Meters,
    ) -> anyhow::Result<(Sources, impl Future<Output = ()> + use<>)> {
        let mut sources = Sources {
            tracer: None,
            threads: Vec::new(),
            is_running: false,
            labels: SiteLabels::default(),
            cuda_pids: CudaPids::default(),
            identities: self.identities,
            meters: meters.clone(),
        };
        sources.reload(self.config, self.plan, &mut outlets)?;
        if let Some(tracer) = self.tracer {
            let mut traced = tracer::Outlets::default();
            for source in &self.config.sources {
                let outlet = outlets.remove(&source.name).unwrap_or_default();
                match source.settings {
                    SourceSettings::Cuda(_) => traced.cuda = outlet,
                    SourceSettings::Scheduler(_) => traced.scheduler = outlet,
                    SourceSettings::Nccl(_) => traced.nccl = outlet,
                    _ => {}
                }
            }
            let cuda_pids = sources.cuda_pids.clone();
            sources.tracer = Some(tracer.start(traced, cuda_pids, meters, sources.stamper())?);
        }
        let ready = sources.tracer.as_ref().map(tracer::Handle::ready);
        let ready = async {
            if let Some(ready) = ready
                && tokio::time::timeout(Self::READY_LIMIT, ready)
                    .await
                    .is_err()
            {
                tracing::warn!(
                    "some running jobs are not traced yet, because reading their libraries is slow"
                );
            }
        };
        Ok((sources, ready))
    }
}
