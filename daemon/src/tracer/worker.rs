//! The tracer's loop. Nothing in it waits for a job, a file or a sink.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};

use gpuwhy_model::{Batch, Meter, Mono, Pid, Process};
use tokio::sync::watch;

use super::processes::Watched;
use super::{
    CudaPids, IDLE_TICK, KERNEL_LOSSES, Loaded, Orders, Outlets, Output, Role, TICK, Tick,
};
use crate::discovery::{Discovery, Report, Sighting};
use crate::procfs::{Mapping, Stat};
use crate::sources::cuda::{Attachment, CudaSource};
use crate::sources::nccl::NcclSource;
use crate::stamp::{self, Stamper};

pub(super) enum Message {
    Discovery(Report),
    Attached(Attachment),
    /// Probes are costing some thread a lot.
    Alarm,
    Reconfigure(Box<Orders>),
    Stop,
}

pub(super) struct Worker {
    loaded: Loaded,
    outlets: Outlets,
    discovery: Discovery,
    cuda_pids: CudaPids,
    kernel_meter: Meter,
    messages: Sender<Message>,
    stamper: Stamper,
    previous_tick: Mono,
}

impl Worker {
    pub(super) fn new(
        loaded: Loaded,
        outlets: Outlets,
        discovery: Discovery,
        cuda_pids: CudaPids,
        kernel_meter: Meter,
        messages: Sender<Message>,
        stamper: Stamper,
    ) -> Self {
        Self {
            loaded,
            outlets,
            discovery,
            cuda_pids,
            kernel_meter,
            messages,
            stamper,
            previous_tick: stamp::now(),
        }
    }

    pub(super) fn run(mut self, inbox: &Receiver<Message>, ready: &watch::Sender<bool>) {
        let mut surveyed = false;
        loop {
            let is_idle = self.loaded.processes.is_empty();
            let left = (self.previous_tick + if is_idle { IDLE_TICK } else { TICK }) - stamp::now();
            if left.is_zero() {
                self.tick(false);
                continue;
            }
            match inbox.recv_timeout(left) {
                Ok(Message::Discovery(Report::Sighting(sighting))) => self.on_sighting(sighting),
                Ok(Message::Discovery(Report::Nccl(pid, mapping))) => self.on_nccl(pid, mapping),
                Ok(Message::Discovery(Report::Mapped(pid, mapping))) => {
                    if let Some(cuda) = &self.loaded.cuda {
                        cuda.mapped(pid, mapping);
                    }
                }
                Ok(Message::Discovery(Report::Surveyed)) => surveyed = true,
                Ok(Message::Attached(attachment)) => {
                    if let Some(cuda) = &mut self.loaded.cuda {
                        cuda.attached(attachment);
                    }
                }
                Ok(Message::Alarm) => self.loaded.cuda.iter_mut().for_each(CudaSource::on_alarm),
                Ok(Message::Reconfigure(orders)) => self.reconfigure(*orders),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            }
            if surveyed
                && !*ready.borrow()
                && !self.loaded.processes.identities.is_looking_up()
                && !self
                    .loaded
                    .nccl
                    .as_ref()
                    .is_some_and(NcclSource::is_attaching)
                && self
                    .loaded
                    .cuda
                    .as_ref()
                    .is_none_or(|cuda| !cuda.is_attaching())
            {
                // Finds the descendants too.
                self.tick(false);
                ready.send_replace(true);
            }
        }
        self.tick(true);
        // Detaching starts before the outlets close, so that the daemon waits for it.
        drop((
            self.loaded.cuda,
            self.loaded.nccl,
            self.loaded.kernel,
            self.outlets,
        ));
    }

    fn reconfigure(&mut self, orders: Orders) {
        let Loaded {
            processes,
            cuda,
            scheduler,
            nccl,
            ..
        } = &mut self.loaded;
        if let Some((nccl, settings)) = nccl.as_mut().zip(orders.nccl) {
            nccl.reconfigure(&settings);
        }
        if let Some((cuda, settings)) = cuda.as_mut().zip(orders.cuda) {
            cuda.reconfigure(&settings);
        }
        if let Some((scheduler, settings)) = scheduler.as_mut().zip(orders.scheduler) {
            scheduler.reconfigure(&settings);
        }
        if orders.selection == processes.selection {
            return;
        }
        processes.selection = orders.selection;
        self.discovery.survey();
        // To the transforms, the end of a process's events would look like the end of the process.
        for Watched { process, .. } in processes.cuda_pids().filter_map(|pid| processes.get(pid)) {
            if !processes.selection.takes(process) {
                tracing::warn!(
                    "{} ({}) is now left out, and stays traced until it ends or gpuwhy restarts",
                    process.comm,
                    process.pid
                );
            }
        }
    }

