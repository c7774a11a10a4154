//! Source `kafka` and transform `straggler`, with generated records.

use std::collections::{BTreeMap, BTreeSet};

use gpuwhy_tests::bus::{Bus, Health};
use gpuwhy_tests::http_peer::HttpPeer;
use gpuwhy_tests::{Site, eventually, sleep_ms};
use serde_json::{Value, json};

/// The mock cluster takes a whole session to share partitions out again.
const BRISK: &str = "timeout = '3s'";

/// One second of four ranks, of which the last may be late.
fn send_second(bus: &Bus, job: &str, second: u64, is_held_up: bool) {
    for rank in 0..4 {
        let health = Health {
            job,
            rank,
            ranks: 4,
            second,
            is_held_up,
            is_late: is_held_up && rank == 3,
        };
        bus.send(&format!("slurm:{job}"), health.json().as_bytes());
    }
}

fn record() -> Value {
    let health = Health {
        job: "1",
        rank: 0,
        ranks: 1,
        second: 1,
        is_held_up: false,
        is_late: false,
    };
    serde_json::from_str(&health.json()).unwrap()
}

#[test]
fn bad_messages_are_counted_and_skipped_and_what_is_unknown_is_tolerated() {
    let bus = Bus::new(1);
    let with = |pointer: &str, name: &str, value: Value| {
        let mut record = record();
        record.pointer_mut(pointer).unwrap()[name] = value;
        record.to_string().into_bytes()
    };
    let malformed = [
        Vec::new(),
        b"\xff\0".into(),
        b"[]".into(),
        "[".repeat(9999).into(),
        with("", "waiting_ns", json!(-1)),
        with("", "schema", json!(2)),
    ];
    let unknown = [
        with("", "kind", json!("added")),
        with("", "kind", json!("handover")),
    ];
    let tolerated = [
        with("", "added", json!([{}])),
        with("/process", "added", json!(1)),
        with("", "cause", json!("added")),
        with("", "symptom", json!("added")),
        with("/states_ns", "added", json!(1)),
        with("/collectives", "added", json!(1)),
    ];
    let oversized = [with("", "added", json!("x".repeat(70_000)))];
    let all = [&malformed[..], &unknown, &oversized, &tolerated].concat();
    all.iter().for_each(|message| bus.send("key", message));
    bus.flush();

    let site = bus.analyser("max_message_size = '64KiB'", "['fleet']");
    let daemon = site.run();
    eventually(|| (bus.committed() == all.len() as i64).then_some(())).unwrap();
    let log = daemon.stop();
    assert!(
        log.contains("lost 6 messages that were malformed")
            && log.contains("lost 1 records that were too large"),
        "{log}"
    );
    let ids = tolerated.map(|it| serde_json::from_slice::<Value>(&it).unwrap()["id"].clone());
    assert_eq!(
        Vec::from_iter(site.sent().iter().map(|it| it["id"].clone())),
        ids
    );
}

#[test]
fn an_offset_is_committed_only_once_its_record_has_been_delivered() {
    let (bus, mut peer) = (Bus::new(1), HttpPeer::down());
    let sink = format!(
        "[sinks.out]\ntype = 'webhook'\ninputs = ['fleet']\nurl = '{}'\n{}",
        peer.url("/"),
        gpuwhy_tests::faults::BRISK
    );
    let site = bus.analyser(&format!("{BRISK}\n{sink}"), "['fleet']");
    let killed = site.run();
    send_second(&bus, "1", 1, false);
    eventually(|| (site.sent().len() == 4).then_some(())).unwrap();
    sleep_ms(1500);
    assert_eq!(bus.committed(), 0);
    drop(killed);

    peer.listen();
    let _daemon = site.run();
    eventually(|| (bus.committed() == 4).then_some(())).unwrap();
    assert_eq!(
        peer.accepted()
            .iter()
            .map(|it| it.json().as_array().unwrap().len())
            .sum::<usize>(),
        4
    );
}

