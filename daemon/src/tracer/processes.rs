//! The watched processes: CUDA processes, their descendants, and whoever wakes them.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuwhy_ebpf::lifecycle::{self as wire, LifecycleEvent, Scope};
use gpuwhy_model::{Body, Change, Comm, Mono, Pid, Process, ProcessEvent};

use super::Output;
use crate::identity::{Identities, Selection};
use crate::kernel::{self, Kernel, Ring, Table};
use crate::procfs::{self, NANOS_PER_TICK, Stat};
use crate::stamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Cuda,
    Descendant,
    /// Watched for as long as it keeps waking the others.
    Waker {
        last_seen: Mono,
        /// One if it wakes a job itself.
        hops: u8,
    },
}

pub(crate) struct Watched {
    pub process: Process,
    pub parent: Option<Pid>,
    pub role: Role,
    /// Set for its last tick.
    end: Option<End>,
    oom_killed: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Exec {
    pub pid: Pid,
    pub at: Mono,
    /// Whether another thread replaced the main one, to which the probes were tied.
    pub is_renumbered: bool,
}

#[derive(Clone, Copy)]
enum End {
    /// With the status, unless the kernel's event was missed.
    Exit(Option<u32>),
    LostInterest,
}

impl Watched {
    pub(crate) fn is_ending(&self) -> bool {
        self.end.is_some()
    }

    fn event(&self, change: Change) -> Body {
        Body::ProcessEvent(ProcessEvent {
            process: self.process.clone(),
            change,
        })
    }
}

/// Bounded by the kernel's `WATCHED` map, which it mirrors.
pub(crate) struct Processes {
    table: BTreeMap<Pid, Watched>,
    in_kernel: Table<u32, Scope>,
    lifecycle: Ring,
    /// Those that were running before they were watched, and whose threads the kernel has yet to hear of.
    joined: Vec<Pid>,
    /// New CUDA processes that may have children already.
    unsearched: Vec<Pid>,
    next_sweep: Mono,
    pub(super) selection: Selection,
    pub(super) identities: Identities,
}

impl Processes {
    pub(super) const HOOKS: [&str; 3] = [
        "sched_process_exit",
        "sched_process_exec",
        "sched_process_fork",
    ];
    const SWEEP_EVERY: Duration = Duration::from_secs(2);
    const WAKER_EXPIRY: Duration = Duration::from_secs(120);
    const MOST_WAKERS: usize = 128;
    /// Opening a ledger for each thread of a larger process would hold up the tick.
    const MOST_WAKER_THREADS: u64 = 256;

    pub(super) fn new(
        kernel: &mut Kernel,
        selection: Selection,
        identities: Identities,
    ) -> Result<Self, kernel::Error> {
        Ok(Self {
            table: BTreeMap::new(),
            in_kernel: kernel.table("WATCHED")?,
            lifecycle: kernel.take_ring("LIFECYCLE")?,
            joined: Vec::new(),
            unsearched: Vec::new(),
            next_sweep: Mono::default(),
            selection,
            identities,
        })
    }

