//! `--record`: one more receiver of the sources that the daemon starts with.

use std::path::Path;

use gpuwhy_config::{Config, SourceSettings, TransformSettings};

use crate::capture::{self, Writer};
use crate::meters::Meters;
use crate::pipeline::{Interest, Outlet, Outlets, Pace, Pipeline, Queue};

const QUEUE_BYTES: usize = 32 << 20;

pub(super) fn start(
    path: &Path,
    config: &Config,
    outlets: &Outlets,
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
        QUEUE_BYTES,
        Pace::Live,
        Interest::everything(),
        meter.clone(),
    );
    for source in &config.sources {
        let outlet = &outlets[&source.name];
        // A capture holds named frames, since the files that name them will be gone.
        match (&source.settings, config.stacks()) {
            (SourceSettings::Cuda(_), Some(settings)) => {
                let named = Outlet::new(meters.add("capture.stacks"));
                named.connect(&queue);
                let settings = TransformSettings::Symbolize(settings.clone());
                outlet.connect(&pipeline.add_transform(&settings, named));
            }
            _ => outlet.connect(&queue),
        }
    }
    Ok(pipeline.add_thread("recorder", move |runtime| {
        writer.run(&queue, &meter, runtime)
    })?)
}
