//! What a host without swap, cgroup v2, a lossy network or a GPU cannot produce. `make accuracy` runs
//! these too, and counts them apart.

use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{
    Api, Body, Cause, Cgroup, Chain, CudaCalls, Gpu, Host, Paging, Pid, State, Swap, Symptom, Tcp,
};

use super::world::{JOB, World, trainer};
use super::{MS, paused, steady};

/// A job that has had 10 ms steps for five seconds, on a host that is read like this at each second.
fn on_host(mut host: impl FnMut(u64) -> Host + 'static) -> World {
    let (mut world, mut second) = (World::new(Settings::default(), 1), 0);
    world.set_readings(move || {
        second += 1;
        vec![Body::Host(host(second).into())]
    });
    world.run_for(5.0, steady(10.0 * MS));
    world
}

fn swapping(second: u64) -> Host {
    Host {
        swap: Some(Swap {
            total_bytes: 8 << 30,
            used_bytes: 7 << 30,
        }),
        paging: Some(Paging {
            pages_swapped_in: Some(50_000 * second),
            pages_swapped_out: Some(50_000 * second),
            ..Paging::default()
        }),
        ..Host::default()
    }
}

/// Adds 20 ms in this state to each step.
fn slowed_by(mut world: World, state: State) -> Chain {
    world.run_for(5.0, paused(state, 20.0 * MS));
    world.finish().pop().unwrap().1
}

#[test]
fn swap_in_use_raises_nothing() {
    let mut world = on_host(swapping);
    world.run_for(60.0, steady(10.0 * MS));
    assert_eq!(world.finish(), []);
}

#[test]
fn swap_in_use_is_the_cause_only_if_the_job_waits_for_it() {
    let causes = [State::Running, State::Reclaim].map(|it| slowed_by(on_host(swapping), it).cause);
    assert_eq!(causes, [Cause::HostCode, Cause::MemoryPressure]);
}

#[test]
fn compaction_is_memory_pressure() {
    let chain = slowed_by(on_host(|_| Host::default()), State::Compaction);
    assert_eq!(chain.cause, Cause::MemoryPressure);
    assert!(chain.advice.contains("hugepage"), "{chain:#?}");
}

#[test]
fn a_quota_under_cgroup_v2_is_named_with_its_limit() {
    let cgroup = Cgroup {
        path: "/system.slice/train.service".to_owned(),
        pids: vec![Pid(JOB)],
        cpu_limit: Some(0.33),
        ..Cgroup::default()
    };
    let host = move |_| Host {
        cgroups: vec![cgroup.clone()],
        ..Host::default()
    };
    let chain = slowed_by(on_host(host), State::Throttled);
    assert_eq!(chain.cause, Cause::CpuQuota);
    assert!(
        chain.summary.contains("of 0.33 CPUs") && chain.advice.contains("train.service"),
        "{chain:#?}"
    );
}

#[test]
fn retransmits_are_evidence_for_a_network_wait_only_if_they_rose() {
    for (per_second, advice) in [(0, "have not risen"), (400, "packet loss")] {
        let host = move |second: u64| Host {
            tcp: Some(Tcp {
                segments_sent: 10_000 * second,
                segments_retransmitted: second + per_second * second.saturating_sub(5),
            }),
            ..Host::default()
        };
        let chain = slowed_by(on_host(host), State::BlockedSocket);
        assert_eq!(chain.cause, Cause::NetworkWait);
        assert!(chain.advice.contains(advice), "{chain:#?}");
    }
}

fn read_gpu_as(world: &mut World, gpu: Gpu) {
    world.set_readings(move || vec![Body::Gpu(gpu.clone().into())]);
}

#[test]
fn an_xid_error_is_named_for_a_device_that_stalls() {
    let mut world = World::new(Settings::default(), 1);
    read_gpu_as(&mut world, Gpu::default());
    world.run_for(5.0, steady(10.0 * MS));
    let faulty = Gpu {
        xids: vec![48],
        ..Gpu::default()
    };
    read_gpu_as(&mut world, faulty);
    world.run_steps(1, paused(State::CudaWait, 4.0));
    let (_, chain) = world.finish().remove(0);
    assert_eq!(chain.cause, Cause::GpuThrottle);
    assert!(chain.summary.contains("Xid 48"), "{chain:#?}");
}

#[test]
fn a_job_is_starved_though_nvml_calls_its_gpu_busy() {
    let mut world = World::new(Settings::default(), 1);
    let busy = Gpu {
        utilization: Some(1.0),
        ..Gpu::default()
    };
    read_gpu_as(&mut world, busy);
    let mut step = steady(50.0 * MS);
    step.takes_turns = true;
    world.run_for(35.0, step);
    let (_, chain) = world.finish().remove(0);
    assert_eq!(chain.symptom, Symptom::Starved);
    assert!(chain.summary.contains("100% busy"), "{chain:#?}");
}

#[test]
fn a_job_that_waits_for_earlier_events_is_not_starved_if_nvml_calls_its_gpu_busy() {
    let mut world = World::new(Settings::default(), 1);
    let waits = CudaCalls {
        process: trainer(),
        api: Api::Driver,
        function: "cuEventSynchronize".into(),
        interval: Duration::from_secs(1),
        calls: 20,
        errors: 0,
        latency: Default::default(),
        coverage: 1.0,
    };
    let busy = Gpu {
        utilization: Some(1.0),
        ..Gpu::default()
    };
    world.set_readings(move || {
        vec![
            Body::Gpu(busy.clone().into()),
            Body::CudaCalls(waits.clone()),
        ]
    });
    let mut step = steady(50.0 * MS);
    step.takes_turns = true;
    world.run_for(90.0, step);
    assert_eq!(world.finish(), []);
}
