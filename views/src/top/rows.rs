//! A snapshot as tables.

use std::cmp::Reverse;
use std::time::Duration;

use gpuwhy_model::live::{Job, Snapshot};
use gpuwhy_model::text::{count, duration};
use gpuwhy_model::{MemoryKind, size_text};

use crate::grid::Grid;
use crate::grid::Side::{Left, Right};

fn or_dash(text: Option<String>) -> String {
    text.filter(|it| !it.is_empty())
        .unwrap_or_else(|| "-".into())
}

fn rate(value: f64) -> String {
    let decimals = usize::from(value > 0.0 && value < 9.95);
    format!("{value:.decimals$}")
}

fn percent(share: f64) -> String {
    format!("{}%", rate(100.0 * share))
}

pub(super) fn headline(snapshot: &Snapshot) -> String {
    format!(
        "{:.0}  {}, {}",
        snapshot.time,
        count(snapshot.processes.len() as u64, "CUDA process"),
        count(snapshot.incidents.len() as u64, "open incident"),
    )
}

/// The states with a hundredth of the time or more, most first.
fn shares(job: &Job) -> String {
    let total = job.states_ns.total().as_nanos() as f64;
    let mut states = Vec::from_iter(
        job.states_ns
            .iter()
            .filter(|it| it.1 as f64 >= total / 100.0),
    );
    states.sort_by_key(|&(_, ns)| Reverse(ns));
    let shares =
        (states.iter()).map(|(state, ns)| format!("{state} {:.0}%", 100.0 * *ns as f64 / total));
    Vec::from_iter(shares).join(", ")
}

/// A runtime call is also a driver call, so the two APIs are never added: this is the larger sum.
fn larger<T>(rows: &[T], figure: impl Fn(&T) -> Option<(usize, f64)>) -> Option<f64> {
    let mut sums = [None; 2];
    for (api, value) in rows.iter().filter_map(figure) {
        *sums[api].get_or_insert(0.0) += value;
    }
    sums.into_iter().flatten().reduce(f64::max)
}

pub(super) fn processes(snapshot: &Snapshot) -> Grid {
    let mut grid = Grid::new([
        ("PID", Right),
        ("NAME", Left),
        ("JOB", Left),
        ("STATUS", Left),
        ("STEPS/S", Right),
        ("CALLS/S", Right),
        ("DEVICE", Right),
        ("PINNED", Right),
        ("TIME BY STATE", Left),
    ]);
    for job in &snapshot.processes {
        let (process, identity) = (&job.process, &job.process.identity);
        let held = |kind: MemoryKind| {
            let live = larger(&job.memory, |it| {
                (it.totals.memory == kind)
                    .then_some((it.totals.api as usize, it.totals.live_bytes as f64))
            });
            or_dash(live.map(|it| size_text(it as u64)))
        };
        let incident = (snapshot.incidents.iter()).find(|it| it.process.key() == process.key());
        let rank = identity.rank.map(|it| format!("/{it}")).unwrap_or_default();
        grid.push([
            process.pid.to_string(),
            process.comm.to_string(),
            or_dash(identity.job.as_ref().map(|it| format!("{it}{rank}"))),
            incident.map_or(job.status.to_string(), |it| {
                it.symptom.to_string().to_uppercase()
            }),
            or_dash(job.step_rate.map(rate)),
            rate(larger(&job.calls, |it| Some((it.api as usize, it.rate))).unwrap_or(0.0)),
            held(MemoryKind::Device),
            held(MemoryKind::Host),
            or_dash(Some(shares(job))),
        ]);
    }
    grid
}

pub(super) fn calls(jobs: &[Job]) -> Grid {
    let mut grid = Grid::new([
        ("PID", Right),
        ("API", Left),
        ("FUNCTION", Left),
        ("CALLS/S", Right),
        ("ERRORS/S", Right),
        ("P99", Right),
        ("COVERAGE", Right),
    ]);
    for job in jobs {
        for it in &job.calls {
            grid.push([
                job.process.pid.to_string(),
                it.api.to_string(),
                it.function.clone(),
                rate(it.rate),
                rate(it.error_rate),
                or_dash(
                    it.p99_ns
                        .map(|it| format!("<{}", duration(Duration::from_nanos(it)))),
                ),
                percent(it.coverage),
            ]);
        }
    }
    grid
}

pub(super) fn memory(jobs: &[Job]) -> Grid {
    let mut grid = Grid::new([
        ("PID", Right),
        ("API", Left),
        ("MEMORY", Left),
        ("LIVE", Right),
        ("ALLOCS/S", Right),
        ("FREES/S", Right),
        ("ALLOCATED", Right),
        ("FREED", Right),
        ("PARTIAL", Left),
    ]);
    for it in jobs.iter().flat_map(|it| &it.memory) {
        let totals = &it.totals;
        let partial = Vec::from_iter(totals.partial.iter().map(ToString::to_string));
        grid.push([
            totals.process.pid.to_string(),
            totals.api.to_string(),
            totals.memory.place(totals.device),
            size_text(totals.live_bytes),
            or_dash(it.alloc_rate.map(rate)),
            or_dash(it.free_rate.map(rate)),
            size_text(totals.alloc_bytes),
            size_text(totals.free_bytes.saturating_add(totals.implicit_free_bytes)),
            or_dash(Some(partial.join(", "))),
        ]);
    }
    grid
}

pub(super) fn incidents(snapshot: &Snapshot) -> Grid {
    let mut grid = Grid::new([
        ("PID", Right),
        ("INCIDENT", Left),
        ("OPEN FOR", Right),
        ("SEVERITY", Left),
        ("SYMPTOM", Left),
        ("CAUSE", Left),
        ("SUMMARY", Left),
    ]);
    for it in &snapshot.incidents {
        grid.push([
            it.process.pid.to_string(),
            it.incident.short(),
            duration(snapshot.time.duration_since(it.started).unsigned_abs()),
            it.severity.to_string(),
            it.symptom.to_string(),
            it.cause.to_string(),
            it.summary.clone(),
        ]);
    }
    grid
}
