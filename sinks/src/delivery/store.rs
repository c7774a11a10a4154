//! All that one sink holds: its buffer, and the batch that is being sent.

use std::collections::VecDeque;
use std::sync::Arc;

use gpuwhy_config::Medium;
use gpuwhy_model::{Event, Level, Meter};

use super::buffer::{Buffer, Lane};
use super::disk::DiskLane;
use super::memory::MemoryLane;
use crate::{Context, OpenError};

pub(super) struct Store {
    name: String,
    meter: Meter,
    disk: Option<Buffer<DiskLane>>,
    /// With a disk buffer, it takes what the disk will not, so that a full disk stops no alert.
    memory: Buffer<MemoryLane>,
    disk_is_failing: bool,
    batch: Option<Batch>,
}

struct Batch {
    events: Vec<Arc<Event>>,
    unsettled: u64,
    is_on_disk: bool,
    /// Its events, if they belong on the disk and are not there.
    unstored: VecDeque<Arc<Event>>,
}

impl Store {
    const BESIDE_DISK_BYTES: u64 = 16 << 20;

    pub(super) fn open(config: &gpuwhy_config::Sink, context: &Context) -> Result<Self, OpenError> {
        let gpuwhy_config::Buffer {
            medium,
            max_size,
            when_full,
        } = config.buffer;
        let meter = context.meter.clone();
        let disk = context
            .data_dir
            .as_ref()
            .filter(|_| medium == Medium::Disk)
            .map(|data_dir| {
                let lane = |name| {
                    DiskLane::open(
                        data_dir.buffer_of(&config.name).join(name),
                        max_size,
                        meter.clone(),
                    )
                };
                Ok::<_, OpenError>(Buffer {
                    vital: lane("vital")?,
                    bulk: lane("bulk")?,
                    max_bytes: max_size,
                    when_full,
                    meter: meter.clone(),
                })
            });
        let max_bytes = if medium == Medium::Disk {
            max_size.min(Self::BESIDE_DISK_BYTES)
        } else {
            max_size
        };
        let store = Self {
            name: context.name.clone(),
            disk: disk.transpose()?,
            memory: Buffer {
                vital: MemoryLane::default(),
                bulk: MemoryLane::default(),
                max_bytes,
                when_full,
                meter: meter.clone(),
            },
            meter,
            disk_is_failing: false,
            batch: None,
        };
        if store.waiting() > 0 {
            tracing::info!(
                "{} has {} records on disk from an earlier run",
                store.name,
                store.waiting()
            );
        }
        store.publish();
        Ok(store)
    }

    pub(super) fn push(&mut self, event: &Arc<Event>) {
        // Records that are in memory came earlier, and must not be overtaken.
        if self.only_in_memory() > 0 || !self.push_to_disk(event) {
            // Memory has no errors.
            let _ = self.memory.push(event);
        }
    }

    fn push_to_disk(&mut self, event: &Arc<Event>) -> bool {
        let Some(result) = self.disk.as_mut().map(|disk| disk.push(event)) else {
            return false;
        };
        self.note_disk(&result);
        result.is_ok()
    }

    fn note_disk(&mut self, result: &std::io::Result<()>) {
        match (
            result,
            std::mem::replace(&mut self.disk_is_failing, result.is_err()),
        ) {
            (Err(error), false) => tracing::warn!(
                "{} cannot write to its disk buffer, and holds new records in memory: {error}",
                self.name
            ),
            (Ok(()), true) => tracing::info!("{} is writing to its disk buffer again", self.name),
            _ => {}
        }
    }

    /// Moves what is in memory to the disk, oldest first, for as long as the disk takes it.
    fn move_to_disk(&mut self) {
        // The batch is sent all the same, and so may arrive twice.
        while let Some(event) = self
            .batch
            .as_ref()
            .and_then(|batch| batch.unstored.front().cloned())
        {
            if !self.push_to_disk(&event) {
                return;
            }
            self.batch
                .iter_mut()
                .for_each(|batch| drop(batch.unstored.pop_front()));
        }
        while let Some(event) = self
            .memory
            .vital
            .oldest()
            .or(self.memory.bulk.oldest())
            .cloned()
            && self.push_to_disk(&event)
        {
            if event.is_vital() {
                &mut self.memory.vital
            } else {
                &mut self.memory.bulk
            }
            .evict();
        }
    }

    /// Makes sure that the disk has everything, if it will take it.
    pub(super) fn sync(&mut self) {
        self.move_to_disk();
        self.publish();
        if let Some(failure @ Err(_)) = self
            .disk
            .as_mut()
            .map(|disk| disk.vital.sync().and(disk.bulk.sync()))
        {
            self.note_disk(&failure);
        }
    }