    /// Watches a process that has mapped a library, unless it has ended or is left out.
    fn admit(&mut self, pid: Pid) -> Option<(Process, Stat)> {
        let stat = Stat::of_process(pid)?;
        let process = stat.process(pid);
        let processes = &self.loaded.processes;
        let known = processes.get(process.pid);
        let is_traced =
            known.is_some_and(|it| it.role == Role::Cuda && it.process.key() == process.key());
        if !is_traced && !processes.selection.takes(&process) {
            return None;
        }
        // A process's first tick must not reach back over the idle time.
        if self.loaded.processes.is_empty() || self.loaded.processes.end_if_replaced(&process) {
            self.tick(false);
        }
        self.loaded
            .processes
            .watch_cuda(process.clone(), stat.parent);
        Some((process, stat))
    }

    fn on_sighting(&mut self, sighting: Sighting) {
        let Some((process, stat)) = self.admit(sighting.pid) else {
            return;
        };
        if let Some(cuda) = (self.loaded.cuda.as_mut()).filter(|it| it.is_worth_probing(&stat)) {
            let messages = self.messages.clone();
            cuda.attach(&process, sighting, move |attachment| {
                drop(messages.send(Message::Attached(attachment)))
            });
        }
        if let Some(scheduler) = &mut self.loaded.scheduler {
            scheduler.open_ledgers(&mut self.loaded.processes);
        }
    }

    fn on_nccl(&mut self, pid: Pid, mapping: Mapping) {
        if self.loaded.nccl.is_some()
            && let Some((process, stat)) = self.admit(pid)
            && (self.loaded.cuda.as_ref()).is_none_or(|it| it.is_worth_probing(&stat))
            && let Some(nccl) = &mut self.loaded.nccl
        {
            nccl.attach(&process, mapping);
        }
    }

    fn tick(&mut self, last: bool) {
        let Loaded {
            processes,
            cuda,
            scheduler,
            nccl,
            kernel_losses,
            ..
        } = &mut self.loaded;
        let (mut cuda_output, mut scheduler_output) = (Output::new(), Output::new());
        // Exits are read first, so that the maps then hold those processes' final figures.
        let execs = processes.update(&mut scheduler_output);
        let tick = Tick {
            now: self.stamper.tick(),
            previous: self.previous_tick,
            last,
        };
        let mut nccl_output = Output::new();
        if let Some(nccl) = nccl {
            nccl.read(tick, processes, &execs, &mut nccl_output);
        }
        if let Some(cuda) = cuda {
            execs.iter().for_each(|&exec| cuda.on_exec(exec));
            cuda.read(tick, processes, &mut cuda_output);
            for exec in execs.iter().filter(|it| it.is_renumbered) {
                cuda.detach(exec.pid);
                self.discovery.rescan(exec.pid);
            }
        }
        if let Some(scheduler) = scheduler {
            scheduler.open_ledgers(processes);
            let spin = cuda.as_ref().map(CudaSource::spin);
            let mut sleepers = scheduler.read(tick, processes, spin, &mut scheduler_output);
            if let Some(cuda) = cuda {
                sleepers.extend(cuda.follow(tick.now, processes, &cuda_output, &scheduler_output));
                cuda.sleepers_stacks(tick.now, &sleepers, processes, &mut cuda_output);
            }
        }
        processes.remove_ended(tick.now, &mut scheduler_output);
        *self.cuda_pids.lock() = processes.cuda_pids().collect();
        for (index, loss) in KERNEL_LOSSES {
            self.kernel_meter
                .set_lost(loss, kernel_losses.get(&(index as u32)).unwrap_or(0));
        }

        for (outlet, output) in [
            (&self.outlets.cuda, cuda_output),
            (&self.outlets.scheduler, scheduler_output),
            (&self.outlets.nccl, nccl_output),
        ] {
            let events = output.into_iter().map(|(at, body)| {
                let mut event = self.stamper.stamp(at, body);
                // A ring entry can surface after the tick that it belongs to. Its wall time stays true.
                event.at = at.max(Mono(tick.previous.0 + 1));
                Arc::new(event)
            });
            outlet.send(&Batch {
                watermark: tick.now,
                events: events.collect(),
            });
        }
        self.previous_tick = tick.now;
    }
}
