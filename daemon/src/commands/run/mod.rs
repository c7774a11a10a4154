//! `gpuwhy run`

mod recorder;
mod reload;
mod systemd;

use std::future::pending;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use gpuwhy_config::{Config, Delivery};
use tokio::time::{Instant, interval, sleep_until, timeout_at};

use self::reload::Reloader;
use self::systemd::{Notice, Notifier, Watchdog};
use crate::logging;
use crate::meters::Meters;
use crate::pipeline::{Pace, Pipeline};
use crate::signals::{Request, Signals};
use crate::sources::Sources;

const REPORT_LOSSES_EVERY: Duration = Duration::from_secs(10);
/// Network sinks stop by themselves before this. It is for one that is stuck on a file or a pipe.
const DRAIN_LIMIT: Duration = Delivery::LONGEST_DRAIN.saturating_add(Duration::from_millis(300));

pub(crate) fn run(
    config_file: Option<&Path>,
    duration: Option<Duration>,
    record: Option<&Path>,
) -> anyhow::Result<()> {
    let config = super::config_or_default(config_file)?.serving_top();
    let (runtime, meters) = (super::runtime()?, Meters::default());
    let result = runtime.block_on(serve(&config, config_file, duration, record, &meters));
    meters.report_losses();
    logging::report_left_out();
    // Lets links close side by side, where the kernel would close them in turn.
    runtime.shutdown_timeout(Duration::from_millis(500));
    result
}

async fn serve(
    config: &Config,
    config_file: Option<&Path>,
    duration: Option<Duration>,
    record: Option<&Path>,
    meters: &Meters,
) -> anyhow::Result<()> {
    let (mut signals, notifier) = (Signals::listen()?, Notifier::start()?);
    // Before any file is made or emptied, so that a run without privileges leaves none.
    let prepared = Sources::prepare(config)?;
    let (mut pipeline, outlets) = Pipeline::start(config, Pace::Live, meters)?;
    if let Some(path) = record {
        recorder::start(path, config, &outlets, &mut pipeline, meters)?;
    }
    let (mut sources, ready) = prepared.start(outlets, meters)?;

    let (mut ready, mut is_ready, mut end) = (pin!(ready), false, None);
    let (mut reloader, mut watchdog) = (Reloader::new(config_file, config), Watchdog::new());
    let mut reports = interval(REPORT_LOSSES_EVERY);
    let failure = loop {
        tokio::select! {
            () = &mut ready, if !is_ready => {
                tracing::info!("gpuwhy {} is running", env!("CARGO_PKG_VERSION"));
                notifier.send(Notice::Ready);
                (is_ready, end) = (true, duration.map(|it| Instant::now() + it));
            }
            () = until(end) => break None,
            request = signals.next() => match request {
                Request::Stop => break None,
                Request::Reload => {
                    pipeline.reopen_files();
                    reloader.begin(pipeline.has_data_dir());
                    if is_ready {
                        notifier.send(Notice::Reloading);
                    }
                }
            },
            candidate = reloader.read() => {
                match reloader.finish(candidate, &mut pipeline, &mut sources) {
                    Ok(Some(status)) if is_ready => notifier.send(Notice::Reloaded(status)),
                    Ok(_) => {}
                    Err(error) => break Some(error.context("cannot finish the reload")),
                }
            }
            () = watchdog.due() => watchdog.check(&pipeline, &notifier),
            _ = reports.tick() => {
                meters.report_losses();
                logging::report_left_out();
            }
            () = pipeline.broken() => break Some(bug()),
            () = sources.broken() => break Some(bug()),
        }
    };

    notifier.send(Notice::Stopping);
    drop(sources);
    if !drain(&mut pipeline, &mut signals).await {
        meters.abandon();
    }
    notifier.flush();
    failure.map_or(Ok(()), Err)
}

fn bug() -> anyhow::Error {
    anyhow::anyhow!(
        "a component stopped by itself, which is a bug: please report it with the log above"
    )
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

/// Says whether all ended in time, and before a second signal.
async fn drain(pipeline: &mut Pipeline, signals: &mut Signals) -> bool {
    let limit = Instant::now() + DRAIN_LIMIT;
    loop {
        tokio::select! {
            result = timeout_at(limit, pipeline.drained()) => return result.is_ok(),
            request = signals.next() => match request {
                Request::Stop => return false,
                Request::Reload => pipeline.reopen_files(),
            },
        }
    }
}
