//! Source `cuda`: probes on the driver and the runtime, in every process that maps them.
//!
//! Output: a `cuda_activity` event for each calling process at every tick, `cuda_calls` records at
//! the configured interval, and `cuda_call` records.

mod attach;
mod attention;
mod calls;
mod contexts;
mod functions;
mod governor;
mod kernels;
mod probes;
mod rhythm;
mod signature;
mod spin;
mod symbols;
mod system_code;
mod threads;
mod totals;
mod trial;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use gpuwhy_config::{Budget, Cuda, Symbolize};
use gpuwhy_ebpf::call::Caller;
use gpuwhy_ebpf::sample::Sample;
use gpuwhy_model::{Mono, Pid, ProcessKey, Tid};

pub(crate) use self::attach::Attachment;
use self::attach::Library;
use self::contexts::Contexts;
use self::governor::{Governor, Tools};
use self::kernels::Kernels;
use self::rhythm::Rhythm;
pub(crate) use self::spin::Spin;
use self::symbols::Planner;
use self::threads::Followed;
use self::totals::Totals;
pub(crate) use self::trial::Trial;
use super::prober::Prober;
use crate::kernel::{Bell, Kernel, Ring, Uprobes};
use crate::stacks::{Stacks, Tracked};
use crate::stamp;
use crate::tracer::{Output, Processes, Tick};

pub(crate) struct CudaSource {
    uprobes: Arc<Uprobes>,
    planner: Arc<Planner>,
    tools: Arc<Tools>,
    /// Bounded by the watched processes.
    probed: BTreeMap<Pid, Probed>,
    /// Until a thread listens to it.
    alarms: Option<(Ring, Bell)>,
    calls: Ring,
    samples: Ring,
    /// In the ticks of a process's start.
    started: u64,
    slow_call: Duration,
    rhythm: Rhythm,
    totals: Totals,
    spin: Spin,
    /// `None` if no transform names them.
    stacks: Option<Stacks>,
    followed: Followed,
}

struct Probed {
    key: ProcessKey,
    libraries: Vec<Library>,
    /// It holds the probes.
    governor: Governor,
    contexts: Contexts,
    kernels: Kernels,
    /// When it began another program, with that one's contexts, until the earlier one's calls are read.
    exec: Option<(Mono, Contexts)>,
    stacks: Option<Tracked>,
}

impl Probed {
    fn catch_up(&mut self, now: Mono) {
        if let Some((_, contexts)) = self.exec.take_if(|(at, _)| *at <= now) {
            (self.contexts, self.kernels) = (contexts, Kernels::default());
        }
    }
}

impl CudaSource {
    /// The cost that, run up in a short time, has the kernel wake the tracer: a fifth of a second's budget.
    pub(crate) fn alarm_ns(settings: &Cuda) -> u64 {
        match settings.overhead_budget {
            Budget::Share(share) => (share * 2e8) as u64,
            Budget::Off => u64::MAX,
        }
    }

    pub(crate) fn new(
        settings: &Cuda,
        stacks: Option<&Symbolize>,
        prober: &Prober,
        kernel: &mut Kernel,
    ) -> anyhow::Result<Self> {
        let timer = Arc::new(kernel.cpu_timer()?);
        Ok(Self {
            stacks: stacks
                .map(|it| Stacks::start(it, timer.clone(), kernel))
                .transpose()?,
            planner: Planner::new(prober.placer(), prober.uprobes.are_multi()).into(),
            uprobes: prober.uprobes.clone(),
            tools: Tools::new(
                settings.overhead_budget,
                prober.gauge.clone(),
                timer,
                kernel,
            )?
            .into(),
            probed: BTreeMap::new(),
            alarms: Some(kernel.take_ring("ALARMS")?.with_bell()?),
            calls: kernel.take_ring("CALLS")?,
            rhythm: Rhythm::new(kernel)?,
            totals: Totals::new(kernel, settings.interval)?,
            spin: Spin::new(),
            followed: Followed::new(kernel)?,
            samples: kernel.take_ring("SAMPLES")?,
            started: stamp::boot_ticks(),
            slow_call: settings.slow_call,
        })
    }