    pub(crate) fn get(&self, pid: Pid) -> Option<&Watched> {
        self.table.get(&pid)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub(super) fn cuda_pids(&self) -> impl Iterator<Item = Pid> {
        self.table
            .iter()
            .filter(|(_, watched)| watched.role == Role::Cuda)
            .map(|(&pid, _)| pid)
    }

    pub(crate) fn has_ending_cuda(&self) -> bool {
        self.table
            .values()
            .any(|watched| watched.role == Role::Cuda && watched.is_ending())
    }

    pub(crate) fn take_joined(&mut self) -> Vec<Pid> {
        let mut joined = std::mem::take(&mut self.joined);
        joined.retain(|pid| self.table.contains_key(pid));
        joined
    }

    /// Whether the kernel is watching it, though perhaps for so short a time that it is not known here.
    pub(crate) fn is_in_kernel(&self, pid: Pid) -> bool {
        self.in_kernel.get(&pid.0).is_some()
    }

    pub(crate) fn rename(&mut self, pid: Pid, comm: Comm) {
        if let Some(watched) = self.table.get_mut(&pid) {
            watched.process.comm = comm;
        }
    }

    /// Ends the entry of an earlier process with the same pid, and says whether there was one.
    pub(super) fn end_if_replaced(&mut self, process: &Process) -> bool {
        let earlier = self
            .table
            .get_mut(&process.pid)
            .filter(|it| it.process.key() != process.key());
        earlier
            .map(|it| it.end.get_or_insert(End::Exit(None)))
            .is_some()
    }

    pub(super) fn watch_cuda(&mut self, process: Process, parent: Pid) {
        let pid = process.pid;
        let had_family = self.in_kernel.get(&pid.0) == Some(Scope::FAMILY);
        if self.watch(process, Some(parent), Role::Cuda) && !had_family {
            self.unsearched.push(pid);
        }
    }

    /// The kernel adds the children of a watched process. These are the ones from before. The search
    /// reads all of `/proc`, so it is done once for all the ranks that start together.
    fn watch_earlier_descendants(&mut self) {
        if self.unsearched.is_empty() {
            return;
        }
        let (mut children, mut parents) =
            (procfs::children(), std::mem::take(&mut self.unsearched));
        while let Some(parent) = parents.pop() {
            for child in children.remove(&parent).unwrap_or_default() {
                if let Some(stat) =
                    Stat::of_process(child).filter(|_| child.0 != std::process::id())
                {
                    self.watch(stat.process(child), Some(parent), Role::Descendant);
                    parents.push(child);
                }
            }
        }
    }

    /// Notes that `pid` ended a wait of a watched process.
    pub(crate) fn saw_waker(&mut self, pid: Pid, hops: u8, now: Mono) {
        let role = Role::Waker {
            last_seen: now,
            hops,
        };
        match self.table.get_mut(&pid) {
            // Two wakers that wake each other must not keep each other watched.
            Some(known) if matches!(known.role, Role::Waker { hops: before, .. } if hops <= before) => {
                known.role = role
            }
            Some(_) => {}
            None => {
                let wakers = self
                    .table
                    .values()
                    .filter(|it| matches!(it.role, Role::Waker { .. }))
                    .count();
                if wakers < Self::MOST_WAKERS / usize::from(hops.min(2))
                    && pid.0 != std::process::id()
                    && !self.is_in_kernel(pid)
                    && let Some(stat) = Stat::of_process(pid)
                    && !stat.is_kernel_thread
                    && stat.threads <= Self::MOST_WAKER_THREADS
                    && let process = stat.process(pid)
                    && !self.selection.excludes(&process)
                {
                    self.watch(process, None, role);
                }
            }
        }
    }

    fn watch(&mut self, mut process: Process, parent: Option<Pid>, role: Role) -> bool {
        let pid = process.pid;
        let scope = if matches!(role, Role::Waker { .. }) {
            Scope::PROCESS
        } else {
            Scope::FAMILY
        };
        if self
            .table
            .get(&pid)
            .is_none_or(|known| matches!(known.role, Role::Waker { .. }))
        {
            if let Err(error) = self.in_kernel.set(&pid.0, scope) {
                tracing::warn!(
                    "cannot watch {} ({pid}), because the process table is full: {error}",
                    process.comm
                );
                return false;
            }
            self.joined.push(pid);
        }
        self.identities.fill(&mut process);
        self.note(process, parent, role);
        true
    }

    fn note(&mut self, process: Process, parent: Option<Pid>, role: Role) -> &Watched {
        let known = self.table.entry(process.pid).or_insert(Watched {
            process,
            parent,
            role,
            end: None,
            oom_killed: false,
        });
        known.parent = parent.or(known.parent);
        if known.role != Role::Cuda {
            known.role = role;
        }
        known
    }

    /// Applies the kernel's events.
    pub(super) fn update(&mut self, output: &mut Output) -> Vec<Exec> {
        let now = stamp::now();
        // A process that is gone has sent its exit by now, so the ring is read after the sweep.
        if now >= self.next_sweep {
            self.next_sweep = now + Self::SWEEP_EVERY;
            self.sweep(now);
        }
        let mut execs = Vec::new();
        for event in self.lifecycle.drain::<LifecycleEvent>() {
            let (pid, at) = (Pid(event.pid), Mono(event.at));
            let mut process = Process {
                pid,
                comm: Comm::from_bytes(&event.comm),
                start_ticks: event.start_ns / NANOS_PER_TICK,
                identity: Default::default(),
            };
            if event.change == wire::Change::FORK {
                let parent = Pid(event.detail);
                if let Some(parent) = self.table.get(&parent) {
                    self.identities.forked(parent.process.key(), &mut process);
                }
                output.push((
                    at,
                    self.note(process, Some(parent), Role::Descendant)
                        .event(Change::Fork { parent }),
                ));
                continue;
            }
            let Some(watched) = self.table.get_mut(&pid) else {
                continue;
            };
            match event.change {
                wire::Change::EXEC => {
                    watched.process.comm = process.comm;
                    self.identities.began_program(watched.process.key());
                    execs.push(Exec {
                        pid,
                        at,
                        is_renumbered: event.detail != event.pid,
                    });
                    output.push((at, watched.event(Change::Exec)));
                }
                wire::Change::EXIT => {
                    watched.process.comm = process.comm;
                    watched.end = Some(End::Exit(Some(event.detail)));
                }
                // The kernel marks each of the victim's threads.
                wire::Change::OOM_KILL if !std::mem::replace(&mut watched.oom_killed, true) => {
                    output.push((at, watched.event(Change::OomKill)));
                }
                _ => {}
            }
        }
        self.watch_earlier_descendants();
        for watched in self.table.values_mut() {
            self.identities.fill(&mut watched.process);
        }
        execs
    }

    /// Makes up for events that were lost, or that came before a process was watched.
    fn sweep(&mut self, now: Mono) {
        for (pid, _) in self.in_kernel.entries() {
            let pid = Pid(pid);
            if !self.table.contains_key(&pid) {
                match Stat::of_process(pid) {
                    Some(stat) => {
                        _ = self.note(stat.process(pid), Some(stat.parent), Role::Descendant)
                    }
                    None if procfs::has_ended(pid) => self.in_kernel.remove(&pid.0),
                    None => {}
                }
            }
        }
        for (&pid, watched) in &mut self.table {
            match Stat::of_process(pid) {
                None if procfs::has_ended(pid) => watched.end = Some(End::Exit(None)),
                None => {}
                Some(stat) if stat.start_ticks != watched.process.start_ticks => {
                    watched.end = Some(End::Exit(None))
                }
                Some(_) if matches!(watched.role, Role::Waker { last_seen, .. } if now - last_seen > Self::WAKER_EXPIRY) =>
                {
                    watched.end = Some(End::LostInterest);
                }
                Some(stat) => watched.process.comm = Comm::from_bytes(&stat.comm),
            }
        }
    }

    /// An exit is stamped with the tick, so that it follows the process's last figures.
    pub(super) fn remove_ended(&mut self, now: Mono, output: &mut Output) {
        for (pid, watched) in self.table.extract_if(.., |_, watched| watched.is_ending()) {
            self.in_kernel.remove(&pid.0);
            self.identities.forget(watched.process.key());
            if let Some(End::Exit(status)) = watched.end {
                let signal = status
                    .map(|status| (status & 0x7f) as u8)
                    .filter(|&signal| signal != 0);
                let exit_code = status
                    .filter(|_| signal.is_none())
                    .map(|status| (status >> 8) as u8);
                output.push((now, watched.event(Change::Exit { exit_code, signal })));
            }
        }
    }
}
