//! Runs the default pipeline and an exporter while jobs come and go, and says whether anything grows.

#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use gpuwhy_tests::http_peer::ReservedPort;
use gpuwhy_tests::kernel::table_sizes;
use gpuwhy_tests::scraper::get;
use gpuwhy_tests::usage::{descriptors, mib};
use gpuwhy_tests::{Puppet, Site, alone, sleep_ms};

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..))]
    minutes: u64,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each is flat if its median in the last third is at most a twentieth, and this much, above that in
/// the second. In the first third, series and caches are still filling.
const FIGURES: [(&str, f64); 4] = [
    ("MiB", 0.0),
    ("descriptors", 4.0),
    ("threads", 2.0),
    ("map entries", 8.0),
];

const SHAPES: [&str; 4] = [
    "--api runtime",
    "--loader-us 500 --loaders 2",
    "--graph",
    "--launches 200 --kernel-us 1",
];

fn figures(pid: u32) -> [f64; 4] {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .count();
    let entries: usize = table_sizes(pid).values().sum();
    [
        mib(pid, "VmRSS"),
        descriptors(pid) as f64,
        threads as f64,
        entries as f64,
    ]
}

/// It allocates, and every third one is killed with its memory.
fn short_job(number: usize) {
    let shape = SHAPES[number % SHAPES.len()];
    let options = format!("--name job{number} --blocking-sync --host-us 200 {shape}");
    let mut job = Puppet::start("job", &options);
    job.ask("sleep-us 20000");
    if shape != "--graph" {
        job.ask("churn-every 20");
    }
    sleep_ms(500);
    if !number.is_multiple_of(3) {
        job.ask("quit");
        job.wait();
    }
}

fn median(samples: &[[f64; 4]], index: usize) -> f64 {
    let mut values: Vec<_> = samples.iter().map(|it| it[index]).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> ExitCode {
    let (options, _alone, port) = (Options::parse(), alone(), ReservedPort::any());
    let config = format!(
        "{}[sources.self]\ntype = 'internal'\n[sinks.metrics]\ntype = 'prometheus'\n\
         inputs = ['why', 'memory', 'stacks', 'host', 'gpu', 'self']\nlisten = '127.0.0.1:{}'\n",
        include_str!("../../config/default.toml"),
        port.number()
    );
    let mut site = Site::new(&config, "['self']");
    site.simulate_nvml("0 uuid GPU-a\n0 memory 100 0 10\n");
    let daemon = site.run_for(&format!("{}m", options.minutes + 5));
    daemon.wait_for_log("is running");
    let mut steady = Puppet::start("job", "--name steady --blocking-sync --host-us 200");
    steady.ask("sleep-us 20000");

    let (start, mut jobs, mut samples) = (Instant::now(), 0, Vec::new());
    println!("minute jobs {}", FIGURES.map(|(name, _)| name).join(", "));
    for number in 1..=options.minutes * 6 {
        while start.elapsed() < Duration::from_secs(10 * number) {
            short_job(jobs);
            jobs += 1;
        }
        get(port.number(), "/metrics").unwrap();
        samples.push(figures(daemon.pid()));
        if number.is_multiple_of(6) {
            daemon.reload();
            println!("{} {jobs} {:.1?}", number / 6, samples.last().unwrap());
        }
    }
    println!("peak: {:.1} MiB", mib(daemon.pid(), "VmHWM"));
    let log = daemon.stop();
    log.lines()
        .filter(|it| it.contains(" lost "))
        .for_each(|it| println!("{it}"));

    let (third, mut is_flat) = (samples.len() / 3, true);
    for (index, (name, slack)) in FIGURES.into_iter().enumerate() {
        let [middle, last] = [1, 2].map(|part| median(&samples[part * third..][..third], index));
        let has_grown = last > 1.05 * middle + slack;
        println!(
            "{name}: {middle:.1}, then {last:.1}: {}",
            if has_grown { "GROWS" } else { "flat" }
        );
        is_flat &= !has_grown;
    }
    ExitCode::from(u8::from(!is_flat))
}
