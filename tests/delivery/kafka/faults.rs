//! Brokers that are down, slow or unwilling.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gpuwhy_tests::faults::{self, Peer};
use gpuwhy_tests::{eventually, lost, sleep_ms};
use rdkafka::types::RDKafkaRespErr::{self, *};

use super::cluster::{Cluster, TOPIC};
use super::front::{Front, Verdict};
use super::{assert_each_arrived_once, jobs, process, replay, sent, site, sorted};

/// Refuses what goes to these partitions until the flag is set.
fn refusing(partitions: &'static [i32], error: RDKafkaRespErr) -> (Cluster, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_mended);
    let front = Front::judging(move |set| {
        match partitions.contains(&set.partition) && !flag.load(Ordering::Relaxed) {
            true => Verdict::Refuse(error),
            false => Verdict::Accept,
        }
    });
    (Cluster::up(front), is_mended)
}

#[test]
fn a_broker_that_is_down_at_start_gets_everything_later() {
    faults::refused_and_then_up(Cluster::down(Front::default()));
}

#[test]
fn an_outage_is_logged_with_its_reason_and_not_for_every_attempt() {
    let mut cluster = Cluster::down(Front::default());
    let keys = "options = { reconnect.backoff.ms = 10, reconnect.backoff.max.ms = 20 }";
    let site = site(&cluster, keys);
    let daemon = replay(&site, jobs());
    daemon.wait_for_log("Connection refused");
    sleep_ms(1500);
    cluster.accept();
    let log = daemon.finish();
    assert_each_arrived_once(&cluster, &site, &log);
    assert!(log.lines().count() < 6, "{log}");
}

#[test]
fn a_hanging_broker_holds_up_nothing_and_its_records_are_counted() {
    faults::hanging(Cluster::down(Front::default()));
}

#[test]
fn a_disk_buffer_survives_kill_9_during_an_outage() {
    faults::killed_during_an_outage(Cluster::down(Front::default()));
}

#[test]
fn a_long_outage_costs_no_memory_and_every_record_is_delivered_or_counted() {
    faults::long_outage(Cluster::down(Front::default()));
}

#[test]
fn a_connection_that_hangs_is_given_up_for_a_new_one() {
    let mut cluster = Cluster::down(Front::default());
    cluster.hang();
    let site = site(&cluster, "timeout = '2s'");
    let daemon = replay(&site, jobs());
    daemon.wait_for_log("sinks.out");
    cluster.front.hang(false);
    let log = daemon.finish();
    let mut received = sorted(cluster.received());
    // The mock, unlike a broker, keeps a set that was sent again after a late answer.
    received.dedup();
    assert_eq!(received, sent(&site), "{log}");
}

#[test]
fn a_set_whose_fate_is_unknown_is_sent_again_under_the_same_sequence_number() {
    let front = Front::judging(|set| match set.number {
        0..3 => Verdict::Disconnect,
        _ => Verdict::Accept,
    });
    let cluster = Cluster::up(front);
    let keys = "timeout = '100ms'\noptions.socket.timeout.ms = 30000";
    let site = site(&cluster, keys);
    let log = replay(&site, [process("train", None)]).finish();
    assert_each_arrived_once(&cluster, &site, &log);
    assert!(log.contains("sinks.out"), "{log}");
    let produced = cluster.front.produced();
    let sequences: Vec<_> = produced.iter().map(|it| it.sequence).collect();
    assert_eq!(sequences, [sequences[0]; 4]);
}

#[test]
fn throttling_and_passing_errors_lose_and_repeat_nothing() {
    let front = Front::judging(|set| match set.number {
        0 => Verdict::Refuse(RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS),
        1 => Verdict::Refuse(RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION),
        2 => Verdict::Refuse(RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT),
        3 => Verdict::Refuse(RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED),
        4 => Verdict::Refuse(RD_KAFKA_RESP_ERR_UNKNOWN),
        5 => Verdict::Throttle(500),
        _ => Verdict::Accept,
    });
    let cluster = Cluster::up(front);
    let keys = "timeout = '100ms'\noptions.socket.timeout.ms = 30000";
    let site = site(&cluster, keys);
    let log = replay(&site, jobs()).finish();
    assert_each_arrived_once(&cluster, &site, &log);
    assert!(cluster.front.produced().len() > 5);
}

