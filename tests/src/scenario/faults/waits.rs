//! The thread that feeds the GPU waits for something on the host.

use super::SOONER;
use crate::scenario::layout::Layout;
use crate::scenario::{Stage, Truth};
use crate::{Cgroup, python, torch_python};

/// Starts a job with one or two loaders that keep up, and has those do a chore.
fn in_loader(stage: &mut Stage, loaders: u64, options: &str, chore: &str) {
    let layout = Layout::any(&mut stage.random);
    let (work, cpu) = (layout.step_us() / 3, stage.cpus[1]);
    stage.start(
        &layout,
        &format!("--loaders {loaders} --loader-us {work} --loader-cpu {cpu} {options}"),
    );
    let extra = layout.step_us() + stage.extra_us(&layout);
    stage.settle_and_tell(format!("loader {chore} {extra}"));
}

fn in_step(stage: &mut Stage, options: &str, chore: &str) {
    let mut layout = Layout::any(&mut stage.random);
    layout.launcher_thread &= layout.waits > 0;
    stage.maybe_bystander();
    stage.start(&layout, options);
    let extra = stage.extra_us(&layout);
    stage.settle_and_tell(format!("step {chore} {extra}"));
}

pub(super) fn slow_loader(stage: &mut Stage) -> Truth {
    in_loader(stage, 1, "", "burn");
    Truth::slowdown("input_starvation")
        .by("loader")
        .showing("tokenize_batch")
}

pub(super) fn slow_torch_loader(stage: &mut Stage) -> Truth {
    let ([cpu, other], host_us) = (stage.cpus, stage.random.u32(10_000..40_000));
    let options = format!("--cpu {cpu} --host-us {host_us} --workers 1 --loader-cpu {other}");
    stage.start_python(&torch_python(), "stepper.py", &options);
    let work = host_us * stage.random.u32(25..50) / 10;
    stage.settle_and_tell(format!("worker-us {work}"));
    Truth::slowdown("input_starvation")
        .by("pt_data_worker")
        .showing("augment")
}

pub(super) fn loader_slow_from_the_start(stage: &mut Stage) -> Truth {
    let mut layout = Layout::any(&mut stage.random).eager();
    (layout.host_us, layout.device_us) = (layout.host_us / 8, layout.device_us / 8);
    layout.launches = 10;
    let (work, cpu) = (layout.step_us() * stage.random.u64(4..8), stage.cpus[1]);
    stage.keys = SOONER;
    stage.maybe_utilization(layout.device_us, work);
    stage.start(&layout, &format!("--loader-us {work} --loader-cpu {cpu}"));
    stage.plant();
    stage.tell("go");
    Truth::of(&["starved"], "input_starvation")
        .by("loader")
        .showing("decode_images")
}

/// Four or five hops, of which the last is to another process.
pub(super) fn relays(stage: &mut Stage) -> Truth {
    let mut layout = Layout::any(&mut stage.random);
    layout.launcher_thread &= layout.waits > 0;
    let mut hops = vec!["futex", "pipe", "socket", "poll"];
    stage.random.shuffle(&mut hops);
    if hops[3] == "futex" || stage.random.bool() {
        hops.push("child");
    }
    let chores = [
        ("burn", "input_starvation"),
        ("burn", "input_starvation"),
        ("sleep", "sleep"),
    ];
    let (chore, cause) = stage.random.choice(chores).unwrap();
    stage.start(
        &layout,
        &format!("--relays {} --loader-cpu {}", hops.join(","), stage.cpus[1]),
    );
    let extra = stage.extra_us(&layout);
    stage.settle_and_tell(format!("producer {chore} {extra}"));
    Truth::slowdown(cause).by("producer").showing("relay")
}

pub(super) fn held_lock(stage: &mut Stage) -> Truth {
    let mut layout = Layout::any(&mut stage.random);
    layout.launcher_thread &= layout.waits > 0;
    stage.start(&layout, &format!("--logger --loader-cpu {}", stage.cpus[1]));
    let extra = stage.extra_us(&layout);
    stage.settle_and_tell(format!("logger burn {extra}"));
    Truth::slowdown("lock_contention")
        .by("logger")
        .showing("flush_metrics")
}

pub(super) fn gil(stage: &mut Stage) -> Truth {
    let ([cpu, other], host_us) = (stage.cpus, stage.random.u32(8_000..30_000));
    let version = stage.random.choice(["3.10", "3.12", "3.13"]).unwrap();
    let options = format!("--cpu {cpu} --host-us {host_us} --loader-cpu {other}");
    stage.start_python(&python(version).join("bin/python"), "stepper.py", &options);
    stage.settle_and_tell("gil-threads 1");
    Truth::slowdown("lock_contention")
        .by("detokenizer")
        .showing("the GIL")
        .showing("detokenize (")
}

fn data(stage: &mut Stage) -> String {
    format!("--data {}", stage.data().display())
}

pub(super) fn disk_reads(stage: &mut Stage) -> Truth {
    let data = data(stage);
    in_step(stage, &data, "disk");
    Truth::slowdown("disk_io")
        .by("trainer")
        .showing("read_shard")
}

pub(super) fn mapped_file(stage: &mut Stage) -> Truth {
    let data = data(stage);
    in_step(stage, &data, "mapped");
    Truth::slowdown("disk_io")
        .by("trainer")
        .showing("major page faults")
}

pub(super) fn loader_on_disk(stage: &mut Stage) -> Truth {
    let data = data(stage);
    in_loader(stage, 1, &data, "disk");
    Truth::slowdown("disk_io")
        .by("loader")
        .showing("read_shard")
}

pub(super) fn slow_server(stage: &mut Stage) -> Truth {
    let (port, truth) = (
        format!("--port {}", Stage::slow_server()),
        Truth::slowdown("network_wait"),
    );
    if stage.random.bool() {
        in_loader(stage, 1, &port, "socket");
        return truth.by("loader").showing("fetch_remote");
    }
    in_step(stage, &port, "socket");
    truth.by("trainer").showing("fetch_remote")
}

pub(super) fn sleep(stage: &mut Stage) -> Truth {
    in_step(stage, "", "sleep");
    Truth::slowdown("sleep").by("trainer").showing("back_off")
}

/// The job goes round a mapped file, and its cgroup is then left with too little memory to hold that.
pub(super) fn memory_limit(stage: &mut Stage) -> Truth {
    let (layout, data) = (Layout::any(&mut stage.random).eager(), data(stage));
    stage.start(&layout, &data);
    let cgroup = Cgroup::with_memory_limit(1 << 30);
    cgroup.add(stage.pid());
    stage.tell(format!("step scan {}", layout.step_us() * 2));
    stage.settle();
    stage.plant();
    cgroup.limit_memory((Stage::DATA_MIB << 20) * stage.random.u64(60..90) / 100);
    stage.cgroup = Some(cgroup);
    Truth::slowdown("memory_pressure").by("trainer")
}
