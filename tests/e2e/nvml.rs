//! Source `nvml`, against the simulated library.

use std::fs;
use std::time::{Duration, Instant};

use gpuwhy_tests::{Running, Site, alone, eventually, sim};
use serde_json::{Value, json};

const ONE_GPU: &str = "0 uuid GPU-a\n0 memory 100 0 10\n";

fn sources(keys: &str) -> String {
    format!(
        "{}[sources.gpu]\ntype = 'nvml'\ninterval = '100ms'\n{keys}\n",
        Site::LIVE
    )
}

fn site(tables: &str, inputs: &str, state: &str) -> Site {
    let mut site = Site::new(tables, inputs);
    site.simulate_nvml(state);
    site
}

fn of_kind(site: &Site, kind: &str) -> Vec<Value> {
    let mut records = site.sent();
    records.retain(|record| record["kind"] == kind);
    records
}

fn wait_for(site: &Site, kind: &str, test: impl Fn(&Value) -> bool) -> Value {
    eventually(|| of_kind(site, kind).into_iter().find(&test)).unwrap()
}

fn stop_promptly(daemon: Running) -> String {
    let start = Instant::now();
    let log = daemon.stop();
    assert!(start.elapsed() < Duration::from_secs(2), "{log}");
    log
}

#[test]
fn values_are_the_librarys_for_every_gpu_and_process() {
    let _alone = alone();
    let pid = std::process::id();
    let state = format!(
        "0 uuid GPU-a\n0 name NVIDIA H100\n0 memory 85899345920 500 21474836480\n0 utilization 97 40\n0 pcie 3 5000000\n\
         0 link 5 16 2\n0 power 612250 700000\n0 temperature 71\n0 clocks 1700 1755 2619\n0 max_clocks 1900 1980 2700\n\
         0 throttle 0x44\n0 ecc 4 1\n0 lifetime_ecc 40 10\n0 compute {pid} 6000000000\n0 graphics {pid} 6000000000\n\
         0 busy {pid} 55\n0 compute 2147483647 1\n\
         1 uuid GPU-closed\n1 nvmlDeviceGetHandleByIndex_v2 4\n\
         2 uuid GPU-c\n2 nvmlDeviceRegisterEvents 3\n2 compute {pid} 300\n2 compute {pid} 20\n\
         3 uuid GPU-d\n3 nvmlDeviceGetMemoryInfo_v2 15\n3 graphics {pid}\n"
    );
    let site = site(&sources(""), "['gpu']", &state);
    let daemon = site.run();
    site.wait_for_more(6);
    let log = daemon.stop();
    assert_eq!(log.matches("cannot open GPU 1").count(), 1, "{log}");

    let mut first = site.sent()[..6].to_vec();
    for record in first.iter_mut().map(|it| it.as_object_mut().unwrap()) {
        record.retain(|key, _| !["schema", "id", "time", "host"].contains(&&**key));
        if let Some(process) = record.get_mut("process") {
            *process = process["pid"].clone();
        }
    }
    let full = json!({
        "kind": "gpu", "uuid": "GPU-a", "index": 0, "name": "NVIDIA H100", "utilization": 0.97, "memory_busy": 0.4,
        "memory_total_bytes": 80_u64 << 30, "memory_used_bytes": 20_u64 << 30, "memory_reserved_bytes": 500,
        "memory_free_bytes": (60_u64 << 30) - 500, "pcie_tx_bytes_per_second": 3072,
        "pcie_rx_bytes_per_second": 5_120_000_000_u64, "pcie_generation": 5, "pcie_width": 16, "pcie_replays": 2,
        "power_watts": 612.25, "power_limit_watts": 700.0, "temperature_celsius": 71, "sm_clock_mhz": 1755,
        "sm_clock_max_mhz": 1980, "memory_clock_mhz": 2619, "throttle_reasons": ["power_cap", "hardware_thermal"],
        "ecc_corrected": 4, "ecc_uncorrected": 1,
    });
    assert_eq!(
        first,
        [
            full,
            json!({"kind": "gpu_process", "process": pid, "uuid": "GPU-a", "memory_used_bytes": 6_000_000_000_u64, "utilization": 0.55}),
            json!({"kind": "gpu", "uuid": "GPU-c", "index": 2}),
            json!({"kind": "gpu_process", "process": pid, "uuid": "GPU-c", "memory_used_bytes": 320}),
            json!({"kind": "gpu", "uuid": "GPU-d", "index": 3, "lost": true}),
            json!({"kind": "gpu_process", "process": pid, "uuid": "GPU-d"}),
        ]
    );
}

#[test]
fn an_xid_is_reported_once_for_its_own_gpu() {
    let _alone = alone();
    let state = format!("{ONE_GPU}1 uuid GPU-b\n");
    let site = site(&sources(""), "['gpu']", &state);
    let daemon = site.run();
    site.wait_for_more(1);
    site.set_gpus(&format!("{state}1 xid 48\n1 xid 79\n"));
    wait_for(&site, "gpu", |gpu| gpu["xids"].is_array());
    site.wait_for_more(6);
    daemon.stop();
    let mut records = site.sent();
    records.retain(|gpu| gpu["xids"].is_array());
    let found = records.iter().map(|it| json!([it["uuid"], it["xids"]]));
    assert_eq!(Vec::from_iter(found), [json!(["GPU-b", [48, 79]])]);
}

