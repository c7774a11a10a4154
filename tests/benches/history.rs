//! How fast the commands answer on a week's history of a host with 8 GPUs. docs/history.md has the method.

#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use gpuwhy_config::Store;
use gpuwhy_model::{Event, Id, Mono, Published};
use gpuwhy_store::Writer;
use gpuwhy_tests::{Site, capture};
use jiff::Timestamp;
use serde_json::{Value, json};

const WEEK: i64 = 7 * 86_400;
/// Older records are merged, and come to the same rows if one is written for each minute.
const AT_FULL_RATE: i64 = 3 * 3600;
const JOB_LASTS: i64 = 6 * 3600;
const RANKS: i64 = 8;
const FUNCTIONS: i64 = 12;
const STACKS: i64 = 50;
const INCIDENT_EVERY: i64 = 600;

fn stack(seed: i64) -> Value {
    let frame = |depth: i64| json!({"function": format!("layer_{}", seed >> depth.min(8)), "file": "/opt/app/model.py", "line": depth});
    (0..40).map(frame).collect()
}

/// What one rank sends in the `step` seconds up to `second`.
fn of_rank(second: i64, step: i64, rank: i64, time: Timestamp) -> Vec<Value> {
    let (interval, is_due) = (step * 1_000_000_000, |every: i64| second % every < step);
    let mut bodies = vec![json!({
        "kind": "job_health", "interval_ns": interval, "mono_ns": second, "status": "running", "step_rate": 9.5,
        "waiting_ns": interval / 2, "states_ns": {
            "running": interval / 4, "cuda_wait": interval / 2, "cuda_launch": interval / 5, "runnable": fastrand::i64(0..interval / 20),
        },
    })];
    let buckets =
        Value::from_iter((10..16).map(|it| json!({"below_ns": 1 << it, "count": 100 * step})));
    bodies.extend((0..FUNCTIONS).map(|function| json!({
        "kind": "cuda_calls", "api": "driver", "function": format!("cuFunction{function}"), "interval_ns": interval,
        "calls": 600 * step, "errors": 0, "coverage": 1.0, "latency": {"sum_ns": interval / 100, "buckets": buckets},
    })));
    if is_due(10) {
        bodies.push(json!({
            "kind": "gpu_memory", "api": "driver", "memory": "device", "device": 0, "live_bytes": (second % JOB_LASTS) << 20,
            "alloc_bytes": second << 20, "alloc_calls": second, "free_bytes": 0, "free_calls": 0,
            "implicit_free_bytes": 0, "implicit_free_calls": 0,
        }));
        bodies.push(json!({
            "kind": "cuda_call", "tid": 1, "api": "driver", "function": "cuMemAlloc_v2", "class": "alloc", "reason": "memory",
            "duration_ns": 90_000, "result": 0, "arguments": {"bytes": 1 << 20}, "nested": false, "stack": stack(second % STACKS),
        }));
    }
    if is_due(if step == 1 { 10 } else { 3600 }) {
        let mut profile = capture::profile(0, "driver", "live_bytes", 1);
        profile["samples"] = (0..STACKS)
            .map(|it| json!({"stack": stack(it), "value": (it + 1) << 24}))
            .collect();
        bodies.push(profile);
    }
    if is_due(INCIDENT_EVERY) {
        for state in ["open", "closed"] {
            let mut chain = capture::chain(0, state, "python3");
            chain["incident"] = json!(Id(second as u128).derive(&rank.to_string()));
            chain["started"] = json!(time - jiff::SignedDuration::from_secs(30));
            (chain["lost_ms"], chain["links"][0]["stack"]) =
                (fastrand::u64(1200..30_000).into(), stack(second));
            bodies.push(chain);
        }
    }
    let job = second / JOB_LASTS;
    for body in &mut bodies {
        body["process"] = json!({
            "pid": 1000 + job * RANKS + rank, "comm": "python3", "start_ticks": job, "job": format!("slurm:{job}"), "rank": rank,
        });
    }
    bodies.push(json!({
        "kind": "gpu", "uuid": format!("GPU-{rank:036}"), "index": rank, "name": "H100", "utilization": 0.9,
        "memory_used_bytes": 1_u64 << 36, "memory_total_bytes": 1_u64 << 37, "power_watts": 600.5, "sm_clock_mhz": 1980,
    }));
    bodies
}

/// Gives the writer's share of a core, in percent, over the last hour.
fn write_week(site: &Site) -> f64 {
    let mut writer = Writer::new(&Store::at(site.path("history.db")));
    let (first, mut second, mut serial, mut busy) =
        (Timestamp::now().as_second() - WEEK, 0, 0, 0.0);
    while second < WEEK {
        let step = if second < WEEK - AT_FULL_RATE { 60 } else { 1 };
        second += step;
        let time = Timestamp::from_second(first + second).unwrap();
        let bodies = (0..RANKS).flat_map(|rank| of_rank(second - 1, step, rank, time));
        let events: Vec<Arc<Event>> = Vec::from_iter(bodies.map(|mut body| {
            serial += 1;
            (body["schema"], body["id"]) = (1.into(), json!(Id(serial).derive("")));
            (body["host"], body["time"]) = ("gpu-17".into(), json!(time));
            let record: Published = serde_json::from_value(body).unwrap();
            record.into_event(Mono::default()).unwrap().into()
        }));
        let start = Instant::now();
        writer.write(&events).unwrap();
        while writer.tidy().unwrap() {}
        if second > WEEK - 3600 {
            busy += start.elapsed().as_secs_f64();
        }
    }
    busy / 36.0
}

fn main() -> ExitCode {
    let site = Site::new("", "[]");
    let percent = write_week(&site);
    let size = site.path("history.db").metadata().unwrap().len() >> 20;
    let [records, incidents, oldest] = [
        "count(*) FROM records",
        "count(*) FROM incidents",
        "min(time) FROM records",
    ]
    .map(|it| site.select(&format!("SELECT {it}")));
    println!("a week in {size} MiB: {records} records and {incidents} incidents since {oldest}");
    println!("writing, merging and pruning take {percent:.2}% of the time");
    let mut has_missed = false;
    for (words, target) in [
        ("explain", Some(1.0)),
        ("explain --since 1h --job 27", Some(1.0)),
        ("explain --json", Some(1.0)),
        ("explain --since 1h --html report.html", None),
        ("explain --html report.html", None),
    ] {
        let seconds = [(); 5].map(|()| {
            let start = Instant::now();
            site.ask(&format!("{words} history.db")).text();
            start.elapsed().as_secs_f64()
        });
        let worst = seconds.into_iter().fold(0.0, f64::max);
        let verdict = target.map(|it| {
            format!(
                "at most {it} s  {}",
                if worst <= it { "ok" } else { "MISSED" }
            )
        });
        has_missed |= target.is_some_and(|it| worst > it);
        println!(
            "{words:<40} {worst:>7.3} s  {}",
            verdict.unwrap_or_default()
        );
    }
    if let Some(copy) = std::env::var_os("GPUWHY_KEEP_HISTORY") {
        std::fs::copy(site.path("history.db"), copy).unwrap();
    }
    u8::from(has_missed).into()
}
