//! `gpuwhy replay`

use std::io::BufRead;
use std::path::Path;

use anyhow::ensure;
use gpuwhy_config::{Config, Source};
use tokio::runtime::Handle;

use crate::capture::{self, Reader};
use crate::meters::Meters;
use crate::pipeline::{Pace, Pipeline};

pub(crate) fn replay(capture: &Path, config_file: Option<&Path>) -> anyhow::Result<()> {
    let config = super::config_or_default(config_file)?;
    let reader = Reader::open(capture)?;
    for source in &config.sources {
        let type_name = source.settings.type_name();
        // Few jobs have anything for these.
        let is_optional = matches!(type_name, "nccl" | "annotations");
        if !is_optional && recorded_as(source, reader.sources()).is_none() {
            let name = &source.name;
            tracing::warn!("the capture has no `{type_name}` source to feed sources.{name}");
        }
    }
    feed(reader, &config)
}

/// Runs a capture through a pipeline, to its end.
pub(crate) fn feed(
    mut reader: Reader<impl BufRead + Send + 'static>,
    config: &Config,
) -> anyhow::Result<()> {
    let meters = Meters::default();
    super::runtime()?.block_on(async {
        let (mut pipeline, mut outlets) = Pipeline::start(config, Pace::Replay, &meters)?;
        let mut fed = Vec::new();
        for source in &config.sources {
            let outlet = outlets.remove(&source.name).unwrap_or_default();
            fed.extend(recorded_as(source, reader.sources()).map(|index| (index, outlet)));
        }
        // Reading has a thread of its own, since a capture may come slowly, through a pipe.
        let runtime = Handle::current();
        let feeding = tokio::task::spawn_blocking(move || {
            while let Some((index, batch)) = reader.next()? {
                for (_, outlet) in fed.iter().filter(|(wanted, _)| *wanted == index) {
                    runtime.block_on(outlet.send_paced(&batch));
                }
            }
            anyhow::Ok(reader.warnings())
        });
        let complete = pipeline.drained().await;
        for warning in feeding.await?? {
            tracing::warn!("{warning}");
        }
        meters.report_losses();
        ensure!(complete, "not every record was written or delivered");
        Ok(())
    })
}

/// The recorded source of the same type, and of the same name if there is a choice.
fn recorded_as(source: &Source, recorded: &[capture::Source]) -> Option<usize> {
    let same_type = recorded
        .iter()
        .enumerate()
        .filter(|(_, it)| it.type_name == source.settings.type_name());
    same_type
        .min_by_key(|(_, it)| it.name != source.name)
        .map(|(index, _)| index)
}
