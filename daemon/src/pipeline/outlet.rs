//! A component's output, and the queues that it fills.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuwhy_model::{Batch, Memo, Meter, Mono};
use parking_lot::Mutex;

use super::queue::{Pace, Queue};

const END: Batch = Batch {
    watermark: Mono::MAX,
    events: Vec::new(),
};

/// By job: what transforms leave for a source that shares its jobs with other daemons, and whether it is
/// of an open incident.
pub(crate) type Memos = Arc<Mutex<BTreeMap<Arc<str>, (Memo, bool)>>>;

#[derive(Default)]
struct Wiring {
    /// Each with the index that this input has there.
    receivers: Vec<(Arc<Queue>, usize)>,
    reached: Mono,
}

/// The pipeline's hold on an outlet, by which it can change the receivers of a running component.
#[derive(Clone, Default)]
pub(super) struct Port(Arc<Mutex<Wiring>>);

impl PartialEq for Port {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Port {
    /// Makes this the queue's next input.
    pub(super) fn connect(&self, queue: &Arc<Queue>) {
        let input = queue.add_input();
        self.0.lock().receivers.push((queue.clone(), input));
    }

    /// To the queue, this input has ended.
    pub(super) fn disconnect(&self, queue: &Arc<Queue>) {
        let receivers = &mut self.0.lock().receivers;
        for (queue, input) in receivers.extract_if(.., |(it, _)| Arc::ptr_eq(it, queue)) {
            queue.push(input, &END);
        }
    }

    /// The time up to which the component has sent everything.
    pub(super) fn reached(&self) -> Mono {
        self.0.lock().reached
    }
}

/// Dropping it tells the receivers that no more will come.
#[derive(Default)]
pub(crate) struct Outlet {
    pub(super) port: Port,
    meter: Meter,
    memos: Memos,
}

impl Outlet {
    pub(crate) fn new(meter: Meter) -> Self {
        let wiring = Wiring {
            receivers: Vec::new(),
            reached: crate::stamp::now(),
        };
        Self {
            port: Port(Arc::new(wiring.into())),
            meter,
            memos: Memos::default(),
        }
    }

    pub(super) fn sharing(mut self, memos: &Memos) -> Self {
        self.memos = memos.clone();
        self
    }

    pub(crate) fn memos(&self) -> &Memos {
        &self.memos
    }

    /// Whether a receiver's queue is over half full.
    pub(crate) fn is_crowded(&self) -> bool {
        self.port
            .0
            .lock()
            .receivers
            .iter()
            .any(|(queue, _)| queue.is_half_full())
    }

    pub(crate) fn meter(&self) -> &Meter {
        &self.meter
    }

    /// Makes this the queue's next input.
    pub(crate) fn connect(&self, queue: &Arc<Queue>) {
        self.port.connect(queue);
    }

    /// Never blocks.
    pub(crate) fn send(&self, batch: &Batch) {
        self.meter.pass_on(batch.events.len());
        let mut wiring = self.port.0.lock();
        wiring.reached = wiring.reached.max(batch.watermark);
        for (queue, input) in &wiring.receivers {
            queue.push(*input, batch);
        }
    }

    /// In a replay, first waits until every receiver has room.
    pub(crate) async fn send_paced(&self, batch: &Batch) {
        let paced: Vec<_> = {
            let wiring = self.port.0.lock();
            let queues = wiring.receivers.iter().map(|(queue, _)| queue);
            queues
                .filter(|it| it.pace == Pace::Replay)
                .cloned()
                .collect()
        };
        for queue in paced {
            queue.room().await;
        }
        self.send(batch);
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.send(&END);
    }
}
