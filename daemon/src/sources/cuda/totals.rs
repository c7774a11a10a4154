//! `cuda_calls` records, from the kernel's histograms.

use std::collections::HashMap;
use std::time::Duration;

use bytemuck::Zeroable;
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::call::{self as wire, HistogramKey};
use gpuwhy_model::{Api, Body, Bucket, CudaCalls, Histogram, Mono, Pid};

use super::functions::Row;
use super::governor::Unseen;
use crate::kernel::{self, Kernel, Roster};
use crate::tracer::{Output, Processes, Tick};

pub(super) struct Totals {
    table: Roster<HistogramKey, wire::Histogram>,
    /// Bounded by the table.
    reported: HashMap<HistogramKey, wire::Histogram>,
    /// Likewise.
    partial: HashMap<HistogramKey, Partial>,
    interval: Duration,
    interval_start: Mono,
    next_records: Mono,
}

/// A function that has been sampled since its last record. Its records end where a window begins, so
/// that each has the calls of whole windows, and the gaps after those.
#[derive(Default)]
struct Partial {
    /// Where its last record ended, if not with the others.
    since: Option<Mono>,
    unseen: f64,
    /// The end of the latest gap that is in `unseen`, and what had been counted by then.
    settled: Option<(Mono, wire::Histogram)>,
}

impl Totals {
    pub(super) fn new(kernel: &Kernel, interval: Duration) -> Result<Self, kernel::Error> {
        let (interval_start, next_records) = Default::default();
        Ok(Self {
            table: Roster::new(kernel, "HISTOGRAMS", Loss::HistogramTableFull)?,
            reported: HashMap::new(),
            partial: HashMap::new(),
            interval,
            interval_start,
            next_records,
        })
    }

    pub(super) fn set_interval(&mut self, interval: Duration) {
        self.next_records = self.next_records - self.interval + interval;
        self.interval = interval;
    }

    pub(super) fn add_unseen(&mut self, pid: Pid, unseen: &Unseen) {
        let partial = self.partial.entry(unseen.row.key(pid)).or_default();
        partial.unseen += unseen.calls;
        partial.settled = Some((unseen.until, unseen.seen));
    }

    /// Reports every process when the interval is up, and an ending one at once.
    pub(super) fn read(
        &mut self,
        tick: Tick,
        processes: &Processes,
        probed_since: impl Fn(Pid, Api) -> Option<Mono>,
        is_sampled: impl Fn(Pid, Row) -> bool,
        output: &mut Output,
    ) {
        let due = tick.last || tick.is_due(&mut self.next_records, self.interval);
        if !due && !processes.has_ending_cuda() {
            return;
        }
        let mut entries = self.table.entries();
        entries.sort_unstable_by_key(|(key, _)| (key.pid, key.function));
        for (key, total) in entries {
            let watched = processes.get(Pid(key.pid));
            let ending = watched.is_none_or(|watched| watched.is_ending());
            if let (true, Some(watched), Some(row)) =
                (due || ending, watched, Row::new(key.function))
            {
                let process = &watched.process;
                let since = probed_since(process.pid, row.function().api())
                    .unwrap_or(tick.previous)
                    .max(self.interval_start);
                let goes_on = !ending && !tick.last && is_sampled(process.pid, row);
                let mut partial = self.partial.remove(&key).unwrap_or_default();
                let since = *partial.since.get_or_insert(since);
                let end = if goes_on {
                    partial.settled.take()
                } else {
                    Some((tick.now, total))
                };
                let reported = self.reported.entry(key).or_insert_with(Zeroable::zeroed);
                if let Some((until, total)) = end
                    && let Some((calls, errors, latency)) = take_difference(&total, reported)
                {
                    let record = CudaCalls {
                        process: process.clone(),
                        api: row.function().api(),
                        function: row.function().name().into(),
                        interval: until - since,
                        calls,
                        errors,
                        latency,
                        coverage: coverage(calls, std::mem::take(&mut partial.unseen)),
                    };
                    output.push((until, Body::CudaCalls(record)));
                    partial.since = Some(until);
                }
                if goes_on {
                    self.partial.insert(key, partial);
                }
            }
            if ending {
                self.table.remove(&key);
                self.reported.remove(&key);
                self.partial.remove(&key);
            }
        }
        if due {
            self.interval_start = tick.now;
        }
    }
}

fn coverage(calls: u64, unseen: f64) -> f64 {
    let seen = calls.max(1) as f64;
    seen / (seen + unseen.round())
}

/// The calls, errors and latencies that are new in `total`, which then count as reported.
fn take_difference(
    total: &wire::Histogram,
    reported: &mut wire::Histogram,
) -> Option<(u64, u64, Histogram)> {
    let counts = total
        .buckets
        .iter()
        .zip(reported.buckets)
        .map(|(total, reported)| total.saturating_sub(reported));
    let buckets = counts.enumerate().map(|(index, count)| Bucket {
        below_ns: wire::Histogram::bound_ns(index),
        count,
    });
    let buckets: Vec<_> = buckets.filter(|bucket| bucket.count > 0).collect();
    let calls = total.calls().saturating_sub(reported.calls());
    // A copy taken in the middle of a call has its bucket and not yet its error, which follows later.
    let errors = total.errors.saturating_sub(reported.errors);
    if calls == 0 && errors == 0 {
        return None;
    }
    let latency = Histogram {
        sum_ns: total.sum_ns.saturating_sub(reported.sum_ns),
        buckets,
    };
    *reported = *total;
    Some((calls, errors, latency))
}
