//! SIGHUP, with sources that need no privileges.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;

use gpuwhy_tests::faults::BRISK;
use gpuwhy_tests::http_peer::{Answer, HttpPeer, ReservedPort};
use gpuwhy_tests::scraper::get;
use gpuwhy_tests::{Site, eventually, records};
use rustix::process::Signal;
use serde_json::Value;

/// Gives the site the source `host` and these tables.
fn configure(site: &Site, tables: &str) {
    site.configure(&format!("{}{tables}", Site::LIVE), Site::LIVE_INPUTS);
}

fn site(tables: &str) -> Site {
    let site = Site::new("", "");
    configure(&site, tables);
    site
}

fn file(name: &str, input: &str, keys: &str) -> String {
    format!("[sinks.{name}]\ntype = 'file'\ninputs = ['{input}']\npath = '{name}.jsonl'\n{keys}\n")
}

fn hook(peer: &HttpPeer, keys: &str) -> String {
    let url = peer.url("/");
    format!("[sinks.out]\ntype = 'webhook'\ninputs = ['host']\nurl = '{url}'\n{BRISK}{keys}\n")
}

fn ids<'a>(records: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    records.into_iter().map(|it| it["id"].to_string()).collect()
}

fn received(peer: &HttpPeer) -> Vec<String> {
    let bodies = peer.accepted().into_iter().map(|it| it.json());
    bodies.flat_map(|it| ids(it.as_array().unwrap())).collect()
}

fn wait_for_record(site: &Site, name: &str, test: impl Fn(&Value) -> bool) -> Value {
    let path = site.path(&format!("{name}.jsonl"));
    eventually(|| {
        path.exists()
            .then(|| records(&path))?
            .into_iter()
            .find(&test)
    })
    .unwrap()
}

#[test]
fn components_and_labels_come_and_go_while_the_rest_runs_on() {
    let site = site(&file("old", "host", ""));
    let daemon = site.run();
    assert_eq!(daemon.reload(), "reloaded: nothing has changed");

    let own = "[sources.self]\ntype = 'internal'\ninterval = '100ms'\n";
    let pass =
        "[transforms.pass]\ntype = 'filter'\ninputs = ['self']\ninclude.kinds = 'internal'\n";
    let new = file("new", "pass", "");
    configure(&site, &format!("{own}{pass}{new}[labels]\nrack = 'r12'"));
    assert_eq!(
        daemon.reload(),
        "reloaded: added sources.self, added transforms.pass, added sinks.new, removed sinks.old, changed labels"
    );
    wait_for_record(&site, "new", |it| it["kind"] == "internal");
    wait_for_record(&site, "truth", |it| it["labels"]["rack"] == "r12");

    configure(&site, &file("new", "host", ""));
    daemon.reload();
    wait_for_record(&site, "new", |it| it["kind"] == "host");
    let log = daemon.stop();
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    let (old, all) = (records(&site.path("old.jsonl")), site.sent());
    assert!(!old.is_empty() && old.len() < all.len() && all.starts_with(&old));
}

#[test]
fn a_sources_interval_and_a_filters_conditions_apply_at_once() {
    let tables = |interval, kind| {
        format!(
            "[sources.self]\ntype = 'internal'\ninterval = '{interval}'\n\
             [transforms.pass]\ntype = 'filter'\ninputs = ['host', 'self']\ninclude.kinds = '{kind}'\n{}",
            file("out", "pass", "")
        )
    };
    let site = site(&tables("1h", "host"));
    let daemon = site.run();
    wait_for_record(&site, "out", |_| true);
    configure(&site, &tables("100ms", "internal"));
    daemon.reload();
    let first = wait_for_record(&site, "out", |it| it["kind"] == "internal");
    wait_for_record(&site, "out", |it| it["kind"] == "internal" && *it != first);
    daemon.stop();
    let all = records(&site.path("out.jsonl"));
    assert!(
        all.iter()
            .skip_while(|it| **it != first)
            .all(|it| it["kind"] == "internal")
    );
}

