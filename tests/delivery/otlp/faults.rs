//! Whatever the receiver does, each record is delivered or counted as lost.

use std::time::Duration;

use gpuwhy_tests::certificates::{Certificates, Clients};
use gpuwhy_tests::faults::{self, BRISK, Peer};
use gpuwhy_tests::grpc_peer::{GrpcPeer, Reply};
use gpuwhy_tests::{Site, eventually, hog_capture, lost};
use serde_json::{Value, json};
use tonic::Code;

use super::receiver::{Protocol, Receiver, Verdict};
use super::{LOGGED, of_kind};

on_both_protocols!(
    a_receiver_that_is_down_at_start_gets_everything_later,
    a_receiver_that_restarts_gets_everything,
    a_hanging_receiver_holds_up_nothing,
    a_request_that_times_out_is_sent_again_unchanged,
    a_busy_receiver_is_left_alone_for_as_long_as_it_asks,
    a_permanent_error_costs_one_request_and_is_not_retried,
    a_partial_success_is_counted_and_not_retried,
    rejected_spans_are_logged_and_cost_a_record_only_if_it_has_no_log_event,
    large_records_are_spread_over_requests_and_an_oversized_one_drops_only_itself,
    a_receivers_own_limit_on_size_costs_only_the_record_that_exceeds_it,
    a_bad_certificate_keeps_the_records_waiting,
    a_disk_buffer_outlasts_a_kill_during_an_outage,
    a_long_outage_costs_no_memory,
);

fn logged_ids(records: &[Value]) -> Vec<String> {
    let id = |record: &&Value| record["id"].as_str().unwrap().to_owned();
    sorted(of_kind(records, LOGGED).iter().map(id).collect())
}

fn sorted(mut ids: Vec<String>) -> Vec<String> {
    ids.sort();
    ids
}

fn a_receiver_that_is_down_at_start_gets_everything_later(protocol: Protocol) {
    let log = faults::refused_and_then_up(Receiver::down(protocol));
    assert!(log.contains("Connection refused"), "{log}");
}

fn a_receiver_that_restarts_gets_everything(protocol: Protocol) {
    let mut receiver = Receiver::up(protocol);
    let site = Site::live(&format!("{}{BRISK}", receiver.sink()));
    let daemon = site.run();
    eventually(|| receiver.received().pop()).unwrap();
    // So that a request is under way when the connection breaks.
    receiver.hang();
    eventually(|| receiver.exports().pop().filter(|it| !it.was_accepted)).unwrap();
    receiver.stop();
    daemon.wait_for_log("will keep trying");
    receiver.accept();
    daemon.wait_for_log("reached its peer again");
    let log = daemon.stop();
    let mut received = sorted(receiver.received());
    received.dedup();
    assert_eq!(
        received,
        sorted(site.sent().iter().map(Receiver::key).collect())
    );
    assert_eq!(lost(&log, "sinks.out"), 0, "{log}");
}

fn a_hanging_receiver_holds_up_nothing(protocol: Protocol) {
    faults::hanging(Receiver::down(protocol));
}

fn a_request_that_times_out_is_sent_again_unchanged(protocol: Protocol) {
    let receiver = Receiver::up(protocol);
    receiver.once("logs", Verdict::Hang);
    let (sent, log) = receiver.replay("timeout = '1s'\nsignals = ['logs']");
    let exports = receiver.exports();
    assert!(exports[0].body == exports[1].body);
    let mut received = sorted(receiver.ids());
    received.dedup();
    assert_eq!(received, logged_ids(&sent));
    assert_eq!(lost(&log, "sinks.out"), 0, "{log}");
}

