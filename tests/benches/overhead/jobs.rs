//! Host-bound jobs of fixed work, with and without the daemon in its default config.

use gpuwhy_tests::{Daemon, Puppet, cpus};
use serde_json::Value;

use crate::{Report, median};
use gpuwhy_tests::usage::{self, Cpu};

const PAIRS: usize = 9;
const SECONDS: f64 = 6.0;
const STEP: f64 = 0.01;

/// Rounds of the job's arithmetic in a second.
fn speed() -> f64 {
    let options = "--launches 1 --host-us 0 --kernel-us 0 --rounds 10000000 --steps 10";
    let seconds = || {
        Puppet::start("job", options).next_line()["seconds"]
            .as_f64()
            .unwrap()
    };
    1e8 / median([(); 3].map(|()| seconds()))
}

/// The job's time against what its arithmetic alone needed, which takes the CPU's drifting speed out.
fn stretch(done: &Value) -> f64 {
    number(done, "seconds") * 1e9 / number(done, "ideal_ns")
}

struct Traced {
    stretch: f64,
    /// Of the estimate, as a share of the true count.
    error: f64,
    cpu_percent: f64,
    resident_mib: f64,
    peak_mib: f64,
    kernel_mib: f64,
}

fn number(line: &Value, field: &str) -> f64 {
    line[field].as_f64().unwrap()
}

fn finish(job: &mut Puppet) -> Value {
    job.ask("go");
    job.next_line()
}

fn traced(options: &str) -> Traced {
    let daemon = Daemon::start_default();
    let (pid, mut job) = (daemon.pid(), Puppet::start("job", options));
    daemon.wait_for_probes(job.pid(), 1);
    let cpu = Cpu::since_now(pid);
    let done = finish(&mut job);
    let cpu_percent = cpu.percent();
    let (resident_mib, peak_mib) = (usage::mib(pid, "VmRSS"), usage::mib(pid, "VmHWM"));
    let kernel_mib = usage::kernel_mib(pid);
    let run = daemon.stop();
    Traced {
        stretch: stretch(&done),
        error: run.estimated_calls(job.pid(), "cuLaunchKernel") / number(&done, "launches") - 1.0,
        cpu_percent,
        resident_mib,
        peak_mib,
        kernel_mib,
    }
}

pub(crate) fn run(report: &mut Report) {
    let speed = speed();
    for rate in [1_000.0, 20_000.0, 100_000.0] {
        let options = format!(
            "--cpu {} --paused --host-us 0 --kernel-us 1 --launches {} --rounds {:.0} --steps {:.0}",
            cpus()[0],
            rate * STEP,
            speed / rate,
            SECONDS / STEP
        );
        let untraced = || stretch(&finish(&mut Puppet::start("job", &options)));
        let (mut plain, mut runs) = (vec![untraced()], Vec::new());
        for _ in 0..PAIRS {
            runs.push(traced(&options));
            plain.push(untraced());
        }
        let percent = |value: f64, baseline: f64| 100.0 * (value / baseline - 1.0);
        let pairs = runs.iter().zip(plain.windows(2));
        let slower = median(pairs.map(|(run, by)| percent(run.stretch, (by[0] + by[1]) / 2.0)));
        let noise = median(plain.windows(2).map(|by| percent(by[0], by[1]).abs()));
        let of = |figure: fn(&Traced) -> f64| runs.iter().map(figure);
        let beside = format!(
            "{:.4} of its ideal time against {:.4}; untraced runs differ by {noise:.2}%",
            median(of(|it| it.stretch)),
            median(plain)
        );
        let name = format!("{rate} launches a second");
        report.at_most(&format!("{name}: slower by"), slower, 1.0, "%", &beside);
        let errors = || of(|it| 100.0 * it.error);
        let worst = errors().map(f64::abs).fold(0.0, f64::max);
        let beside = format!(
            "median {:+.1}% against the job's own count",
            median(errors())
        );
        report.at_most(
            &format!("{name}: worst estimate off by"),
            worst,
            10.0,
            "%",
            &beside,
        );
        if rate == 100_000.0 {
            let cpu = median(of(|it| it.cpu_percent));
            report.at_most(
                "The daemon's CPU with that job",
                cpu,
                1.0,
                "%",
                "of one core",
            );
            let (resident, kernel) = (
                median(of(|it| it.resident_mib)),
                median(of(|it| it.kernel_mib)),
            );
            let beside =
                format!("{resident:.0} MiB resident, and {kernel:.0} MiB of maps and rings");
            report.at_most("Its memory", resident + kernel, 100.0, " MiB", &beside);
            let peak = median(of(|it| it.peak_mib));
            report.at_most(
                "Its peak resident memory",
                peak,
                100.0,
                " MiB",
                "while it starts",
            );
        }
    }
}
