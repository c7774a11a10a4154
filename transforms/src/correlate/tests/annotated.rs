//! Jobs that announce their steps and phases.

use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{State, Symptom};
use serde_json::json;

use super::world::{Step, World};

fn usual() -> Step {
    Step {
        host: 0.004,
        device: 0.016,
        ..Step::default()
    }
}

fn slow() -> Step {
    Step {
        extra: (State::BlockedSleep, 0.08),
        ..usual()
    }
}

fn phase(world: &mut World, name: &str) {
    world.send(json!({"kind": "annotation", "annotations": {"phase": name}}));
}

fn announce(world: &mut World, numbers: std::ops::Range<u64>, step: Step) {
    for number in numbers {
        world.run_steps(1, step);
        world.send(json!({"kind": "annotation", "annotations": {"step": number}}));
    }
}

#[test]
fn announced_steps_judge_a_job_whose_waits_and_launches_mislead() {
    let before = Step {
        waits: 4,
        launches: 80,
        ..usual()
    };
    let run = |is_announced: bool, after| {
        let mut world = World::new(Settings::default(), 1);
        for (numbers, step) in [(0..500, before), (500..700, after)] {
            match is_announced {
                true => announce(&mut world, numbers, step),
                false => world.run_steps(numbers.count() as u32, step),
            }
        }
        world.finish()
    };
    // Fewer and larger kernels at the same pace.
    assert!(!run(false, usual()).is_empty() && run(true, usual()).is_empty());
    let (_, chain) = &run(true, slow())[0];
    assert!(
        chain.summary.starts_with("Steps went from 20 ms to 100 ms"),
        "{}",
        chain.summary
    );
    assert!(
        chain
            .annotations
            .step
            .is_some_and(|it| (505..525).contains(&it))
    );
}

#[test]
fn numbers_that_leap_or_stop_raise_nothing_and_leave_the_job_judged() {
    let mut world = World::new(Settings::default(), 1);
    for numbers in [0..200, 0..200, 9_000_000..9_000_200, 50..250] {
        announce(&mut world, numbers, usual());
    }
    world.run_for(10.0, usual());
    let onset = world.now();
    world.run_for(3.0, slow());
    let chains = world.finish();
    assert!(chains.len() == 2 && chains[0].0 > onset, "{chains:?}");
}

#[test]
fn a_phase_excuses_a_job_and_is_no_part_of_its_baseline() {
    let mut world = World::new(Settings::default(), 1);
    for _ in 0..3 {
        world.run_for(5.0, usual());
        phase(&mut world, "eval");
        world.run_for(40.0, slow());
        world.run_steps(
            1,
            Step {
                host: 90.0,
                ..usual()
            },
        );
        phase(&mut world, "train");
    }
    let onset = world.now();
    world.run_for(3.0, slow());
    let (at, chain) = world.finish().remove(0);
    assert!(
        at > onset && chain.lost_ms < 2000 && chain.summary.starts_with("Steps went from 20 ms"),
        "{chain:?}"
    );
}

#[test]
fn a_phase_does_not_excuse_for_ever() {
    let longest_phase = Duration::from_secs(100);
    let mut world = World::new(
        Settings {
            longest_phase,
            ..Settings::default()
        },
        1,
    );
    world.run_for(5.0, usual());
    phase(&mut world, "checkpoint");
    world.run_steps(
        1,
        Step {
            extra: (State::BlockedDisk, 200.0),
            ..usual()
        },
    );
    let chains = world.finish();
    assert!(chains[0].0 > 105.0 && chains.iter().any(|it| it.1.symptom == Symptom::Hang));
}
