//! The harness of the end-to-end tests. It knows the daemon only as users do: by its commands and records.

#![expect(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "a harness fails by panicking"
)]

pub mod bus;
pub mod capture;
pub mod certificates;
mod cgroup;
mod daemon;
pub mod faults;
pub mod grpc_peer;
pub mod history;
pub mod http_peer;
pub mod kernel;
mod puppet;
pub mod ranks;
pub mod scenario;
pub mod scraper;
mod server;
mod site;
pub mod terminal;
pub mod usage;

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

pub use cgroup::Cgroup;
pub use daemon::{Daemon, Run, Setup, judging_config, records};
pub use puppet::Puppet;
pub use site::{Running, Site, free_port, hog_capture, lost};

/// How long anything may take before a test gives up. Far beyond what it should need.
const PATIENCE: Duration = Duration::from_secs(30);

fn from_env(name: &str) -> PathBuf {
    std::env::var_os(name)
        .unwrap_or_else(|| panic!("{name} is not set: run this through `make test`"))
        .into()
}

pub fn binary() -> PathBuf {
    from_env("GPUWHY_BIN")
}

pub fn gpuwhy() -> Command {
    Command::new(binary())
}

/// A file of the simulator.
pub fn sim(name: &str) -> PathBuf {
    from_env("GPUWHY_SIM").join(name)
}

/// One of NVIDIA's libraries, such as `595/libcuda.so.1`.
pub fn nvidia(name: &str) -> PathBuf {
    from_env("GPUWHY_NVIDIA").join(name)
}

/// The base library of UCX, which brings in its memory hooks.
pub fn libucs() -> PathBuf {
    from_env("GPUWHY_UCX").join("libucs.so.0")
}

/// The home of conda-forge's Python of this version.
pub fn python(version: &str) -> PathBuf {
    from_env("GPUWHY_PYTHONS").join(version)
}

/// A program of the tests' Python environment, such as `python`.
pub fn python_tool(name: &str) -> PathBuf {
    from_env("GPUWHY_PYTHON_TOOLS").join(name)
}

/// The Python that has a CPU build of PyTorch, with Lightning and Transformers.
pub fn torch_python() -> PathBuf {
    from_env("GPUWHY_TORCH").join("bin/python")
}

pub fn children(parent: u32) -> Vec<u32> {
    let is_child = |pid: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n"))
    };
    let names = std::fs::read_dir("/proc").unwrap();
    let pids = names.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(is_child).collect()
}

/// Held by every test, so that one's faults and load never reach another.
#[must_use]
pub fn alone() -> File {
    assert!(
        rustix::process::geteuid().is_root(),
        "these tests load eBPF programs, and need root: run `make test`"
    );
    let lock = File::open(binary()).unwrap();
    lock.lock().unwrap();
    lock
}

/// Two CPUs that the tests may use.
pub fn cpus() -> [usize; 2] {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    [(); 2].map(|()| cpus.next().expect("these tests need two CPUs"))
}

pub fn sleep_ms(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// `None` if it has not come about within the harness's patience.
pub fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = check() {
            return Some(value);
        }
        sleep_ms(50);
    }
    None
}
