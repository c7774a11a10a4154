//! What `gpuwhy check` says of sinks. Those of Kafka and OTLP are with their other tests.

use std::fs;

use gpuwhy_tests::Site;
use gpuwhy_tests::faults::Peer;
use gpuwhy_tests::http_peer::{Answer, HttpPeer, ReservedPort};
use serde_json::Value;

/// The finding on `sinks.out`, which alone decides the exit status.
fn finding(site: &Site) -> Value {
    let (status, report) = site.check();
    let finding = report["sinks"][0].clone();
    assert_eq!(finding["name"], "out", "{report}");
    assert_eq!(status, i32::from(finding["status"] == "failed"), "{report}");
    assert_eq!(
        finding["fix"].is_string(),
        finding["status"] != "ok",
        "{report}"
    );
    finding
}

/// The peer is down at first.
pub(crate) fn fails_until_the_peer_is_up_and_sends_no_record(mut peer: impl Peer) {
    let site = Site::live(&peer.sink());
    assert_eq!(finding(&site)["status"], "failed");
    peer.accept();
    let finding = finding(&site);
    assert_eq!(finding["status"], "ok", "{finding}");
    assert_eq!(peer.received(), [""; 0]);
}

#[test]
fn a_webhook_is_asked_with_head_and_its_url_is_not_shown() {
    let mut peer = HttpPeer::down();
    let site = Site::live(&format!(
        "type = 'webhook'\nurl = '{}'",
        peer.url("/hunter2")
    ));
    let refused = finding(&site);
    assert!(
        refused["status"] == "failed" && !refused.to_string().contains("hunter2"),
        "{refused}"
    );
    peer.listen();
    peer.script([Answer::status(405), Answer::status(401)]);
    assert_eq!(
        [(); 2].map(|()| finding(&site)["status"].clone()),
        ["ok", "warning"]
    );
    assert!(peer.requests().iter().all(|it| it.method == "HEAD"));
}

#[test]
fn a_missing_secret_comes_with_its_own_fix() {
    let finding = finding(&Site::live("type = 'webhook'\nurl.file = 'none'"));
    assert_eq!(finding["fix"], "create it, or correct the path");
}

#[test]
fn a_file_is_judged_and_not_made() {
    let site = Site::live("type = 'file'\npath = 'log/out'");
    assert_eq!(finding(&site)["status"], "ok");
    fs::write(site.path("log"), "").unwrap();
    assert_eq!(finding(&site)["status"], "failed");
}

#[test]
fn a_port_may_be_taken_by_a_running_daemon_and_by_nothing_else() {
    let exporter = |port| Site::live(&format!("type = 'prometheus'\nlisten = '127.0.0.1:{port}'"));
    let other = HttpPeer::up();
    assert_eq!(finding(&exporter(other.port()))["status"], "failed");

    let port = ReservedPort::any();
    let site = exporter(port.number());
    let daemon = site.run();
    site.wait_for_more(2);
    let finding = finding(&site);
    assert!(
        finding["detail"]
            .as_str()
            .unwrap()
            .contains("a running gpuwhy"),
        "{finding}"
    );
    daemon.stop();
}
