//! `job_health` records.

use gpuwhy_model::State;
use serde_json::json;

use super::world::{Step, World};

#[test]
fn a_record_a_second_says_where_the_time_went() {
    let mut world = World::new(Default::default(), 1);
    let step = Step {
        host: 0.002,
        device: 0.008,
        ..Step::default()
    };
    world.run_for(10.0, step);
    world.run_for(
        10.0,
        Step {
            extra: (State::Runnable, 0.03),
            ..step
        },
    );
    let records = world.health();
    assert!((19..=20).contains(&records.len()));
    for (index, rate, waiting, cause, symptom) in [
        (5, 100.0, 0.8, "device", None),
        (15, 25.0, 0.2, "cpu_contention", Some("slowdown")),
    ] {
        let record = &records[index];
        let number = |field: &str| record[field].as_f64().unwrap();
        assert!(
            (number("waiting_ns") / number("interval_ns") - waiting).abs() < 0.02,
            "{record}"
        );
        assert_eq!(
            json!([
                record["step_rate"],
                record["cause"],
                record["symptom"],
                record["status"]
            ]),
            json!([rate, cause, symptom, "running"])
        );
    }
    assert_eq!(records[15]["causes"][0]["culprit"]["comm"], "backup");
}

#[test]
fn the_rate_of_long_steps_holds_between_their_ends() {
    let mut world = World::new(Default::default(), 1);
    world.run_for(
        60.0,
        Step {
            host: 0.5,
            device: 3.5,
            ..Step::default()
        },
    );
    assert!(
        world.health()[10..]
            .iter()
            .all(|it| it["step_rate"] == 0.25)
    );
}

#[test]
fn a_record_stays_under_a_kibibyte_whatever_the_identity() {
    let (mut world, long) = (World::new(Default::default(), 1), "x".repeat(63));
    let identity = json!({
        "job": "j".repeat(140), "rank": 99_999, "world_size": 100_000, "user": long, "container": long, "container_id": long,
        "pod": long, "namespace": long, "unit": long, "gpus": vec![&long[..40]; 8],
    });
    world.process.identity = serde_json::from_value(identity).unwrap();
    let step = Step {
        host: 0.002,
        device: 0.003,
        extra: (State::Runnable, 0.003),
        ..Step::default()
    };
    world.run_for(3.0, step);
    let latest = vec![json!(["reduce_scatter", 1_u64 << 40]); 16];
    world.send(json!({
        "kind": "collectives", "handle": "0x1", "interval_ns": 1, "coverage": 1, "operations": {"reduce_scatter": {"calls": 9, "bytes": 9}},
        "communicator": {"id": "0xffffffffffffffff", "rank": 99_999, "size": 100_000, "sequence": 1_u64 << 40, "latest": latest},
    }));
    world.run_steps(
        1,
        Step {
            device: 70.0,
            ..step
        },
    );
    let records = world.health();
    assert!(
        records
            .iter()
            .all(|it| it.to_string().len() < 1024 && it["process"]["rank"] == 99_999)
    );
    assert_eq!(
        records.last().unwrap()["communicator"]["latest"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
}
