//! One process's NCCL communicators, as its `job_health` records tell of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuwhy_model::{Collectives, Communicator, Milestone, Operation, Process};

#[derive(Default)]
pub(super) struct Communicators {
    /// By handle.
    known: BTreeMap<u64, Communicator>,
    calls: BTreeMap<Operation, u64>,
    turn: usize,
}

impl Communicators {
    const MOST: usize = 64;

    pub(super) fn record(&mut self, record: &Collectives) {
        for (&operation, volume) in &record.operations {
            let calls = self.calls.entry(operation).or_default();
            *calls = calls.saturating_add(volume.calls);
        }
        let handle = record.handle.0;
        if record.event == Some(Milestone::Destroyed) {
            self.known.remove(&handle);
        } else if self.known.len() < Self::MOST || self.known.contains_key(&handle) {
            self.known.insert(handle, record.communicator.clone());
        }
    }

    pub(super) fn take_calls(&mut self) -> BTreeMap<Operation, u64> {
        std::mem::take(&mut self.calls)
    }

    fn largest(&self) -> Option<&Communicator> {
        self.known.values().max_by_key(|it| it.size)
    }

    /// With NCCL's rank if it has no other, or only that of a launcher's task which has started several.
    pub(super) fn place(&self, process: &Process) -> Process {
        let (mut process, known) = (process.clone(), &process.identity);
        if let Some(world) = self.largest().filter(|it| it.rank.is_some())
            && (known.rank.is_none() || known.world_size.is_some() && world.size > known.world_size)
        {
            let identity = Arc::make_mut(&mut process.identity);
            (identity.rank, identity.world_size) = (world.rank, world.size);
        }
        process
    }

    /// A record has room for one.
    pub(super) fn next(&mut self, is_silent: bool) -> Option<Communicator> {
        if is_silent {
            self.turn = (self.turn + 1).checked_rem(self.known.len())?;
            return self.known.values().nth(self.turn).cloned();
        }
        let largest = self.largest()?;
        Some(Communicator {
            latest: Vec::new(),
            ..*largest
        })
    }
}
