//! One process: its two ledgers, its incidents, and when each is next looked at.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::Memory as Settings;
use gpuwhy_model::{
    Api, Body, CallClass, CudaActivity, CudaCall, Event, GpuMemory, MemoryKind, Mono, Partial,
    Place, Process,
};

use super::gpus::{Gpus, Reading};
use super::ledger::{Ledger, Outcome, Pool, Room, Usage};
use super::oom::{Failure, Oom};
use super::operation::Operation;
use super::outbox::{Outbox, envelop};
use super::trend::STEPS;
use super::{APIS, Ending, churn, leak, records};

pub(super) struct Account {
    pub process: Process,
    /// In the order of [`APIS`].
    ledgers: [Ledger; 2],
    ooms: Vec<Oom>,
    joined_late: bool,
    was_sampled: bool,
    is_sampled: bool,
    /// A bit for each of the latest steps of the trends, set if it had a launch.
    launched: u8,
    pub latest: Arc<Event>,
    last_report: Mono,
    last_shown: Mono,
    last_leak_step: Mono,
    last_churn_step: Mono,
    serial: u64,
}

impl Account {
    const MOST_OOMS: usize = 32;
    /// In `top`.
    const SHOW_EVERY: Duration = Duration::from_secs(1);

    pub(super) fn new(process: &Process, event: &Arc<Event>) -> Self {
        Self {
            process: process.clone(),
            ledgers: Default::default(),
            ooms: Vec::new(),
            joined_late: false,
            was_sampled: false,
            is_sampled: false,
            launched: 0,
            latest: event.clone(),
            last_report: event.at,
            last_shown: event.at,
            last_leak_step: event.at,
            last_churn_step: event.at,
            serial: 0,
        }
    }

    /// Chains come from one layer: the driver, which every allocation goes through, if it is probed.
    fn lead(&self) -> usize {
        usize::from(self.ledgers[0].books.is_empty())
    }

    pub(super) fn leading(&self) -> &Ledger {
        &self.ledgers[self.lead()]
    }

    pub(super) fn usage(&self) -> [Usage; 2] {
        self.ledgers.each_ref().map(Ledger::usage)
    }

    pub(super) fn partial(&self, ledger: &Ledger) -> Vec<Partial> {
        let reasons = [
            self.joined_late.then_some(Partial::JoinedLate),
            self.was_sampled.then_some(Partial::Sampled),
            ledger.overflowed.then_some(Partial::Overflow),
        ];
        reasons.into_iter().flatten().collect()
    }