/// For each job: its incidents, and the state of its last chain.
fn incidents(sites: &[&Site]) -> BTreeMap<String, (BTreeSet<String>, Value)> {
    let mut jobs = BTreeMap::<_, (BTreeSet<_>, _)>::new();
    for chain in sites.iter().flat_map(|it| it.sent()) {
        assert_eq!(
            json!([chain["process"]["rank"], chain["cause"]]),
            json!([3, "cpu_contention"])
        );
        let (incidents, state) = jobs.entry(chain["process"]["job"].to_string()).or_default();
        incidents.insert(chain["incident"].to_string());
        *state = chain["state"].clone();
    }
    jobs
}

#[test]
fn killing_one_of_two_analysers_loses_no_job_and_opens_no_second_incident() {
    const JOBS: usize = 24;
    let bus = Bus::new(4);
    let [first, second] = [(); 2].map(|()| bus.analyser(BRISK, "['ranks']"));
    let (killed, survivor) = (first.run(), second.run());
    for daemon in [&killed, &survivor] {
        let has_half = || {
            daemon
                .log()
                .lines()
                .last()
                .is_some_and(|it| it.contains("[0, 1] of") || it.contains("[2, 3] of"))
        };
        eventually(|| has_half().then_some(())).unwrap();
    }
    // The faults of half of the jobs begin only once the analyser is dead.
    let mut now = 0;
    let mut pass = |seconds, faulty| {
        for _ in 0..seconds {
            now += 1;
            (0..JOBS).for_each(|job| send_second(&bus, &job.to_string(), now, job < faulty));
            bus.flush();
        }
        now as i64 * 4 * JOBS as i64
    };
    pass(4, 0);
    let sent = pass(5, JOBS / 2);
    eventually(|| (bus.committed() == sent).then_some(())).unwrap();
    let [lost, kept] = [&first, &second].map(|it| incidents(&[it]).len());
    assert!(
        lost > 0 && kept > 0 && lost + kept == JOBS / 2,
        "{lost} {kept}"
    );
    drop(killed);

    pass(8, JOBS);
    pass(10, 0);
    let are_closed = || {
        Some(incidents(&[&first, &second]))
            .filter(|it| it.values().filter(|it| it.1 == "closed").count() == JOBS)
    };
    let jobs = eventually(are_closed)
        .unwrap_or_else(|| panic!("{:?}\n{}", incidents(&[&first, &second]), survivor.log()));
    assert!(
        jobs.values().all(|(incidents, _)| incidents.len() == 1),
        "{jobs:?}"
    );
    // 13 s of 4 GPUs at 60%, less the second that the successor takes to find its feet.
    let closed = second
        .sent()
        .into_iter()
        .rfind(|it| it["process"]["job"] == first.sent()[0]["process"]["job"]);
    assert!((26_000..=32_000).contains(&closed.unwrap()["lost_ms"].as_u64().unwrap()));
}

#[test]
fn an_analyser_that_stops_closes_its_incident_and_its_successor_goes_on_with_it() {
    let bus = Bus::new(1);
    let site = bus.analyser(BRISK, "['ranks']");
    for (run, seconds) in [1..9, 9..15].into_iter().enumerate() {
        let daemon = site.run();
        seconds.for_each(|second| send_second(&bus, "1", second, true));
        eventually(|| (site.sent().len() > 2 * run).then_some(())).unwrap();
        daemon.stop();
    }
    assert_eq!(
        Vec::from_iter(site.sent().iter().map(|it| it["state"].clone())),
        ["open", "closed", "open", "closed"]
    );
    assert!(incidents(&[&site]).values().all(|it| it.0.len() == 1));
}

#[test]
fn brokers_that_are_down_are_logged_and_hold_up_no_exit() {
    let bus = Bus::new(1);
    bus.mock.broker_down(1).unwrap();
    let site = bus.analyser(BRISK, "['fleet']");
    let daemon = site.run();
    daemon.wait_for_log("sources.fleet, which keeps trying");
    bus.mock.broker_up(1).unwrap();
    send_second(&bus, "1", 1, false);
    eventually(|| (site.sent().len() == 4).then_some(())).unwrap();
    bus.mock.broker_down(1).unwrap();
    daemon.stop();
}
