//! The thread that reads the kernel's maps at every tick, for the `cuda`, `scheduler` and `nccl` sources.

mod processes;
mod worker;

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use gpuwhy_config::{Config, Cuda, Nccl, Scheduler, SourceSettings, Symbolize};
use gpuwhy_ebpf as wire;
use gpuwhy_ebpf::layout::Settings;
use gpuwhy_model::{Body, Loss, Mono, Pid, Process};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::processes::{Exec, Processes, Role};
use self::worker::{Message, Worker};
use crate::discovery::Discovery;
use crate::identity::{Identities, Selection};
use crate::kernel::{Hooks, Kernel, Table};
use crate::meters::Meters;
use crate::pipeline::Outlet;
use crate::sources::cuda::CudaSource;
use crate::sources::nccl::NcclSource;
use crate::sources::prober::Prober;
use crate::sources::scheduler::SchedulerSource;
use crate::stamp::Stamper;

/// Short enough to place the start of a slowdown, and to drain the rings in time.
const TICK: Duration = Duration::from_millis(100);
/// While nothing is watched, a tick only moves the watermark on.
const IDLE_TICK: Duration = Duration::from_secs(1);

/// The processes that have a CUDA library, for other sources to read.
pub(crate) type CudaPids = Arc<Mutex<BTreeSet<Pid>>>;

/// What a source makes in one tick, each with the time at which it happened.
pub(crate) type Output = Vec<(Mono, Body)>;

/// One reading of the kernel's maps.
#[derive(Clone, Copy)]
pub(crate) struct Tick {
    pub now: Mono,
    pub previous: Mono,
    /// Whether the daemon is stopping, so that everything must be flushed.
    pub last: bool,
}

impl Tick {
    /// Whether this is the tick nearest to `next`, which then moves on by `interval`.
    pub(crate) fn is_due(self, next: &mut Mono, interval: Duration) -> bool {
        let due = self.now + TICK / 2 >= *next;
        if due {
            *next = if self.now - *next < interval {
                *next
            } else {
                self.now
            } + interval;
        }
        due
    }
}

#[derive(Default)]
pub(crate) struct Outlets {
    pub cuda: Outlet,
    pub scheduler: Outlet,
    pub nccl: Outlet,
}

/// What a config says to the tracer.
pub(crate) struct Orders {
    pub cuda: Option<Cuda>,
    pub scheduler: Option<Scheduler>,
    pub nccl: Option<Nccl>,
    /// The sources share one set of processes.
    selection: Selection,
}

impl Orders {
    /// `None` without any of its sources. It can block on the user database.
    pub(crate) fn of(config: &Config) -> anyhow::Result<Option<Self>> {
        let (mut cuda, mut scheduler, mut selection) = (None, None, Selection::default());
        let mut nccl = None;
        for source in &config.sources {
            match &source.settings {
                SourceSettings::Cuda(settings) => {
                    selection.add(&settings.include, &settings.exclude)?;
                    cuda = Some(settings.clone());
                }
                SourceSettings::Scheduler(settings) => {
                    selection.add(&settings.include, &settings.exclude)?;
                    scheduler = Some(settings.clone());
                }
                SourceSettings::Nccl(settings) => nccl = Some(settings.clone()),
                _ => {}
            }
        }
        Ok(
            (cuda.is_some() || scheduler.is_some() || nccl.is_some()).then_some(Self {
                nccl,
                cuda,
                scheduler,
                selection,
            }),
        )
    }

    pub(crate) fn takes(&self, process: &Process) -> bool {
        self.selection.takes(process)
    }
}

/// The programs are in the kernel, and nothing is watched yet.
pub(crate) struct Loaded {
    kernel: Kernel,
    processes: Processes,
    cuda: Option<CudaSource>,
    scheduler: Option<SchedulerSource>,
    nccl: Option<NcclSource>,
    kernel_losses: Table<u32, u64>,
}

const KERNEL_LOSSES: [(wire::Loss, Loss); wire::Loss::COUNT as usize] = [
    (wire::Loss::CallRingFull, Loss::CallRingFull),
    (wire::Loss::LifecycleRingFull, Loss::LifecycleRingFull),
    (wire::Loss::ProcessTableFull, Loss::ProcessTableFull),
    (wire::Loss::ThreadTableFull, Loss::ThreadTableFull),
    (wire::Loss::CallerTableFull, Loss::CallerTableFull),
    (wire::Loss::HistogramTableFull, Loss::HistogramTableFull),
    (wire::Loss::PeerTableFull, Loss::PeerTableFull),
    (wire::Loss::SampleRingFull, Loss::SampleRingFull),
    (wire::Loss::StackRingFull, Loss::StackRingFull),
    (
        wire::Loss::CommunicatorTableFull,
        Loss::CommunicatorTableFull,
    ),
    (wire::Loss::CommunicatorRingFull, Loss::CommunicatorRingFull),
];

