//! Many threads, and many short processes.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::time::{Duration, Instant};

use gpuwhy_tests::kernel::table_sizes;
use gpuwhy_tests::{Daemon, Puppet, sleep_ms};

use crate::Report;
use gpuwhy_tests::usage::{self, Cpu};

/// Each has 50 threads, and makes about 500 calls a second.
fn with_jobs(daemon: &Daemon, count: usize) -> f64 {
    let options = "--idle-threads 48 --launches 10 --host-us 0 --kernel-us 2000 --blocking-sync";
    let jobs: Vec<_> = (0..count).map(|_| Puppet::start("job", options)).collect();
    for job in &jobs {
        daemon.wait_for_probes(job.pid(), 1);
    }
    sleep_ms(3000);
    let cpu = Cpu::since_now(daemon.pid());
    sleep_ms(10_000);
    cpu.percent()
}

/// Each loads the driver, and calls it for 50 ms. Gives the rate that was reached too.
fn with_churn(daemon: &Daemon, each_second: u32) -> (f64, f64) {
    let options = "--launches 5 --host-us 0 --kernel-us 2000 --blocking-sync";
    let (start, cpu) = (Instant::now(), Cpu::since_now(daemon.pid()));
    let mut alive = VecDeque::new();
    for count in 1..=10 * each_second {
        alive.push_back((Instant::now(), Puppet::start("job", options)));
        let due = start + Duration::from_secs(count.into()) / each_second;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        alive.retain(|(born, _)| born.elapsed() < Duration::from_millis(50));
    }
    let rate = f64::from(10 * each_second) / start.elapsed().as_secs_f64();
    (cpu.percent(), rate)
}

/// The entries of each kernel table, and the descriptors by what they point to, once the jobs are gone.
fn held(daemon: &Daemon) -> BTreeMap<String, usize> {
    sleep_ms(5000);
    let mut counts = table_sizes(daemon.pid());
    // It is emptied at every tick.
    counts.remove("PEERS");
    for entry in fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap() {
        if let Ok(target) = fs::read_link(entry.unwrap().path()) {
            *counts.entry(target.display().to_string()).or_default() += 1;
        }
    }
    counts
}

pub(crate) fn run(report: &mut Report) {
    let daemon = Daemon::start_default();
    // This process wakes the jobs, and so is watched from the first one on.
    with_churn(&daemon, 1);
    let before = held(&daemon);

    let [few, many] = [8, 80].map(|count| with_jobs(&daemon, count));
    let beside = format!("{many:.1}% of a core against {few:.1}%");
    let name = "80 processes of 50 threads, to 8";
    report.at_most(name, many / few, 10.0, "", &beside);

    let [(few, slow), (many, fast)] = [20, 200].map(|rate| with_churn(&daemon, rate));
    let beside =
        format!("{many:.1}% of a core at {fast:.0} a second, against {few:.1}% at {slow:.0}");
    let name = "200 short processes a second, to 20";
    report.at_most(name, many / few * 10.0 * slow / fast, 10.0, "", &beside);

    let ended = Instant::now();
    let grown = || {
        let mut grown = held(&daemon);
        grown.retain(|what, count| {
            *count = count.saturating_sub(before.get(what).copied().unwrap_or(0));
            *count > 0
        });
        grown
    };
    // A thread that a job waited for is followed for 10 s more, with its files and the sampling timer.
    let at_first = grown();
    let mut at_last = at_first.clone();
    while !at_last.is_empty() && ended.elapsed() < Duration::from_secs(15) {
        at_last = grown();
    }
    let left: usize = at_last.values().sum();
    let (after, resident) = (ended.elapsed().as_secs(), usage::mib(daemon.pid(), "VmRSS"));
    let beside =
        format!("{at_last:?} after {after} s; {at_first:?} after 5 s; {resident:.0} MiB resident");
    let name = "Table entries and descriptors left afterwards";
    report.at_most(name, left as f64, 0.0, "", &beside);
}
