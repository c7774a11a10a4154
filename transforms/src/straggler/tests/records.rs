//! Records, ranks and analysers that come and go.

use super::*;

#[test]
fn repeated_and_overtaken_records_and_a_hosts_backlog_count_for_nothing() {
    let mut fleet = Fleet::calm(2);
    for _ in 0..9 {
        fleet.send_health(0, 5, late_if(true));
        fleet.send_health(0, 2, late_if(true));
    }
    // Both are slow for a while, which one host tells of only later.
    fleet.run(20, |rank, _| late_if(true).filter(|_| rank == 1));
    fleet.run(20, |rank, _| well().filter(|_| rank == 1));
    let mut backlog = 6..;
    for _ in 0..20 {
        let now = fleet.run(1, |rank, _| well().filter(|_| rank == 1)).second;
        let end = (backlog.start + 5).min(now + 1);
        (backlog.start..end).for_each(|second| fleet.send_health(0, second, late_if(second <= 25)));
        backlog.start = end;
    }
    assert_eq!(fleet.named(), []);
    assert_eq!(
        fleet.run(4, |rank, _| late_if(rank == 0)).named(),
        [(0, true)]
    );
}

#[test]
fn a_rank_that_joins_late_is_compared_and_one_that_restarts_is_not_mourned() {
    let mut fleet = Fleet::new(4);
    fleet.run(5, |rank, _| well().filter(|_| rank != 3));
    assert_eq!(
        fleet.run(4, |rank, _| late_if(rank == 3)).named(),
        [(3, true)]
    );
    fleet.run(1, |rank, _| {
        with(
            well(),
            json!({"end": (rank == 3).then(|| json!({"signal": 9}))}),
        )
    });
    let mut process = fleet.process(3);
    process["pid"] = json!(999);
    let restarted = |rank, record| {
        if rank == 3 {
            with(record, json!({"process": process}))
        } else {
            record
        }
    };
    fleet.run(9, |rank, _| restarted(rank, well()));
    fleet.run(9, |rank, _| restarted(rank, hung(json!({}))));
    assert_eq!(
        (fleet.named(), fleet.straggler.members),
        (vec![(3, true), (3, false)], 4)
    );
}

#[test]
fn a_successor_opens_the_same_incident_even_if_its_memo_is_from_before_that_was_sent() {
    let mut first = Fleet::calm(4);
    let memos = first
        .run(1, |rank, _| late_if(rank == 1))
        .straggler
        .take_memos();
    let memos = Vec::from_iter(memos.into_iter().map(|(job, memo)| (job, memo.unwrap().0)));
    first.run(2, |rank, _| late_if(rank == 1));
    let mut second = Fleet {
        second: 8,
        serial: 999,
        ..Fleet::new(4)
    };
    second.send(0, json!({"kind": "handover", "resumed": memos}));
    second.run(6, |rank, _| late_if(rank == 1));
    assert_eq!(second.chains()[0].incident, first.chains()[0].incident);

    first.send(0, json!({"kind": "handover", "released": ["slurm:1"]}));
    first.straggler.finish(&mut first.output);
    assert_eq!(
        (first.named(), first.straggler.take_memos()),
        (vec![(1, true)], vec![("slurm:1".into(), None)])
    );
}

#[test]
fn a_memo_of_version_1_is_read() {
    let memo = r#"[{"step":null,"usual_rate":10.0,"incident":"ab","started":"2026-01-01T00:00:00Z","lost_ms":7000,"count":4,"rank":["gpu-1",101,1,"python3",1],"sent":["straggler","disk_io"],"end":null}]"#;
    let mut fleet = Fleet::new(4);
    fleet.send(
        0,
        json!({"kind": "handover", "resumed": [["slurm:1", memo]]}),
    );
    assert_eq!(fleet.run(9, |_, _| well()).named(), [(1, false)]);
    assert_eq!(
        (fleet.chains()[0].incident, fleet.chains()[0].lost_ms),
        (Id(0xab), 7000)
    );
}

#[test]
fn a_job_that_is_no_longer_heard_of_is_closed_and_forgotten() {
    let mut fleet = Fleet::calm(4);
    fleet.run(4, |rank, _| late_if(rank == 1));
    fleet
        .straggler
        .advance(Mono(100_000_000_000), &mut fleet.output);
    assert_eq!(fleet.named(), [(1, true), (1, false)]);
    assert!(fleet.straggler.jobs.is_empty() && fleet.straggler.members == 0);
}

#[test]
fn records_of_extreme_values_cause_no_panic() {
    let (mut random, mut fleet) = (fastrand::Rng::with_seed(1), Fleet::new(3));
    fleet.send(
        0,
        json!({"kind": "handover", "resumed": [["slurm:1", "["]]}),
    );
    fleet.run(3000, |_, _| {
        let mut number = || random.choice([0, 1, 500_000_000, u64::MAX]).unwrap();
        let symptom = ["hang", "stall"][number() as usize % 2];
        Some(json!({
            "interval_ns": number(), "waiting_ns": number(), "silent_ns": number(), "blocked_outside_ns": number(),
            "step_rate": number() as f64 - 1.0, "symptom": symptom, "causes": [{"cause": "sleep", "explained_ms": number()}],
            "communicator": {"id": "0x1", "rank": number() as u32, "size": number() as u32, "sequence": number(), "latest": [["send", number()]]},
        }))
    });
    assert!(!fleet.chains().is_empty());
}
