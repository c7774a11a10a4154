//! Which fields of which records feed which metrics.

use std::time::Duration;

use gpuwhy_model::{
    Body, CallClass, Cgroup, Component, CudaCall, CudaCalls, Event, Host, Paging, Pressure,
    Process, ThreadRecord, Timestamp,
};

use super::store::{Store, Subject, Update};
use super::table::*;
use super::{Point, Value, gpu};

/// Applies one record's figures to the store.
pub(super) struct Recorder<'a> {
    store: &'a mut Store,
    event: &'a Event,
    updated: &'a mut dyn FnMut(&Point),
    pub(super) subject: Subject<'a>,
    /// The start of the time that the record covers.
    pub(super) since: Timestamp,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(
        store: &'a mut Store,
        event: &'a Event,
        updated: &'a mut dyn FnMut(&Point),
    ) -> Self {
        Self {
            store,
            event,
            updated,
            subject: Subject::Host,
            since: event.time,
        }
    }

    /// `values` are those of the metric's attributes.
    pub(super) fn add(&mut self, metric: &'static Metric, values: &[&str], more: impl Into<Value>) {
        self.update(metric, values, Update::Add(more.into(), self.since));
    }

    pub(super) fn set(&mut self, metric: &'static Metric, values: &[&str], to: impl Into<Value>) {
        self.update(metric, values, Update::Set(to.into()));
    }

    pub(super) fn set_known(
        &mut self,
        metric: &'static Metric,
        values: &[&str],
        to: Option<impl Into<Value>>,
    ) {
        if let Some(to) = to {
            self.set(metric, values, to);
        }
    }

    fn update(&mut self, metric: &'static Metric, values: &[&str], update: Update) {
        let (event, subject) = (self.event, self.subject);
        if let Some(point) = self.store.update(event, subject, metric, values, update) {
            (self.updated)(point);
        }
    }

    fn cover(&mut self, process: &'a Process, interval: Duration) {
        self.subject = Subject::Process(process);
        self.since = self.event.time.checked_sub(interval).unwrap_or(self.since);
    }
}

pub(super) fn record<'a>(body: &'a Body, out: &mut Recorder<'a>) {
    match body {
        Body::CudaCalls(record) => cuda_calls(record, out),
        Body::CudaCall(record) => cuda_call(record, out),
        Body::ThreadTime(record) => thread_time(record, out),
        Body::Host(record) => host(record, out),
        Body::Internal(record) => record.components.iter().for_each(|one| component(one, out)),
        Body::Gpu(record) => gpu::gpu(record, out),
        Body::GpuProcess(record) => gpu::process(record, out),
        Body::GpuMemory(record) => gpu::memory(record, out),
        Body::Chain(_)
        | Body::ProcessEvent(_)
        | Body::CudaActivity(_)
        | Body::Ledger(_)
        | Body::ThreadStack(_)
        | Body::JobHealth(_)
        | Body::Collectives(_)
        | Body::Annotation(_)
        | Body::Handover(_)
        | Body::MemoryTotals(_)
        | Body::Profile(_) => {}
    }
}

fn cuda_calls<'a>(record: &'a CudaCalls, out: &mut Recorder<'a>) {
    out.cover(&record.process, record.interval);
    let call = &[&*record.api.to_string(), &*record.function];
    out.add(&CUDA_CALLS, call, record.calls);
    out.add(&CUDA_ESTIMATED, call, record.estimated_calls());
    out.add(&CUDA_ERRORS, call, record.errors);
    out.set(&CUDA_COVERAGE, call, record.coverage);
    out.add(&CUDA_DURATION, call, &record.latency);
}

fn cuda_call<'a>(record: &'a CudaCall, out: &mut Recorder<'a>) {
    out.cover(&record.process, record.duration);
    let call = &[&*record.api.to_string(), &*record.function];
    match (record.class, record.result) {
        (CallClass::Alloc, 0) => {
            out.add(&CUDA_ALLOCATIONS, call, 1_u64);
            if let Some(bytes) = record.arguments.bytes {
                out.add(&CUDA_ALLOCATED, call, bytes);
            }
        }
        (CallClass::Free, 0) => out.add(&CUDA_FREES, call, 1_u64),
        _ => {}
    }
}

fn thread_time<'a>(record: &'a ThreadRecord, out: &mut Recorder<'a>) {
    out.cover(&record.process, record.interval);
    for (state, ns) in record.thread.states_ns.iter() {
        out.add(
            &THREAD_TIME,
            &[&state.to_string()],
            Duration::from_nanos(ns),
        );
    }
    out.add(&PROCESS_FAULTS, &["minor"], record.thread.minor_faults);
    out.add(&PROCESS_FAULTS, &["major"], record.thread.major_faults);
}

