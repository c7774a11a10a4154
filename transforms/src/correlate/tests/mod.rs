//! Whole runs of made-up jobs through the transform, with no kernel.

mod annotated;
mod constructed;
mod health;
mod sampled;
mod symptoms;
mod world;

use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{Cause, IncidentState, Pid, Severity, State, Symptom};

use self::world::{HOG, Step, World};

const MS: f64 = 1e-3;

fn steady(seconds: f64) -> Step {
    Step {
        host: seconds * 0.8,
        device: seconds * 0.2,
        ..Step::default()
    }
}

fn contended(step: Step, ratio: f64) -> Step {
    Step {
        extra: (State::Runnable, (step.host + step.device) * (ratio - 1.0)),
        ..step
    }
}

fn paused(state: State, seconds: f64) -> Step {
    Step {
        extra: (state, seconds),
        ..steady(10.0 * MS)
    }
}

/// A job that has had 10 ms steps for three seconds.
fn settled(settings: Settings) -> World {
    let mut world = World::new(settings, 1);
    world.run_for(3.0, steady(10.0 * MS));
    world
}

#[test]
fn a_twofold_slowdown_at_the_50th_step_opens_within_two_seconds() {
    for (seed, length) in (0..).zip([5.0, 9.0, 30.0, 100.0, 300.0].repeat(20)) {
        for (waits, jitter) in [(1, 0.0), (3, 0.0), (1, 0.5), (4, 0.3)] {
            let step = Step {
                waits,
                jitter,
                ..steady(length * MS)
            };
            let mut world = World::new(Settings::default(), seed);
            world.run_steps(50, step);
            let onset = world.now();
            world.run_for(10.0, contended(step, 2.0));
            let chains = world.finish();
            let case = format!("{length} ms, {waits} waits, jitter {jitter}, seed {seed}");
            let [(opened, open), _closed] = &chains[..] else {
                panic!("{case}: {chains:#?}")
            };
            // Two seconds hold only three such steps, which can all be short by chance: it may take eight.
            let limit = if length > 100.0 && jitter > 0.0 {
                4.8
            } else {
                2.0
            };
            assert!(
                opened - onset < limit,
                "{case}: opened after {} s",
                opened - onset
            );
            assert_eq!(
                (open.severity, open.culprit.as_ref().map(|it| it.pid)),
                (Severity::Warning, Some(HOG)),
                "{case}"
            );
        }
    }
}

#[test]
fn the_summary_gives_whole_steps_when_a_step_has_several_waits() {
    let step = Step {
        waits: 3,
        ..steady(9.0 * MS)
    };
    let mut world = World::new(Settings::default(), 1);
    world.run_for(2.0, step);
    world.run_for(20.0, contended(step, 5.0));
    let summary = &world.finish()[1].1.summary;
    assert_eq!(
        summary,
        "Steps went from 9.0 ms to 45 ms: trainer waited 16 s for CPU 1, held by backup (977)."
    );
}

#[test]
fn nothing_is_judged_before_the_warm_up_is_over() {
    let mut world = World::new(Settings::default(), 1);
    world.run_steps(30, steady(50.0 * MS));
    world.run_steps(1, paused(State::Running, 10.0));
    world.run_steps(15, steady(200.0 * MS));
    assert_eq!(world.finish(), []);
}

#[test]
fn long_steps_whose_launches_come_in_a_burst_are_no_spikes() {
    let burst = Step {
        host: 5.0 * MS,
        launches: 1,
        waits: 0,
        ..Step::default()
    };
    let rests = [
        (State::CudaWait, 1),
        (State::CudaWait, 0),
        (State::Running, 1),
    ];
    for (seed, (state, waits)) in (0..).zip(rests.repeat(5)) {
        let mut world = World::new(Settings::default(), seed);
        let extra = (state, 1.2);
        for _ in 0..60 {
            world.run_for(0.4, burst);
            world.run_steps(
                1,
                Step {
                    extra,
                    waits,
                    ..burst
                },
            );
        }
        assert_eq!(world.finish(), [], "{state:?}, {waits} waits, seed {seed}");
    }
}

#[test]
fn half_an_hour_of_uneven_steps_raises_nothing() {
    for (seed, length) in (0..).zip([10.0, 50.0, 200.0, 1000.0, 4000.0]) {
        for waits in [1, 5] {
            let mut world = World::new(Settings::default(), seed);
            world.run_steps(5, steady(length * 8.0 * MS));
            world.run_for(
                1800.0,
                Step {
                    waits,
                    jitter: 0.9,
                    ..steady(length * MS)
                },
            );
            assert_eq!(world.finish(), [], "{length} ms, {waits} waits");
        }
    }
}

#[test]
fn a_recurring_checkpoint_or_faster_phase_raises_nothing() {
    for (phase, steps) in [
        (paused(State::BlockedDisk, 0.4), 1),
        (steady(2.0 * MS), 1500),
    ] {
        for between in [60, 200, 1000] {
            let mut world = World::new(Settings::default(), 1);
            world.run_for(3.0, steady(10.0 * MS));
            for _ in 0..20 {
                world.run_steps(between, steady(10.0 * MS));
                world.run_steps(steps, phase);
            }
            assert_eq!(world.finish(), [], "{steps} steps after every {between}");
        }
    }
}

#[test]
fn loading_a_model_is_not_taken_for_fast_steps() {
    let mut world = World::new(Settings::default(), 1);
    world.run_steps(
        400,
        Step {
            launches: 0,
            ..steady(MS)
        },
    );
    world.run_steps(1, paused(State::Running, 3.0));
    world.run_for(20.0, steady(100.0 * MS));
    assert_eq!(world.finish(), []);
}