impl Loaded {
    pub(crate) fn new(
        orders: Orders,
        stacks: Option<&Symbolize>,
        identities: Identities,
    ) -> anyhow::Result<Self> {
        let (cuda, scheduler) = (orders.cuda.as_ref(), orders.scheduler.as_ref());
        let mut hooks = Hooks {
            required: Processes::HOOKS.into(),
            optional: Vec::new(),
        };
        if let Some(settings) = scheduler {
            SchedulerSource::add_hooks(settings, &mut hooks);
        }
        let settings = Settings {
            slow_call_ns: cuda.map_or(u64::MAX, |cuda| cuda.slow_call.as_nanos() as u64),
            alarm_ns: cuda.map_or(u64::MAX, CudaSource::alarm_ns),
            take_stacks: cuda.and(stacks).is_some().into(),
            keep_ledger: scheduler.is_some().into(),
        };
        let mut kernel = Kernel::load(settings, &hooks)?;
        let prober = (cuda.is_some() || orders.nccl.is_some())
            .then(|| Prober::new(cuda.unwrap_or(&Cuda::default()), &kernel).map(Arc::new))
            .transpose()?;
        Ok(Self {
            cuda: (cuda.zip(prober.as_ref()))
                .map(|(settings, prober)| CudaSource::new(settings, stacks, prober, &mut kernel))
                .transpose()?,
            nccl: (orders.nccl.as_ref().zip(prober))
                .map(|(settings, prober)| NcclSource::new(settings, prober, &mut kernel))
                .transpose()?,
            scheduler: scheduler
                .map(|settings| SchedulerSource::new(settings, &kernel))
                .transpose()?,
            processes: Processes::new(&mut kernel, orders.selection, identities)?,
            kernel_losses: kernel.table("LOSSES")?,
            kernel,
        })
    }

    pub(crate) fn cuda(&self) -> Option<&CudaSource> {
        self.cuda.as_ref()
    }

    pub(crate) fn start(
        mut self,
        outlets: Outlets,
        cuda_pids: CudaPids,
        meters: &Meters,
        stamper: Stamper,
    ) -> anyhow::Result<Handle> {
        let (messages, inbox) = mpsc::channel();
        let (ready, readiness) = watch::channel(false);
        let reports = messages.clone();
        let discovery =
            Discovery::start(move |report| drop(reports.send(Message::Discovery(report))))?;
        if let Some(cuda) = &mut self.cuda {
            let alarms = messages.clone();
            cuda.listen(move || alarms.send(Message::Alarm).is_ok())?;
        }

        let worker = Worker::new(
            self,
            outlets,
            discovery,
            cuda_pids,
            meters.add("kernel"),
            messages.clone(),
            stamper,
        );
        let runtime = tokio::runtime::Handle::current();
        thread::Builder::new()
            .name("tracer".into())
            .spawn(move || {
                // Attaching and detaching go to the runtime's blocking threads.
                let _context = runtime.enter();
                worker.run(&inbox, &ready);
            })?;
        Ok(Handle {
            messages,
            readiness,
        })
    }
}

/// Dropping it has the tracer flush, detach and end.
pub(crate) struct Handle {
    messages: mpsc::Sender<Message>,
    readiness: watch::Receiver<bool>,
}

impl Handle {
    pub(crate) fn ready(&self) -> impl Future<Output = ()> + use<> {
        let mut readiness = self.readiness.clone();
        async move { drop(readiness.wait_for(|&ready| ready).await) }
    }

    pub(crate) fn reconfigure(&self, orders: Orders) {
        // If the tracer has ended, the daemon is about to.
        let _ = self.messages.send(Message::Reconfigure(orders.into()));
    }

    pub(crate) async fn ended(&self) {
        // The wait fails when the sender is dropped, and in no other way.
        drop(self.readiness.clone().wait_for(|_| false).await);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // If nobody is listening, the tracer has already ended.
        let _ = self.messages.send(Message::Stop);
    }
}
