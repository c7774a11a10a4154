//! librdkafka's producer, and the thread that gathers its reports.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig,
};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::censor::Censor;
use super::settings::Settings;

/// Numbers the messages in the order in which they were handed over.
pub(super) type Ticket = usize;
/// What became of a message.
pub(super) type Report = (Ticket, Result<(), Code>);

pub(super) struct Producer(Arc<BaseProducer<Inbox>>);

impl Producer {
    /// It connects in the background.
    pub(super) fn start(settings: &Settings) -> Result<Self, String> {
        let inbox = Inbox {
            censor: settings.censor.clone(),
            state: Mutex::default(),
            news: Notify::new(),
        };
        let producer: Arc<BaseProducer<Inbox>> = Arc::new(settings.create(inbox)?);
        let polled = Arc::clone(&producer);
        // The thread is the last owner, since destroying a producer waits for its name lookups.
        std::thread::Builder::new()
            .name("kafka-reports".to_owned())
            .spawn(move || {
                while Arc::strong_count(&polled) > 1 {
                    polled.poll(Duration::from_secs(1));
                }
            })
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(Self(producer))
    }

    /// On `Ok`, a [`Report`] will follow.
    pub(super) fn produce(&self, record: BaseRecord<'_, [u8], [u8], Ticket>) -> Result<(), Code> {
        self.0.send(record).map_err(|(error, _)| code(&error))
    }

    /// The reports so far, once there are `count` or it is `deadline`; sooner if no broker is up.
    pub(super) async fn reports(&self, count: usize, deadline: Instant) -> Vec<Report> {
        /// Only a delivery shows that the brokers are back, so it must get a chance.
        const WHEN_CUT_OFF: Duration = Duration::from_millis(500);
        let inbox = self.0.context();
        inbox.state.lock().awaited = count;
        let is_whole = |state: &State| state.reports.len() >= count;
        inbox
            .wait(deadline, |state| is_whole(state) || state.is_cut_off)
            .await;
        inbox
            .wait(deadline.min(Instant::now() + WHEN_CUT_OFF), is_whole)
            .await;
        std::mem::take(&mut inbox.state.lock().reports)
    }

    /// Asks for all, since asking for one can create it. Blocks.
    pub(super) fn topics(&self, timeout: Duration) -> Result<Vec<String>, String> {
        let metadata = self.0.client().fetch_metadata(None, timeout);
        let metadata =
            metadata.map_err(|error| self.trouble().unwrap_or(code(&error).to_string()))?;
        Ok(metadata
            .topics()
            .iter()
            .map(|it| it.name().into())
            .collect())
    }

    /// The last thing that went wrong with a connection, if nothing was delivered since.
    pub(super) fn trouble(&self) -> Option<String> {
        self.0.context().state.lock().trouble.clone()
    }

    /// Why it will never send again, if so.
    pub(super) fn fatal_error(&self) -> Option<String> {
        let (_, reason) = self.0.client().fatal_error()?;
        Some(self.0.context().censor.clean(&reason))
    }
}

/// What it still holds has been counted as lost or handed to another producer, so it must not go out.
impl Drop for Producer {
    fn drop(&mut self) {
        self.0
            .purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}

fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

struct Inbox {
    censor: Censor,
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    reports: Vec<Report>,
    /// The sink is woken once for this many reports, not for each.
    awaited: usize,
    /// No broker was up at some time since the last delivery.
    is_cut_off: bool,
    trouble: Option<String>,
}

impl Inbox {
    async fn wait(&self, deadline: Instant, until: impl Fn(&State) -> bool) {
        while !until(&self.state.lock()) {
            if timeout_at(deadline, self.news.notified()).await.is_err() {
                return;
            }
        }
    }

    /// Leaves out `(after 3ms in state CONNECT)`, which would make each attempt look like a new reason.
    fn note_trouble(&self, text: &str) {
        let text = self.censor.clean(text);
        let (reason, _) = text.rsplit_once(" (after ").unwrap_or((&text, ""));
        self.state.lock().trouble = Some(reason.to_owned());
    }
}

/// librdkafka speaks of every attempt to connect. The delivery layer logs the last, at its own pace.
impl ClientContext for Inbox {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility}: {}", self.censor.clean(message));
        // A connection that the broker closes is logged, but is no error.
        if facility == "FAIL" && !matches!(level, RDKafkaLogLevel::Debug) {
            self.note_trouble(
                message
                    .split_once("]: ")
                    .map_or(message, |(_thread, it)| it),
            );
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let code = code(&error);
        // This one only sums up the errors before it, which say why.
        if code != Code::AllBrokersDown || self.state.lock().trouble.is_none() {
            self.note_trouble(reason);
        }
        if matches!(code, Code::AllBrokersDown | Code::Fatal) {
            self.state.lock().is_cut_off = true;
            self.news.notify_one();
        }
    }
}

impl ProducerContext for Inbox {
    type DeliveryOpaque = Ticket;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Ticket) {
        let result = result.as_ref().map(drop).map_err(|(error, _)| code(error));
        let mut state = self.state.lock();
        if result.is_ok() {
            state.trouble = None;
            state.is_cut_off = false;
        }
        state.reports.push((ticket, result));
        if state.reports.len() == state.awaited {
            self.news.notify_one();
        }
    }
}
