//! The file sink: rotation by size, and by another program with SIGHUP.

use std::fs;

use gpuwhy_tests::{Site, eventually, hog_capture, lost, records};
use rustix::process::Signal;
use serde_json::Value;

const MAX_SIZE: usize = 4096;
const FILE: &str = "type = 'file'\npath = 'log/out'";

fn rotating(keep: u32) -> Site {
    Site::replaying(&format!(
        "{FILE}\nrotate = {{ max_size = '4KiB', keep = {keep} }}"
    ))
}

/// The contents of every file in `log`, oldest first.
fn files(site: &Site) -> Vec<String> {
    let count = fs::read_dir(site.path("log")).unwrap().count();
    let old = (1..count).rev().map(|number| format!("log/out.{number}"));
    old.chain(["log/out".to_owned()])
        .map(|name| fs::read_to_string(site.path(&name)).unwrap())
        .collect()
}

fn parsed(files: &[String]) -> Vec<Value> {
    assert!(files.iter().all(|file| file.ends_with('\n')));
    let lines = files.iter().flat_map(|file| file.lines());
    lines.map(|it| serde_json::from_str(it).unwrap()).collect()
}

/// Two sinks may interleave their inputs differently, but each keeps an input's order.
fn by_input(mut records: Vec<Value>) -> Vec<Value> {
    records.sort_by_key(|record| match record["kind"].as_str().unwrap() {
        "chain" | "job_health" => 0,
        "cuda_call" | "cuda_calls" => 1,
        "host" => 2,
        _ => 3,
    });
    records
}

#[test]
fn rotation_keeps_every_record_whole_and_in_order_across_a_restart() {
    let site = rotating(1000);
    for _ in 0..2 {
        site.replay(&hog_capture()).finish();
    }
    let files = files(&site);
    assert!(files.len() > 10);
    assert_eq!(by_input(parsed(&files)), by_input(site.sent()));
    for pair in files.windows(2) {
        let next = pair[1].find('\n').unwrap() + 1;
        assert!(pair[0].len() <= MAX_SIZE && pair[0].len() + next > MAX_SIZE);
    }
}

#[test]
fn retention_keeps_the_newest_files() {
    let sink = format!(
        "[sinks.out]\ninputs = ['cuda']\n{FILE}\nrotate = {{ max_size = '4KiB', keep = 2 }}"
    );
    let site = Site::new(&format!("{}{sink}", Site::REPLAYED), "['cuda']");
    site.replay(&hog_capture()).finish();
    let (files, sent) = (files(&site), site.sent());
    let kept = parsed(&files);
    assert_eq!(files.len(), 3);
    assert!(kept.len() < sent.len() && sent.ends_with(&kept));
}

#[test]
fn a_rotation_that_fails_loses_nothing_and_is_logged_once() {
    let site = rotating(2);
    fs::create_dir_all(site.path("log/out.1")).unwrap();
    let log = site.replay(&hog_capture()).finish();
    assert_eq!(
        log.matches("cannot rotate into log/out.1").count(),
        1,
        "{log}"
    );
    assert_eq!(
        by_input(records(&site.path("log/out"))),
        by_input(site.sent())
    );
}

fn wait_for_record(site: &Site, name: &str) {
    let path = site.path(name);
    eventually(|| (path.is_file() && !records(&path).is_empty()).then_some(())).unwrap();
}

#[test]
fn moving_the_file_and_sighup_lose_nothing() {
    let site = Site::live(FILE);
    let daemon = site.run();
    for number in [3, 2, 1] {
        wait_for_record(&site, "log/out");
        let moved = site.path(&format!("log/out.{number}"));
        fs::rename(site.path("log/out"), moved).unwrap();
        site.wait_for_more(2);
        daemon.signal(Signal::HUP);
    }
    wait_for_record(&site, "log/out");
    assert_eq!(lost(&daemon.stop(), "sinks.out"), 0);
    assert_eq!(parsed(&files(&site)), site.sent());
}

#[test]
fn a_reopen_that_fails_keeps_the_old_file_until_it_works() {
    let site = Site::live(FILE);
    let (daemon, path) = (site.run(), site.path("log/out"));
    wait_for_record(&site, "log/out");
    fs::rename(&path, site.path("log/out.1")).unwrap();
    fs::create_dir(&path).unwrap();
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("cannot open log/out");
    site.wait_for_more(3);
    fs::remove_dir(&path).unwrap();
    wait_for_record(&site, "log/out");
    let log = daemon.stop();
    assert_eq!(log.matches("cannot open").count(), 1, "{log}");
    assert_eq!(parsed(&files(&site)), site.sent());
}
