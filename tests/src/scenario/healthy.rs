//! Jobs that look faulty and are not.

use super::layout::{Layout, spread};
use super::{Outcome, Scenario, Stage, Truth};
use crate::{python, torch_python};

pub static HEALTHY: [Scenario; 12] = [
    Scenario {
        name: "steady",
        play: steady,
    },
    Scenario {
        name: "busy_neighbour",
        play: busy_neighbour,
    },
    Scenario {
        name: "full_queue",
        play: full_queue,
    },
    Scenario {
        name: "long_steps",
        play: long_steps,
    },
    Scenario {
        name: "server",
        play: server,
    },
    Scenario {
        name: "warm_up",
        play: warm_up,
    },
    Scenario {
        name: "checkpoints",
        play: checkpoints,
    },
    Scenario {
        name: "evaluations",
        play: evaluations,
    },
    Scenario {
        name: "caching_allocator",
        play: caching_allocator,
    },
    Scenario {
        name: "torch_loader",
        play: torch_loader,
    },
    Scenario {
        name: "lockstep",
        play: |stage| ranks(stage, 1.0),
    },
    Scenario {
        name: "uneven_ranks",
        play: |stage| ranks(stage, 3.5),
    },
];

fn go_for(stage: &mut Stage, seconds: f64) -> Truth {
    stage.tell("go");
    stage.pass(seconds);
    Truth::HEALTHY
}

fn steady(stage: &mut Stage) -> Truth {
    let mut layout = Layout::any(&mut stage.random);
    layout.jitter = stage.random.u64(..60);
    stage.maybe_bystander();
    stage.start(&layout, "");
    stage.settle();
    go_for(stage, 3.0)
}

/// On the job's own CPU too, if its steps are long enough for that to cost nothing.
fn busy_neighbour(stage: &mut Stage) -> Truth {
    let mut layout = Layout::host_bound(&mut stage.random)
        .device_bound(&mut stage.random)
        .eager();
    layout.host_us = layout.device_us / 30;
    stage.start(&layout, "");
    stage.settle();
    stage.hog(
        "neighbour",
        stage.cpus[usize::from(layout.device_us < 25_000)],
        "",
    );
    go_for(stage, 3.0)
}

fn full_queue(stage: &mut Stage) -> Truth {
    let mut layout = Layout::host_bound(&mut stage.random)
        .device_bound(&mut stage.random)
        .eager();
    layout.waits = 0;
    stage.maybe_bystander();
    stage.start(&layout, "");
    go_for(stage, 6.0)
}

fn long_steps(stage: &mut Stage) -> Truth {
    let mut layout = Layout::any(&mut stage.random);
    let factor = spread(&mut stage.random, 0.3e6, 2.5e6) as u64 / layout.step_us();
    (layout.host_us, layout.device_us) = (layout.host_us * factor, layout.device_us * factor);
    stage.start(&layout, "");
    go_for(stage, 8.0)
}

fn server(stage: &mut Stage) -> Truth {
    let layout = Layout::any(&mut stage.random);
    stage.start(&layout, "");
    stage.settle();
    for _ in 0..2 {
        let millis = stage.random.u32(500..2500);
        stage.tell(format!("once poll-ms {millis}"));
        stage.pass(f64::from(millis) / 1e3 + 0.6);
    }
    Truth::HEALTHY
}

fn warm_up(stage: &mut Stage) -> Truth {
    let layout = Layout::any(&mut stage.random);
    let (steps, factor) = (stage.random.u8(3..15), stage.random.u8(3..8));
    stage.start(
        &layout,
        &format!("--warmup-steps {steps} --warmup-factor {factor}"),
    );
    stage.tell("once compile-ms 1500");
    stage.settle();
    go_for(stage, 1.5)
}

fn checkpoint(stage: &mut Stage) {
    let (pickling, writing) = (
        stage.random.u32(20_000..150_000),
        stage.random.u32(100_000..300_000),
    );
    stage.tell(format!(
        "once step burn {pickling}\nonce step disk {writing}"
    ));
}

fn checkpoints(stage: &mut Stage) -> Truth {
    let (layout, data) = (Layout::any(&mut stage.random), stage.data());
    stage.start(&layout, &format!("--data {}", data.display()));
    stage.settle();
    for _ in 0..4 {
        checkpoint(stage);
        stage.pass(1.5);
    }
    Truth::HEALTHY
}

/// Half a second of steps that take a third of the time, or twice the time.
fn evaluation(stage: &mut Stage, layout: &Layout, is_faster: bool) {
    let (host_us, kernel_us) = (layout.host_us, layout.kernel_us());
    let scaled = |us| if is_faster { us / 3 } else { us * 2 };
    stage.tell(format!(
        "host-us {}\nkernel-us {}",
        scaled(host_us),
        scaled(kernel_us)
    ));
    stage.pass(0.5);
    stage.tell(format!("host-us {host_us}\nkernel-us {kernel_us}"));
}

fn evaluations(stage: &mut Stage) -> Truth {
    let (layout, is_faster) = (Layout::any(&mut stage.random), stage.random.bool());
    stage.start(&layout, "");
    stage.settle();
    for _ in 0..3 {
        evaluation(stage, &layout, is_faster);
        stage.pass(1.5);
    }
    Truth::HEALTHY
}

/// It grows and levels off, or fails an allocation that it then makes room for.
fn caching_allocator(stage: &mut Stage) -> Truth {
    let part = stage.random.choice(["cache", "retry"]).unwrap();
    stage.start_python(
        &python("3.12").join("bin/python"),
        "trainer.py",
        &format!("{part} --seconds 30"),
    );
    go_for(stage, 6.0)
}

/// One of them has `factor` times the others' host work, which is still less than its device's.
fn ranks(stage: &mut Stage, factor: f64) -> Truth {
    stage.start_ranks(factor, "");
    stage.settle();
    stage.pass(7.0);
    Truth::HEALTHY
}

fn torch_loader(stage: &mut Stage) -> Truth {
    let ([cpu, other], host_us) = (stage.cpus, stage.random.u32(10_000..40_000));
    let workers = stage.random.u8(1..=3);
    let options =
        format!("--cpu {cpu} --host-us {host_us} --workers {workers} --loader-cpu {other}");
    stage.start_python(&torch_python(), "stepper.py", &options);
    stage.tell(format!("worker-us {}", host_us / 2));
    stage.settle();
    go_for(stage, 3.0)
}

/// One job with loaders and uneven steps, whose checkpoints, evaluations and neighbours come and go.
pub fn long_healthy_run(seed: u64, minutes: u32) -> Outcome {
    Stage::run(seed, |stage| {
        let mut layout = Layout::host_bound(&mut stage.random).device_bound(&mut stage.random);
        layout.jitter = 25;
        let (work, cpu, data) = (layout.step_us() / 5, stage.cpus[1], stage.data());
        stage.start(
            &layout,
            &format!(
                "--loaders 2 --loader-us {work} --loader-cpu {cpu} --data {}",
                data.display()
            ),
        );
        stage.settle();
        for _ in 0..minutes {
            stage.pass(19.5);
            evaluation(stage, &layout, true);
            stage.hog("neighbour", cpu, "--seconds 15");
            stage.pass(20.0);
            checkpoint(stage);
            stage.pass(20.0);
        }
        Truth::HEALTHY
    })
}
