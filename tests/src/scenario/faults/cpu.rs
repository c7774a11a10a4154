//! A thread is kept off its CPU.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::Cgroup;
use crate::scenario::layout::Layout;
use crate::scenario::{Stage, Truth};

fn plant_hog(stage: &mut Stage, cpu: usize) -> Truth {
    stage.settle();
    let threads = stage.random.u8(1..=4);
    stage.plant();
    stage.hog("backup", cpu, &format!("--threads {threads}"));
    Truth::slowdown("cpu_contention").by("backup")
}

pub(super) fn hog(stage: &mut Stage) -> Truth {
    let layout = Layout::host_bound(&mut stage.random);
    stage.maybe_bystander();
    stage.start(&layout, "");
    plant_hog(stage, stage.cpus[0])
}

pub(super) fn hog_on_loader(stage: &mut Stage) -> Truth {
    let (layout, cpu) = (Layout::any(&mut stage.random), stage.cpus[1]);
    stage.start(
        &layout,
        &format!("--loader-us {} --loader-cpu {cpu}", layout.step_us()),
    );
    plant_hog(stage, cpu).showing("loader")
}

/// Each is too short to be reported by itself.
pub(super) fn hog_in_spikes(stage: &mut Stage) -> Truth {
    let mut layout = Layout::host_bound(&mut stage.random).eager();
    (layout.host_us, layout.launches) = (layout.host_us.min(20_000), layout.launches.min(30));
    layout.device_us = layout.host_us / 2;
    stage.start(&layout, "");
    stage.settle();
    let period = stage.random.u32(1200..1600);
    stage.plant();
    stage.hog(
        "backup",
        stage.cpus[0],
        &format!("--threads 4 --burst-ms 400 --every-ms {period}"),
    );
    stage.pass(5.5);
    Truth::of(&["slowdown"], "cpu_contention")
        .by("backup")
        .showing("period_ms")
}

/// They have had both CPUs, and are then left with one.
pub(super) fn pinned_loaders(stage: &mut Stage) -> Truth {
    let mut layout = Layout::host_bound(&mut stage.random).eager();
    let work = layout.host_us.min(30_000) * 2;
    (layout.host_us, layout.launches, layout.wait) = (work / 50, 10, "stream");
    (layout.device_us, layout.blocking_sync) = (work / 3, true);
    stage.start_anywhere(&layout, &format!("--loaders 4 --loader-us {work}"));
    stage.settle();
    let mut one = CpuSet::new();
    one.set(stage.cpus[1]);
    let loaders = crate::children(stage.pid());
    stage.plant();
    for pid in loaders {
        sched_setaffinity(Pid::from_raw(pid as i32), &one).unwrap();
    }
    Truth::slowdown("cpu_contention")
        .by("loader")
        .showing("affinity")
}

pub(super) fn oversubscribed(stage: &mut Stage) -> Truth {
    let layout = Layout::host_bound(&mut stage.random);
    stage.maybe_bystander();
    stage.start(&layout, "");
    let threads = stage.random.u8(2..=4);
    stage.settle_and_tell(format!("spin-threads {threads}"));
    Truth::slowdown("cpu_contention")
        .by("omp")
        .showing("competes with itself")
}

pub(super) fn quota(stage: &mut Stage) -> Truth {
    let layout = Layout::host_bound(&mut stage.random);
    stage.maybe_bystander();
    stage.start(&layout, "");
    stage.settle();
    let cgroup = Cgroup::with_cpu_quota(stage.random.u64(15_000..40_000));
    stage.plant();
    cgroup.add(stage.pid());
    stage.cgroup = Some(cgroup);
    Truth::slowdown("cpu_quota").by(if layout.launcher_thread {
        "launcher"
    } else {
        "trainer"
    })
}

/// The quota is enough for the job without them.
pub(super) fn spinners_under_quota(stage: &mut Stage) -> Truth {
    let mut layout = Layout::host_bound(&mut stage.random).eager();
    (layout.device_us, layout.host_us) =
        (layout.host_us.min(30_000), layout.host_us.min(30_000) / 5);
    (layout.launches, layout.wait, layout.blocking_sync) = (10, "stream", true);
    stage.start_anywhere(&layout, "");
    let cgroup = Cgroup::with_cpu_quota(stage.random.u64(35_000..50_000));
    cgroup.add(stage.pid());
    stage.cgroup = Some(cgroup);
    stage.settle_and_tell("spin-threads 8");
    Truth::slowdown("cpu_quota").by("omp")
}
