//! Every component's meter, for the `internal` source and for the log of losses.

use std::collections::HashMap;
use std::sync::Arc;

use gpuwhy_model::{Component, Loss, Lost, Meter, Timestamp};
use parking_lot::Mutex;

struct Entry {
    name: String,
    meter: Meter,
    logged: HashMap<Loss, u64>,
}

#[derive(Clone, Default)]
pub(crate) struct Meters(Arc<Mutex<Vec<Entry>>>);

impl Meters {
    /// A component that a reload brings back under its name goes on counting.
    pub(crate) fn add(&self, name: &str) -> Meter {
        let mut entries = self.0.lock();
        if let Some(known) = entries.iter().find(|entry| entry.name == name) {
            return known.meter.clone();
        }
        let meter = Meter::default();
        entries.push(Entry {
            name: name.to_owned(),
            meter: meter.clone(),
            logged: HashMap::new(),
        });
        meter
    }

    pub(crate) fn read(&self) -> Vec<Component> {
        let now = Timestamp::now();
        self.0
            .lock()
            .iter()
            .map(|entry| entry.meter.read(&entry.name, now))
            .collect()
    }

    pub(crate) fn abandon(&self) {
        self.0.lock().iter().for_each(|entry| entry.meter.abandon());
    }

    /// Logs the losses since the last call, and forgets the components that have ended.
    pub(crate) fn report_losses(&self) {
        self.0.lock().retain_mut(|entry| {
            let has_ended = entry.meter.is_alone();
            entry.report_losses();
            !has_ended
        });
    }
}

impl Entry {
    fn report_losses(&mut self) {
        let name = &self.name;
        for Lost { reason, count } in self.meter.read(name, Timestamp::now()).losses {
            let new = count.saturating_sub(self.logged.insert(reason, count).unwrap_or(0));
            if new > 0 {
                tracing::warn!("{name} lost {new} {} ({count} in all)", describe(reason));
            }
        }
    }
}

/// What follows the number in the log.
fn describe(reason: Loss) -> &'static str {
    match reason {
        Loss::QueueFull => "events, because its queue was full",
        Loss::BufferFull => "records, because its buffer was full",
        Loss::Rejected => "records that its peer refused",
        Loss::Oversized => "records that were too large",
        Loss::Unencodable => "records that it could not put in its peer's format",
        Loss::Corrupt => "records that were damaged on disk",
        Loss::WriteFailed => "records that it could not write",
        Loss::Shutdown => "records that it still held at the end",
        Loss::TableFull => "entries, because a table was full",
        Loss::CallRingFull => "`cuda_call` records, because their ring was full",
        Loss::LifecycleRingFull => "`process_event` records, because their ring was full",
        Loss::ProcessTableFull => "new processes, because the process table was full",
        Loss::ThreadTableFull => "new threads, because the thread table was full",
        Loss::CallerTableFull => "CUDA calls, because the table of calls in flight was full",
        Loss::HistogramTableFull => "CUDA calls, because the histogram table was full",
        Loss::PeerTableFull => "notes on who delayed a thread, because their table was full",
        Loss::StackRingFull => "stacks, because their ring was full",
        Loss::CommunicatorTableFull => "NCCL calls, because the table of communicators was full",
        Loss::CommunicatorRingFull => {
            "creations and ends of communicators, because their ring was full"
        }
        Loss::Malformed => "messages that were malformed",
        Loss::Forbidden => "annotations of processes that were not the sender's",
        Loss::RateLimited => "annotations and connections that were over a limit",
        Loss::SampleRingFull => "on-CPU samples, because their ring was full",
    }
}
