//! Source `nccl`: probes on NCCL's communicators and collectives, in every process that maps it.
//!
//! Output: a `collectives` record for each communicator as it is made and ended, and at the configured interval.

mod communicators;
mod functions;
mod probes;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::{Zeroable, try_pod_read_unaligned};
use gpuwhy_config::{Budget, Nccl};
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::nccl::{Created, Destroyed, Key, Totals};
use gpuwhy_model::{Body, Collectives, Milestone, Mono, Pid, Process};

use self::communicators::Communicators;
use self::probes::Probes;
use super::prober::Prober;
use crate::kernel::{self, Kernel, Ring, Roster};
use crate::procfs::Mapping;
use crate::tracer::{Exec, Output, Processes, Tick};

pub(crate) struct NcclSource {
    settings: Nccl,
    prober: Arc<Prober>,
    table: Roster<Key, Totals>,
    events: Ring,
    /// Bounded by the watched processes.
    probed: BTreeMap<Pid, Probed>,
    next_records: Mono,
}

struct Probed {
    probes: Probes,
    communicators: Communicators,
    /// In seconds: what the probes have cost beyond the budget, less what it has since made up for.
    debt: f64,
    is_paused: bool,
    has_paused: bool,
}

impl Probed {
    /// In seconds of budget. A burst within it costs no coverage.
    const OVERDRAFT: f64 = 4.0;

    /// Takes the collectives' probes off when they have cost too much, until that is made up for.
    fn govern(&mut self, tick: Tick, budget: Budget, Process { comm, pid, .. }: &Process) {
        let (elapsed, was_paused) = (tick.now - tick.previous, self.is_paused);
        (self.debt, self.is_paused) = match budget {
            Budget::Off => (0.0, false),
            Budget::Share(share) => {
                let debt = (self.debt - share * elapsed.as_secs_f64()).max(0.0);
                let limit = if was_paused {
                    0.0
                } else {
                    share * Self::OVERDRAFT
                };
                (debt, debt > limit)
            }
        };
        if was_paused || self.is_paused {
            self.communicators
                .go_unprobed(elapsed * u32::from(was_paused));
        }
        if was_paused != self.is_paused {
            self.probes.probe_collectives(!self.is_paused);
        }
        if self.is_paused && !std::mem::replace(&mut self.has_paused, true) {
            tracing::warn!(
                "sampling the collectives of {comm} ({pid}) to keep within `overhead_budget`, so a mismatch with its peers cannot be seen"
            );
        }
    }
}

impl NcclSource {
    pub(crate) fn new(
        settings: &Nccl,
        prober: Arc<Prober>,
        kernel: &mut Kernel,
    ) -> Result<Self, kernel::Error> {
        Ok(Self {
            settings: settings.clone(),
            prober,
            table: Roster::new(kernel, "COMMUNICATORS", Loss::CommunicatorTableFull)?,
            events: kernel.take_ring("NCCL_EVENTS")?,
            probed: BTreeMap::new(),
            next_records: Mono::default(),
        })
    }

    pub(crate) fn reconfigure(&mut self, settings: &Nccl) {
        self.next_records = self.next_records - self.settings.interval + settings.interval;
        self.settings = settings.clone();
    }

    pub(crate) fn attach(&mut self, process: &Process, mapping: Mapping) {
        let probed = self.probed.entry(process.pid).or_insert_with(|| Probed {
            probes: Probes::new(self.prober.clone(), process.clone()),
            communicators: Communicators::default(),
            debt: 0.0,
            is_paused: false,
            has_paused: false,
        });
        probed.probes.add(mapping);
    }

    pub(crate) fn is_attaching(&self) -> bool {
        self.probed.values().any(|it| it.probes.is_attaching())
    }

    pub(crate) fn read(
        &mut self,
        tick: Tick,
        processes: &Processes,
        execs: &[Exec],
        output: &mut Output,
    ) {
        let mut send = |at, record: Option<Collectives>| {
            output.extend(record.map(|it| (at, Body::Collectives(it.into()))));
        };
        self.read_events(tick, processes, &mut send);
        let is_due = tick.last || tick.is_due(&mut self.next_records, self.settings.interval);
        let mut entries = self.table.entries();
        entries.sort_unstable_by_key(|it| it.0);
        for (key, totals) in entries {
            let pid = Pid(key.pid as u32);
            let Some((probed, watched)) = self.probed.get_mut(&pid).zip(processes.get(pid)) else {
                self.table.remove(&key);
                continue;
            };
            let is_replaced = execs
                .iter()
                .any(|it| it.pid == pid && Mono(totals.created) < it.at);
            let has_ended = watched.is_ending() || is_replaced;
            if let Some(known) = probed.communicators.get(key.handle, &totals, tick.previous) {
                probed.debt += known.charge(&totals).as_secs_f64();
                if is_due || has_ended {
                    let event = has_ended.then_some(Milestone::Destroyed);
                    send(
                        tick.now,
                        known.record((&watched.process, key.handle), &totals, tick.now, event),
                    );
                }
            }
            if has_ended {
                self.table.remove(&key);
                probed.communicators.remove(key.handle);
            }
        }
        self.probed.retain(|&pid, probed| {
            let is_void = execs.iter().any(|it| it.pid == pid && it.is_renumbered);
            let watched = processes.get(pid).filter(|it| !it.is_ending() && !is_void);
            watched
                .inspect(|it| probed.govern(tick, self.settings.overhead_budget, &it.process))
                .is_some()
        });
    }

    fn read_events(
        &mut self,
        tick: Tick,
        processes: &Processes,
        send: &mut impl FnMut(Mono, Option<Collectives>),
    ) {
        self.events.each(|bytes| {
            let created = try_pod_read_unaligned::<Created>(bytes).ok();
            let (at, key, totals) = match (created, try_pod_read_unaligned::<Destroyed>(bytes)) {
                (Some(it), _) => (it.at, it.key, Totals::zeroed()),
                (_, Ok(it)) => (it.at, it.key, it.totals),
                _ => return,
            };
            let (pid, at) = (Pid(key.pid as u32), Mono(at).min(tick.now));
            let Some((probed, watched)) = self.probed.get_mut(&pid).zip(processes.get(pid)) else {
                return;
            };
            let (known, event) = match &created {
                Some(event) => (probed.communicators.create(event), Milestone::Created),
                None => (
                    probed.communicators.get(key.handle, &totals, at),
                    Milestone::Destroyed,
                ),
            };
            send(
                at,
                known.and_then(|it| {
                    it.record((&watched.process, key.handle), &totals, at, Some(event))
                }),
            );
            if event == Milestone::Destroyed {
                probed.communicators.remove(key.handle);
            }
        });
    }
}