#[test]
fn a_long_checkpoint_is_reported_once_and_a_stuck_device_after_it_again() {
    let mut world = settled(Settings::default());
    for pause in [
        paused(State::BlockedDisk, 3.0),
        paused(State::CudaWait, 3.0),
        paused(State::BlockedDisk, 3.5),
    ] {
        world.run_steps(1, pause);
        world.run_for(20.0, steady(10.0 * MS));
    }
    let causes: Vec<_> = world
        .finish()
        .into_iter()
        .map(|(_, chain)| chain.cause)
        .collect();
    assert_eq!(
        causes,
        [Cause::DiskIo, Cause::DiskIo, Cause::Device, Cause::Device]
    );
}

#[test]
fn a_hog_is_named_for_a_job_that_waits_every_tenth_step() {
    let (step, mut world) = (
        Step {
            waits: 0,
            ..steady(50.0 * MS)
        },
        World::new(Settings::default(), 1),
    );
    for round in 0..8 {
        let step = if round < 5 {
            step
        } else {
            contended(step, 2.0)
        };
        world.run_steps(9, step);
        world.run_steps(1, Step { waits: 1, ..step });
    }
    let (opened, chain) = world.finish().remove(0);
    assert!(
        opened < 2.5 + 2.0 && chain.cause == Cause::CpuContention,
        "{opened} s: {chain:#?}"
    );
}

#[test]
fn waiting_less_often_is_no_slowdown() {
    let mut world = settled(Settings::default());
    world.run_for(
        10.0,
        Step {
            launches: 80,
            ..steady(40.0 * MS)
        },
    );
    assert_eq!(world.finish(), []);
}

#[test]
fn an_incident_closes_once_with_the_time_that_was_lost() {
    let mut world = settled(Settings::default());
    world.run_steps(
        200,
        Step {
            device: 22.0 * MS,
            ..steady(10.0 * MS)
        },
    );
    world.run_for(10.0, steady(10.0 * MS));
    let chains = world.finish();
    let [(_, open), (_, closed)] = &chains[..] else {
        panic!("{chains:#?}")
    };
    assert_eq!(
        (open.incident, closed.state, closed.cause),
        (closed.incident, IncidentState::Closed, Cause::Device)
    );
    assert!(
        closed.lost_ms.abs_diff(4000) < 100 && closed.explained_ms.abs_diff(4000) < 100,
        "{closed:#?}"
    );
}

#[test]
fn a_cause_must_cover_half_of_the_lost_time_and_the_others_are_listed() {
    use Cause::{CpuContention, Device, HostCode, Unknown};
    for ([host, runnable, device], cause, others) in [
        (
            [5.0, 8.0, 7.0],
            Unknown,
            &[(CpuContention, 40), (Device, 35), (HostCode, 25)][..],
        ),
        ([7.0, 12.0, 1.0], CpuContention, &[(HostCode, 35)]),
        ([12.0, 8.0, 0.0], HostCode, &[(CpuContention, 40)]),
    ] {
        let mut world = settled(Settings::default());
        world.run_for(
            3.0,
            Step {
                host: (8.0 + host) * MS,
                device: (2.0 + device) * MS,
                extra: (State::Runnable, runnable * MS),
                ..Step::default()
            },
        );
        let (_, chain) = world.finish().remove(1);
        let percent = |ms| (20.0 * ms as f64 / chain.lost_ms as f64).round() as u32 * 5;
        let shares = chain.other_causes.iter();
        let shares: Vec<_> = shares
            .map(|it| (it.cause, percent(it.explained_ms)))
            .collect();
        assert_eq!((chain.cause, &shares[..]), (cause, others));
    }
}

#[test]
fn a_lasting_slowdown_becomes_usual_unless_it_has_a_culprit() {
    let settings = Settings {
        rebaseline_after: Duration::from_secs(20),
        ..Settings::default()
    };
    for (slow, closes_after) in [
        (steady(30.0 * MS), 23.0..25.0),
        (contended(steady(10.0 * MS), 3.0), 62.0..64.0),
    ] {
        let mut world = settled(settings.clone());
        world.run_for(60.0, slow);
        let chains = world.finish();
        assert!(
            chains.len() == 2 && closes_after.contains(&chains[1].0),
            "{chains:#?}"
        );
    }
}

#[test]
fn a_stall_is_sent_again_as_a_hang_when_it_has_lasted() {
    let mut world = settled(Settings {
        hang_after: Duration::from_secs(10),
        ..Settings::default()
    });
    world.run_steps(1, paused(State::CudaWait, 30.0));
    let gists: Vec<_> = world
        .finish()
        .into_iter()
        .map(|(_, it)| (it.state, it.symptom, it.severity))
        .collect();
    let (open, closed, stall) = (IncidentState::Open, IncidentState::Closed, Symptom::Stall);
    assert_eq!(
        gists,
        [
            (open, stall, Severity::Warning),
            (open, Symptom::Hang, Severity::Critical),
            (closed, Symptom::Hang, Severity::Critical)
        ]
    );
}

#[test]
fn ticks_that_were_lost_are_no_stall() {
    let mut world = settled(Settings::default());
    world.set_losing_ticks(true);
    world.run_for(5.0, steady(10.0 * MS));
    world.set_losing_ticks(false);
    world.run_for(5.0, steady(10.0 * MS));
    assert_eq!(world.finish(), []);
}

#[test]
fn the_chains_do_not_depend_on_when_watermarks_come() {
    let run = |with_watermarks| {
        let mut world = settled(Settings::default());
        world.set_watermarks(with_watermarks);
        world.run_for(3.0, contended(steady(10.0 * MS), 3.0));
        world.run_for(3.0, steady(10.0 * MS));
        world.finish()
    };
    assert_eq!(run(true), run(false));
    assert_eq!(run(true)[0].1.process.pid, Pid(4121));
}