/// Those of the `nvml` source in the site's capture, but for the one that ends it.
fn watermarks(site: &Site) -> Vec<u64> {
    let capture = fs::read_to_string(site.path("capture")).unwrap();
    let header: Value = serde_json::from_str(capture.lines().next().unwrap()).unwrap();
    let mut recorded = header["sources"].as_array().unwrap().iter();
    let source = recorded.position(|it| it["type"] == "nvml").unwrap();
    let frames = capture.lines().filter_map(|line| {
        let frame: Value = serde_json::from_str(line.split_once(' ')?.1).ok()?;
        (frame["batch"][0] == source).then(|| frame["batch"][1]["watermark"].as_u64())?
    });
    frames.filter(|&mark| mark < u64::MAX).collect()
}

#[test]
fn a_call_that_hangs_is_logged_and_time_moves_on_without_it() {
    let _alone = alone();
    let site = site(&sources(""), "['gpu', 'host']", ONE_GPU);
    let daemon = site.record();
    wait_for(&site, "gpu", |_| true);
    site.set_gpus(&format!("{ONE_GPU}0 nvmlDeviceGetPowerUsage hang\n"));
    daemon.wait_for_log("NVML has not answered");
    let before = of_kind(&site, "gpu").len();
    site.wait_for_more(5);
    assert_eq!(of_kind(&site, "gpu").len(), before);

    site.set_gpus("0 uuid GPU-a\n0 memory 100 0 77\n");
    wait_for(&site, "gpu", |gpu| gpu["memory_used_bytes"] == 77);
    let log = daemon.stop();
    for text in ["has not answered", "answers again"] {
        assert_eq!(log.matches(text).count(), 1, "{log}");
    }
    // Transforms wait for the slowest watermark. A source that waited for the call would skip 3 s.
    let marks = watermarks(&site);
    assert!(marks[marks.len() - 1] - marks[0] > 3_000_000_000);
    let longest = marks.windows(2).map(|pair| pair[1] - pair[0]).max();
    assert!(longest < Some(1_000_000_000), "{longest:?}");
}

#[test]
fn a_library_that_hangs_holds_up_neither_the_start_nor_the_end() {
    let _alone = alone();
    for hang in [
        "nvmlInit_v2",
        "0 nvmlDeviceGetMemoryInfo_v2",
        "nvmlShutdown",
    ] {
        let state = format!("{ONE_GPU}{hang} hang\n");
        let site = site(
            &sources("release_after = '100ms'"),
            "['gpu', 'host']",
            &state,
        );
        let daemon = site.run();
        daemon.wait_for_log("is running");
        site.wait_for_more(10);
        stop_promptly(daemon);
    }
}

#[test]
fn without_nvml_it_says_so_once_and_the_daemon_runs_on() {
    let _alone = alone();
    for (keys, state, reason) in [
        ("library = './missing.so'", "", "missing.so"),
        ("", "nvmlInit_v2 9\n", "driver is not loaded"),
    ] {
        // A sink that has no other input must not end.
        let own = "[sinks.own]\ntype = 'file'\ninputs = ['gpu']\npath = 'own.jsonl'";
        let site = site(&(sources(keys) + own), "['host']", state);
        let daemon = site.run();
        daemon.wait_for_log(reason);
        site.wait_for_more(5);
        let log = stop_promptly(daemon);
        assert_eq!(log.matches("NVML").count(), 1, "{log}");
        assert_eq!(fs::read_to_string(site.path("own.jsonl")).unwrap(), "");
    }
}

#[test]
fn nvml_is_held_open_only_while_a_gpu_is_in_use() {
    let _alone = alone();
    let library = sim("nvml/libnvidia-ml.so.1");
    let keys = format!("release_after = '500ms'\nlibrary = '{}'", library.display());
    let used = format!("{ONE_GPU}0 compute {} 10\n", std::process::id());
    let mut site = site(&sources(&keys), "['gpu']", &used);
    site.environment
        .retain(|(name, _)| name != "LD_LIBRARY_PATH");
    let daemon = site.run();
    let is_open = || site.path("state.open").exists();
    site.wait_for_more(1);
    for _ in 0..5 {
        site.wait_for_more(2);
        assert!(is_open());
    }
    site.set_gpus(ONE_GPU);
    eventually(|| (!is_open()).then_some(())).unwrap();
    site.set_gpus(&used.replace(" 10\n", " 20\n"));
    wait_for(&site, "gpu_process", |it| it["memory_used_bytes"] == 20);
    let log = daemon.stop();
    assert_eq!(log.matches("NVML").count(), 1, "{log}");
}
