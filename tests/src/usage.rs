//! What a process uses, by the kernel's own account.

use std::fs;
use std::time::Instant;

use crate::kernel::{describe, objects_of};

/// Its CPU time since a moment, threads that have ended included.
pub struct Cpu {
    pid: u32,
    start: (Instant, f64),
}

impl Cpu {
    pub fn since_now(pid: u32) -> Self {
        Self {
            pid,
            start: (Instant::now(), cpu_seconds(pid)),
        }
    }

    pub fn percent(&self) -> f64 {
        100.0 * (cpu_seconds(self.pid) - self.start.1) / self.start.0.elapsed().as_secs_f64()
    }
}

/// `/proc` has it only in ticks of 10 ms.
#[expect(
    unsafe_code,
    reason = "no safe crate reads another process's CPU clock"
)]
fn cpu_seconds(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: both pointers are to locals.
    let status = unsafe {
        libc::clock_getcpuclockid(pid as i32, &raw mut clock)
            | libc::clock_gettime(clock, &raw mut time)
    };
    assert_eq!(status, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// A field of `/proc/PID/status`, such as `VmRSS`.
pub fn mib(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

/// Its eBPF maps and rings.
pub fn kernel_mib(pid: u32) -> f64 {
    let maps = objects_of(pid).into_iter().filter(|it| it.0 == "map");
    let bytes = maps.map(|map| describe(map).unwrap()["bytes_memlock"].as_f64().unwrap());
    bytes.sum::<f64>() / f64::from(1 << 20)
}

pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}
