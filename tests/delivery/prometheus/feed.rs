//! Made-up captures, and a replay that stays up for as long as its capture is held open.

use std::fs::File;
use std::io::Write;
use std::sync::mpsc::{Sender, channel};

use gpuwhy_tests::{Running, Site, capture};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};

/// A capture of one source, of type `proc`. A replay passes on whatever records that has.
pub(crate) const HEADER: &str = "{\"format\":\"gpuwhy-capture\",\"version\":1,\"sources\":[{\"name\":\"host\",\"type\":\"proc\"}]}\n";

/// The line of a capture that holds these records, which lack their envelope.
pub(crate) fn batch(bodies: &[Value]) -> String {
    let event = |(index, body)| json!({"id": format!("{index:032x}"), "at": 1, "time": "2026-01-01T12:00:00Z", "host": "gpu-17", "body": body});
    let events: Vec<_> = bodies.iter().enumerate().map(event).collect();
    let frame = json!({"batch": [0, {"watermark": 0, "events": events}]}).to_string();
    line(&frame)
}

fn line(frame: &str) -> String {
    format!("{:08x} {frame}\n", crc32fast::hash(frame.as_bytes()))
}

/// The capture without its sources' last watermarks, which would end the sinks.
pub(super) fn unfinished(capture: &str) -> String {
    let (header, lines) = capture.split_once('\n').unwrap();
    let (end, almost) = (u64::MAX.to_string(), (u64::MAX - 1).to_string());
    let frames = lines.lines().map(|it| it.split_once(' ').unwrap().1);
    let lines: String = frames.map(|it| line(&it.replace(&end, &almost))).collect();
    format!("{header}\n{lines}")
}

pub(super) struct Feed {
    pub(super) daemon: Running,
    lines: Sender<String>,
}

impl Feed {
    pub(super) fn start(site: &Site, start: &str) -> Self {
        let path = site.path("fifo");
        mkfifoat(CWD, &path, Mode::RWXU).unwrap();
        let daemon = site.replay(&path);
        let (lines, queued) = channel::<String>();
        // On a thread, so that a daemon that does not read fails the test instead of hanging it.
        std::thread::spawn(move || {
            let mut fifo = File::options().write(true).open(path).unwrap();
            queued
                .iter()
                .try_for_each(|it| fifo.write_all(it.as_bytes()))
        });
        lines.send(start.into()).unwrap();
        Self { daemon, lines }
    }

    pub(super) fn send(&self, bodies: &[Value]) {
        self.lines.send(batch(bodies)).unwrap();
    }

    pub(super) fn finish(self) {
        drop(self.lines);
        self.daemon.finish();
    }
}

fn process(pid: u32, comm: &str) -> Value {
    json!({"pid": pid, "comm": comm, "start_ticks": 1, "job": "slurm:7"})
}

pub(super) fn calls(pid: u32, comm: &str) -> Value {
    json!({
        "kind": "cuda_calls", "process": process(pid, comm), "api": "driver", "function": "cuLaunchKernel",
        "interval_ns": 1_000_000_000, "calls": 5, "errors": 1, "coverage": 1.0,
        "latency": {"sum_ns": 7500, "buckets": [{"below_ns": 2048, "count": 5}]},
    })
}