    /// Its other keys are built into the kernel programs and the probes.
    pub(crate) fn reconfigure(&mut self, settings: &Cuda) {
        self.tools.set_budget(settings.overhead_budget);
        self.totals.set_interval(settings.interval);
    }

    /// `raise` should lead to [`Self::on_alarm`], and says whether anyone still listens.
    pub(crate) fn listen(&mut self, raise: impl Fn() -> bool + Send + 'static) -> io::Result<()> {
        /// Many threads can turn hot at once, and one look at the table serves them all.
        const PAUSE: Duration = Duration::from_millis(4);
        let Some((mut alarms, bell)) = self.alarms.take() else {
            return Ok(());
        };
        let listen = move || {
            while alarms.drain::<u32>().is_empty() || raise() {
                thread::sleep(PAUSE);
                bell.wait();
            }
        };
        let thread = thread::Builder::new().name("alarms".into());
        thread.spawn(listen).map(drop)
    }

    pub(crate) fn on_alarm(&mut self) {
        let callers = self.rhythm.entries();
        self.charge(stamp::now(), &callers);
    }

    fn charge(&mut self, now: Mono, callers: &[(Tid, Caller)]) {
        let mut costs = BTreeMap::<_, Vec<_>>::new();
        for (tid, caller) in callers {
            let of_process = costs.entry(Pid(caller.pid)).or_default();
            of_process.push((*tid, caller.cost.ns));
        }
        for (pid, probed) in &mut self.probed {
            probed
                .governor
                .charge(now, costs.remove(pid).unwrap_or_default());
        }
    }

    pub(crate) fn spin(&self) -> &Spin {
        &self.spin
    }

    /// Call it before the ledgers of ended threads are closed.
    pub(crate) fn read(&mut self, tick: Tick, processes: &Processes, output: &mut Output) {
        if self.probed.is_empty() {
            return;
        }
        let goes_on = |pid| processes.get(pid).is_some_and(|it| !it.is_ending());
        let callers = self.rhythm.entries();
        self.charge(tick.now, &callers);
        // After the callers, so that whatever was detached by then is known to have been.
        let mut sampling = BTreeMap::new();
        for (&pid, probed) in &mut self.probed {
            let news = probed.governor.news(tick.last || !goes_on(pid));
            let is_blind = probed.governor.hides_choice_of_context();
            probed.contexts.set_blind(is_blind);
            for unseen in &news.unseen {
                self.totals.add_unseen(pid, unseen);
            }
            sampling.insert(pid, news.sampling);
        }
        calls::read(
            &mut self.calls,
            &mut self.probed,
            processes,
            self.slow_call,
            output,
        );

        let governor = |pid| self.probed.get(&pid).map(|it| &it.governor);
        let samples = self.samples.drain::<Sample>();
        let spinning = self.spin.read(&samples, |pid| governor(pid)?.unprobed());
        for (pid, probed) in &self.probed {
            let shared = probed.governor.shared();
            shared.set_spins_unseen(spinning.contains(pid));
        }
        self.sampled_stacks(&samples, processes, output);
        let ended = self
            .rhythm
            .read(tick, &callers, processes, &self.probed, sampling, output);
        let probed_since = |pid, api| {
            let libraries = self.probed.get(&pid)?.libraries.iter();
            libraries
                .filter(|it| it.api == api)
                .map(|it| it.since)
                .min()
        };
        let is_sampled = |pid, row| governor(pid).is_some_and(|it| it.is_sampled(row));
        self.totals
            .read(tick, processes, probed_since, is_sampled, output);
        for (pid, tid) in ended {
            self.spin.forget(tid);
            if let Some(probed) = self.probed.get_mut(&pid) {
                probed.governor.forget(tid);
                probed.contexts.forget(tid);
            }
        }
        // Only now, with their last figures read, do the probes of ended processes go.
        self.probed.retain(|&pid, _| goes_on(pid));
    }
}
