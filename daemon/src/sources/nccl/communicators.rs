//! One process's communicators: what each is, and its `collectives` records.

use std::collections::BTreeMap;
use std::time::Duration;

use bytemuck::Zeroable;
use gpuwhy_ebpf::nccl::{Created, Totals, action};
use gpuwhy_model::{
    Collective, Collectives, Communicator, Handle, Id, Milestone, Mono, Operation, Process, Volume,
};

use super::functions::OPERATIONS;

pub(super) struct Known {
    communicator: Communicator,
    created: u64,
    reported: Totals,
    since: Mono,
    /// How long its probes have been off since then.
    unprobed: Duration,
    charged_ns: u64,
}

#[derive(Default)]
pub(super) struct Communicators {
    /// By handle. Bounded by the kernel's table.
    known: BTreeMap<u64, Known>,
    /// How often each origin has given one. Every rank counts the same.
    origins: BTreeMap<Id, u32>,
}

impl Communicators {
    const MOST_ORIGINS: usize = 4096;

    /// It is a hash, since whoever knows an `ncclUniqueId` can join its communicator.
    fn id(&mut self, Created { key, call, .. }: &Created) -> Option<Handle> {
        let parent = || Some(Id(self.known.get(&call.parent)?.communicator.id?.0.into()));
        let (origin, color) = match call.action as u8 {
            action::INIT_RANK | action::INIT_SCALABLE if call.unique_id != [0; 4] => {
                (Id(0).derive(&format!("{:?}", call.unique_id)), 0)
            }
            action::SPLIT => (parent()?.derive("split"), call.color),
            action::SHRINK => (parent()?.derive("shrink"), 0),
            _ => return None,
        };
        // One process may have several ranks.
        let own = origin.derive(&call.rank.to_string());
        if self.origins.len() >= Self::MOST_ORIGINS && !self.origins.contains_key(&own) {
            return None;
        }
        let count = self.origins.entry(own).or_default();
        *count += 1;
        let id = origin.derive(&format!("{count} {color}"));
        (key.handle != 0).then_some(Handle(id.0 as u64))
    }

    pub(super) fn create(&mut self, event: &Created) -> Option<&mut Known> {
        let communicator = Communicator {
            id: self.id(event),
            rank: event.call.rank.try_into().ok(),
            size: event.call.size.try_into().ok(),
            ..Communicator::default()
        };
        let handle = Some(event.key.handle).filter(|&it| it != 0)?;
        let known = Known::new(communicator, event.at, Mono(event.at));
        Some(self.known.entry(handle).insert_entry(known).into_mut())
    }

    /// `None` while the event of its creation is yet to be read.
    pub(super) fn get(
        &mut self,
        handle: u64,
        totals: &Totals,
        read_up_to: Mono,
    ) -> Option<&mut Known> {
        if self
            .known
            .get(&handle)
            .is_none_or(|it| it.created != totals.created)
        {
            if Mono(totals.created) > read_up_to {
                return None;
            }
            let unseen = Communicator {
                partial: true,
                ..Communicator::default()
            };
            self.known
                .insert(handle, Known::new(unseen, totals.created, read_up_to));
        }
        self.known.get_mut(&handle)
    }

    pub(super) fn remove(&mut self, handle: u64) {
        self.known.remove(&handle);
    }

    pub(super) fn go_unprobed(&mut self, time: Duration) {
        for known in self.known.values_mut() {
            (known.communicator.partial, known.unprobed) = (true, known.unprobed + time);
        }
    }
}

impl Known {
    fn new(communicator: Communicator, created: u64, since: Mono) -> Self {
        Self {
            communicator,
            created,
            reported: Totals::zeroed(),
            since,
            unprobed: Duration::ZERO,
            charged_ns: 0,
        }
    }

    /// What its probes have cost since the last call.
    pub(super) fn charge(&mut self, totals: &Totals) -> Duration {
        let before = std::mem::replace(&mut self.charged_ns, totals.cost_ns);
        Duration::from_nanos(totals.cost_ns.saturating_sub(before))
    }

    /// `None` if there is no news.
    pub(super) fn record(
        &mut self,
        (process, handle): (&Process, u64),
        totals: &Totals,
        now: Mono,
        event: Option<Milestone>,
    ) -> Option<Collectives> {
        let before = std::mem::replace(&mut self.reported, *totals);
        let volume = |index: usize| Volume {
            calls: totals.calls[index].saturating_sub(before.calls[index]),
            bytes: totals.bytes[index].wrapping_sub(before.bytes[index]),
        };
        let operations = OPERATIONS.into_iter().zip((0..).map(volume));
        let operations = BTreeMap::from_iter(operations.filter(|it| it.1.calls > 0));
        let interval = now - std::mem::replace(&mut self.since, now);
        let unprobed = std::mem::take(&mut self.unprobed).min(interval);
        if operations.is_empty() && event.is_none() && unprobed.is_zero() {
            return None;
        }
        let collective = |number: u64| {
            let word = totals.latest[number as usize % Totals::LATEST];
            let operation = OPERATIONS.get(word as u8 as usize).copied();
            Collective(operation.unwrap_or(Operation::Other), word >> 8)
        };
        let first = totals.sequence.saturating_sub(Totals::LATEST as u64);
        Some(Collectives {
            process: process.clone(),
            handle: Handle(handle),
            communicator: Communicator {
                sequence: totals.sequence,
                digest: (totals.digest >> 32) as u32,
                latest: (first..totals.sequence).map(collective).collect(),
                ..self.communicator
            },
            event,
            interval,
            operations,
            coverage: 1.0 - unprobed.div_duration_f64(interval.max(Duration::from_nanos(1))),
        })
    }
}
