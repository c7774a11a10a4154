//! The thread that feeds the GPU has more to do.

use super::SOONER;
use crate::python;
use crate::scenario::layout::{Layout, spread};
use crate::scenario::{Stage, Truth};

pub(super) fn slow_function(stage: &mut Stage) -> Truth {
    let mut layout = Layout::any(&mut stage.random);
    layout.launcher_thread &= layout.waits > 0;
    stage.maybe_bystander();
    stage.start(&layout, "");
    let extra = stage.extra_us(&layout);
    stage.settle_and_tell(format!("step burn {extra}"));
    Truth::slowdown("host_code")
        .by("trainer")
        .showing("tokenize_batch")
}

pub(super) fn garbage_collector(stage: &mut Stage) -> Truth {
    let (host_us, every) = (stage.random.u32(8_000..20_000), stage.random.u8(2..=5));
    let options = format!(
        "--cpu {} --host-us {host_us} --objects 2000000",
        stage.cpus[0]
    );
    let version = stage.random.choice(["3.10", "3.12", "3.13"]).unwrap();
    stage.maybe_bystander();
    stage.start_python(&python(version).join("bin/python"), "stepper.py", &options);
    stage.settle_and_tell(format!("gc-every {every}"));
    Truth::slowdown("host_code")
        .by("python")
        .showing("garbage collector")
}

pub(super) fn small_kernels(stage: &mut Stage) -> Truth {
    let mut layout = Layout::host_bound(&mut stage.random).eager();
    layout.launches = spread(&mut stage.random, 100.0, 1000.0) as u64;
    (layout.host_us, layout.device_us) = (40 * layout.launches, 5 * layout.launches);
    stage.keys = SOONER;
    stage.maybe_utilization(layout.device_us, layout.host_us);
    stage.maybe_bystander();
    stage.start(&layout, "");
    stage.plant();
    stage.tell("go");
    Truth::of(&["starved"], "host_code")
        .by("trainer")
        .showing("graphs")
}

pub(super) fn compiler_child(stage: &mut Stage) -> Truth {
    let layout = Layout::any(&mut stage.random);
    let name = stage
        .random
        .choice(["ptxas", "cicc", "jit-worker"])
        .unwrap();
    stage.maybe_bystander();
    stage.start(&layout, &format!("--compiler {name}"));
    let millis = stage.random.u32(1000..2200);
    stage.settle_and_tell(format!("once compile-ms {millis}"));
    Truth::slowdown("compilation").by(name)
}

pub(super) fn graph_recapture(stage: &mut Stage) -> Truth {
    let mut layout = Layout::any(&mut stage.random);
    layout.graph = true;
    stage.maybe_bystander();
    stage.start(&layout, "");
    let extra = stage.extra_us(&layout);
    stage.settle_and_tell(format!("recapture-us {extra}"));
    Truth::slowdown("compilation").showing("capturing graphs")
}

/// The larger is two to three times the smaller.
pub(super) fn two_faults(stage: &mut Stage) -> Truth {
    let layout = Layout::any(&mut stage.random).eager();
    let mut faults = [
        ("burn", "host_code"),
        ("sleep", "sleep"),
        ("socket", "network_wait"),
    ];
    stage.random.shuffle(&mut faults);
    let [(larger, cause), (smaller, other), _] = faults;
    stage.maybe_bystander();
    let port = faults[..2]
        .iter()
        .any(|it| it.0 == "socket")
        .then(Stage::slow_server);
    stage.start(&layout, &format!("--port {}", port.unwrap_or(0)));
    let (extra, ratio) = (stage.extra_us(&layout), spread(&mut stage.random, 2.0, 3.0));
    stage.settle_and_tell(format!(
        "step {larger} {extra}\nstep {smaller} {}",
        (extra as f64 / ratio) as u64
    ));
    Truth {
        other_cause: Some(other),
        ..Truth::slowdown(cause).by("trainer")
    }
}
