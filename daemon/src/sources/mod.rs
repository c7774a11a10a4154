//! Starts and stops the config's sources.
//!
//! `cuda` and `scheduler` read the same kernel programs, so one tracer thread drives both.

pub(crate) mod cuda;
mod nvml;
mod proc;
mod sampler;
pub(crate) mod scheduler;

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use gpuwhy_config::{Config, SourceSettings, Symbolize};
use gpuwhy_model::{Body, Internal, Mono};

use crate::identity::Identities;
use crate::meters::Meters;
use crate::pipeline::Outlet;
use crate::stamp::Stamper;
use crate::tracer::{self, CudaPids, Loaded};

type Sample = Box<dyn FnMut(Mono) -> Vec<Body> + Send>;

/// The running sources. Dropping this has them send their last figures and close their outlets.
pub(crate) struct Sources {
    tracer: Option<tracer::Handle>,
    _samplers: Vec<mpsc::Sender<()>>,
}

/// Sources that have what they need from the kernel, and lack only their outlets.
pub(crate) struct Prepared<'a> {
    config: &'a Config,
    identities: Identities,
    tracer: Option<Loaded>,
}

impl Sources {
    pub(crate) fn prepare<'a>(
        config: &'a Config,
        stacks: Option<&Symbolize>,
    ) -> anyhow::Result<Prepared<'a>> {
        let (mut cuda, mut scheduler) = (None, None);
        for source in &config.sources {
            match &source.settings {
                SourceSettings::Cuda(settings) => cuda = Some(settings),
                SourceSettings::Scheduler(settings) => scheduler = Some(settings),
                SourceSettings::Proc(_) | SourceSettings::Nvml(_) | SourceSettings::Internal(_) => {
                }
            }
        }
        let identities = Identities::new();
        let tracer = (cuda.is_some() || scheduler.is_some())
            .then(|| Loaded::new(cuda, scheduler, stacks, identities.clone()))
            .transpose()?;
        Ok(Prepared {
            config,
            identities,
            tracer,
        })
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
        outlets: Vec<Outlet>,
        meters: &Meters,
    ) -> anyhow::Result<(Sources, impl Future<Output = ()> + use<>)> {
        let (cuda_pids, mut traced, mut samplers) =
            (CudaPids::default(), tracer::Outlets::default(), Vec::new());
        let stamper = || Stamper::new(self.config.labels.clone());
        for (source, outlet) in self.config.sources.iter().zip(outlets) {
            let (interval, sample): (_, Sample) = match &source.settings {
                SourceSettings::Cuda(_) => {
                    traced.cuda = outlet;
                    continue;
                }
                SourceSettings::Scheduler(_) => {
                    traced.scheduler = outlet;
                    continue;
                }
                SourceSettings::Internal(settings) => {
                    let meters = meters.clone();
                    let sample = move |_| {
                        vec![Body::Internal(Internal {
                            components: meters.read(),
                        })]
                    };
                    (settings.interval, Box::new(sample))
                }
                SourceSettings::Proc(settings) => {
                    let mut sample = proc::sampler(cuda_pids.clone());
                    (settings.interval, Box::new(move |now| vec![sample(now)]))
                }
                SourceSettings::Nvml(settings) => {
                    let sample =
                        nvml::sampler(settings, cuda_pids.clone(), self.identities.clone())?;
                    (settings.interval, Box::new(sample))
                }
            };
            let name = source.settings.type_name();
            samplers.push(sampler::start(name, interval, outlet, stamper(), sample)?);
        }
        let tracer = self
            .tracer
            .map(|tracer| tracer.start(traced, cuda_pids, meters, stamper()))
            .transpose()?;
        let ready = tracer.as_ref().map(tracer::Handle::ready);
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
        Ok((
            Sources {
                tracer,
                _samplers: samplers,
            },
            ready,
        ))
    }
}
