//! Turns the stacks that the kernel copies into named frames.
//!
//! The tracer only hands out promises. One thread keeps each process's [`space`] up to date, so that
//! its files are open before it can exit. Another empties the [`ring`] when that fills, and a third
//! keeps the promises: it [`unwind`]s, merges the [`python`] frames in, and has the [`namer`] look
//! addresses up in a [`worker`] process.

mod module;
mod namer;
mod outlook;
mod python;
mod resolver;
mod ring;
mod sleeper;
mod space;
pub(crate) mod unwind;
pub(crate) mod worker;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread;

use anyhow::Context;
use gpuwhy_config::Symbolize;
use gpuwhy_ebpf::ledger::{Mode, Thread};
use gpuwhy_ebpf::stack::StackId;
use gpuwhy_model::{Handle, Mono, Names, Process, Promise, Stack, Tid};

pub(crate) use self::module::own_vdso;
pub(crate) use self::outlook::Outlook;
use self::resolver::{Job, Resolver, Source};
use self::ring::Copies;
use self::space::{Host, Space};
use crate::kernel::{CpuTimer, Kernel, Table};
use crate::procfs::Mapping;

/// What may block on a job or its files.
enum Chore {
    Add(Arc<Space>, Mapping),
    Survey(Arc<Space>),
    /// Reads the stack of a thread, if it is still in a sleep of this sort.
    Sleeper(Arc<Space>, Tid, Mode, Promise),
    Drop(Arc<Space>),
}

pub(crate) struct Stacks {
    host: Arc<Host>,
    chores: Sender<Chore>,
    jobs: SyncSender<Job>,
}

/// One process's stacks.
pub(crate) struct Tracked {
    space: Arc<Space>,
    chores: Sender<Chore>,
    jobs: SyncSender<Job>,
}

impl Stacks {
    const MOST_JOBS: usize = 1 << 14;

    pub(crate) fn start(
        settings: &Symbolize,
        timer: Arc<CpuTimer>,
        kernel: &mut Kernel,
    ) -> anyhow::Result<Self> {
        let ((chores, chore_list), (jobs, job_list)) = (channel(), sync_channel(Self::MOST_JOBS));
        let known_code = kernel.table("KNOWN_CODE")?;
        let (ring, bell) = kernel.take_ring("STACKS")?.with_bell()?;
        let copies = Arc::new(Copies::new(ring, known_code));
        let resolver = Resolver::new(settings.clone(), copies.clone());
        let (threads, sleepers) = (kernel.table("THREADS")?, jobs.clone());
        let spawn = |name: &str| thread::Builder::new().name(name.into());
        spawn("stack-names")
            .spawn(move || resolver.run(&job_list))
            .and_then(|_| {
                spawn("stack-files").spawn(move || do_chores(&chore_list, &threads, &sleepers))
            })
            .and_then(|_| spawn("stack-ring").spawn(move || copies.keep_up(&bell)))
            .context("cannot start the threads that name stacks")?;
        Ok(Self {
            host: Host::new(kernel.table("PYTHONS")?, timer).into(),
            chores,
            jobs,
        })
    }

    pub(crate) fn track(&self, process: &Process) -> Tracked {
        Tracked {
            space: Space::new(process.clone(), self.host.clone()).into(),
            chores: self.chores.clone(),
            jobs: self.jobs.clone(),
        }
    }
}

fn do_chores(chores: &Receiver<Chore>, threads: &Table<u32, Thread>, jobs: &SyncSender<Job>) {
    for chore in chores {
        match chore {
            Chore::Add(space, mapping) => space.add(&mapping),
            Chore::Sleeper(space, tid, mode, promise) => {
                // A short sleep may end under the reader, and the next of its sort does as well.
                let attempt = |_| {
                    let before = threads.get(&tid.0).filter(|it| it.mode == mode)?;
                    let copy = sleeper::read(&space, &before.registers);
                    (threads.get(&tid.0)?.since == before.since).then_some(copy)
                };
                match (0..4).find_map(attempt) {
                    Some(copy) => send(jobs, space, Source::Read(copy.into()), None, promise),
                    None => drop(promise.set(Names::default())),
                }
            }
            Chore::Survey(space) => space.survey(),
            Chore::Drop(space) => drop(space),
        }
    }
}

fn send(
    jobs: &SyncSender<Job>,
    space: Arc<Space>,
    source: Source,
    kernel: Option<Handle>,
    promise: Promise,
) {
    let job = Job {
        space,
        source,
        kernel,
        promise: promise.clone(),
    };
    if jobs.try_send(job).is_err() {
        let _ = promise.set(Names::default());
    }
}

impl Tracked {
    /// Gives what reads all of the process's mappings, which can block.
    pub(crate) fn survey(&self) -> impl FnOnce() + Send + use<> {
        let space = self.space.clone();
        move || space.survey()
    }

    pub(crate) fn surveyed_soon(self) -> Self {
        let _ = self.chores.send(Chore::Survey(self.space.clone()));
        self
    }

    pub(crate) fn mapped(&self, mapping: Mapping) {
        let _ = self.chores.send(Chore::Add(self.space.clone(), mapping));
    }

    /// The stack that the kernel took at an event. `kernel` may be the address of a kernel's host stub.
    pub(crate) fn claim(&self, tid: Tid, at: Mono, kernel: Option<Handle>) -> Stack {
        let (id, promise) = (
            StackId {
                at: at.0,
                tid: tid.0.into(),
            },
            Promise::default(),
        );
        send(
            &self.jobs,
            self.space.clone(),
            Source::Ring(id),
            kernel,
            promise.clone(),
        );
        Stack::promised(promise)
    }

    pub(crate) fn of_sleeper(&self, tid: Tid, ledger: &Thread) -> Stack {
        let promise = Promise::default();
        let chore = Chore::Sleeper(self.space.clone(), tid, ledger.mode, promise.clone());
        let _ = self.chores.send(chore);
        Stack::promised(promise)
    }
}

impl Drop for Tracked {
    /// Closing a job's file can block too.
    fn drop(&mut self) {
        let _ = self.chores.send(Chore::Drop(self.space.clone()));
    }
}
