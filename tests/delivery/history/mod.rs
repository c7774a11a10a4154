//! The store, and the commands that read a history.

mod explain;
mod export;
mod inputs;
mod mcp;
mod report;
mod store;

use gpuwhy_tests::{Site, capture};
use serde_json::{Value, json};

const SINK: &str = "type = 'store'\npath = 'history.db'";
const ESCAPES: &str = "\x1b]0;x\x07\x1b[31m";

/// A site whose `history.db` and `truth.jsonl` have these records.
fn stored(bodies: &[Value]) -> Site {
    let site = Site::new("", "[]");
    let sink =
        format!("[sources.sched]\ntype = 'scheduler'\n[sinks.out]\ninputs = ['sched']\n{SINK}");
    site.configure(&sink, "['sched']");
    site.replay(&capture::write(&site, bodies)).finish();
    site
}

/// A closed chain of the process `pid` in the job `slurm:PID`. Its id is its pid, and then zeros.
fn incident(pid: u32, name: &str, lost_ms: u64) -> Value {
    let mut chain = capture::chain(pid, "closed", name);
    chain["incident"] = format!("{pid:08x}{:024x}", 0).into();
    chain["process"] = process(pid, name);
    (chain["lost_ms"], chain["explained_ms"]) = (lost_ms.into(), (lost_ms * 9 / 10).into());
    let frame = |line| json!({"function": name, "file": "train.py", "line": line});
    chain["links"][0]["stack"] = (1..=12).map(frame).collect();
    chain
}

fn process(pid: u32, name: &str) -> Value {
    json!({"pid": pid, "comm": name, "start_ticks": 1, "job": format!("slurm:{pid}")})
}

/// An incident, and a record of each kind that the views show, with `name` wherever a job chooses the text.
fn troubled_job(pid: u32, name: &str) -> Vec<Value> {
    let call = |function, class| {
        json!({
            "kind": "cuda_call", "tid": pid, "api": "driver", "function": function, "class": class, "reason": "graph",
            "duration_ns": 250_000, "result": 0, "arguments": {"graph": "0x10"}, "nested": false,
        })
    };
    let calls = |function| {
        json!({
            "kind": "cuda_calls", "api": "driver", "function": function, "interval_ns": 1_000_000_000, "calls": 100,
            "errors": 0, "coverage": 0.5, "latency": {"sum_ns": 90_000, "buckets": [{"below_ns": 1024, "count": 100}]},
        })
    };
    let mut profile = capture::profile(pid, "driver", "live_bytes", 1);
    profile["samples"][0]["stack"][1]["function"] = name.into();
    let mut bodies = vec![
        json!({
            "kind": "job_health", "interval_ns": 1_000_000_000, "mono_ns": 1, "waiting_ns": 0, "step_rate": 20.0,
            "states_ns": {"cuda_wait": 750_000_000, "runnable": 250_000_000},
        }),
        json!({
            "kind": "gpu_memory", "api": "driver", "memory": "device", "device": 0, "live_bytes": 3_u64 << 30,
            "alloc_bytes": 3_u64 << 30, "alloc_calls": 1, "free_bytes": 0, "free_calls": 0,
            "implicit_free_bytes": 0, "implicit_free_calls": 0,
        }),
        call("cuStreamEndCapture", "graph"),
        calls("cuLaunchKernel"),
        calls("cuGraphLaunch"),
        profile,
        capture::profile(pid, "runtime", "live_bytes", 2),
        incident(pid, name, 1000),
    ];
    for body in &mut bodies {
        body["process"] = process(pid, name);
    }
    bodies
}
