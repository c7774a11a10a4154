//! The device is slower or full, or is waited for without need.

use super::SOONER;
use crate::scenario::layout::{Layout, spread};
use crate::scenario::{Stage, Truth};
use crate::{Puppet, python};

const COOL: &str =
    "0 clocks 1980 1980 2619\n0 max_clocks 1980 1980 2619\n0 throttle 0x0\n0 temperature 60\n";

fn slow_down(stage: &mut Stage, nvml: impl FnOnce(&mut Stage, f64)) {
    let layout = Layout::host_bound(&mut stage.random).device_bound(&mut stage.random);
    stage.maybe_bystander();
    stage.start(&layout, "");
    let factor = spread(&mut stage.random, 2.0, 4.0);
    stage.settle_and_tell(format!(
        "kernel-us {}",
        (layout.kernel_us() as f64 * factor) as u64
    ));
    nvml(stage, factor);
}

pub(super) fn slower_kernels(stage: &mut Stage) -> Truth {
    if stage.random.bool() {
        stage.set_nvml(COOL);
    }
    slow_down(stage, |_, _| ());
    Truth::slowdown("device")
}

pub(super) fn throttled_gpu(stage: &mut Stage) -> Truth {
    let (bits, why) = stage
        .random
        .choice([("0x4", "power cap"), ("0x20", "heat"), ("0x48", "heat")])
        .unwrap();
    stage.set_nvml(COOL);
    slow_down(stage, |stage, factor| {
        let clock = (1980.0 / factor) as u32;
        stage.set_nvml(&format!(
            "0 clocks {clock} {clock} 2619\n0 throttle {bits}\n0 temperature 88\n"
        ));
    });
    Truth::slowdown("gpu_throttle").showing(why)
}

/// The host prepares ten kernels while the device runs the last ten.
fn start_overlapped(stage: &mut Stage, bunch_us: u64) {
    let mut layout = Layout::host_bound(&mut stage.random).eager();
    let bunches = stage.random.u64(10..20);
    (layout.launches, layout.host_us, layout.device_us) =
        (10 * bunches, bunch_us * bunches, bunch_us * bunches);
    stage.maybe_bystander();
    stage.start(&layout, "--bunch 10");
}

pub(super) fn sync_in_loop(stage: &mut Stage) -> Truth {
    let bunch_us = stage.random.u64(500..2000);
    start_overlapped(stage, bunch_us);
    stage.settle_and_tell("sync-every 10");
    Truth::slowdown("hidden_sync")
        .by("trainer")
        .showing("log_loss")
}

pub(super) fn sync_from_the_start(stage: &mut Stage) -> Truth {
    stage.keys = SOONER;
    let bunch_us = stage.random.u64(300..1500);
    start_overlapped(stage, bunch_us);
    stage.plant();
    stage.tell("sync-every 10\ngo");
    Truth::of(&["starved"], "hidden_sync")
        .by("trainer")
        .showing("log_loss")
}

pub(super) fn allocator_churn(stage: &mut Stage) -> Truth {
    let bunch_us = stage.random.u64(1500..4000);
    start_overlapped(stage, bunch_us);
    stage.settle_and_tell("churn-every 10");
    Truth::slowdown("allocator_churn").showing("borrow_scratch")
}

fn run_out(stage: &mut Stage) -> Truth {
    stage.start_python(&python("3.12").join("bin/python"), "trainer.py", "oom");
    stage.pass(1.2);
    stage.plant();
    stage.tell("go");
    Truth::of(&["gpu_oom"], "gpu_memory")
}

pub(super) fn out_of_memory(stage: &mut Stage) -> Truth {
    run_out(stage).showing("load_weights")
}

pub(super) fn orphans_hold_memory(stage: &mut Stage) -> Truth {
    let orphan = Puppet::start("job", "--name orphan --paused");
    let held = stage.random.u64(25..60) << 30;
    stage.set_nvml(&format!(
        "0 memory {} 0 {held}\n0 compute {} {held}\n",
        held + (15 << 30),
        orphan.pid()
    ));
    stage.others.push(orphan);
    run_out(stage).by("orphan")
}