/// Every kind of record, with every optional field.
pub(crate) fn everything() -> Vec<Value> {
    let process = process(7, "python3");
    let call = |class| {
        json!({
            "kind": "cuda_call", "process": process, "tid": 7, "api": "runtime", "function": "cudaX", "class": class,
            "reason": "memory", "duration_ns": 9, "result": 0, "nested": false,
            "arguments": {
                "bytes": 64, "address": "0x1", "allocation": "0x2", "kernel": "0x3", "stream": "0x0", "event": "0x5",
                "context": "0x6", "module": "0x7", "graph": "0x8", "graph_exec": "0xffffffffffffffff",
            },
            "place": {"memory": "host", "context": "0x6", "device": 0, "visible_as": "GPU-a", "joined_late": true},
            "kernel_name": "gemm", "stack": [{"function": "f", "module": "m"}, {"function": "[truncated]"}],
        })
    };
    let peer = json!({
        "pid": 9, "tid": 10, "comm": "a", "process_comm": "b", "cpu": 1, "from": "blocked_pipe", "ns": 5,
        "states_ns": {"running": 5},
    });
    let stall = json!({"some_avg10": 0.5, "some_ns": 2, "full_avg10": 0.25, "full_ns": 1});
    let pressure = json!({"cpu": stall, "memory": stall, "io": stall});
    let frame = json!({"function": "f", "module": "m", "file": "f.py", "line": 1});
    let annotations = json!({"step": 3, "phase": "eval", "labels": {"run": "7"}});
    let communicator = json!({
        "id": "0x1", "rank": 1, "size": 2, "sequence": 3, "digest": 4, "latest": [["all_reduce", 4]], "partial": true,
    });
    vec![
        calls(7, "python3"),
        call("alloc"),
        call("free"),
        call("setup"),
        json!({
            "kind": "gpu", "uuid": "GPU-a", "index": 1, "name": "H100", "utilization": 0.97, "memory_busy": 0.4,
            "memory_total_bytes": 80_u64 << 30, "memory_used_bytes": 20_u64 << 30, "memory_free_bytes": 59_u64 << 30,
            "memory_reserved_bytes": 1 << 30, "pcie_tx_bytes_per_second": 1024, "pcie_rx_bytes_per_second": 2048,
            "pcie_generation": 5, "pcie_width": 16, "pcie_replays": 3, "power_watts": 612.25, "power_limit_watts": 700,
            "temperature_celsius": 71, "sm_clock_mhz": 1755, "sm_clock_max_mhz": 1980, "memory_clock_mhz": 2619,
            "throttle_reasons": ["power_cap"], "ecc_corrected": 4, "ecc_uncorrected": 1, "xids": [48, 48], "lost": true,
        }),
        json!({"kind": "gpu_process", "process": process, "uuid": "GPU-a", "memory_used_bytes": 3 << 20, "utilization": 0.5}),
        json!({
            "kind": "gpu_memory", "process": process, "api": "driver", "memory": "device", "device": 0, "gpu": "GPU-a",
            "alloc_bytes": 7168, "alloc_calls": 7, "free_bytes": 2048, "free_calls": 2, "implicit_free_bytes": 512,
            "implicit_free_calls": 1, "live_bytes": 4608, "partial": ["joined_late", "sampled", "overflow"],
        }),
        capture::profile(7, "driver", "live_bytes", 1),
        json!({
            "kind": "thread_time", "process": process, "interval_ns": 9, "tid": 7, "comm": "python3",
            "states_ns": {"running": 4, "runnable": 5}, "runnable_device_busy_ns": 1, "cpu_held_by": [peer],
            "woken_by": [peer], "minor_faults": 2, "major_faults": 1, "pages_allocated": 3, "cpus_allowed": 2,
        }),
        json!({
            "kind": "chain", "incident": "1", "state": "closed", "severity": "warning", "process": process,
            "symptom": "stall", "started": "2026-01-01T11:59:00Z", "lost_ms": 2, "explained_ms": 1, "cause": "device",
            "culprit": {"pid": 7, "tid": 8, "comm": "loader"}, "summary": "s", "advice": "a", "period_ms": 9,
            "annotations": annotations, "ranks": {"count": 4, "also": [1], "incident": "2"},
            "other_causes": [{"cause": "sleep", "explained_ms": 1, "culprit": {"pid": 9, "comm": "b"}}],
            "threads": [{"pid": 9, "tid": 9, "comm": "b", "state": "dead", "signal": 7, "exit_code": 1, "ms": 0}],
            "links": [{"pid": 7, "tid": 7, "comm": "python3", "state": "cuda", "ms": 1, "detail": "d", "stack": [frame]}],
        }),
        json!({"kind": "annotation", "process": process, "mono_ns": 1, "annotations": annotations}),
        json!({
            "kind": "collectives", "process": process, "handle": "0x2", "communicator": communicator, "event": "created",
            "interval_ns": 9, "operations": {"send": {"calls": 1, "bytes": 4}}, "coverage": 1,
        }),
        json!({
            "kind": "job_health", "process": process, "interval_ns": 9, "mono_ns": 1, "status": "idle", "step_rate": 0.5,
            "launch_rate": 9, "tid": 7, "states_ns": {"running": 4}, "waiting_ns": 1, "blocked_outside_ns": 1,
            "device_idle_ns": 1, "silent_ns": 1, "symptom": "stall", "cause": "sleep", "step": 3, "phase": "eval",
            "causes": [{"cause": "sleep", "explained_ms": 1}], "collectives": {"all_reduce": 1},
            "communicator": communicator, "end": {"exit_code": 1, "signal": 9, "oom_killed": true},
        }),
        json!({"kind": "process_event", "process": process, "event": "fork", "parent": 1}),
        json!({"kind": "process_event", "process": process, "event": "exec"}),
        json!({"kind": "process_event", "process": process, "event": "oom_kill"}),
        json!({"kind": "process_event", "process": process, "event": "exit", "exit_code": 1, "signal": 9}),
        json!({
            "kind": "host", "interval_ns": 9, "pressure": pressure,
            "cpu": {
                "count": 2, "utilization": 0.5, "user": 0.5, "nice": 0, "system": 0, "idle": 0.5, "iowait": 0,
                "interrupt": 0, "steal": 0,
            },
            "load": {"avg1": 1, "avg5": 2, "avg15": 3},
            "memory": {"total_bytes": 8, "available_bytes": 4, "free_bytes": 2, "cached_bytes": 2},
            "swap": {"total_bytes": 8, "used_bytes": 1},
            "tcp": {"segments_sent": 9, "segments_retransmitted": 1},
            "paging": {
                "page_faults": 9, "major_faults": 1, "pages_allocated": 1, "pages_swapped_in": 1, "pages_swapped_out": 1,
                "refaults": 1, "reclaim_stalls": 1, "compaction_stalls": 1, "oom_kills": 1,
            },
            "cgroups": [{
                "path": "/job", "memory_path": "/memory", "pids": [7], "cpu_ns": 1, "cpu_limit": 1.5, "periods": 2,
                "throttled_periods": 1, "throttled_ns": 1, "memory_bytes": 1, "memory_limit_bytes": 2, "oom_kills": 1,
                "pressure": pressure,
            }],
        }),
        json!({"kind": "internal", "components": [{
            "name": "sinks.bus", "events_in": 9, "events_out": 5, "events_dropped": 1, "retries": 2, "buffer_events": 3,
            "buffer_bytes": 300, "lag_ns": 4, "losses": [{"reason": "buffer_full", "count": 1}],
        }]}),
    ]
}
