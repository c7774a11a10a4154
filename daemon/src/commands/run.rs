//! `gpuwhy run`

use std::future::pending;
use std::path::Path;
use std::time::Duration;

use anyhow::bail;
use gpuwhy_config::{Config, Delivery, SourceSettings, Symbolize, TransformSettings};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{interval, sleep, timeout};

use crate::capture::{self, Writer};
use crate::meters::Meters;
use crate::pipeline::{Interest, Outlet, Pace, Pipeline, Queue};
use crate::sources::Sources;

const REPORT_LOSSES_EVERY: Duration = Duration::from_secs(10);
/// Network sinks stop by themselves before this. It is for one that is stuck on a file or a pipe.
const DRAIN_LIMIT: Duration = Delivery::LONGEST_DRAIN.saturating_add(Duration::from_millis(300));
const RECORDER_QUEUE_BYTES: usize = 32 << 20;

pub(crate) fn run(
    config_file: Option<&Path>,
    duration: Option<Duration>,
    record: Option<&Path>,
) -> anyhow::Result<()> {
    let config = super::config_or_default(config_file)?;
    let (runtime, meters) = (super::runtime()?, Meters::default());
    let result = runtime.block_on(serve(&config, duration, record, &meters));
    meters.report_losses();
    // Lets links close side by side, where the kernel would close them in turn.
    runtime.shutdown_timeout(Duration::from_millis(500));
    result
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    async fn stop(&mut self, on_hangup: impl Fn()) {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return,
                _ = self.interrupt.recv() => return,
                _ = self.hangup.recv() => on_hangup(),
            }
        }
    }
}

async fn serve(
    config: &Config,
    duration: Option<Duration>,
    record: Option<&Path>,
    meters: &Meters,
) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    // Before any file is made or emptied, so that a run without privileges leaves none.
    let prepared = Sources::prepare(config, stack_settings(config))?;
    let (mut pipeline, mut outlets) = Pipeline::start(config, Pace::Live, meters)?;
    if let Some(path) = record {
        start_recorder(path, config, &mut outlets, &mut pipeline, meters)?;
    }
    let (sources, ready) = prepared.start(outlets, meters)?;

    let work = async {
        ready.await;
        tracing::info!("gpuwhy {} is running", env!("CARGO_PKG_VERSION"));
        notify(NotifyState::Ready);
        match duration {
            Some(duration) => sleep(duration).await,
            None => pending().await,
        }
    };
    let report_losses = async {
        let mut timer = interval(REPORT_LOSSES_EVERY);
        loop {
            timer.tick().await;
            meters.report_losses();
        }
    };
    let reopen = pipeline.reopener();
    let on_hangup = || {
        reopen();
        tracing::info!("SIGHUP: reopening files; a new config takes a restart");
    };
    let broken = tokio::select! {
        () = work => false,
        () = signals.stop(on_hangup) => false,
        () = pipeline.broken() => true,
        () = sources.broken() => true,
        never = report_losses => never,
    };

    notify(NotifyState::Stopping);
    drop(sources);
    let drained = tokio::select! {
        result = timeout(DRAIN_LIMIT, pipeline.drained()) => result.is_ok(),
        () = signals.stop(on_hangup) => false,
    };
    if !drained {
        meters.abandon();
    }
    if broken {
        bail!("a component stopped by itself, which is a bug: please report it with the log above");
    }
    Ok(())
}

/// Stacks are taken only if a transform names them, and the first such has the say in how.
fn stack_settings(config: &Config) -> Option<&Symbolize> {
    config.transforms.iter().find_map(|it| match &it.settings {
        TransformSettings::Symbolize(settings) => Some(settings),
        _ => None,
    })
}

fn start_recorder(
    path: &Path,
    config: &Config,
    outlets: &mut [Outlet],
    pipeline: &mut Pipeline,
    meters: &Meters,
) -> anyhow::Result<()> {
    let sources = config.sources.iter().map(|it| capture::Source {
        name: it.name.clone(),
        type_name: it.settings.type_name().into(),
    });
    let writer = Writer::create(path, sources.collect())?;
    let meter = meters.add("capture");
    let queue = Queue::new(
        RECORDER_QUEUE_BYTES,
        Pace::Live,
        Interest::everything(),
        meter.clone(),
    );
    for (outlet, source) in outlets.iter_mut().zip(&config.sources) {
        // A capture holds named frames, since the files that name them will be gone.
        match (&source.settings, stack_settings(config)) {
            (SourceSettings::Cuda(_), Some(settings)) => {
                let mut named = Outlet::new(meters.add("capture.stacks"));
                named.connect(&queue);
                let settings = TransformSettings::Symbolize(settings.clone());
                outlet.connect(&pipeline.start_transform(&settings, named, Pace::Live));
            }
            _ => outlet.connect(&queue),
        }
    }
    pipeline.spawn_thread("recorder", move |runtime| {
        writer.run(&queue, &meter, runtime)
    })
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot write to NOTIFY_SOCKET: {error}");
    }
}
