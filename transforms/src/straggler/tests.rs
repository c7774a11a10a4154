use gpuwhy_model::{Cause, Chain, Id, IncidentState, Symptom};
use serde_json::{Value, json};

use super::*;

/// One job, whose records are written as a node would send them.
struct Fleet {
    straggler: Straggler,
    output: Vec<Arc<Event>>,
    ranks: u32,
    second: u64,
    serial: u128,
}

/// Its share of a second in `cause`, and the rest waiting.
fn busy(share: f64, cause: &str) -> Value {
    let ms = (share * 1e3) as u64;
    json!({"waiting_ns": (1000 - ms) * 1_000_000, "causes": [{"cause": cause, "explained_ms": ms}]})
}

fn well() -> Option<Value> {
    Some(busy(0.2, "host_code"))
}

fn late_if(is_late: bool) -> Option<Value> {
    if is_late {
        Some(busy(0.9, "disk_io"))
    } else {
        well()
    }
}

fn with(record: Option<Value>, more: Value) -> Option<Value> {
    let mut record = record?;
    record.as_object_mut()?.extend(more.as_object()?.clone());
    Some(record)
}

fn hung(more: Value) -> Option<Value> {
    let stopped = json!({"symptom": "hang", "silent_ns": 60_000_000_000_u64, "step_rate": 0, "cause": "device"});
    with(with(Some(busy(0.0, "host_code")), stopped), more)
}

impl Fleet {
    fn new(ranks: u32) -> Self {
        Self {
            straggler: Straggler::new(Settings::default()),
            output: Vec::new(),
            ranks,
            second: 0,
            serial: 0,
        }
    }

    fn process(&self, rank: u32) -> Value {
        json!({"pid": 100 + rank, "comm": "python3", "start_ticks": 1, "job": "slurm:1", "rank": rank, "world_size": self.ranks})
    }

    /// Each host's clock is seven seconds ahead of the one before.
    fn send(&mut self, rank: u32, body: Value) {
        self.serial += 1;
        let event = Event {
            id: Id(self.serial),
            at: Mono(self.second * 1_000_000_000 + u64::from(rank)),
            time: Timestamp::from_second((self.second + 7 * u64::from(rank)) as i64).unwrap(),
            host: format!("gpu-{rank}").into(),
            labels: Default::default(),
            body: serde_json::from_value(body).unwrap(),
        };
        self.straggler.process(&event.into(), &mut self.output);
    }

    fn send_health(&mut self, rank: u32, second: u64, fields: Option<Value>) {
        let usual = json!({
            "kind": "job_health", "process": self.process(rank), "interval_ns": 1_000_000_000, "mono_ns": second,
            "status": "running", "step_rate": 10, "launch_rate": 100 * rank + 1,
        });
        if let Some(body) = fields.and_then(|it| with(Some(usual), it)) {
            self.send(rank, body);
        }
    }

    /// `record` gets a rank and the second.
    fn run(
        &mut self,
        seconds: u64,
        mut record: impl FnMut(u32, u64) -> Option<Value>,
    ) -> &mut Self {
        for _ in 0..seconds {
            self.second += 1;
            for rank in 0..self.ranks {
                self.send_health(rank, self.second, record(rank, self.second));
            }
        }
        self
    }

    fn calm(ranks: u32) -> Self {
        let mut fleet = Self::new(ranks);
        fleet.run(5, |_, _| well());
        fleet
    }

    fn chains(&self) -> Vec<&Chain> {
        let chains = self.output.iter().map(|event| match &event.body {
            Body::Chain(chain) => &**chain,
            other => panic!("{other:?}"),
        });
        chains.collect()
    }

    /// Each chain's rank, and whether it is open.
    fn named(&self) -> Vec<(u32, bool)> {
        let named = |it: &&Chain| {
            (
                it.process.identity.rank.unwrap(),
                it.state == IncidentState::Open,
            )
        };
        self.chains().iter().map(named).collect()
    }

    fn hang(&self) -> &Chain {
        let chain = self.chains().pop().unwrap();
        assert_eq!(chain.symptom, Symptom::Hang);
        chain
    }
}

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
