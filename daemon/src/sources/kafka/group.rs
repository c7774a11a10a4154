//! This daemon's part in its consumer group: what it does when partitions come and go, and its commits.

use std::time::{Duration, Instant};

use gpuwhy_model::Handover;
use gpuwhy_sinks::Censor;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::offsets::Offsets;
use crate::pipeline::Memos;
use crate::stamp;

pub(super) struct Group {
    /// For the log, such as `sources.fleet`.
    pub name: String,
    pub topic: String,
    pub timeout: Duration,
    pub censor: Censor,
    pub memos: Memos,
    pub offsets: Mutex<Offsets>,
    /// For the transforms, in order.
    pub handovers: Mutex<Vec<Handover>>,
    pub complained: Mutex<Option<Instant>>,
}

impl Group {
    const PROCESSING: Duration = Duration::from_secs(1);
    const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(30);

    pub(super) fn complain(&self, text: &str) {
        let mut last = self.complained.lock();
        if last.is_none_or(|it| it.elapsed() >= Self::BETWEEN_COMPLAINTS) {
            *last = Some(Instant::now());
            tracing::warn!(
                "{}, which keeps trying: {}",
                self.name,
                self.censor.clean(text)
            );
        }
    }

    pub(super) fn await_processing(&self) {
        let began = Instant::now();
        while !self.offsets.lock().settle() && began.elapsed() < Self::PROCESSING {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// It does not wait for the broker. librdkafka does, before it gives a partition up.
    pub(super) fn commit(&self, consumer: &BaseConsumer<Self>) {
        let due = {
            let mut offsets = self.offsets.lock();
            offsets.settle();
            offsets.due(&self.memos.lock(), stamp::now())
        };
        let mut list = TopicPartitionList::new();
        for (partition, offset, metadata) in due {
            let mut entry = list.add_partition(&self.topic, partition);
            entry.set_metadata(metadata);
            // Only one below zero is refused.
            let _ = entry.set_offset(Offset::Offset(offset));
        }
        if list.count() > 0 {
            self.commit_callback(consumer.commit(&list, CommitMode::Async), &list);
        }
    }

    pub(super) fn release(&self, partitions: Vec<i32>) {
        let mut offsets = self.offsets.lock();
        let mut released = Vec::from_iter(partitions.into_iter().flat_map(|it| offsets.revoke(it)));
        released.sort_unstable();
        self.handovers.lock().push(Handover {
            released,
            resumed: Vec::new(),
        });
    }
}

impl ClientContext for Group {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility}: {}", self.censor.clean(message));
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, _: KafkaError, reason: &str) {
        self.complain(reason);
    }
}

impl ConsumerContext for Group {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let numbers = |list: &TopicPartitionList| {
            Vec::from_iter(list.elements().iter().map(|it| it.partition()))
        };
        match rebalance {
            Rebalance::Assign(list) => {
                let ask = || consumer.committed_offsets((*list).clone(), self.timeout);
                let stored = (list.count() > 0).then(|| ask().or_else(|_| ask()));
                let stored = stored.transpose().unwrap_or_else(|error| {
                    tracing::warn!("{} cannot read its group's open incidents, so they may be opened again: {error}", self.name);
                    None
                });
                let (mut offsets, mut handover) = (self.offsets.lock(), Handover::default());
                for entry in stored.as_ref().unwrap_or(list).elements() {
                    let memos = offsets.assign(entry.partition(), entry.metadata(), stamp::now());
                    handover.resumed.extend(memos);
                }
                self.handovers.lock().push(handover);
                tracing::info!(
                    "{} reads partitions {:?} of {}",
                    self.name,
                    offsets.assigned(),
                    self.topic
                );
            }
            Rebalance::Revoke(list) => {
                self.await_processing();
                self.commit(consumer);
                self.release(numbers(list));
            }
            Rebalance::Error(error) => self.complain(&error.to_string()),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result {
            tracing::debug!("{} could not commit: {error}", self.name);
            self.offsets.lock().doubt();
        }
    }
}
