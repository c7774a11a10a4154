//! Sink `prometheus`.

pub(crate) mod feed;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use gpuwhy_tests::scraper::{Prometheus, exchange, get};
use gpuwhy_tests::{Running, Site, eventually, hog_capture};
use serde_json::{Value, json};

use self::feed::{Feed, HEADER, calls, everything, unfinished};

const SINK: &str = "type = 'prometheus'\nlisten = '127.0.0.1:0'\n";

fn port_of(daemon: &Running) -> u16 {
    daemon.wait_for_log("/metrics");
    let log = daemon.log();
    let rest = log.split_once("metrics at http://127.0.0.1:").unwrap().1;
    rest.split('/').next().unwrap().parse().unwrap()
}

/// A sink with these further keys, which has been sent these records.
fn serving(keys: &str, bodies: &[Value]) -> (Site, Feed, u16) {
    let site = Site::live(&format!("{SINK}{keys}"));
    let feed = Feed::start(&site, HEADER);
    feed.send(bodies);
    let port = port_of(&feed.daemon);
    (site, feed, port)
}

fn page_when(port: u16, test: impl Fn(&str) -> bool) -> String {
    eventually(|| get(port, "/metrics").filter(|page| test(page)))
        .unwrap_or_else(|| panic!("the page stays as it is: {:?}", get(port, "/metrics")))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// As `histogram_quantile` estimates it, in seconds.
fn median(records: &[&Value]) -> f64 {
    let mut buckets = BTreeMap::<u64, f64>::new();
    for bucket in records
        .iter()
        .flat_map(|it| it["latency"]["buckets"].as_array().unwrap())
    {
        *buckets
            .entry(bucket["below_ns"].as_u64().unwrap())
            .or_default() += number(&bucket["count"]);
    }
    let mut rank = buckets.values().sum::<f64>() / 2.0;
    for (below, count) in buckets {
        if rank <= count {
            let from = if below == 1024 { 0 } else { below / 2 };
            return (from as f64 + (below - from) as f64 * rank / count) / 1e9;
        }
        rank -= count;
    }
    panic!("no calls")
}

#[test]
fn prometheus_answers_queries_with_the_values_in_the_records() {
    let site = Site::replaying(SINK);
    let capture = fs::read_to_string(hog_capture()).unwrap();
    let feed = Feed::start(&site, &unfinished(&capture));
    let prometheus = Prometheus::scraping(&site, port_of(&feed.daemon));
    // The scraped replay has not ended, so one that has tells what all its records will be.
    let whole = Site::new(Site::REPLAYED, Site::REPLAYED_INPUTS);
    whole.replay(&hog_capture()).finish();
    let records = whole.sent();
    let having = |field: &str, value: &str| -> Vec<&Value> {
        let found: Vec<_> = records.iter().filter(|it| it[field] == value).collect();
        assert!(!found.is_empty(), "no record has {field} {value}");
        found
    };
    let sum = |records: &[&Value], pointer: &str| -> f64 {
        records
            .iter()
            .filter_map(|it| it.pointer(pointer))
            .map(number)
            .sum()
    };

    let mut launches = having("function", "cuLaunchKernel");
    launches.retain(|it| it["kind"] == "cuda_calls");
    let only = r#"{gpu_cuda_function="cuLaunchKernel"}"#;
    let labels = prometheus.expect(
        &format!("gpu_cuda_calls_total{only}"),
        sum(&launches, "/calls"),
    );
    let process = &launches[0]["process"];
    assert_eq!(labels["process_pid"], process["pid"].to_string());
    assert_eq!(labels["process_executable_name"], process["comm"]);
    assert_eq!(labels["host_name"], launches[0]["host"]);

    let host = *having("kind", "host").last().unwrap();
    let closed = having("state", "closed");
    for (query, wanted) in [
        (
            &*format!("histogram_quantile(0.5, gpu_cuda_call_duration_seconds_bucket{only})"),
            median(&launches),
        ),
        (
            &*format!("gpu_cuda_call_duration_seconds_sum{only}"),
            sum(&launches, "/latency/sum_ns") / 1e9,
        ),
        (
            r#"system_cpu_utilization_ratio{cpu_mode="user"}"#,
            number(&host["cpu"]["user"]),
        ),
        (
            "sum(system_memory_usage_bytes)",
            number(&host["memory"]["total_bytes"]),
        ),
        (
            r#"sum(process_thread_time_seconds_total{thread_state="runnable"})"#,
            sum(&having("kind", "thread_time"), "/states_ns/runnable") / 1e9,
        ),
        (
            r#"gpuwhy_incidents_total{gpuwhy_cause="cpu_contention"}"#,
            closed.len() as f64,
        ),
        (
            "sum(gpuwhy_incidents_lost_time_seconds_total)",
            sum(&closed, "/lost_ms") / 1e3,
        ),
        ("sum(gpuwhy_incidents_open)", 0.0),
    ] {
        prometheus.expect(query, wanted);
    }
    feed.finish();
    assert_eq!(site.sent().len(), records.len());
}

#[test]
fn odd_names_reach_prometheus_as_text_and_a_job_keeps_its_own_label() {
    let name = "a\"} 1\nup{\\é";
    let (site, _feed, port) = serving("", &[calls(1, name), calls(2, ""), calls(3, "\0\r\x1b")]);
    let prometheus = Prometheus::scraping(&site, port);
    let labels = prometheus.expect(r#"gpu_cuda_calls_total{process_pid="1"}"#, 5.0);
    assert_eq!(labels["process_executable_name"], name);
    assert_eq!(
        json!([labels["job"], labels["gpuwhy_job"]]),
        json!(["nodes", "slurm:7"])
    );
    prometheus.expect("sum(gpu_cuda_calls_total)", 15.0);
}

#[test]
fn promtool_accepts_a_page_with_every_metric_of_the_manual() {
    let (site, _feed, port) = serving("", &everything());
    let page = page_when(port, |page| page.contains("gpuwhy_component_losses_total"));
    let served: BTreeSet<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .collect();
    let listed: BTreeSet<_> = include_str!("../../docs/metrics.md")
        .lines()
        .filter(|line| line.starts_with("| `") && line.matches('|').count() == 7)
        .filter_map(|row| row.split('`').nth(3))
        .collect();
    assert_eq!(served, listed);

    let check = |page: &str| {
        fs::write(site.path("page"), page).unwrap();
        let mut promtool = Command::new("promtool");
        promtool
            .args(["check", "metrics"])
            .stdin(File::open(site.path("page")).unwrap());
        promtool.output().unwrap()
    };
    let verdict = check(&page);
    assert!(verdict.status.success(), "{verdict:?}");
    assert!(!check(&page.replace("_total", "")).status.success());
}

#[test]
fn memory_calls_cgroups_and_the_daemons_health_have_their_records_values() {
    let mut bodies = everything();
    let (again, mut failed) = (bodies[1].clone(), bodies[1].clone());
    failed["result"] = json!(2);
    bodies.splice(0..0, [again, failed]);
    let (_site, _feed, port) = serving("", &bodies);
    let page = page_when(port, |page| page.contains("gpuwhy_component_losses_total"));
    for (name, label, value) in [
        ("gpu_cuda_memory_allocated_bytes_total{", "runtime", "128"),
        ("gpu_cuda_memory_allocations_total{", "cudaX", "2"),
        ("gpu_cuda_memory_frees_total{", "cudaX", "1"),
        ("gpu_cuda_errors_total{", "driver", "1"),
        ("gpu_cuda_memory_live_bytes{", "driver", "4608"),
        ("gpu_cuda_memory_released_bytes_total{", "implicit", "512"),
        ("gpu_cuda_device_info{", "GPU-a", "1"),
        ("hw_gpu_memory_utilization_ratio{", "GPU-a", "0.25"),
        ("hw_gpu_memory_busy_ratio{", "GPU-a", "0.4"),
        (
            "hw_gpu_pcie_throughput_bytes_per_second{",
            "receive",
            "2048",
        ),
        ("hw_gpu_clock_hertz{", "memory", "2619000000"),
        ("hw_gpu_throttled{", "power_cap", "1"),
        ("hw_gpu_throttled{", "idle", "0"),
        ("hw_gpu_xid_errors_total{", "48", "2"),
        ("process_gpu_memory_usage_bytes{", "GPU-a", "3145728"),
        ("system_paging_faults_total{", "minor", "8"),
        ("system_paging_usage_bytes{", "free", "7"),
        ("system_pressure_stall_ratio{", "full", "0.25"),
        ("cgroup_cpu_limit{", "/job", "1.5"),
        ("cgroup_memory_limit_bytes{", "/memory", "2"),
        ("gpuwhy_component_events_in_total{", "sinks.bus", "9"),
        ("gpuwhy_component_events_out_total{", "sinks.bus", "5"),
        ("gpuwhy_component_losses_total{", "buffer_full", "1"),
        ("gpuwhy_component_retries_total{", "sinks.bus", "2"),
        ("gpuwhy_component_buffer_size_bytes{", "sinks.bus", "300"),
        ("gpuwhy_component_lag_seconds{", "sinks.bus", "0.000000004"),
    ] {
        let label = format!("=\"{label}\"");
        let mut lines = page.lines();
        let line = lines.find(|it| it.starts_with(name) && it.contains(&label));
        assert_eq!(
            line.and_then(|it| it.rsplit(' ').next()),
            Some(value),
            "{name}"
        );
    }
}

#[test]
fn series_beyond_the_limit_are_refused_and_counted() {
    let bodies: Vec<_> = (0..1000).map(|pid| calls(pid, "job")).collect();
    // Four fifths of the limit hold 8 processes of 34 series.
    let (_site, _feed, port) = serving("max_series = 340", &bodies);
    let refused = format!(
        "gpuwhy_metrics_refused_total{{host_name=\"gpu-17\"}} {}\n",
        992 * 5
    );
    let page = page_when(port, |page| page.contains(&refused));
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    assert_eq!(samples.count(), 8 * 34 + 2);
}

#[test]
fn series_expire_while_no_records_come() {
    let start = Instant::now();
    let (_site, _feed, port) = serving("expire_after = '1s'", &everything());
    let page = page_when(port, |page| {
        page.contains("system_memory_usage_bytes") && !page.contains("process_pid")
    });
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert!(!page.contains("cgroup_path") && page.contains("gpuwhy_incidents_total"));
}

#[test]
fn the_page_is_served_to_get_and_head_and_packed_if_asked() {
    let (_site, _feed, port) = serving("", &[calls(1, "job")]);
    let page = page_when(port, |page| page.contains("gpu_cuda_calls_total"));
    let ask = |line: &str, more: &str| {
        exchange(port, &format!("{line} HTTP/1.1\r\nhost: x\r\n{more}\r\n")).unwrap()
    };

    let (head, body) = ask("GET /metrics?x=1", "accept-encoding: gzip\r\n");
    assert!(head.contains("content-encoding: gzip") && head.contains("text/plain; version=0.0.4"));
    let mut unpacked = String::new();
    flate2::read::GzDecoder::new(&*body)
        .read_to_string(&mut unpacked)
        .unwrap();
    assert_eq!(unpacked, page);

    let (head, body) = ask("HEAD /metrics", "");
    assert!(head.contains(&format!("content-length: {}\r", page.len())) && body.is_empty());
    assert!(ask("GET /", "").0.starts_with("HTTP/1.1 404"));
    assert!(ask("POST /metrics", "").0.starts_with("HTTP/1.1 405"));
    assert!(ask("\x01 garbage", "").0.starts_with("HTTP/1.1 400"));
}

#[test]
fn idle_and_stuck_clients_delay_nothing_and_are_not_all_kept() {
    // A page of 7 MB, which is more than a socket takes from a server whose client does not read.
    let bodies: Vec<_> = (0..1000).map(|pid| calls(pid, "job")).collect();
    let (_site, feed, port) = serving("", &bodies);
    page_when(port, |page| page.contains(r#"process_pid="999""#));
    let connect = |request: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _ = stream.write_all(request.as_bytes());
        stream
    };
    let mut clients = vec![connect(&"A".repeat(100_000))];
    clients.extend((0..300).map(|index| connect(&"GET /metrics"[..index % 12])));
    clients.extend((0..10).map(|_| connect("GET /metrics HTTP/1.0\r\n\r\n")));

    feed.send(&[calls(5000, "late")]);
    assert!(
        get(port, "/metrics")
            .unwrap()
            .contains("gpuwhy_metrics_series")
    );
    page_when(port, |page| page.contains(r#"process_pid="5000""#));
    let descriptors = fs::read_dir(format!("/proc/{}/fd", feed.daemon.pid())).unwrap();
    assert!(descriptors.count() < 200);
    feed.finish();
}

#[test]
fn a_port_that_is_taken_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let site = Site::live(&format!("type = 'prometheus'\nlisten = '{address}'"));
    let (status, log) = site.run().wait();
    assert_eq!(status.code(), Some(1));
    let reason = format!("cannot listen on {address}: Address already in use");
    assert!(log.contains("sinks.out") && log.contains(&reason), "{log}");
}