fn a_busy_receiver_is_left_alone_for_as_long_as_it_asks(protocol: Protocol) {
    let receiver = Receiver::up(protocol);
    let mut refusals = [
        (429, Code::ResourceExhausted, Some(1)),
        (503, Code::Unavailable, Some(1)),
        (502, Code::Unavailable, None),
        (504, Code::DeadlineExceeded, None),
    ]
    .into_iter();
    receiver.judge(move |_| match refusals.next() {
        Some((status, code, after)) => Verdict::Fail(status, code, "busy".into(), after),
        None => Verdict::Accept,
    });
    let (sent, log) = receiver.replay("");
    let exports = receiver.exports();
    for pair in exports[..3].windows(2) {
        assert!(pair[1].time - pair[0].time >= Duration::from_secs(1));
    }
    assert!(exports[..5].iter().all(|it| it.body == exports[0].body));
    assert_eq!(sorted(receiver.ids()), logged_ids(&sent));
    assert_eq!(lost(&log, "sinks.out"), 0, "{log}");
}

fn a_permanent_error_costs_one_request_and_is_not_retried(protocol: Protocol) {
    for (status, code) in [(400, Code::InvalidArgument), (500, Code::ResourceExhausted)] {
        let receiver = Receiver::up(protocol);
        receiver.once(
            "logs",
            Verdict::Fail(status, code, "no thanks".into(), None),
        );
        let (sent, log) = receiver.replay("");
        let exports = receiver.exports();
        let refused = exports.iter().find(|it| !it.was_accepted).unwrap().ids();
        assert_eq!(lost(&log, "sinks.out"), refused.len() as u64, "{log}");
        assert_eq!(
            sorted([refused, receiver.ids()].concat()),
            logged_ids(&sent)
        );
        assert_eq!(receiver.received().len(), of_kind(&sent, &["host"]).len());
        assert!(log.contains("no thanks"), "{log}");
    }
}

fn a_partial_success_is_counted_and_not_retried(protocol: Protocol) {
    for (signal, rejected, said) in [
        ("logs", 1, "1 log records were rejected: over quota"),
        ("metrics", 1, "1 data points were rejected: over quota"),
        ("metrics", 0, "warns: over quota"),
    ] {
        let receiver = Receiver::up(protocol);
        receiver.once(signal, Verdict::Partly(rejected));
        let (sent, log) = receiver.replay(&format!("signals = ['{signal}']"));
        assert_eq!(lost(&log, "sinks.out"), rejected as u64, "{log}");
        assert!(log.contains(said), "{log}");
        match signal {
            "logs" => assert_eq!(sorted(receiver.ids()), logged_ids(&sent)),
            _ => assert_eq!(receiver.received().len(), of_kind(&sent, &["host"]).len()),
        }
    }
}

fn rejected_spans_are_logged_and_cost_a_record_only_if_it_has_no_log_event(protocol: Protocol) {
    for (signals, is_lost) in [("['logs', 'traces']", false), ("['traces']", true)] {
        let receiver = Receiver::up(protocol);
        receiver.judge(|export| match export.signal() {
            "traces" => Verdict::Partly(1000),
            _ => Verdict::Accept,
        });
        let (sent, log) = receiver.replay(&format!("signals = {signals}"));
        let chains = of_kind(&sent, &["chain"]).len() as u64;
        assert_eq!(
            lost(&log, "sinks.out"),
            chains * u64::from(is_lost),
            "{log}"
        );
        assert!(log.contains("spans were rejected"), "{log}");
    }
}

