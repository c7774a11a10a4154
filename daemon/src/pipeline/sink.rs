//! A sink's thread. It outlives a change of settings, and so does the queue in front of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gpuwhy_config::Sink;
use gpuwhy_model::Meter;
use gpuwhy_sinks::{Context, DataDir, Ending, Inbox, Mail, OpenError};
use parking_lot::Mutex;

use super::{Interest, Pace, QUEUE_BYTES, Queue};

/// Held by whichever thread has a sink's name, and with it that sink's disk buffer.
pub(super) type Turn = Arc<Mutex<()>>;

/// What the pipeline and the thread share.
pub(super) struct Station {
    pub queue: Arc<Queue>,
    meter: Meter,
    reopen: AtomicBool,
    /// The settings to run with next.
    next: Mutex<Option<(Sink, Option<Arc<DataDir>>)>>,
}

fn queue_of(sink: &Sink) -> (usize, Interest) {
    let bytes = if sink.settings.is_network() {
        QUEUE_BYTES
    } else {
        sink.buffer.max_size as usize
    };
    let sink = sink.clone();
    let interest = Interest {
        events: Box::new(move |event| sink.accepts(event)),
        watermarks: false,
    };
    (bytes, interest)
}

/// Whether the change reaches further than the queue.
pub(crate) fn must_restart(old: &Sink, new: &Sink) -> bool {
    old.settings != new.settings
        || new.settings.is_network() && (old.buffer != new.buffer || old.delivery != new.delivery)
}

impl Station {
    const RETRY_EVERY: Duration = Duration::from_millis(200);
    /// Until then, a sink that is leaving may still have its port.
    const QUIET_FOR: Duration = Duration::from_secs(1);

    pub(super) fn new(
        sink: &Sink,
        data_dir: Option<Arc<DataDir>>,
        pace: Pace,
        meter: Meter,
    ) -> Arc<Self> {
        let (bytes, interest) = queue_of(sink);
        Arc::new(Self {
            queue: Queue::new(bytes, pace, interest, meter.clone()),
            meter,
            reopen: AtomicBool::new(false),
            next: Some((sink.clone(), data_dir)).into(),
        })
    }

    pub(super) fn change(&self, old: &Sink, new: &Sink, data_dir: Option<Arc<DataDir>>) {
        let (bytes, interest) = queue_of(new);
        self.queue.redefine(bytes, interest);
        if must_restart(old, new) {
            *self.next.lock() = Some((new.clone(), data_dir));
            self.queue.wake();
        }
    }

    pub(super) fn ask_to_reopen(&self) {
        self.reopen.store(true, Ordering::Relaxed);
        self.queue.wake();
    }

    /// Runs until the queue closes, and says whether every record was passed on. `first` hears how the
    /// first opening went, and a failure then ends it. Any other opening is tried until it works.
    pub(super) fn run(&self, turn: &Turn, mut first: Option<mpsc::Sender<Opening>>) -> bool {
        let _turn = turn.lock();
        let (mut failing_since, mut complaint) = (None, None);
        while let Some((sink, data_dir)) = self.take_next() {
            let context = Context {
                name: format!("sinks.{}", sink.name),
                meter: self.meter.clone(),
                data_dir,
                may_wait: self.queue.pace == Pace::Replay,
            };
            let opened = || {
                failing_since = None;
                if complaint.take().is_some() {
                    tracing::info!("{} has started", context.name);
                }
                if let Some(first) = first.take() {
                    let _ = first.send(Ok(()));
                }
            };
            let error = match gpuwhy_sinks::run(&sink, &context, self, opened) {
                Ok(Ending::Done(is_complete)) => return is_complete,
                Ok(Ending::HandedOver(events)) => {
                    self.queue.put_back(events);
                    continue;
                }
                Err(error) => error,
            };
            if let Some(first) = first {
                let _ = first.send(Err(error));
                return false;
            }
            let (is_closed, text) = (self.queue.is_closed(), error.to_string());
            let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            if failing_for >= Self::QUIET_FOR {
                if complaint.replace(text.clone()).as_ref() != Some(&text) {
                    tracing::error!(
                        "{} cannot start, and will keep trying: {text}",
                        context.name
                    );
                }
                if is_closed {
                    self.queue.abandon();
                    return false;
                }
            }
            self.next.lock().get_or_insert((sink, context.data_dir));
            std::thread::sleep(Self::RETRY_EVERY);
        }
        false
    }

    fn take_next(&self) -> Option<(Sink, Option<Arc<DataDir>>)> {
        self.next.lock().take()
    }
}

pub(super) type Opening = Result<(), OpenError>;

impl Inbox for &Station {
    async fn receive(&self) -> Mail {
        let delivery = self.queue.receive().await;
        Mail {
            last: delivery.is_last(),
            reopen: self.reopen.swap(false, Ordering::Relaxed),
            hand_over: self.next.lock().is_some(),
            events: delivery.events.into_iter().map(|(_, it)| it).collect(),
        }
    }
}
