//! One rank of several holds up the rest. It is the stage's job.

use super::SOONER;
use crate::scenario::{Stage, Truth};
use crate::{Cgroup, python};

fn straggler(cause: &'static str) -> Truth {
    Truth::of(&["straggler"], cause).of_job()
}

pub(super) fn hog_on_rank(stage: &mut Stage) -> Truth {
    stage.start_ranks(1.0, "");
    stage.settle();
    stage.plant();
    let threads = stage.random.u8(16..=24);
    stage.hog("backup", stage.cpus[0], &format!("--threads {threads}"));
    straggler("cpu_contention").by("backup")
}

pub(super) fn rank_with_slow_loader(stage: &mut Stage) -> Truth {
    let step_us = stage.start_ranks(1.0, "--loader-us 200");
    let batch_us = step_us * stage.random.u64(2..=4);
    stage.settle_and_tell(format!("loader burn {batch_us}"));
    straggler("input_starvation").by("loader")
}

/// It has no better past, so only its peers can show it up.
pub(super) fn rank_slow_from_the_start(stage: &mut Stage) -> Truth {
    let factor = stage.random.u8(10..=16);
    stage.start_ranks(factor.into(), "");
    stage.plant();
    stage.settle();
    straggler("host_code")
}

pub(super) fn rank_collects_garbage(stage: &mut Stage) -> Truth {
    let (objects, every) = (stage.random.u64(2..=4) * 1_000_000, stage.random.u8(2..=6));
    let version = stage.random.choice(["3.10", "3.12", "3.13"]).unwrap();
    let options = format!("--cpu {} --host-us 4000 --objects {objects}", stage.cpus[0]);
    let mut command = Stage::python(&python(version).join("bin/python"), "stepper.py", &options);
    stage.start_among_peers(
        "--launches 10 --kernel-us 1000 --host-us 1000",
        |ranks, rank| {
            ranks.enrol(rank, &mut command);
            command
        },
    );
    stage.settle_and_tell(format!("gc-every {every}"));
    straggler("host_code").showing("garbage")
}

pub(super) fn rank_oom_killed(stage: &mut Stage) -> Truth {
    stage.keys = SOONER;
    stage.start_ranks(1.0, "");
    let cgroup = Cgroup::with_memory_limit(64 << 20);
    cgroup.add(stage.pid());
    stage.cgroup = Some(cgroup);
    stage.settle_and_tell("once hoard 1");
    Truth::of(&["hang"], "memory_pressure")
        .of_job()
        .showing("OOM killer")
}

pub(super) fn extra_all_reduce(stage: &mut Stage) -> Truth {
    stage.keys = SOONER;
    // Of two ranks that disagree, neither is the odd one.
    stage.least_ranks = 3;
    stage.start_ranks(1.0, "");
    stage.settle_and_tell("once reduce 1");
    Truth::of(&["hang"], "device")
        .of_job()
        .showing("all_reduce of 4 B")
}
