//! Spikes, starvation, and the floor under all symptoms.

use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{Cause, IncidentState, Severity, State, Symptom};

use super::world::{Step, World};
use super::{MS, contended, paused, settled, steady};

fn taking_turns(host: f64, device: f64) -> Step {
    Step {
        host: host * MS,
        device: device * MS,
        takes_turns: true,
        ..Step::default()
    }
}

#[test]
fn spikes_that_repeat_are_one_incident_with_their_period() {
    let mut world = settled(Settings::default());
    for _ in 0..12 {
        world.run_steps(1, paused(State::Runnable, 0.4));
        world.run_steps(259, steady(10.0 * MS));
    }
    world.run_for(20.0, steady(10.0 * MS));
    let chains = world.finish();
    let [(_, open), (_, closed)] = &chains[..] else {
        panic!("{chains:#?}")
    };
    assert_eq!(
        (open.severity, closed.cause),
        (Severity::Warning, Cause::CpuContention)
    );
    assert!(
        closed.period_ms.unwrap().abs_diff(3000) < 100 && closed.lost_ms.abs_diff(4800) < 300,
        "{closed:#?}"
    );
}

#[test]
fn a_job_that_idles_its_gpu_from_the_start_is_starved_once() {
    let mut world = World::new(Settings::default(), 1);
    world.run_for(600.0, taking_turns(40.0, 10.0));
    let chains = world.finish();
    let [(opened, open), (_, closed)] = &chains[..] else {
        panic!("{chains:#?}")
    };
    assert!((30.0..31.0).contains(opened), "{opened}");
    assert_eq!(
        (open.symptom, open.cause, closed.state),
        (Symptom::Starved, Cause::HostCode, IncidentState::Closed)
    );
    assert!(open.summary.contains("idle for 80%"), "{open:#?}");
    assert!(closed.summary.contains("counts as usual"), "{closed:#?}");
}

#[test]
fn a_slow_start_or_a_gpu_that_is_busy_half_of_the_time_is_not_starved() {
    for start in [taking_turns(40.0, 10.0), taking_turns(25.0, 25.0)] {
        let mut world = World::new(Settings::default(), 1);
        world.run_for(22.0, start);
        world.run_for(120.0, taking_turns(25.0, 25.0));
        assert_eq!(world.finish(), []);
    }
}

#[test]
fn nothing_is_reported_until_it_has_cost_min_lost() {
    let mut world = settled(Settings {
        min_lost: Duration::from_secs(3),
        ..Settings::default()
    });
    world.run_for(4.0, contended(steady(10.0 * MS), 2.0));
    world.run_for(20.0, steady(10.0 * MS));
    world.run_for(8.0, contended(steady(10.0 * MS), 3.0));
    let chains = world.finish();
    assert!(chains.len() == 2 && chains[0].0 > 31.0, "{chains:#?}");
}

#[test]
fn a_new_phase_is_reported_once_and_a_fault_in_it_is_set_against_the_new_pace() {
    let mut world = settled(Settings::default());
    world.run_for(300.0, steady(30.0 * MS));
    world.run_for(5.0, contended(steady(30.0 * MS), 2.0));
    let chains = world.finish();
    let causes: Vec<_> = chains.iter().map(|(_, it)| it.cause).collect();
    let (own, hog) = (Cause::HostCode, Cause::CpuContention);
    assert_eq!(causes, [own, own, hog, hog]);
    assert!(chains[3].1.summary.contains("from 30 ms to"), "{chains:#?}");
}
