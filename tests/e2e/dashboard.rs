//! The Grafana dashboard and the alert rules, against a real Prometheus. Grafana itself is not run.

use std::process::Command;

use gpuwhy_tests::http_peer::ReservedPort;
use gpuwhy_tests::scraper::Prometheus;
use gpuwhy_tests::{Puppet, Site, alone, cpus, eventually};
use serde_json::Value;

const GPU: &str = "0 uuid GPU-a\n0 memory 100 0 10\n0 utilization 97 40\n0 pcie 3 5\n0 link 5 16 2\n0 power 600 700\n\
    0 temperature 71\n0 clocks 1700 1755 2619\n0 throttle 0x4\n0 ecc 4 1\n";

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(include_str!("../../packaging/grafana-dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let on_prometheus = panels.filter(|it| it["datasource"]["type"] == "prometheus");
    let targets = on_prometheus.flat_map(|it| it["targets"].as_array().unwrap());
    let variables = [
        ("$host", ".+"),
        ("$__rate_interval", "1m"),
        ("$__range", "1h"),
    ];
    let expand = |query: &str| {
        variables
            .iter()
            .fold(query.to_owned(), |it, (name, value)| {
                it.replace(name, value)
            })
    };
    targets
        .map(|it| expand(it["expr"].as_str().unwrap()))
        .collect()
}

/// The rules' own tests make their series up. These ask for real ones with the same names and labels.
fn series_of_the_rules() -> Vec<String> {
    let lines = include_str!("alerts.yml").lines();
    let series = lines.filter_map(|it| it.split_once("series: '")?.1.split_once('{'));
    let query = |(name, labels): (&str, &str)| {
        let names = labels.split(", ").map(|it| it.split_once('=').unwrap().0);
        format!(
            "{name}{{{}}}",
            String::from_iter(names.map(|it| format!("{it}!='',")))
        )
    };
    series.map(query).collect()
}

#[test]
fn every_query_has_data_from_a_run() {
    let _alone = alone();
    let port = ReservedPort::any();
    let config = format!(
        "{}[sources.self]\ntype = 'internal'\n[sinks.metrics]\ntype = 'prometheus'\n\
         inputs = ['why', 'memory', 'stacks', 'host', 'gpu', 'self']\nlisten = '127.0.0.1:{}'\n",
        include_str!("../../config/default.toml")
            .replace("type = \"memory\"", "type = 'memory'\ninterval = '1s'"),
        port.number()
    );
    let mut site = Site::new(&config, "['why']");
    site.simulate_nvml(GPU);
    let daemon = site.run();
    let prometheus = Prometheus::scraping(&site, port.number());
    let wait_for = |query: &str| {
        let has_data = || {
            prometheus
                .series(query)?
                .into_iter()
                .find(|(_, value)| value.is_finite())
        };
        eventually(has_data).unwrap_or_else(|| panic!("no data for {query}\n{}", daemon.log()));
    };
    wait_for("hw_gpu_up");

    let options = format!("--cpu {} --print-steps --host-us 10000", cpus()[0]);
    let mut job = Puppet::start("job", &options);
    job.tell("churn-every 20");
    job.wait_for_step(200);
    let _steps = job.step_times();
    let hog = Puppet::start("hog", &format!("--cpu {} --threads 3", cpus()[0]));
    wait_for("gpuwhy_incidents_open{gpuwhy_cause='cpu_contention'} > 0");
    drop(hog);
    wait_for(
        "increase(gpuwhy_incidents_lost_time_seconds_total{gpuwhy_cause='cpu_contention'}[1h]) > 0",
    );
    site.set_gpus(&format!("{GPU}0 xid 79\n"));

    let (queries, series) = (dashboard_queries(), series_of_the_rules());
    assert!(queries.len() > 20 && series.len() > 10);
    queries
        .iter()
        .chain(&series)
        .for_each(|query| wait_for(query));
    eprintln!("{} queries have data", queries.len());
    daemon.stop();
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let _alone = alone();
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/alerts.yml");
    let output = Command::new("promtool")
        .args(["test", "rules", tests])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}