#[test]
fn records_that_the_broker_finds_invalid_are_counted() {
    let (cluster, _) = refusing(&[0, 1, 2, 3], RD_KAFKA_RESP_ERR_INVALID_RECORD);
    let site = site(&cluster, "");
    let (_, log) = replay(&site, jobs()).wait();
    assert_eq!(cluster.received(), [""; 0]);
    assert_eq!(lost(&log, "sinks.out"), site.sent().len() as u64, "{log}");
    assert!(log.contains("InvalidRecord"), "{log}");
}

#[test]
fn what_one_partition_rejects_is_counted_and_the_rest_arrives() {
    let (cluster, _) = refusing(&[1], RD_KAFKA_RESP_ERR_POLICY_VIOLATION);
    let site = site(&cluster, "");
    let (_, log) = replay(&site, jobs()).wait();
    let produced = cluster.front.produced();
    let refused = produced.iter().filter(|it| it.partition == 1);
    let refused = refused.map(|it| it.records as usize).sum::<usize>();
    assert!((1..100).contains(&refused));
    assert_eq!(lost(&log, "sinks.out"), refused as u64, "{log}");
    assert_eq!(cluster.received().len() + refused, site.sent().len());
}

#[test]
fn what_one_partition_cannot_take_yet_waits_and_the_rest_is_not_repeated() {
    let (cluster, is_mended) = refusing(&[1], RD_KAFKA_RESP_ERR_UNKNOWN);
    let site = site(&cluster, "");
    let daemon = replay(&site, jobs());
    daemon.wait_for_log("cannot write to the topic");
    eventually(|| cluster.received().pop()).unwrap();
    is_mended.store(true, Ordering::Relaxed);
    assert_each_arrived_once(&cluster, &site, &daemon.finish());
}

#[test]
fn records_wait_for_a_topic_to_be_created_or_allowed() {
    for (error, text) in [
        (RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART, "Unknown topic"),
        (
            RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
            "authorization",
        ),
    ] {
        let cluster = Cluster::up(Front::default());
        cluster.mock.topic_error(TOPIC, error).unwrap();
        let site = site(&cluster, "options.topic.metadata.propagation.max.ms = 0");
        let daemon = replay(&site, jobs());
        daemon.wait_for_log(text);
        let mended = cluster.mock.topic_error(TOPIC, RD_KAFKA_RESP_ERR_NO_ERROR);
        mended.unwrap();
        assert_each_arrived_once(&cluster, &site, &daemon.finish());
    }
}

#[test]
fn a_fatal_error_brings_a_new_producer() {
    let front = Front::judging(|set| match set.number {
        0 => Verdict::Refuse(RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER),
        _ => Verdict::Accept,
    });
    let cluster = Cluster::up(front);
    let site = site(&cluster, "");
    let log = replay(&site, [process("train", None)]).finish();
    assert_each_arrived_once(&cluster, &site, &log);
    assert!(log.contains("started a new producer"), "{log}");
    let produced = cluster.front.produced();
    assert_ne!(produced[0].sequence.0, produced[1].sequence.0);
}

#[test]
fn a_record_too_large_for_the_producer_or_the_broker_drops_only_itself() {
    for size in [1_000_000, 10_000] {
        let front = Front::judging(|set| match set.bytes {
            ..10_000 => Verdict::Accept,
            _ => Verdict::Refuse(RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE),
        });
        let cluster = Cluster::up(front);
        let site = site(&cluster, "compression = 'none'");
        let mut processes = vec![process("train", None); 100];
        processes[40] = process(&"x".repeat(size), None);
        let (_, log) = replay(&site, processes).wait();
        let mut expected = sent(&site);
        expected.remove(40);
        assert_eq!(sorted(cluster.received()), expected, "{log}");
        assert_eq!(lost(&log, "sinks.out"), 1, "{log}");
        assert!(log.contains("too large"), "{log}");
    }
}

#[test]
fn check_says_whether_the_brokers_answer() {
    crate::check::fails_until_the_peer_is_up_and_sends_no_record(Cluster::down(Front::default()));
}
