//! Any record but a chain, as one line of text.

use std::io::{self, Write};
use std::time::Duration;

use gpuwhy_model::text::{clip, duration, printable};
use gpuwhy_model::{
    Api, Body, Change, Component, CudaCall, CudaCalls, Event, Host, Internal, ProcessEvent,
    ThreadRecord,
};

use super::chain::who;
use super::fields::fields;
use super::gpu;
use super::style::{Palette, Style};

pub(super) fn write(event: &Event, palette: Palette, out: &mut Vec<u8>) -> io::Result<()> {
    let text = match &event.body {
        Body::CudaCalls(calls) => cuda_calls(calls),
        Body::CudaCall(call) => cuda_call(call),
        Body::ThreadTime(record) => thread_time(record),
        Body::ProcessEvent(event) => process_event(event),
        Body::Host(sample) => host(sample),
        Body::Internal(figures) => internal(figures),
        Body::Gpu(sample) => gpu::gpu(sample),
        Body::GpuProcess(usage) => gpu::process(usage),
        Body::GpuMemory(totals) => gpu::memory(totals),
        Body::Profile(profile) => gpu::profile(profile),
        other => fields(other),
    };
    let kind = palette.paint(
        Style::Cyan,
        event.kind().map(|it| it.to_string()).unwrap_or_default(),
    );
    writeln!(
        out,
        "{} {kind} {}",
        palette.time(event.time),
        printable(text.trim_end())
    )
}

fn cuda_calls(calls: &CudaCalls) -> String {
    let mut text = format!(
        "{}: {} x{} in {}",
        who(&calls.process.comm, calls.process.pid, None),
        calls.function,
        calls.calls,
        duration(calls.interval)
    );
    if let Some(mean) = calls.latency.sum_ns.checked_div(calls.calls) {
        text += &format!(", mean {}", duration(Duration::from_nanos(mean)));
    }
    if calls.errors > 0 {
        text += &format!(", {} failed", calls.errors);
    }
    if calls.coverage < 1.0 {
        text += &format!(", probed {:.1}% of the time", calls.coverage * 100.0);
    }
    text
}

fn cuda_call(call: &CudaCall) -> String {
    let outcome = match (call.result, call.api) {
        (0, _) => "took".to_owned(),
        (code, Api::Driver) => format!("failed with CUresult {code} after"),
        (code, Api::Runtime) => format!("failed with cudaError_t {code} after"),
    };
    let mut text = format!(
        "{}: {} {outcome} {} {}",
        who(&call.process.comm, call.process.pid, Some(call.tid)),
        call.function,
        duration(call.duration),
        fields(call.arguments)
    );
    text.truncate(text.trim_end().len());
    if let Some(kernel) = &call.kernel_name {
        text += &format!(" for {}", clip(kernel, 120));
    }
    text + &gpu::origin(&call.stack)
}

fn thread_time(record: &ThreadRecord) -> String {
    let thread = &record.thread;
    let mut states: Vec<_> = thread.states_ns.iter().collect();
    states.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    let states: Vec<_> = states
        .into_iter()
        .map(|(state, ns)| format!("{state} {}", duration(Duration::from_nanos(ns))))
        .collect();
    let mut text = format!(
        "{}: {}",
        who(&thread.comm, record.process.pid, Some(thread.tid)),
        states.join(", ")
    );
    if let Some(peer) = thread.cpu_held_by.first() {
        text += &format!("; CPU held by {}", who(&peer.comm, peer.pid, None));
    }
    text
}

fn process_event(event: &ProcessEvent) -> String {
    let what = match event.change {
        Change::Fork { parent } => format!("forked from pid {parent}"),
        Change::Exec => "exec".to_owned(),
        Change::Exit {
            signal: Some(signal),
            ..
        } => format!("killed by signal {signal}"),
        Change::Exit {
            exit_code: Some(code),
            ..
        } => format!("exited with status {code}"),
        Change::Exit { .. } => "exited".to_owned(),
        Change::OomKill => "chosen by the OOM killer".to_owned(),
    };
    format!(
        "{}: {what}",
        who(&event.process.comm, event.process.pid, None)
    )
}

/// The headline figures. The whole record would fill ten lines of a terminal.
fn host(host: &Host) -> String {
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let used = |used: u64, total: u64| {
        let gib = |bytes| bytes as f64 / f64::from(1 << 30);
        format!("{:.1} of {:.1} GiB", gib(used), gib(total))
    };
    let mut parts = Vec::new();
    if let Some(cpu) = host.cpu {
        parts.push(format!(
            "{} CPUs {} busy",
            cpu.count,
            percent(cpu.utilization)
        ));
    }
    if let Some(load) = host.load {
        parts.push(format!("load {:.2}", load.avg1));
    }
    if let Some(memory) = host.memory {
        let taken = memory.total_bytes.saturating_sub(memory.available_bytes);
        parts.push(format!("memory {}", used(taken, memory.total_bytes)));
    }
    if let Some(swap) = host.swap.filter(|swap| swap.total_bytes > 0) {
        parts.push(format!("swap {}", used(swap.used_bytes, swap.total_bytes)));
    }
    let pressure = host.pressure.unwrap_or_default();
    for (resource, stall) in [
        ("CPU", pressure.cpu),
        ("memory", pressure.memory),
        ("I/O", pressure.io),
    ] {
        parts.extend(
            stall.map(|stall| format!("{resource} pressure {}", percent(stall.some_avg10))),
        );
    }
    parts.join(", ")
}

