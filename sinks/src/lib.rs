//! Where gpuwhy's records go. Each sink is a folder; what they share is beside them.
//!
//! A sink that writes locally is a [`Sink`]. One that sends over the network is a transport of
//! the `delivery` layer.

mod check;
mod console;
mod delivery;
mod direct;
mod error;
mod file;
mod http;
mod json;
mod kafka;
mod lines;
mod metrics;
mod otlp;
mod pprof;
mod profile;
mod prometheus;
mod redact;
#[cfg(test)]
mod samples;
mod socket;
mod store;
mod top;
mod webhook;

use std::sync::Arc;

pub use check::{Reach, reach, vet};
pub use console::{Layout, Palette, Style, who};
pub use delivery::DataDir;
pub use error::{Error, OpenError};
use gpuwhy_config::SinkSettings;
use gpuwhy_model::{Event, Meter};
pub use json::write_json;
pub use kafka::{Censor, Settings as KafkaSettings};
pub use pprof::PprofFile;
pub use profile::Measure;
pub use socket::SocketFile;

/// A local destination for records. It may block.
pub trait Sink: Send {
    /// On `Ok`, every record has reached the operating system. On `Err`, the last
    /// [`Error::unwritten`] have not, and the sink can still be used.
    fn write(&mut self, events: &[Arc<Event>]) -> Result<(), Error>;

    /// On SIGHUP: lets go of a file that may have been moved away.
    fn reopen(&mut self) {}
}

/// Where a sink's records come from.
pub trait Inbox {
    /// Waits for news. Nothing is lost if the future is dropped.
    fn receive(&self) -> impl Future<Output = Mail>;
}

#[derive(Default)]
pub struct Mail {
    pub events: Vec<Arc<Event>>,
    /// Whether there has been a SIGHUP.
    pub reopen: bool,
    /// Whether this is the end.
    pub last: bool,
    /// Whether a sink with other settings is waiting to take this one's place. `last` overrules it.
    pub hand_over: bool,
}

/// How a sink's run ended.
pub enum Ending {
    /// With its inbox. It says whether every record was passed on.
    Done(bool),
    /// With the records that its successor must take, oldest first. Those on a disk stay there.
    HandedOver(Vec<Arc<Event>>),
}

impl Ending {
    pub fn is_complete(&self) -> bool {
        matches!(self, Self::Done(true))
    }
}

/// What a sink has from the daemon.
pub struct Context {
    /// For the log, such as `sinks.bus`.
    pub name: String,
    pub meter: Meter,
    /// Without it, a disk buffer is kept in memory.
    pub data_dir: Option<Arc<DataDir>>,
    /// Whether its senders can wait, as in a replay. It then drops records only while its peer fails.
    pub may_wait: bool,
}

/// Runs a sink on the calling thread until its inbox ends or has it hand over.
/// `opened` is called once it has started, which waits for no peer or reader.
pub fn run(
    config: &gpuwhy_config::Sink,
    context: &Context,
    inbox: impl Inbox,
    opened: impl FnOnce(),
) -> Result<Ending, OpenError> {
    on_own_runtime(async {
        let sink = match &config.settings {
            SinkSettings::Kafka(settings) => {
                return delivery::run(kafka::open(settings)?, config, context, inbox, opened).await;
            }
            SinkSettings::Otlp(settings) => {
                return delivery::run(otlp::open(settings)?, config, context, inbox, opened).await;
            }
            SinkSettings::Webhook(settings) => {
                return delivery::run(webhook::open(settings)?, config, context, inbox, opened)
                    .await;
            }
            SinkSettings::Store(it) => return store::run(it, context, inbox, opened).await,
            SinkSettings::Top(it) => return Ok(top::run(it, context, inbox, opened).await),
            SinkSettings::File(settings) => file::open(settings)?,
            SinkSettings::Console(settings) => console::open(settings)?,
            SinkSettings::Pprof(settings) => pprof::open(settings)?,
            SinkSettings::Prometheus(settings) => prometheus::open(settings)?,
        };
        opened();
        Ok(direct::drive(sink, context, inbox).await)
    })
}

fn on_own_runtime<T>(work: impl Future<Output = Result<T, OpenError>>) -> Result<T, OpenError> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(OpenError::new)?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the daemon's exit.
    runtime.shutdown_background();
    outcome
}