    pub(super) fn gpu<'a>(&self, pool: &Pool, gpus: &'a Gpus) -> Option<&'a Reading> {
        let books = &self.leading().books;
        let uses_one_gpu = books.iter().all(|book| book.pool.device == pool.device);
        gpus.find(self.process.key(), pool, uses_one_gpu)
    }

    /// The places of the leading ledger's books of that GPU's own memory.
    pub(super) fn books_on(&self, uuid: &str, gpus: &Gpus) -> Vec<usize> {
        let books = &self.leading().books;
        let is_on = |pool: &Pool| {
            pool.memory == MemoryKind::Device
                && self.gpu(pool, gpus).is_some_and(|it| *it.uuid == *uuid)
        };
        (0..books.len())
            .filter(|&place| is_on(&books[place].pool))
            .collect()
    }

    pub(super) fn note_reading(&mut self, uuid: &str, gpus: &Gpus) {
        let lead = self.lead();
        for place in self.books_on(uuid, gpus) {
            let book = &mut self.ledgers[lead].books[place];
            book.live_at_reading = book.live_bytes;
        }
    }

    pub(super) fn note_activity(&mut self, activity: &CudaActivity) {
        self.is_sampled = activity.sampling.hides(CallClass::is_memory);
        self.was_sampled |= self.is_sampled;
        let launches = activity.sampling.hides(CallClass::is_launch)
            || activity.callers.iter().any(|it| it.launches.is_some());
        self.launched |= u8::from(launches);
    }

    /// Whether there was room for it.
    pub(super) fn apply(
        &mut self,
        operation: Operation,
        event: &Event,
        call: &CudaCall,
        place: &Place,
        room: Room,
    ) -> bool {
        self.joined_late |= place.joined_late;
        let outcome = self.ledgers[call.api as usize].apply(operation, event, call, place, room);
        match operation {
            // Whichever layer ends a context, the blocks of both go.
            Operation::End(context) => self
                .ledgers
                .iter_mut()
                .for_each(|ledger| ledger.end_context(context)),
            Operation::Free(name) if outcome == Outcome::FreedNested && !call.nested => {
                self.ledgers[Api::Runtime as usize].lose(name, event, call);
            }
            Operation::Allocate { .. } => self
                .ooms
                .iter_mut()
                .filter(|oom| oom.pool == Pool::of(place))
                .for_each(|oom| oom.allocated(event, call)),
            _ => {}
        }
        outcome != Outcome::Evicted
    }

    /// Whether there was room for it.
    pub(super) fn fail(&mut self, pool: Pool, event: &Event, failure: Failure) -> bool {
        if let Some(oom) = self.ooms.iter_mut().find(|oom| oom.pool == pool) {
            oom.fail_again(event, failure);
        } else if self.ooms.len() < Self::MOST_OOMS {
            self.ooms.push(Oom::new(pool, event, failure));
        } else {
            return false;
        }
        true
    }

    pub(super) fn is_leak_step_due(&self, now: Mono, settings: &Settings) -> bool {
        now - self.last_leak_step >= settings.leak_after / STEPS as u32
    }

    /// `free_bytes` has a figure for each of the leading ledger's books.
    pub(super) fn step_leaks(
        &mut self,
        event: &Event,
        free_bytes: &[Option<u64>],
        settings: &Settings,
        output: &mut Vec<Arc<Event>>,
    ) {
        // Steps keep to a grid, so that rates are right. After a gap they start anew.
        self.last_leak_step = self.last_leak_step + settings.leak_after / STEPS as u32;
        if self.is_leak_step_due(event.at, settings) {
            self.last_leak_step = event.at;
        }
        let is_working = self.launched.count_ones() >= u8::BITS * 3 / 4;
        self.launched <<= 1;
        let ledger = &mut self.ledgers[self.lead()];
        let mut outbox = Outbox {
            event,
            process: &self.process,
            serial: &mut self.serial,
            output,
        };
        // Blocks from before the daemon that are replaced one by one look like growth.
        let is_replacing = std::mem::take(&mut ledger.freed_unknown) && self.joined_late;
        for ((place, book), &free_bytes) in ledger.books.iter_mut().enumerate().zip(free_bytes) {
            if self.was_sampled || ledger.overflowed {
                let ending = "Some calls now go uncounted, so it can no longer be followed.";
                leak::close(book, ending, &mut outbox);
            } else if is_replacing && book.leak.is_none() {
                leak::restart((place, book), &mut ledger.sites);
            } else {
                let scene = leak::Scene {
                    is_working,
                    free_bytes,
                };
                leak::step(
                    (place, book),
                    &mut ledger.sites,
                    scene,
                    settings,
                    &mut outbox,
                );
            }
        }
    }

    pub(super) fn tick(
        &mut self,
        event: &Event,
        gpus: &Gpus,
        settings: &Settings,
        output: &mut Vec<Arc<Event>>,
    ) {
        let lead = self.lead();
        let mut outbox = Outbox {
            event,
            process: &self.process,
            serial: &mut self.serial,
            output,
        };
        self.ooms.retain_mut(|oom| oom.tick(&mut outbox));
        let period = event.at - self.last_churn_step;
        if period >= churn::PERIOD {
            self.last_churn_step = event.at;
            for (layer, ledger) in self.ledgers.iter_mut().enumerate() {
                ledger.drop_vanished(event.at);
                let sites = &mut ledger.sites;
                for book in ledger.books.iter_mut().enumerate() {
                    if layer == lead {
                        churn::step(
                            book,
                            sites,
                            (period, self.is_sampled),
                            settings,
                            &mut outbox,
                        );
                    } else {
                        churn::close(book, sites, &mut outbox);
                    }
                }
            }
        }
        if event.at - self.last_report >= settings.interval {
            self.report_profiles(event, output);
            self.report_totals(event, gpus, output);
        }
        if event.at - self.last_shown >= Self::SHOW_EVERY {
            self.last_shown = event.at;
            let totals = self.totals(gpus).map(Body::MemoryTotals);
            output.extend(totals.map(|body| envelop(event, event.id, body)));
        }
    }

    fn report_profiles(&mut self, event: &Event, output: &mut Vec<Arc<Event>>) {
        let interval = event.at - std::mem::replace(&mut self.last_report, event.at);
        let mut outbox = Outbox {
            event,
            process: &self.process,
            serial: &mut self.serial,
            output,
        };
        for (api, ledger) in APIS.into_iter().zip(&mut self.ledgers) {
            records::profiles(api, ledger, interval, &mut outbox);
            ledger.sites.sweep();
        }
    }

    fn totals(&self, gpus: &Gpus) -> impl Iterator<Item = Box<GpuMemory>> {
        (APIS.into_iter().zip(&self.ledgers)).flat_map(move |(api, ledger)| {
            ledger.books.iter().map(move |book| {
                let gpu = self.gpu(&book.pool, gpus).map(|it| it.uuid.clone());
                records::totals(&self.process, api, book, gpu, self.partial(ledger))
            })
        })
    }

    fn report_totals(&mut self, event: &Event, gpus: &Gpus, output: &mut Vec<Arc<Event>>) {
        let mut serial = self.serial;
        let mut outbox = Outbox {
            event,
            process: &self.process,
            serial: &mut serial,
            output,
        };
        (self.totals(gpus)).for_each(|it| outbox.send(Body::GpuMemory(it)));
        self.serial = serial;
    }

    /// The last profile shows what the process still held as it ended, and the totals that all is freed.
    pub(super) fn end(
        &mut self,
        ending: Ending,
        event: &Event,
        gpus: &Gpus,
        output: &mut Vec<Arc<Event>>,
    ) {
        let mut outbox = Outbox {
            event,
            process: &self.process,
            serial: &mut self.serial,
            output,
        };
        for oom in self.ooms.drain(..) {
            oom.end(ending, &mut outbox);
        }
        for ledger in &mut self.ledgers {
            for (place, book) in ledger.books.iter_mut().enumerate() {
                leak::close(book, ending.sentence(), &mut outbox);
                churn::close((place, book), &mut ledger.sites, &mut outbox);
            }
        }
        self.report_profiles(event, output);
        if ending == Ending::Exit {
            self.ledgers.iter_mut().for_each(Ledger::end_process);
        }
        self.report_totals(event, gpus, output);
    }
}
