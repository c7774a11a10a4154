//! The loop that keeps one hot process within its budget, on a thread of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gpuwhy_ebpf::call::Histogram;
use gpuwhy_model::{CallClass, Mono};

use super::estimate::{Method, Window};
use super::plan::{self, Load, Standing};
use super::queue::Queue;
use super::reading::{Reading, Span};
use super::sampled::Sampled;
use super::{Report, Shared};
use crate::sources::cuda::functions::Row;
use crate::sources::cuda::probes::Unit;
use crate::sources::cuda::spin::Landmarks;
use crate::sources::prober;
use crate::{procfs, stamp};

enum End {
    /// The process or the trace has ended.
    Stopped,
    Failed(io::Error),
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// Queries have windows of their own. A loop of them would use up a window in its first moment, and its
/// cost would keep the next one off for seconds.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Others,
    Queries,
}

impl Group {
    fn of(row: Row) -> Self {
        match row.function().class {
            CallClass::Poll => Self::Queries,
            _ => Self::Others,
        }
    }
}

/// A group's next window.
#[derive(Clone, Copy, Default)]
struct Appointment {
    at: Mono,
    length: Duration,
}

pub(super) struct Watch {
    shared: Arc<Shared>,
    nudges: Receiver<()>,
    sampled: Sampled,
    queue: Queue,
    /// For each sampled function, in how many windows in a row it has been cheap.
    cheap_for: BTreeMap<Row, u32>,
    /// By [`Group`].
    next: [Appointment; 2],
}

impl Watch {
    /// The part of the budget that windows take.
    const FOR_WINDOWS: f64 = 0.3;
    const LEAST_GAP: Duration = Duration::from_millis(500);
    const SHORTEST_STEP: Duration = Duration::from_millis(5);
    const LONGEST_STEP: Duration = Duration::from_millis(20);
    const LONGEST_WINDOW: Duration = Duration::from_millis(500);
    /// A window in which the job only waited says nothing about its calls.
    const LEAST_WORK: f64 = 0.002;
    const CHEAP_WINDOWS_TO_RETURN: u32 = 3;

    pub(super) fn new(shared: Arc<Shared>, nudges: Receiver<()>) -> Self {
        Self {
            shared,
            nudges,
            sampled: Sampled::default(),
            queue: Queue::default(),
            cheap_for: BTreeMap::new(),
            next: Default::default(),
        }
    }

    /// Returns once nothing needs sampling.
    pub(super) fn run(mut self) {
        let process = self.shared.process.clone();
        let _timer = self.shared.tools.timer.run().inspect_err(|error| {
            tracing::warn!(
                "cannot sample the CPUs, so spinning in the driver may pass for host code: {error}"
            );
        });
        let mut result = self.look(None);
        while result.is_ok() {
            result = if !self.sampled.is_empty() {
                self.wait().and_then(|group| self.look(group))
            } else if !self.shared.spins_unseen() {
                break;
            } else if self.is_sinking() {
                self.look(None)
            } else {
                self.sleep(Self::LEAST_GAP)
            };
        }
        if let Err(End::Failed(error)) = result
            && !procfs::has_ended(process.pid)
        {
            let error = prober::explain(error);
            tracing::warn!(
                "calls in {} ({}) go unseen from now on: {error:#}",
                process.comm,
                process.pid
            );
            self.shared.give_up();
        }
    }

    fn sleep(&self, time: Duration) -> Result<(), End> {
        match self.nudges.recv_timeout(time) {
            Err(RecvTimeoutError::Disconnected) => Err(End::Stopped),
            _ => Ok(()),
        }
    }

    fn groups(&self) -> impl Iterator<Item = Group> {
        let is_sampled = |group: &Group| self.sampled.rows().any(|row| Group::of(row) == *group);
        [Group::Others, Group::Queries]
            .into_iter()
            .filter(is_sampled)
    }

