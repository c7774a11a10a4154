//! What one analyser costs on one core, with generated `job_health` records that come through Kafka in real time.

#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::process::ExitCode;
use std::time::{Duration, Instant};

use gpuwhy_tests::bus::{Bus, Health};
use gpuwhy_tests::usage::{Cpu, mib};
use gpuwhy_tests::{cpus, sleep_ms};
use rustix::thread::{CpuSet, sched_setaffinity};

const SECONDS: u64 = 30;
const LATE_FROM: u64 = 20;

fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).unwrap();
}

/// Gives its share of a core in percent, if it kept up, named every straggler and stayed under 500 MiB.
fn measure(jobs: u32, ranks: u32, [own, analysers]: [usize; 2]) -> Option<f64> {
    pin(own);
    let bus = Bus::new(32);
    let site = bus.analyser("", "['ranks', 'self']");
    pin(analysers);
    let daemon = site.run();
    pin(own);
    daemon.wait_for_log("reads partitions");
    let (start, cpu) = (Instant::now(), Cpu::since_now(daemon.pid()));
    for second in 1..=SECONDS {
        for job in (0..jobs).map(|it| it.to_string()) {
            for rank in 0..ranks {
                let is_held_up = second >= LATE_FROM;
                let health = Health {
                    job: &job,
                    rank,
                    ranks,
                    second,
                    is_held_up,
                    is_late: is_held_up && rank == 5,
                };
                bus.send(&format!("slurm:{job}"), health.json().as_bytes());
            }
        }
        bus.flush();
        std::thread::sleep(Duration::from_secs(second).saturating_sub(start.elapsed()));
    }
    let (percent, pace) = (
        cpu.percent(),
        SECONDS as f64 / start.elapsed().as_secs_f64(),
    );
    sleep_ms(1500);
    let (sent, peak) = (site.sent(), mib(daemon.pid(), "VmHWM"));
    let named = sent.iter().filter(|it| it["process"]["rank"] == 5).count();
    let components = &sent.iter().rfind(|it| it["kind"] == "internal").unwrap()["components"];
    let transform = components
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "transforms.ranks")
        .unwrap();
    // It also takes in the news of its partitions.
    let judged = transform["events_in"].as_u64().unwrap()
        - transform["events_dropped"].as_u64().unwrap()
        - 1;
    let (all, micros) = (
        u64::from(jobs * ranks) * SECONDS,
        1e4 * percent / f64::from(jobs * ranks) / pace,
    );
    println!(
        "{jobs:>5} {ranks:>6} {percent:>7.1}% {micros:>9.1} {peak:>8.0} {judged:>8}/{all} {named:>5}/{jobs}"
    );
    (pace > 0.98 && judged == all && named == jobs as usize && peak < 500.0).then_some(percent)
}

fn main() -> ExitCode {
    let cpus = cpus();
    println!(" jobs  ranks  of a core  µs each  peak MiB  records  stragglers");
    let mut is_met = true;
    for [tenth, whole] in [[(25, 64), (250, 64)], [(1, 1600), (1, 16_000)]] {
        let [tenth, whole] = [tenth, whole].map(|(jobs, ranks)| measure(jobs, ranks, cpus));
        let ratio = whole.zip(tenth).map(|(whole, tenth)| whole / tenth);
        let is_linear = ratio.is_some_and(|it| it <= 12.0);
        println!(
            "ten times the ranks cost {:.1} times the CPU: {}",
            ratio.unwrap_or(f64::NAN),
            if is_linear { "ok" } else { "MISSED" }
        );
        is_met &= is_linear;
    }
    ExitCode::from(u8::from(!is_met))
}
