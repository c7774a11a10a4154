//! The job hangs or dies.

use super::SOONER;
use crate::scenario::layout::Layout;
use crate::scenario::{Stage, Truth};
use crate::{Cgroup, Puppet};

const FOR_GOOD: &str = "once kernel-ms 60000";

fn start(stage: &mut Stage, options: &str) {
    let mut layout = Layout::any(&mut stage.random);
    layout.waits = layout.waits.max(1);
    stage.keys = SOONER;
    stage.start(&layout, options);
}

fn hang(cause: &'static str) -> Truth {
    Truth::of(&["hang"], cause).showing("\"threads\"")
}

pub(super) fn endless_kernel(stage: &mut Stage) -> Truth {
    stage.maybe_bystander();
    start(stage, "");
    stage.settle_and_tell(FOR_GOOD);
    hang("device")
}

/// The logger has a lock, and frees pinned memory behind a kernel that does not end.
pub(super) fn pinned_free(stage: &mut Stage) -> Truth {
    start(stage, "--logger");
    stage.settle_and_tell("once free-pinned-ms 60000");
    hang("device").showing("FreeHost").showing("logger")
}

pub(super) fn deadlock(stage: &mut Stage) -> Truth {
    stage.maybe_bystander();
    start(stage, "--logger");
    stage.settle_and_tell("once deadlock 1");
    hang("lock_contention").by("logger").showing("deadlock")
}

fn confine(stage: &mut Stage, pid: u32) {
    let cgroup = Cgroup::with_memory_limit(stage.random.u64(48..128) << 20);
    cgroup.add(pid);
    stage.cgroup = Some(cgroup);
}

pub(super) fn oom_kill(stage: &mut Stage) -> Truth {
    start(stage, "");
    confine(stage, stage.pid());
    stage.settle_and_tell("once hoard 1");
    Truth::of(&["host_oom"], "memory_pressure").showing("cgroup")
}

/// The kernel that does not end stands for a collective that the dead rank never joins.
pub(super) fn peer_of_oom_kill(stage: &mut Stage) -> Truth {
    start(stage, "");
    let options = format!(
        "--name rank1 --cpu {} --blocking-sync --host-us 500 --kernel-us 500",
        stage.cpus[1]
    );
    let mut peer = Puppet::start("job", &options);
    confine(stage, peer.pid());
    stage.settle_and_tell(FOR_GOOD);
    peer.tell("once hoard 1");
    stage.others.push(peer);
    hang("memory_pressure").by("rank1")
}

pub(super) fn loader_bus_error(stage: &mut Stage) -> Truth {
    let loaders = stage.random.u8(1..=4);
    start(
        stage,
        &format!(
            "--loaders {loaders} --loader-us 500 --loader-cpu {}",
            stage.cpus[1]
        ),
    );
    stage.settle_and_tell("once loader bus 1");
    Truth::of(&["crash"], "unknown")
        .by("loader")
        .showing("SIGBUS")
}
