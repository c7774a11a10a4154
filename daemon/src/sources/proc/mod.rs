//! Source `proc`: `host` records from `/proc` and the cgroup file systems. It needs no privileges.

mod cgroup;
mod fields;
mod system;

use std::path::PathBuf;

use gpuwhy_model::{Body, Host, Mono, Pid};

use self::system::CpuTimes;
use crate::tracer::CudaPids;

pub(super) fn sampler(cuda_pids: CudaPids) -> impl FnMut(Mono) -> Body {
    let mut sampler = Sampler::new("/".into());
    move |now| {
        let pids: Vec<_> = cuda_pids.lock().iter().copied().collect();
        Body::Host(sampler.sample(now, &pids).into())
    }
}

struct Sampler {
    root: PathBuf,
    previous: Option<(Mono, Option<CpuTimes>)>,
}

impl Sampler {
    fn new(root: PathBuf) -> Self {
        Self {
            root,
            previous: None,
        }
    }

    /// The first sample has no `cpu`, which takes two.
    fn sample(&mut self, now: Mono, cuda_pids: &[Pid]) -> Host {
        let proc = self.root.join("proc");
        let times = CpuTimes::read(&proc);
        let (then, earlier) = self.previous.replace((now, times)).unwrap_or((now, None));
        let (memory, swap) = system::memory(&proc);
        Host {
            interval: now - then,
            cpu: times
                .zip(earlier)
                .and_then(|(times, earlier)| times.since(&earlier)),
            load: system::load(&proc),
            memory,
            swap,
            paging: system::paging(&proc),
            pressure: fields::pressure(|resource| proc.join("pressure").join(resource)),
            tcp: system::tcp(&proc),
            cgroups: cgroup::read(&self.root, cuda_pids),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;

    use super::*;

    fn write(root: &Path, files: &[(&str, &str)]) {
        for (path, text) in files {
            let path = root.join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
    }

    fn sample(files: &[(&str, &str)]) -> serde_json::Value {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), files);
        serde_json::to_value(Sampler::new(root.path().into()).sample(Mono(0), &[Pid(7)])).unwrap()
    }

    #[test]
    fn absent_and_garbled_files_leave_their_figures_out() {
        assert_eq!(sample(&[]), json!({"interval_ns": 0}));
        let garbled = [
            "proc/stat",
            "proc/meminfo",
            "proc/loadavg",
            "proc/pressure/cpu",
            "proc/7/cgroup",
        ]
        .map(|path| (path, "cpu x\n:"));
        assert_eq!(sample(&garbled), json!({"interval_ns": 0}));
    }

    #[test]
    fn cpu_shares_are_those_between_two_samples() {
        let root = tempfile::tempdir().unwrap();
        let mut sampler = Sampler::new(root.path().into());
        write(
            root.path(),
            &[(
                "proc/stat",
                "cpu  900 0 0 100 0 0 0 0 0 0\ncpu0 0\ncpu1 0\n",
            )],
        );
        assert_eq!(sampler.sample(Mono(0), &[]).cpu, None);
        write(
            root.path(),
            &[(
                "proc/stat",
                "cpu  950 0 25 200 25 0 0 0 40 0\ncpu0 0\ncpu1 0\n",
            )],
        );
        let cpu = sampler.sample(Mono(1), &[]).cpu.unwrap();
        assert_eq!(
            (cpu.count, cpu.user, cpu.system, cpu.iowait, cpu.utilization),
            (2, 0.25, 0.125, 0.125, 0.375)
        );
    }

    #[test]
    fn memory_swap_paging_and_pressure_are_read_in_plain_units() {
        let host = sample(&[
            ("proc/loadavg", "1.50 0.25 0.00 2/99 1234\n"),
            (
                "proc/meminfo",
                "MemTotal: 8 kB\nMemFree: 1 kB\nMemAvailable: 4 kB\nCached: 2 kB\nSwapTotal: 6 kB\nSwapFree: 5 kB\n",
            ),
            (
                "proc/vmstat",
                "pgalloc_dma 1\npgalloc_normal 2\npgfault 9\nallocstall_normal 4\n",
            ),
            (
                "proc/pressure/cpu",
                "some avg10=12.50 avg60=0.00 avg300=0.00 total=3\n",
            ),
        ]);
        assert_eq!(host["load"]["avg1"], 1.5);
        assert_eq!(host["memory"]["available_bytes"], 4096);
        assert_eq!(
            host["swap"],
            json!({"total_bytes": 6144, "used_bytes": 1024})
        );
        assert_eq!(
            host["paging"],
            json!({"page_faults": 9, "pages_allocated": 3, "reclaim_stalls": 4})
        );
        assert_eq!(
            host["pressure"],
            json!({"cpu": {"some_avg10": 0.125, "some_ns": 3000}})
        );
    }

    #[test]
    fn cgroup_v1_and_v2_give_the_same_figures() {
        let expected = json!([{
            "path": "/job 1", "pids": [7], "cpu_ns": 5000, "cpu_limit": 0.5, "periods": 10, "throttled_periods": 4,
            "throttled_ns": 2000, "memory_bytes": 4096, "oom_kills": 1,
        }]);
        let v2 = sample(&[
            (
                "proc/self/mountinfo",
                "30 1 0:26 / /cg\\0402 rw shared:4 - cgroup2 cgroup2 rw\n",
            ),
            ("proc/7/cgroup", "0::/job 1\n"),
            (
                "cg 2/job 1/cpu.stat",
                "usage_usec 5\nnr_periods 10\nnr_throttled 4\nthrottled_usec 2\n",
            ),
            ("cg 2/job 1/cpu.max", "50000 100000\n"),
            ("cg 2/job 1/memory.current", "4096\n"),
            ("cg 2/job 1/memory.max", "max\n"),
            ("cg 2/job 1/memory.events", "oom 3\noom_kill 1\n"),
        ]);
        assert_eq!(v2["cgroups"], expected);
        let v1 = sample(&[
            (
                "proc/self/mountinfo",
                "1 1 0:1 / /u rw - cgroup2 x rw\n2 1 0:2 / /c rw - cgroup x rw,cpu,cpuacct\n3 1 0:3 / /m rw - cgroup x rw,memory\n",
            ),
            (
                "proc/7/cgroup",
                "3:memory:/job 1\n2:cpu,cpuacct:/job 1\n0::/\n",
            ),
            ("c/job 1/cpuacct.usage", "5000\n"),
            (
                "c/job 1/cpu.stat",
                "nr_periods 10\nnr_throttled 4\nthrottled_time 2000\n",
            ),
            ("c/job 1/cpu.cfs_quota_us", "50000\n"),
            ("c/job 1/cpu.cfs_period_us", "100000\n"),
            ("m/job 1/memory.usage_in_bytes", "4096\n"),
            ("m/job 1/memory.limit_in_bytes", "9223372036854771712\n"),
            (
                "m/job 1/memory.oom_control",
                "oom_kill_disable 0\noom_kill 1\n",
            ),
        ]);
        assert_eq!(v1["cgroups"], expected);
    }
}