#[test]
fn a_config_that_cannot_run_is_logged_and_changes_nothing() {
    let site = site(&file("out", "host", ""));
    let daemon = site.run();
    daemon.wait_for_log("is running");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let metrics = format!(
        "[sinks.m]\ntype = 'prometheus'\ninputs = ['host']\nlisten = '{}'",
        taken.local_addr().unwrap()
    );
    fs::create_dir(site.path("folder.jsonl")).unwrap();
    for (tables, reason) in [
        ("[sinks", "site.toml:"),
        (&file("out", "hots", ""), "did you mean `host`?"),
        (
            &file("folder", "host", ""),
            "sinks.folder: cannot write to folder.jsonl",
        ),
        (&metrics, "sinks.m: cannot listen on"),
        (
            "[sinks.h]\ntype = 'webhook'\ninputs = ['host']\nurl.file = 'none'",
            "sinks.h: cannot read the secret",
        ),
        (
            "[sources.g]\ntype = 'nvml'\nexclude.user = 'no-such-user'",
            "has no user",
        ),
        ("[sources.c]\ntype = 'cuda'", "takes a restart"),
    ] {
        configure(&site, &format!("{}{tables}", file("never", "host", "")));
        let outcome = daemon.reload();
        assert!(
            outcome.starts_with("keeping the old config") && outcome.contains(reason),
            "{outcome}"
        );
    }
    fs::remove_file(site.path("site.toml")).unwrap();
    assert!(daemon.reload().starts_with("keeping the old config"));
    site.wait_for_more(2);
    daemon.stop();
    assert_eq!(records(&site.path("out.jsonl")), site.sent());
    assert!(!site.path("never.jsonl").exists());
}

#[test]
fn a_backlog_follows_its_sink_to_another_peer_and_onto_the_disk() {
    let (down, hung, up) = (HttpPeer::down(), HttpPeer::up(), HttpPeer::up());
    hung.answer(|_| Answer::hang());
    let site = site(&hook(&down, ""));
    let daemon = site.run();
    daemon.wait_for_log("cannot deliver");
    configure(&site, &hook(&hung, ""));
    daemon.reload();
    hung.wait_for_requests(1);
    for (peer, size) in [(&down, "1MiB"), (&up, "2MiB")] {
        site.wait_for_more(3);
        let disk = format!("buffer = {{ type = 'disk', max_size = '{size}' }}");
        configure(&site, &hook(peer, &disk));
        daemon.reload();
        eventually(|| site.path("data/buffers/out").exists().then_some(())).unwrap();
    }
    let backlog = site.sent().len();
    eventually(|| (received(&up).len() > backlog).then_some(())).unwrap();
    let log = daemon.stop();
    assert_eq!(received(&up), ids(&site.sent()), "{log}");
}

#[test]
fn a_healthy_sink_that_changes_sends_nothing_twice() {
    let peer = HttpPeer::up();
    let site = site(&hook(&peer, ""));
    let daemon = site.run();
    for seconds in 11..31 {
        site.wait_for_more(1);
        configure(&site, &hook(&peer, &format!("timeout = '{seconds}s'")));
        assert_eq!(daemon.reload(), "reloaded: changed sinks.out");
    }
    daemon.stop();
    assert_eq!(received(&peer), ids(&site.sent()));
}

#[test]
fn a_sink_that_is_removed_and_brought_back_finds_its_disk_buffer() {
    let mut peer = HttpPeer::down();
    let sink = hook(&peer, "buffer.type = 'disk'");
    let site = site(&sink);
    let daemon = site.run();
    site.wait_for_more(5);
    let stored = BTreeSet::from_iter(ids(&site.sent()));
    for tables in ["", &sink, "", &sink] {
        configure(&site, tables);
        assert!(daemon.reload().starts_with("reloaded"));
    }
    peer.listen();
    eventually(|| {
        stored
            .is_subset(&received(&peer).into_iter().collect())
            .then_some(())
    })
    .unwrap();
    let log = daemon.stop();
    assert!(
        log.contains("belongs to no sink") && !log.contains(" lost "),
        "{log}"
    );
}

#[test]
fn a_renamed_exporter_takes_over_its_port() {
    let port = ReservedPort::any();
    let exporter = |name, input| {
        format!(
            "[sources.self]\ntype = 'internal'\ninterval = '100ms'\n\
             [sinks.{name}]\ntype = 'prometheus'\ninputs = ['{input}']\nlisten = '127.0.0.1:{}'",
            port.number()
        )
    };
    let wait_for =
        |text| eventually(|| get(port.number(), "/metrics").filter(|it| it.contains(text)));
    let site = site(&exporter("old", "host"));
    let daemon = site.run();
    wait_for("system_memory").unwrap();
    configure(&site, &exporter("new", "self"));
    daemon.reload();
    assert!(!wait_for("sinks.new").unwrap().contains("system_memory"));
    daemon.stop();
}

#[test]
fn the_last_of_a_burst_of_signals_has_the_last_config() {
    let site = site("");
    let daemon = site.run();
    daemon.wait_for_log("is running");
    for number in 1..=50 {
        configure(&site, &format!("[labels]\nnumber = '{number}'"));
        daemon.signal(Signal::HUP);
    }
    wait_for_record(&site, "truth", |it| it["labels"]["number"] == "50");
    daemon.stop();
}
