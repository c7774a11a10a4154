//! Jobs whose launches or waits are seen only in estimates.

use gpuwhy_model::CallClass::{self, Launch, Wait};

use super::*;

const SAMPLED: [&[CallClass]; 3] = [&[Launch], &[Wait], &[Launch, Wait]];

fn hot(waits: u32) -> Step {
    Step {
        launches: 200,
        waits,
        ..steady(4.0 * MS)
    }
}

/// Each shape of job with each set of classes that it can have sampled.
fn cases() -> impl Iterator<Item = (Step, &'static [CallClass], u64)> {
    let with_waits = SAMPLED
        .into_iter()
        .flat_map(|it| [(hot(1), it), (hot(3), it)]);
    let shapes = with_waits.chain([(hot(0), SAMPLED[0])]);
    shapes.flat_map(|(step, classes)| (0..5).map(move |seed| (step, classes, seed)))
}

#[test]
fn no_change_of_coverage_looks_like_a_slowdown_or_a_stall() {
    for (step, classes, seed) in cases() {
        let mut world = World::new(Settings::default(), seed);
        for seconds in [3.0, 0.3, 20.0, 1.2, 5.0] {
            world.run_for(seconds, step);
            world.set_sampled(classes);
            world.run_for(seconds * 2.0, step);
            world.set_sampled(&[]);
        }
        assert_eq!(world.finish(), [], "{classes:?}, {} waits", step.waits);
    }
}

#[test]
fn a_hog_is_named_for_a_job_that_was_sampled_from_its_start() {
    for (step, classes, seed) in cases() {
        let mut world = World::new(Settings::default(), seed);
        world.set_sampled(classes);
        world.run_for(5.0, step);
        world.run_for(10.0, contended(step, 2.0));
        let (chains, case) = (world.finish(), (classes, step.waits, seed));
        let [(opened, open), _closed] = &chains[..] else {
            panic!("{case:?}: {chains:#?}")
        };
        assert_eq!(
            open.culprit.as_ref().map(|it| it.pid),
            Some(HOG),
            "{case:?}"
        );
        let has_exact_waits = step.waits > 0 && !classes.contains(&Wait);
        let limit = if has_exact_waits { 2.0 } else { 4.0 };
        assert!(opened - 5.0 < limit, "{case:?}: {opened}");
    }
}

#[test]
fn a_slower_device_is_named_once_the_estimates_are_sure_of_it() {
    for (step, classes, seed) in cases() {
        let mut world = World::new(Settings::default(), seed);
        world.set_sampled(classes);
        world.run_for(15.0, step);
        world.run_for(
            10.0,
            Step {
                device: 9.0 * MS,
                ..step
            },
        );
        let causes: Vec<_> = world.finish().iter().map(|(_, it)| it.cause).collect();
        assert_eq!(
            causes,
            [Cause::Device; 2],
            "{classes:?}, {} waits",
            step.waits
        );
    }
}

#[test]
fn waiting_less_often_is_no_slowdown_while_launches_are_sampled() {
    for seed in 0..20 {
        let mut world = World::new(Settings::default(), seed);
        world.set_sampled(&[Launch]);
        world.run_for(10.0, hot(1));
        world.run_for(
            10.0,
            Step {
                launches: 2000,
                ..steady(40.0 * MS)
            },
        );
        assert_eq!(world.finish(), [], "seed {seed}");
    }
}

#[test]
fn two_pauses_for_requests_are_no_slowdown_however_estimates_spread_them() {
    for (step, classes, seed) in cases() {
        // A window that finds the job silent gives it its probes back.
        for (pause, later) in [0.6, 0.9, 1.3]
            .into_iter()
            .flat_map(|it| [(it, classes), (it, &[])])
        {
            let mut world = World::new(Settings::default(), seed);
            world.set_sampled(classes);
            world.run_for(10.0, step);
            for sampled in [classes, later] {
                world.set_sampled(sampled);
                let extra = (State::BlockedSocket, pause);
                world.run_steps(
                    1,
                    Step {
                        extra,
                        waits: step.waits.min(1),
                        ..step
                    },
                );
                world.run_for(0.6, step);
            }
            world.run_for(3.0, step);
            let case = (classes, step.waits, seed, pause, later);
            assert_eq!(world.finish(), [], "{case:?}");
        }
    }
}

#[test]
fn a_long_wait_in_every_step_is_a_slowdown_though_only_estimates_show_it() {
    for (step, classes, seed) in cases() {
        let mut world = World::new(Settings::default(), seed);
        world.set_sampled(classes);
        world.run_for(10.0, step);
        let extra = (State::BlockedSocket, 0.25);
        world.run_for(6.0, Step { extra, ..step });
        let causes: Vec<_> = world.finish().iter().map(|(_, it)| it.cause).collect();
        let case = (classes, step.waits, seed);
        assert_eq!(causes, [Cause::NetworkWait; 2], "{case:?}");
    }
}
