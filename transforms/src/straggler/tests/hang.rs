//! Which rank has stopped a job.

use super::*;

#[test]
fn a_hang_names_the_rank_that_died_however_long_before_and_closes_when_the_job_ends() {
    let mut fleet = Fleet::calm(4);
    fleet.run(1, |rank, _| {
        with(
            well(),
            json!({"end": (rank == 2).then(|| json!({"signal": 9, "oom_killed": true}))}),
        )
    });
    fleet.run(59, |rank, _| {
        hung(json!({"symptom": "stall"})).filter(|_| rank != 2)
    });
    assert_eq!(fleet.named(), []);
    assert_eq!(
        fleet
            .run(2, |rank, _| hung(json!({})).filter(|_| rank != 2))
            .named(),
        [(2, true)]
    );
    assert_eq!(
        (fleet.hang().cause, fleet.hang().lost_ms),
        (Cause::MemoryPressure, 240_000)
    );
    fleet.run(1, |rank, _| {
        hung(json!({"end": {"signal": 15}})).filter(|_| rank != 2)
    });
    assert_eq!(fleet.named(), [(2, true), (2, false)]);
}

#[test]
fn a_hang_names_the_rank_that_is_missing_or_stuck_and_nobody_if_all_are_alike() {
    let mut fleet = Fleet::calm(4);
    assert_eq!(fleet.run(20, |_, _| hung(json!({}))).named(), []);
    assert_eq!(
        fleet
            .run(14, |rank, _| hung(json!({})).filter(|_| rank != 1))
            .named(),
        [(1, true)]
    );
    assert!(
        fleet
            .hang()
            .summary
            .contains("nothing more comes from rank 1 on gpu-1")
    );

    let mut fleet = Fleet::calm(4);
    fleet.run(2, |rank, _| {
        hung(if rank == 3 {
            json!({"waiting_ns": 0, "cause": "lock_contention"})
        } else {
            json!({})
        })
    });
    assert_eq!(
        (fleet.named(), fleet.hang().cause),
        (vec![(3, true)], Cause::LockContention)
    );
}

#[test]
fn a_rank_that_never_reported_is_missing_only_to_an_analyser_of_the_fleet() {
    let mut fleet = Fleet::new(4);
    let record = |rank, _| hung(json!({})).filter(|_| rank != 2);
    assert_eq!(fleet.run(20, record).named(), []);
    fleet.send(0, json!({"kind": "handover"}));
    assert_eq!(fleet.run(2, record).named(), [(2, true)]);
}

#[test]
fn a_hang_names_the_rank_that_disagrees_and_the_collective() {
    let (small, large) = (json!(["all_reduce", 4]), json!(["all_reduce", 1024]));
    let usual = json!({"id": "0x1", "sequence": 9, "digest": 1, "latest": [large, large]});
    for (odd, text) in [
        (
            json!({"sequence": 10, "latest": [large, small]}),
            Some("has made collective 10 (all_reduce of 4 B), and 3 peers never did"),
        ),
        (
            json!({"sequence": 8}),
            Some("has not made collective 9 (all_reduce of 1"),
        ),
        (
            json!({"digest": 2, "latest": [small, large]}),
            Some("made all_reduce of 4 B as collective 8, and 3 peers made"),
        ),
        (
            json!({"digest": 2}),
            Some("made other collectives than 3 peers"),
        ),
        (json!({"sequence": 10, "partial": true}), None),
        (json!({"sequence": 10, "id": "0x2"}), None),
    ] {
        let mut fleet = Fleet::calm(4);
        let of = |rank| {
            with(
                Some(usual.clone()),
                if rank == 1 { odd.clone() } else { json!({}) },
            )
        };
        fleet.run(3, |rank, _| hung(json!({"communicator": of(rank)})));
        assert_eq!(
            fleet.named(),
            Vec::from_iter(text.map(|_| (1, true))),
            "{odd}"
        );
        assert!(
            text.is_none_or(|it| fleet.hang().summary.contains(it)),
            "{}",
            fleet.hang().summary
        );
    }
}

#[test]
fn a_hang_stays_one_incident_when_the_blame_moves_and_a_lost_host_comes_before_uneven_counts() {
    let mut fleet = Fleet::calm(4);
    let counts =
        |rank: u32| json!({"communicator": {"id": "0x1", "sequence": 9 + u32::from(rank == 0)}});
    fleet.run(14, |rank, _| hung(counts(rank)).filter(|_| rank != 3));
    assert_eq!(fleet.named(), [(0, true), (3, true)]);
    assert_eq!(fleet.chains()[0].incident, fleet.hang().incident);
}

#[test]
fn peers_that_wait_out_a_ranks_checkpoint_do_not_get_it_named() {
    let saving = json!({"status": "excused", "symptom": null, "waiting_ns": 0});
    let record = |rank, _| hung(if rank == 0 { saving.clone() } else { json!({}) });
    assert_eq!(Fleet::calm(4).run(20, record).named(), []);
}
