//! The daemon by itself: at rest, starting and stopping.

use std::time::Instant;

use gpuwhy_tests::{Daemon, Puppet, nvidia, sleep_ms};

use crate::{Report, median};
use gpuwhy_tests::usage::Cpu;

pub(crate) fn idle(report: &mut Report) {
    let daemon = Daemon::start_default();
    sleep_ms(1000);
    let cpu = Cpu::since_now(daemon.pid());
    sleep_ms(20_000);
    let name = "The daemon's CPU without CUDA jobs";
    report.at_most(name, cpu.percent(), 0.2, "%", "of one core");
}

pub(crate) fn lifecycle(report: &mut Report) {
    let libraries = ["595/libcuda.so.1", "13/libcudart.so.13"].map(nvidia);
    let _jobs = [(); 8].map(|()| Puppet::caller_of(&[&libraries[0], &libraries[1]]));
    let runs = [(); 5].map(|()| {
        let start = Instant::now();
        let daemon = Daemon::start_default();
        let (ready, stop) = (start.elapsed(), Instant::now());
        daemon.stop();
        [ready, stop.elapsed()].map(|it| it.as_secs_f64())
    });
    for (index, name) in ["Start to ready", "SIGTERM to exit"]
        .into_iter()
        .enumerate()
    {
        let times = || runs.iter().map(|run| run[index]);
        let beside = format!(
            "the worst of 5, median {:.2} s; 8 processes with NVIDIA's libraries",
            median(times())
        );
        report.at_most(name, times().fold(0.0, f64::max), 2.0, " s", &beside);
    }
}