fn host<'a>(record: &'a Host, out: &mut Recorder<'a>) {
    if let Some(cpu) = record.cpu {
        out.set(&CPU_UTILIZATION, &["user"], cpu.user);
        out.set(&CPU_UTILIZATION, &["nice"], cpu.nice);
        out.set(&CPU_UTILIZATION, &["system"], cpu.system);
        out.set(&CPU_UTILIZATION, &["idle"], cpu.idle);
        out.set(&CPU_UTILIZATION, &["iowait"], cpu.iowait);
        out.set(&CPU_UTILIZATION, &["interrupt"], cpu.interrupt);
        out.set(&CPU_UTILIZATION, &["steal"], cpu.steal);
    }
    if let Some(load) = record.load {
        out.set(&LOAD_1, &[], load.avg1);
        out.set(&LOAD_5, &[], load.avg5);
        out.set(&LOAD_15, &[], load.avg15);
    }
    if let Some(memory) = record.memory {
        let (total, free, cached) = (memory.total_bytes, memory.free_bytes, memory.cached_bytes);
        let used = total.saturating_sub(free).saturating_sub(cached);
        out.set(&MEMORY_LIMIT, &[], total);
        out.set(&MEMORY_AVAILABLE, &[], memory.available_bytes);
        for (state, bytes) in [("used", used), ("free", free), ("cached", cached)] {
            let share = bytes as f64 / total.max(1) as f64;
            out.set(&MEMORY_USAGE, &[state], bytes);
            out.set(&MEMORY_UTILIZATION, &[state], share);
        }
    }
    if let Some(swap) = record.swap {
        let free = swap.total_bytes.saturating_sub(swap.used_bytes);
        out.set(&PAGING_USAGE, &["used"], swap.used_bytes);
        out.set(&PAGING_USAGE, &["free"], free);
    }
    paging(record.paging.unwrap_or_default(), out);
    pressure(record.pressure, &PRESSURE, &PRESSURE_TIME, out);
    record.cgroups.iter().for_each(|one| cgroup(one, out));
}

fn paging(paging: Paging, out: &mut Recorder<'_>) {
    // The kernel's count of faults includes the major ones.
    let faults = paging.page_faults.zip(paging.major_faults);
    let minor = faults.map(|(all, major)| all.saturating_sub(major));
    out.set_known(&PAGING_FAULTS, &["minor"], minor);
    out.set_known(&PAGING_FAULTS, &["major"], paging.major_faults);
    out.set_known(&PAGING_OPERATIONS, &["in"], paging.pages_swapped_in);
    out.set_known(&PAGING_OPERATIONS, &["out"], paging.pages_swapped_out);
    out.set_known(&PAGES_ALLOCATED, &[], paging.pages_allocated);
    out.set_known(&RECLAIM_STALLS, &[], paging.reclaim_stalls);
    out.set_known(&COMPACTION_STALLS, &[], paging.compaction_stalls);
    out.set_known(&OOM_KILLS, &[], paging.oom_kills);
}

fn pressure(
    pressure: Option<Pressure>,
    share: &'static Metric,
    total: &'static Metric,
    out: &mut Recorder<'_>,
) {
    let Pressure { cpu, memory, io } = pressure.unwrap_or_default();
    for (resource, stall) in [("cpu", cpu), ("memory", memory), ("io", io)] {
        let Some(stall) = stall else { continue };
        let (some, full) = (&[resource, "some"], &[resource, "full"]);
        out.set(share, some, stall.some_avg10);
        out.set(total, some, Duration::from_nanos(stall.some_ns));
        out.set_known(share, full, stall.full_avg10);
        out.set_known(total, full, time(stall.full_ns));
    }
}

fn cgroup<'a>(cgroup: &'a Cgroup, out: &mut Recorder<'a>) {
    out.subject = Subject::Cgroup(&cgroup.path);
    out.set_known(&CGROUP_CPU_TIME, &[], time(cgroup.cpu_ns));
    out.set_known(&CGROUP_CPU_LIMIT, &[], cgroup.cpu_limit);
    out.set_known(&CGROUP_PERIODS, &[], cgroup.periods);
    out.set_known(&CGROUP_THROTTLED_PERIODS, &[], cgroup.throttled_periods);
    out.set_known(&CGROUP_THROTTLED_TIME, &[], time(cgroup.throttled_ns));
    pressure(
        cgroup.pressure,
        &CGROUP_PRESSURE,
        &CGROUP_PRESSURE_TIME,
        out,
    );
    // Under cgroup v1, several memory cgroups can go with one CPU cgroup.
    out.subject = Subject::Cgroup(cgroup.memory_path.as_ref().unwrap_or(&cgroup.path));
    out.set_known(&CGROUP_MEMORY, &[], cgroup.memory_bytes);
    out.set_known(&CGROUP_MEMORY_LIMIT, &[], cgroup.memory_limit_bytes);
    out.set_known(&CGROUP_OOM_KILLS, &[], cgroup.oom_kills);
}

fn component(component: &Component, out: &mut Recorder<'_>) {
    let this = &[&*component.name];
    out.set(&EVENTS_IN, this, component.events_in);
    out.set(&EVENTS_OUT, this, component.events_out);
    out.set(&EVENTS_DROPPED, this, component.events_dropped);
    out.set(&RETRIES, this, component.retries);
    out.set(&BUFFER_EVENTS, this, component.buffer_events);
    out.set(&BUFFER_SIZE, this, component.buffer_bytes);
    out.set(&LAG, this, Duration::from_nanos(component.lag_ns));
    for lost in &component.losses {
        out.set(
            &LOSSES,
            &[&component.name, &lost.reason.to_string()],
            lost.count,
        );
    }
}

fn time(ns: Option<u64>) -> Option<Duration> {
    ns.map(Duration::from_nanos)
}
