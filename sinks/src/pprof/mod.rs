//! Sink `pprof`: a file for each `profile` record.

mod encode;
mod folder;

use std::sync::Arc;

use gpuwhy_config::Pprof;
use gpuwhy_model::{Body, Event, Profile};

pub use self::encode::PprofFile;
use self::folder::Folder;
use crate::{Error, Measure, Sink};

pub(crate) fn open(settings: &Pprof) -> Result<Box<dyn Sink>, Error> {
    Ok(Box::new(PprofSink(Folder::open(settings)?)))
}

struct PprofSink(Folder);

impl Sink for PprofSink {
    fn write(&mut self, events: &[Arc<Event>]) -> Result<(), Error> {
        for (index, event) in events.iter().enumerate() {
            if let Body::Profile(profile) = &event.body {
                let measure = Measure::of(profile.measure, profile.api, profile.memory);
                let mut file = PprofFile::new(measure, event.time, profile.interval);
                file.add(&event.host, &profile.process, &profile.samples);
                let written = self.0.add(&stem(event, profile), |out| file.write(out));
                written.map_err(|error| error.losing(events.len() - index))?;
            }
        }
        Ok(())
    }
}

/// It sorts by time, and holds nothing that a job chose.
fn stem(event: &Event, profile: &Profile) -> String {
    format!(
        "{}-{}-{}-{}-{}-{:08x}",
        event.time.strftime("%Y%m%dT%H%M%S%.3fZ"),
        profile.process.pid,
        profile.api,
        profile.memory,
        profile.measure,
        event.id.0 as u32
    )
}