    /// Waits for the next look, and says whose window it is. If nobody's, what is attached costs too much.
    fn wait(&self) -> Result<Option<Group>, End> {
        let group = self
            .groups()
            .min_by_key(|&it| self.next[it as usize].at)
            .unwrap_or(Group::Others);
        loop {
            let purse = self.shared.purse.lock();
            if purse.is_sinking() {
                return Ok(None);
            }
            let debt = Duration::try_from_secs_f64(purse.time_to_repay()).unwrap_or(Duration::MAX);
            drop(purse);
            let left = (self.next[group as usize].at - stamp::now()).max(debt);
            if left.is_zero() {
                return Ok(Some(group));
            }
            self.sleep(left.max(Self::LONGEST_STEP))?;
        }
    }

    /// What a window may cost, in seconds.
    fn allowance(&self) -> f64 {
        self.shared.tools.budget() * Self::FOR_WINDOWS * Self::LEAST_GAP.as_secs_f64()
    }

    fn is_sinking(&self) -> bool {
        self.shared.purse.lock().is_sinking()
    }

    fn spent(&self) -> f64 {
        self.shared.purse.lock().spent()
    }

    fn look(&mut self, group: Option<Group>) -> Result<(), End> {
        self.shared.tools.gauge.remeasure();
        let spent = self.spent();
        let before: BTreeSet<_> = self.sampled.rows().collect();
        let mut probed = before.clone();
        probed.retain(|&row| Some(Group::of(row)) == group);
        let mut units = Vec::<Unit>::new();
        if group.is_some() {
            self.shared.mark(probed.iter().copied(), stamp::now());
            for library in &*self.shared.libraries.lock() {
                units.extend(library.link_missing(|it| probed.contains(&it.row))?);
            }
        }
        let window =
            self.measure(group.map_or(Self::LONGEST_WINDOW, |it| self.next[it as usize].length))?;
        let cost_rate = (self.spent() - spent) / window.whole().wall();

        let rows = plan::choose(self.loads(&window, &probed));
        let reckoning = self
            .sampled
            .advance(&window, &probed, &rows, self.shared.layer());
        let variants = self.sampled.variants(&window.closing);
        let has_more = variants.keys().any(|row| !before.contains(row));
        self.cheap_for.retain(|row, _| rows.contains(row));
        // The tracer must know before any call goes unseen.
        self.shared.report(Report {
            sampled: self.sampled.clone(),
            reckoning,
            landmarks: None,
        });
        self.shared.mark(self.sampled.rows(), Mono::MAX);
        // What turned hot may also be another variant of a sampled function, or another library's copy.
        for library in &mut *self.shared.libraries.lock() {
            library.keep(|it| variants.get(&it.row).is_none_or(|used| used & it.bit == 0))?;
        }
        units.into_iter().for_each(|unit| unit.links.close());

        // Hits go on until the last link has closed, and are charged like any others.
        let closed = self.shared.read(&[]).at;
        self.shared.purse.lock().note_look();
        let is_new = |group| before.iter().all(|&row| Group::of(row) != group);
        let due: Vec<_> = self
            .groups()
            .filter(|&it| Some(it) == group || is_new(it))
            .collect();
        for it in due {
            let cost = (Some(it) == group).then(|| self.spent() - spent);
            self.schedule(it, closed, cost, cost_rate);
        }
        if has_more {
            self.announce(&rows);
        }
        Ok(())
    }

    /// Watches until the allowance is spent, or the planned length has shown enough calls.
    fn measure(&mut self, length: Duration) -> Result<Window, End> {
        let rows = self.shared.rows();
        let read = |rows: &[Row]| Arc::new(self.shared.read(rows));
        let opened = read(&rows);
        let (spent, mut planned) = (self.spent(), None::<Arc<Reading>>);
        loop {
            let step = (stamp::now() - opened.at) / 2;
            let due = stamp::now() + step.clamp(Self::SHORTEST_STEP, Self::LONGEST_STEP);
            while stamp::now() < due {
                self.sleep(due - stamp::now())?;
            }
            let now = read(&[]);
            let (elapsed, used) = (
                now.at - opened.at,
                (self.spent() - spent) / self.allowance(),
            );
            let so_far = Span {
                from: &opened,
                to: &now,
            };
            let has_run_its_length = planned.is_some()
                || elapsed >= length && so_far.own(self.sampled.clock(), 2.0) >= Self::LEAST_WORK;
            if used >= if has_run_its_length { 0.25 } else { 1.0 }
                || elapsed >= Self::LONGEST_WINDOW
            {
                let closing = read(&rows);
                let planned = planned.unwrap_or_else(|| closing.clone());
                let had_full_queue = self.queue.is_full(Span {
                    from: &opened,
                    to: &planned,
                });
                return Ok(Window {
                    opened,
                    planned,
                    closing,
                    had_full_queue,
                });
            }
            if has_run_its_length && planned.is_none() {
                planned = Some(read(&rows));
            }
        }
    }