/// Replays one `process_event` for each size, with a name that long. Gives the ids of those that
/// arrived, as indexes, and the log.
fn replay_names(receiver: &Receiver, sizes: &[usize]) -> (Vec<usize>, String) {
    let events = sizes.iter().enumerate().map(|(index, &size)| {
        let process = json!({"pid": 1, "comm": "x".repeat(size), "start_ticks": 1});
        json!({
            "id": format!("{index:032x}"), "at": 1, "time": "2026-01-01T12:00:00Z", "host": "a",
            "body": {"kind": "process_event", "process": process, "event": "exec"},
        })
    });
    let line = |value: Value| {
        let text = value.to_string();
        format!("{:08x} {text}\n", crc32fast::hash(text.as_bytes()))
    };
    let sources = json!([{"name": "sched", "type": "scheduler"}]);
    let capture = format!(
        "{}\n{}{}",
        json!({"format": "gpuwhy-capture", "version": 1, "sources": sources}),
        line(json!({"batch": [0, {"watermark": 2, "events": Vec::from_iter(events)}]})),
        line(json!({"end": {"lost": 0}})),
    );
    let sink = format!("[sinks.out]\ninputs = ['sched']\n{}", receiver.sink());
    let tables = format!("[sources.sched]\ntype = 'scheduler'\n{sink}");
    let site = Site::new(&tables, "['sched']");
    std::fs::write(site.path("capture"), capture).unwrap();
    let log = super::replay(&site, &site.path("capture"));
    let index = |id: &String| usize::from_str_radix(id, 16).unwrap();
    (receiver.ids().iter().map(index).collect(), log)
}

fn large_records_are_spread_over_requests_and_an_oversized_one_drops_only_itself(
    protocol: Protocol,
) {
    let receiver = Receiver::up(protocol);
    // The name is in the body and in an attribute, so it counts twice.
    let (arrived, log) = replay_names(&receiver, &[800_000, 800_000, 2_200_000, 800_000, 1]);
    assert_eq!(arrived, [0, 1, 3, 4]);
    assert!(receiver.exports().iter().all(|it| it.body.len() <= 4 << 20));
    assert_eq!(lost(&log, "sinks.out"), 1, "{log}");
    assert!(log.contains("over 4 MiB"), "{log}");
}

fn a_receivers_own_limit_on_size_costs_only_the_record_that_exceeds_it(protocol: Protocol) {
    let receiver = Receiver::up(protocol);
    receiver.judge(|export| match export.body.len() {
        ..10_000 => Verdict::Accept,
        size => {
            let message = format!("grpc: received message larger than max ({size} vs. 10000)");
            Verdict::Fail(413, Code::ResourceExhausted, message, None)
        }
    });
    let (arrived, log) = replay_names(&receiver, &[2000, 2000, 2000, 9000, 2000, 2000, 2000]);
    assert_eq!(arrived, [0, 1, 2, 4, 5, 6]);
    assert_eq!(lost(&log, "sinks.out"), 1, "{log}");
}

fn a_bad_certificate_keeps_the_records_waiting(protocol: Protocol) {
    let certificates = Certificates::generate();
    let receiver = Receiver::tls(protocol, &certificates, Clients::Anonymous);
    let log = faults::bad_certificate(receiver, &certificates);
    assert!(log.contains("will keep trying"), "{log}");
    assert!(!log.contains("dropping records"), "{log}");
}

fn a_disk_buffer_outlasts_a_kill_during_an_outage(protocol: Protocol) {
    faults::killed_during_an_outage(Receiver::down(protocol));
}

fn a_long_outage_costs_no_memory(protocol: Protocol) {
    faults::long_outage(Receiver::down(protocol));
}

#[test]
fn an_answer_that_is_not_grpc_is_retried() {
    let mut replies = [
        vec![],
        vec![("grpc-status", "14"), ("grpc-status-details-bin", "?")],
    ]
    .map(Reply::Headers)
    .into_iter();
    let mut peer = GrpcPeer::down(None, move |_| {
        replies.next().unwrap_or(Reply::Message(Vec::new()))
    });
    peer.listen();
    let url = peer.url();
    let site = Site::replaying(&format!(
        "type = 'otlp'\nprotocol = 'grpc'\nendpoint = '{url}'\n{BRISK}"
    ));
    let log = site.replay(&hog_capture()).finish();
    assert!(log.contains("not valid gRPC"), "{log}");
    assert_eq!(lost(&log, "sinks.out"), 0, "{log}");
}

on_both_protocols!(check_says_whether_the_receiver_answers);

fn check_says_whether_the_receiver_answers(protocol: Protocol) {
    crate::check::fails_until_the_peer_is_up_and_sends_no_record(Receiver::down(protocol));
}