    pub(super) fn has_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// How many records would be lost if the daemon stopped now.
    fn only_in_memory(&self) -> u64 {
        self.memory.waiting()
            + self.batch.as_ref().map_or(0, |batch| match &self.disk {
                None => batch.unsettled,
                Some(_) => batch.unsettled.min(batch.unstored.len() as u64),
            })
    }

    /// The same, with those of the batch that a full buffer has pushed off the disk.
    fn at_risk(&self) -> u64 {
        let evicted = self.disk.as_ref().map_or(0, |disk| {
            disk.vital.evicted_while_taken() + disk.bulk.evicted_while_taken()
        });
        self.only_in_memory()
            + self
                .batch
                .as_ref()
                .map_or(0, |batch| batch.unsettled.min(evicted))
    }

    pub(super) fn is_all_on_disk(&self) -> bool {
        self.has_disk() && self.at_risk() == 0
    }

    /// Whether a sync has left something for the next one.
    pub(super) fn needs_sync(&self) -> bool {
        self.has_disk() && self.only_in_memory() > 0
    }

    pub(super) fn waiting(&self) -> u64 {
        self.memory
            .waiting()
            .saturating_add(self.disk.as_ref().map_or(0, Buffer::waiting))
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.memory.is_crowded() || self.disk.as_ref().is_some_and(Buffer::is_crowded)
    }

    /// Whether there is reason not to wait for more records.
    pub(super) fn should_send(&self, most: usize) -> bool {
        let has_vital = self.memory.vital.waiting() > 0
            || self
                .disk
                .as_ref()
                .is_some_and(|disk| disk.vital.waiting() > 0);
        has_vital || self.waiting() >= most as u64 || self.is_crowded()
    }

    /// The next batch, from one lane. It is outstanding until [`Self::acknowledge`].
    pub(super) fn take(&mut self, most: usize) -> Vec<Arc<Event>> {
        let (events, is_on_disk) = match &mut self.disk {
            Some(disk) if disk.vital.waiting() > 0 => (disk.vital.take(most), true),
            _ if self.memory.vital.waiting() > 0 => (self.memory.vital.take(most), false),
            Some(disk) if disk.bulk.waiting() > 0 => (disk.bulk.take(most), true),
            _ => (self.memory.bulk.take(most), false),
        };
        self.batch = Some(Batch {
            events: events.clone(),
            unsettled: events.len() as u64,
            is_on_disk,
            unstored: if self.has_disk() && !is_on_disk {
                events.clone().into()
            } else {
                VecDeque::new()
            },
        });
        self.publish();
        events
    }

    /// Some records of the batch have been delivered, or counted as lost.
    pub(super) fn settle(&mut self, records: usize) {
        if let Some(batch) = &mut self.batch {
            batch.unsettled = batch.unsettled.saturating_sub(records as u64);
        }
        self.publish();
    }

    pub(super) fn acknowledge(&mut self) {
        if let Some(disk) = self
            .disk
            .as_mut()
            .filter(|_| self.batch.as_ref().is_some_and(|batch| batch.is_on_disk))
        {
            disk.vital.acknowledge();
            disk.bulk.acknowledge();
        }
        self.batch = None;
        self.publish();
    }

    pub(super) fn publish(&self) {
        let in_memory = [&self.memory.vital, &self.memory.bulk]
            .into_iter()
            .filter_map(|lane| Some(lane.oldest()?.time));
        let events = self
            .waiting()
            .saturating_add(self.batch.as_ref().map_or(0, |batch| batch.unsettled));
        self.meter.set_held(Level {
            events,
            on_disk: events.saturating_sub(self.at_risk()),
            bytes: self.memory.bytes() + self.disk.as_ref().map_or(0, Buffer::bytes),
            oldest: self
                .batch
                .as_ref()
                .and_then(|batch| Some(batch.events.first()?.time))
                .into_iter()
                .chain(in_memory)
                .min(),
        });
    }

    /// Gives what the disk does not have. Which records of a batch are settled is not known, so a
    /// batch goes whole.
    pub(super) fn hand_over(mut self) -> Vec<Arc<Event>> {
        self.sync();
        self.meter.set_held(Level::default());
        let is_batch_at_risk = self.at_risk() > self.memory.waiting();
        let batch = self.batch.filter(|_| is_batch_at_risk);
        let mut events = batch.map_or(Vec::new(), |batch| batch.events);
        for lane in [&mut self.memory.vital, &mut self.memory.bulk] {
            while lane.waiting() > 0 {
                events.extend(lane.take(usize::MAX));
            }
        }
        events
    }

    /// Gives how many records are lost with it, and how many stay on the disk.
    pub(super) fn close(mut self) -> (u64, u64) {
        self.sync();
        self.meter.set_held(Level::default());
        (
            self.at_risk(),
            self.disk
                .as_ref()
                .map_or(0, |disk| disk.vital.kept().saturating_add(disk.bulk.kept())),
        )
    }
}
