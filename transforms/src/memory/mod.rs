//! Transform `memory`: accounts for GPU memory, and explains failed allocations, leaks and churn.
//!
//! Each process has an [`account`], with a [`ledger`] for the driver and one for the runtime.
//! [`oom`], [`leak`] and [`churn`] each raise one kind of chain.

mod account;
mod blocks;
mod churn;
mod gpus;
mod holders;
mod leak;
mod ledger;
mod oom;
mod operation;
mod outbox;
mod records;
mod sites;
#[cfg(test)]
mod tests;
mod trend;
mod wording;

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::{Memory as Settings, TransformSettings};
use gpuwhy_model::{
    Api, Body, CallClass, Change, CudaActivity, CudaCall, Event, MemoryKind, Mono, Place, Process,
    ProcessKey,
};

use self::account::Account;
use self::gpus::Gpus;
use self::holders::{Accounts, Holders};
use self::ledger::{Pool, Room, Usage};
use self::oom::Failure;
use self::operation::Operation;
use crate::Transform;
use crate::notes::Notes;

/// In the order of their discriminants.
const APIS: [Api; 2] = [Api::Driver, Api::Runtime];

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Exit,
    /// The daemon stops, and the process goes on.
    Stop,
}

impl Ending {
    fn sentence(self) -> &'static str {
        match self {
            Self::Exit => "Then the process ended.",
            Self::Stop => "Then tracing stopped.",
        }
    }
}

pub(crate) struct Memory {
    settings: Settings,
    accounts: Accounts,
    gpus: Gpus,
    /// Of all accounts, in each layer.
    usage: [Usage; 2],
    next_expiry: Mono,
    notes: Notes,
    evicted: u64,
}

impl Memory {
    const MOST_PROCESSES: usize = 4096;
    /// In each layer.
    const MOST_FRAMES: usize = 400_000;
    /// A process has an event at every tick, so one that has had none for this long ended unseen.
    const EXPIRY: Duration = Duration::from_secs(60);

    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            accounts: Accounts::new(),
            gpus: Gpus::default(),
            usage: Default::default(),
            next_expiry: Mono::default(),
            notes: Notes::default(),
            evicted: 0,
        }
    }

    fn open(&mut self, process: &Process, event: &Arc<Event>) {
        if self.accounts.contains_key(&process.key()) {
            return;
        }
        if self.accounts.len() < Self::MOST_PROCESSES {
            self.accounts
                .insert(process.key(), Account::new(process, event));
        } else {
            self.evicted += 1;
        }
    }

    /// Changes an account, and keeps count of what all of them take.
    fn update(&mut self, key: ProcessKey, change: impl FnOnce(&mut Account, &Gpus, &Settings)) {
        let Some(account) = self.accounts.get_mut(&key) else {
            return;
        };
        let before = account.usage();
        change(account, &self.gpus, &self.settings);
        for ((all, before), after) in self.usage.iter_mut().zip(before).zip(account.usage()) {
            all.blocks = all.blocks + after.blocks - before.blocks;
            all.frames = all.frames + after.frames - before.frames;
        }
    }

    fn call(&mut self, event: &Arc<Event>, call: &CudaCall) {
        let unknown = Place::default();
        let place = call.place.as_ref().unwrap_or(&unknown);
        let Some(operation) = Operation::of(call, place) else {
            return;
        };
        self.open(&call.process, event);
        let key = call.process.key();
        let usage = self.usage[call.api as usize];
        let room = Room {
            blocks: usage.blocks < self.settings.max_blocks as usize,
            frames: usage.frames < Self::MOST_FRAMES,
        };
        let mut fits = true;
        self.update(key, |account, _, _| {
            account.latest = event.clone();
            fits = account.apply(operation, event, call, place, room);
        });
        if operation == Operation::Refused
            && let Some(account) = self.accounts.get(&key)
        {
            let pool = Pool::of(place);
            let request = (&pool, call.arguments.bytes.unwrap_or(0));
            let failure = Failure {
                call: call.clone(),
                holders: Holders::survey(account, request, &self.accounts, &self.gpus, event.at),
            };
            self.update(key, |account, _, _| {
                fits = account.fail(pool, event, failure);
            });
        }
        self.evicted += u64::from(!fits);
    }

    fn tick(&mut self, event: &Arc<Event>, activity: &CudaActivity, output: &mut Vec<Arc<Event>>) {
        let key = activity.process.key();
        if activity.sampling.hides(CallClass::is_memory) {
            self.open(&activity.process, event);
        }
        let account = self.accounts.get(&key);
        let free_bytes = account
            .filter(|account| account.is_leak_step_due(event.at, &self.settings))
            .map(|account| self.free_bytes(account, event.at));
        self.update(key, |account, gpus, settings| {
            account.process = activity.process.clone();
            account.latest = event.clone();
            account.note_activity(activity);
            if activity.exited {
                return;
            }
            if let Some(free_bytes) = free_bytes {
                account.step_leaks(event, &free_bytes, settings, output);
            }
            account.tick(event, gpus, settings, output);
        });
        if activity.exited {
            self.end(key, Ending::Exit, event, output);
        }
    }

    /// For each of the leading ledger's books.
    fn free_bytes(&self, account: &Account, now: Mono) -> Vec<Option<u64>> {
        let free = |pool: &Pool| {
            let reading = account
                .gpu(pool, &self.gpus)
                .filter(|it| pool.memory == MemoryKind::Device && it.is_fresh(now))?;
            holders::free_bytes(reading, &self.accounts, &self.gpus)
        };
        let books = &account.leading().books;
        books.iter().map(|book| free(&book.pool)).collect()
    }

    fn end(
        &mut self,
        key: ProcessKey,
        ending: Ending,
        event: &Event,
        output: &mut Vec<Arc<Event>>,
    ) {
        let Some(mut account) = self.accounts.remove(&key) else {
            return;
        };
        for (all, own) in self.usage.iter_mut().zip(account.usage()) {
            all.blocks -= own.blocks;
            all.frames -= own.frames;
        }
        account.end(ending, event, &self.gpus, output);
        for book in &account.leading().books {
            if book.pool.memory == MemoryKind::Device
                && let Some(reading) = account.gpu(&book.pool, &self.gpus)
            {
                let uuid = reading.uuid.clone();
                self.gpus.release(&uuid, key, book.live_at_reading);
            }
        }
    }

    fn expire(&mut self, event: &Event, output: &mut Vec<Arc<Event>>) {
        self.next_expiry = event.at + Self::EXPIRY / 4;
        let gone: Vec<_> = self
            .accounts
            .iter()
            .filter(|(_, account)| event.at - account.latest.at > Self::EXPIRY)
            .map(|(&key, _)| key)
            .collect();
        for key in gone {
            self.end(key, Ending::Exit, event, output);
        }
    }
}

