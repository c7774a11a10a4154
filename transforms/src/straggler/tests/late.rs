//! Which rank is late, and why.

use super::*;

#[test]
fn the_rank_that_waits_least_is_named_in_its_third_second_in_a_job_of_any_size() {
    for ranks in [2, 3, 4, 64] {
        let mut fleet = Fleet::calm(ranks);
        let record = |rank, _| with(late_if(rank == 1), json!({"step_rate": 5}));
        assert_eq!(fleet.run(2, record).named(), []);
        assert_eq!(fleet.run(1, record).named(), [(1, true)], "{ranks}");
        fleet.run(7, record).run(4, |_, _| well());
        assert_eq!(fleet.run(1, |_, _| well()).named(), [(1, true), (1, false)]);
        let closed = fleet.chains()[1];
        assert_eq!(
            (closed.cause, closed.lost_ms),
            (Cause::DiskIo, u64::from(ranks) * 5000)
        );
        assert_eq!(
            (&*fleet.output[1].host, closed.incident),
            ("gpu-1", fleet.chains()[0].incident)
        );
    }
}

#[test]
fn what_makes_no_rank_hold_up_the_others_names_nobody() {
    type Record = fn(u32, u64) -> Option<Value>;
    let cases: [(&str, Record); 10] = [
        ("all slow", |_, _| late_if(true)),
        ("under the floor", |rank, _| {
            Some(busy(if rank == 0 { 0.95 } else { 0.8 }, "host_code"))
        }),
        ("within the scatter", |rank, _| {
            Some(busy(0.1 + 0.12 * f64::from(rank), "host_code"))
        }),
        ("hidden by its GPU", |rank, _| {
            Some(busy(if rank == 0 { 0.6 } else { 0.1 }, "host_code"))
        }),
        ("at a pace of its own", |rank, _| {
            with(
                late_if(rank == 0),
                json!({"step_rate": 3 + 7 * rank.min(1)}),
            )
        }),
        ("a hiccup now and then", |rank, second| {
            late_if(rank == 0 && second % 20 < 2)
        }),
        (
            "phases, with one rank's records a second ahead",
            |rank, second| late_if((second + u64::from(rank == 0)) % 6 < 3),
        ),
        ("a checkpoint", |rank, _| {
            with(
                late_if(rank == 0),
                json!({"status": if rank == 0 { "excused" } else { "running" }}),
            )
        }),
        ("warm-up", |rank, _| {
            with(late_if(rank == 0), json!({"status": "warming_up"}))
        }),
        ("a silent rank", |rank, _| well().filter(|_| rank != 0)),
    ];
    for (name, record) in cases {
        assert_eq!(Fleet::calm(8).run(120, record).named(), [], "{name}");
    }
}

#[test]
fn a_rank_that_is_late_in_spikes_or_hovers_at_the_threshold_is_one_incident() {
    let mut fleet = Fleet::calm(4);
    assert_eq!(
        fleet
            .run(60, |rank, second| late_if(rank == 2 && second % 3 == 0))
            .named(),
        [(2, true)]
    );
    let hover = |rank, second: u64| {
        Some(busy(
            if rank == 2 {
                0.85 + 0.1 * (second / 10 % 2) as f64
            } else {
                0.7
            },
            "disk_io",
        ))
    };
    assert!(
        fleet
            .run(60, hover)
            .named()
            .iter()
            .all(|&it| it == (2, true))
    );
    assert!(
        fleet
            .chains()
            .iter()
            .all(|it| it.incident == fleet.chains()[0].incident)
    );
}

#[test]
fn a_whole_host_of_late_ranks_is_one_incident_that_lists_them() {
    let mut fleet = Fleet::calm(4);
    assert_eq!(
        fleet.run(9, |rank, _| late_if(rank >= 2)).named(),
        [(2, true)]
    );
    assert_eq!(fleet.chains()[0].ranks.as_ref().unwrap().also, [3]);
}

#[test]
fn peers_that_wait_on_a_socket_an_idle_gpu_and_a_throttled_one_each_show_a_rank_up() {
    let on_socket = json!({"waiting_ns": 0, "blocked_outside_ns": 800_000_000});
    let takes_turns = with(
        Some(busy(0.6, "host_code")),
        json!({"device_idle_ns": 500_000_000}),
    );
    let throttled = with(
        Some(busy(0.6, "gpu_throttle")),
        json!({"waiting_ns": 800_000_000}),
    );
    for (late, peer, cause) in [
        (
            late_if(true),
            with(well(), on_socket.clone()),
            Cause::DiskIo,
        ),
        (
            with(Some(busy(0.9, "network_wait")), on_socket),
            well(),
            Cause::NetworkWait,
        ),
        (takes_turns, well(), Cause::HostCode),
        (throttled, well(), Cause::GpuThrottle),
    ] {
        let mut fleet = Fleet::calm(2);
        fleet.run(5, |rank, _| {
            if rank == 1 {
                late.clone()
            } else {
                peer.clone()
            }
        });
        assert_eq!(
            (fleet.named(), fleet.chains()[0].cause),
            (vec![(1, true)], cause)
        );
    }
}

#[test]
fn the_ranks_own_chain_gives_the_cause_and_the_links() {
    let mut fleet = Fleet::calm(4);
    let own = json!({
        "kind": "chain", "incident": "ab", "state": "open", "severity": "warning", "process": fleet.process(1),
        "symptom": "slowdown", "started": "2026-01-01T00:00:00Z", "lost_ms": 10, "explained_ms": 9, "cause": "disk_io",
        "links": [{"pid": 9, "tid": 9, "comm": "loader", "state": "blocked", "ms": 9}], "summary": "Slow.", "advice": "Cache.",
        "annotations": {"labels": {"run": "7"}},
    });
    fleet.send(1, own);
    fleet.run(3, |rank, _| {
        with(late_if(rank == 1), json!({"cause": "disk_io", "step": 12}))
    });
    let chain = serde_json::to_value(fleet.chains()[0]).unwrap();
    assert_eq!(
        json!([
            chain["links"][0]["comm"],
            chain["advice"],
            chain["annotations"],
            chain["ranks"]["incident"]
        ]),
        json!(["loader", "Cache.", {"step": 12, "labels": {"run": "7"}}, Id(0xab)])
    );
}

#[test]
fn a_helper_that_launches_nothing_is_no_rank_and_one_good_second_ends_no_incident() {
    let helper = json!({"status": "warming_up", "launch_rate": null});
    let mut fleet = Fleet::new(5);
    fleet.run(30, |rank, second| match rank {
        4 => with(well(), helper.clone()),
        _ => late_if(rank >= 2 && (rank, second) != (2, 15)),
    });
    assert_eq!(fleet.named(), [(2, true)]);
}