fn internal(internal: &Internal) -> String {
    let components: Vec<_> = internal.components.iter().map(component).collect();
    components.join("; ")
}

/// Leaves out the figures of trouble while they are zero, so that trouble stands out.
fn component(it: &Component) -> String {
    let mut text = format!("{} {} in, {} out", it.name, it.events_in, it.events_out);
    for lost in &it.losses {
        text += &format!(", {} dropped ({})", lost.count, lost.reason);
    }
    if it.retries > 0 {
        text += &format!(", {} retried", it.retries);
    }
    if it.buffer_events > 0 {
        text += &format!(", {} waiting", it.buffer_events);
    }
    if it.lag_ns > 0 {
        text += &format!(", lag {}", duration(Duration::from_nanos(it.lag_ns)));
    }
    text
}

#[cfg(test)]
mod tests {
    use gpuwhy_model::{
        Arguments, CallClass, CallReason, Cpu, Handle, Histogram, Load, Loss, Lost, Memory, State,
        ThreadTime, Tid,
    };

    use super::*;
    use crate::samples;

    /// The line, after its time.
    fn shown(event: &Event) -> String {
        let mut out = Vec::new();
        write(event, Palette::Plain, &mut out).unwrap();
        let line = String::from_utf8(out).unwrap();
        line.strip_prefix("2026-01-01T12:00:03.120Z ")
            .unwrap()
            .to_owned()
    }

    #[test]
    fn a_name_with_escapes_and_a_newline_stays_on_its_line() {
        assert_eq!(
            shown(&samples::exec("\x1b[31ma\nb")),
            "process_event \\u{1b}[31ma\\nb (pid 4121): exec\n"
        );
    }

    #[test]
    fn counts_come_with_their_mean_failures_and_coverage() {
        let calls = CudaCalls {
            process: samples::process("job"),
            api: Api::Driver,
            function: "cuLaunchKernel".into(),
            interval: Duration::from_secs(1),
            calls: 200,
            errors: 2,
            latency: Histogram {
                sum_ns: 1_000_000,
                buckets: Vec::new(),
            },
            coverage: 0.25,
        };
        assert_eq!(
            shown(&samples::event(Body::CudaCalls(calls))),
            "cuda_calls job (pid 4121): cuLaunchKernel x200 in 1.0 s, mean 5.0 µs, 2 failed, probed 25.0% of the time\n"
        );
    }

    #[test]
    fn a_failed_call_shows_its_result_and_arguments() {
        let call = CudaCall {
            place: None,
            kernel_name: None,
            stack: Default::default(),
            process: samples::process("job"),
            tid: Tid(4122),
            api: Api::Runtime,
            function: "cudaMallocAsync".into(),
            class: CallClass::Alloc,
            reason: CallReason::Failed,
            duration: Duration::from_millis(12),
            result: 2,
            arguments: Arguments {
                bytes: Some(4096),
                stream: Some(Handle(0x10)),
                ..Arguments::default()
            },
            nested: false,
        };
        assert_eq!(
            shown(&samples::event(Body::CudaCall(call.into()))),
            "cuda_call job (pid 4121, tid 4122): cudaMallocAsync failed with cudaError_t 2 after 12 ms bytes=4096 stream=0x10\n"
        );
    }

    #[test]
    fn a_threads_longest_state_comes_first() {
        let mut thread = ThreadTime::new(Tid(4122), "loader".into());
        thread.states_ns[State::Running] = 300_000_000;
        thread.states_ns[State::BlockedFutex] = 700_000_000;
        let record = ThreadRecord {
            process: samples::process("job"),
            interval: Duration::from_secs(1),
            thread,
        };
        assert_eq!(
            shown(&samples::event(Body::ThreadTime(record.into()))),
            "thread_time loader (pid 4121, tid 4122): blocked_futex 700 ms, running 300 ms\n"
        );
    }

    #[test]
    fn a_component_shows_figures_of_trouble_only_when_it_has_them() {
        let well = Component {
            name: "transforms.why".into(),
            events_in: 90,
            events_out: 2,
            ..Component::default()
        };
        let troubled = Component {
            name: "sinks.bus".into(),
            events_dropped: 8,
            losses: vec![Lost {
                reason: Loss::BufferFull,
                count: 8,
            }],
            retries: 3,
            buffer_events: 80,
            lag_ns: 2_500_000_000,
            ..well.clone()
        };
        let components = vec![well, troubled];
        assert_eq!(
            shown(&samples::event(Body::Internal(Internal { components }))),
            "internal transforms.why 90 in, 2 out; sinks.bus 90 in, 2 out, 8 dropped (buffer_full), 3 retried, 80 waiting, lag 2.5 s\n"
        );
    }

    #[test]
    fn a_host_shows_the_headline_figures_that_it_has() {
        let host = Host {
            cpu: Some(Cpu {
                count: 16,
                utilization: 0.374,
                ..Cpu::default()
            }),
            load: Some(Load {
                avg1: 5.5,
                ..Load::default()
            }),
            memory: Some(Memory {
                total_bytes: 64 << 30,
                available_bytes: 48 << 30,
                ..Memory::default()
            }),
            ..Host::default()
        };
        assert_eq!(
            shown(&samples::event(Body::Host(host.into()))),
            "host 16 CPUs 37% busy, load 5.50, memory 16.0 of 64.0 GiB\n"
        );
    }
}