impl Transform for Memory {
    fn reads(&self) -> fn(&Event) -> bool {
        |event| match &event.body {
            Body::CudaActivity(_) | Body::ProcessEvent(_) | Body::Gpu(_) | Body::GpuProcess(_) => {
                true
            }
            Body::Annotation(_) => true,
            Body::CudaCall(call) => call.class.is_memory(),
            _ => false,
        }
    }

    fn process(&mut self, event: &Arc<Event>, output: &mut Vec<Arc<Event>>) {
        let before = output.len();
        self.notes.record(event);
        match &event.body {
            Body::CudaCall(call) => self.call(event, call),
            Body::CudaActivity(activity) => self.tick(event, activity, output),
            Body::ProcessEvent(it) if matches!(it.change, Change::Exec | Change::Exit { .. }) => {
                self.end(it.process.key(), Ending::Exit, event, output);
            }
            Body::Gpu(gpu) => {
                self.evicted += u64::from(!self.gpus.read(event.at, gpu));
                for account in self.accounts.values_mut() {
                    account.note_reading(&gpu.uuid, &self.gpus);
                }
            }
            Body::GpuProcess(usage) => {
                self.evicted += u64::from(!self.gpus.read_process(event.at, usage));
            }
            _ => {}
        }
        if event.at >= self.next_expiry {
            self.expire(event, output);
        }
        self.notes.stamp(&mut output[before..]);
    }

    fn advance(&mut self, _: Mono, _: &mut Vec<Arc<Event>>) {}

    fn reconfigure(&mut self, settings: &TransformSettings) {
        if let TransformSettings::Memory(settings) = settings {
            self.settings = settings.clone();
        }
    }

    fn finish(&mut self, output: &mut Vec<Arc<Event>>) {
        let before = output.len();
        while let Some((&key, account)) = self.accounts.first_key_value() {
            let latest = account.latest.clone();
            self.end(key, Ending::Stop, &latest, output);
        }
        self.notes.stamp(&mut output[before..]);
    }

    fn evicted(&self) -> u64 {
        self.evicted
    }
}
