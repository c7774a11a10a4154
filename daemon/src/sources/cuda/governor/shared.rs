//! What the tracer and the threads that attach and watch have in common about one process.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

use gpuwhy_config::Budget;
use gpuwhy_ebpf::call::HistogramKey;
use gpuwhy_model::{Api, CallClass, Mono, Process};
use parking_lot::Mutex;

use super::Report;
use super::purse::Purse;
use super::reading::{Reading, Tables};
use crate::kernel::{self, CpuTimer, Gauge, Kernel, Table};
use crate::sources::cuda::functions::Row;
use crate::sources::cuda::probes::Probes;
use crate::stamp;

/// What all processes' governors use.
pub(in crate::sources::cuda) struct Tools {
    budget: Mutex<Budget>,
    pub(super) gauge: Arc<Gauge>,
    pub(super) timer: Arc<CpuTimer>,
    tables: Tables,
    probed_since: Table<HistogramKey, u64>,
}

impl Tools {
    pub(in crate::sources::cuda) fn new(
        budget: Budget,
        gauge: Arc<Gauge>,
        timer: Arc<CpuTimer>,
        kernel: &Kernel,
    ) -> Result<Self, kernel::Error> {
        Ok(Self {
            budget: budget.into(),
            gauge,
            timer,
            tables: Tables::new(kernel)?,
            probed_since: kernel.table("PROBED_SINCE")?,
        })
    }

    /// A share of time. Without a budget it is more than there is.
    pub(super) fn budget(&self) -> f64 {
        match *self.budget.lock() {
            Budget::Share(share) => share,
            Budget::Off => 1e6,
        }
    }

    pub(in crate::sources::cuda) fn set_budget(&self, budget: Budget) {
        *self.budget.lock() = budget;
    }
}

pub(in crate::sources::cuda) struct Shared {
    pub(super) process: Process,
    pub(super) tools: Arc<Tools>,
    pub(super) purse: Mutex<Purse>,
    /// Held while links are made and closed, so the tracer never takes it.
    pub(super) libraries: Mutex<Vec<Probes>>,
    reports: Sender<Report>,
    /// The functions that have an entry in the kernel's table, and those that the log has named.
    marked: Mutex<BTreeSet<Row>>,
    announced: Mutex<BTreeSet<Row>>,
    given_up: AtomicBool,
    /// Whether a thread spent the last tick in a call whose start no probe saw. Only the CPU samples
    /// show such a call, so they go on until it returns, though the probes are back.
    spins_unseen: AtomicBool,
}

impl Shared {
    /// What transforms are told is hidden once the probes are gone for good.
    pub(super) const BLIND: [CallClass; 3] = [CallClass::Launch, CallClass::Wait, CallClass::Alloc];

    pub(super) fn new(process: Process, tools: Arc<Tools>, reports: Sender<Report>) -> Self {
        Self {
            process,
            purse: Purse::new(tools.budget(), stamp::now()).into(),
            tools,
            libraries: Mutex::default(),
            reports,
            marked: Mutex::default(),
            announced: Mutex::default(),
            given_up: AtomicBool::new(false),
            spins_unseen: AtomicBool::new(false),
        }
    }

    /// Blocks while the watch is changing links.
    pub(in crate::sources::cuda) fn add(&self, library: Probes) {
        let mut libraries = self.libraries.lock();
        libraries.extend((!self.has_given_up()).then_some(library));
    }

    /// Whether a call that began at `started` would have been seen to return.
    pub(in crate::sources::cuda) fn has_probed_since(&self, row: Row, started: Mono) -> bool {
        let since = || self.tools.probed_since.get(&row.key(self.process.pid));
        !self.has_given_up()
            && (!self.marked.lock().contains(&row) || since().is_none_or(|it| started.0 >= it))
    }

    pub(in crate::sources::cuda) fn set_spins_unseen(&self, spins: bool) {
        self.spins_unseen.store(spins, Ordering::Relaxed);
    }

    pub(super) fn spins_unseen(&self) -> bool {
        self.spins_unseen.load(Ordering::Relaxed)
    }

    pub(super) fn mark(&self, rows: impl Iterator<Item = Row>, probed_since: Mono) {
        for row in rows {
            self.marked.lock().insert(row);
            // If the table is full, a call whose end was missed stays in flight until the next one.
            let _ = self
                .tools
                .probed_since
                .set(&row.key(self.process.pid), probed_since.0);
        }
    }

    /// Probes that cannot be governed must go.
    pub(super) fn give_up(&self) {
        self.given_up.store(true, Ordering::Relaxed);
        self.libraries.lock().clear();
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.given_up.load(Ordering::Relaxed)
    }

    pub(super) fn report(&self, report: Report) {
        // If the tracer has dropped the process, the watch learns that at its next sleep.
        let _ = self.reports.send(report);
    }

    /// Charges the purse too.
    pub(super) fn read(&self, rows: &[Row]) -> Reading {
        let tids = self.purse.lock().threads();
        let reading = Reading {
            drift: self.tools.gauge.drift(),
            ..self.tools.tables.read(self.process.pid, &tids, rows)
        };
        let mut purse = self.purse.lock();
        // The tracer may have forgotten a thread in the meantime.
        let known = purse.threads();
        let is_known = |(tid, _): &_| known.binary_search(tid).is_ok();
        purse.charge(reading.at, reading.costs().filter(is_known));
        reading
    }

    /// The functions that the process has.
    pub(super) fn rows(&self) -> Vec<Row> {
        let libraries = self.libraries.lock();
        let symbols = libraries.iter().flat_map(|it| it.symbols.iter());
        Vec::from_iter(symbols.map(|it| it.row).collect::<BTreeSet<_>>())
    }

    pub(super) fn layer(&self) -> Api {
        if self
            .libraries
            .lock()
            .iter()
            .all(|it| it.api == Api::Runtime)
        {
            Api::Runtime
        } else {
            Api::Driver
        }
    }

    /// Of one call to the dearest of these variants.
    pub(super) fn cost(&self, row: Row, variants: u64) -> Duration {
        let libraries = self.libraries.lock();
        let symbols = libraries.iter().flat_map(|it| it.symbols.iter());
        let used = symbols.filter(|it| it.row == row && it.bit & variants != 0);
        used.map(|it| it.cost).max().unwrap_or_default()
    }

    /// Logs each function the first time that it is sampled.
    pub(super) fn announce(&self, rows: &BTreeSet<Row>) {
        let Process { comm, pid, .. } = &self.process;
        let mut announced = self.announced.lock();
        for row in rows.iter().filter(|&&row| announced.insert(row)) {
            let function = row.function();
            let message = format!(
                "sampling {} in {comm} ({pid}) whenever probing every call would pass `overhead_budget`",
                function.name()
            );
            if function.class.is_memory() {
                tracing::warn!("{message}, so not all of its allocations and frees are seen");
            } else {
                tracing::info!("{message}");
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        for row in &*self.marked.get_mut() {
            self.tools.probed_since.remove(&row.key(self.process.pid));
        }
        // Closing a job's file can block.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let libraries = std::mem::take(self.libraries.get_mut());
            runtime.spawn_blocking(move || drop(libraries));
        }
    }
}