    fn loads(&mut self, window: &Window, probed: &BTreeSet<Row>) -> Vec<Load> {
        let is_window = !probed.is_empty();
        let whole = window.whole();
        let was_quiet = whole.wall() >= Self::LONGEST_WINDOW.as_secs_f64();
        let spares_memory = self.shared.purse.lock().can_carry_memory();
        let hits = |it: &Histogram| it.calls() + it.inner;
        let mut loads = Vec::new();
        for (&row, histogram) in &window.closing.functions {
            let cost = self.shared.cost(row, histogram.variants).as_secs_f64();
            let calls = whole.count(row, hits);
            let cost = cost + whole.count(row, |it| it.stack_ns) * 1e-9 / calls.max(1.0);
            let share =
                |rate: f64| rate * cost * whole.concentration() / self.shared.tools.budget();
            let in_window = share(calls / whole.wall());
            let (share, standing) = match self.sampled.gap(row, &window.opened, Some(window)) {
                None if is_window || row.function().class.is_memory() && spares_memory => {
                    (in_window, Standing::Safe)
                }
                None => (in_window, Standing::InQuestion),
                Some(_) if !probed.contains(&row) => (0.0, Standing::Sampled),
                Some(_) if was_quiet => (in_window, Standing::MayReturn),
                // A short window may have fallen into a burst, or between two.
                Some(gap) => {
                    let in_gap = share(gap.unseen(row, Method::CALLS) / gap.span().wall());
                    let cheap_for = self.cheap_for.entry(row).or_default();
                    *cheap_for = if in_gap <= plan::RETURNS_WITHIN {
                        *cheap_for + 1
                    } else {
                        0
                    };
                    if *cheap_for >= Self::CHEAP_WINDOWS_TO_RETURN {
                        (in_gap, Standing::MayReturn)
                    } else {
                        (in_gap, Standing::Sampled)
                    }
                }
            };
            loads.push(Load {
                row,
                share,
                standing,
            });
        }
        loads
    }

    /// `cost` is that of the group's last window. The gap varies, so that windows do not fall on one part
    /// of the job's step.
    fn schedule(&mut self, group: Group, closed: Mono, cost: Option<f64>, cost_rate: f64) {
        let seconds = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        let is_shared = self.groups().count() > 1;
        let share = match group {
            _ if !is_shared => 1.0,
            Group::Others => 0.8,
            Group::Queries => 0.2,
        };
        // The first window only waits for the debt, since its estimate is the first news of the job.
        let gaps = cost.map_or(1.0, |it| {
            (it / self.allowance()).max(1.0) * (0.8 + 0.4 * fastrand::f64())
        });
        // The first look's cost was the queries', and says nothing about the others.
        let length = match cost {
            None if is_shared && group == Group::Others => Duration::MAX,
            _ => seconds(0.8 * self.allowance() / cost_rate),
        };
        self.next[group as usize] = Appointment {
            at: closed + seconds(Self::LEAST_GAP.as_secs_f64() * gaps / share),
            length: length.clamp(Self::SHORTEST_STEP, Self::LONGEST_WINDOW / 2),
        };
    }

    fn announce(&self, rows: &BTreeSet<Row>) {
        self.shared.announce(rows);
        let libraries = self.shared.libraries.lock();
        let mappings: Vec<_> = libraries.iter().map(|it| it.mapping.clone()).collect();
        drop(libraries);
        self.shared.report(Report {
            sampled: self.sampled.clone(),
            reckoning: Default::default(),
            landmarks: Some(Landmarks::read(self.shared.process.pid, &mappings)),
        });
    }
}
