//! Cgroups of the tests' own, to plant limits in or to stand for a manager's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::eventually;

/// Removed when dropped, which must come after its processes have ended.
pub struct Cgroup {
    folder: PathBuf,
    is_v2: bool,
    /// How many levels lie between the test's own cgroup and this one.
    depth: usize,
}

impl Cgroup {
    fn new(controller: &str) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let (root, number) = (
            Path::new("/sys/fs/cgroup"),
            MADE.fetch_add(1, Ordering::Relaxed),
        );
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap();
        let v1 = membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers
                .split(',')
                .any(|it| it == controller)
                .then(|| root.join(controller).join(&path[1..]))
        });
        // Version 2 gives no controller to the children of a cgroup that has processes.
        let folder = v1
            .as_deref()
            .unwrap_or(root)
            .join(format!("gpuwhy-test-{}-{number}", std::process::id()));
        fs::create_dir(&folder).unwrap();
        Self {
            folder,
            is_v2: v1.is_none(),
            depth: 0,
        }
    }

    /// Without limits, and with a path that ends in `path`.
    pub fn named(path: &str) -> Self {
        let mut cgroup = Self::new("cpu");
        cgroup.folder.push(path);
        cgroup.depth = path.split('/').count();
        fs::create_dir_all(&cgroup.folder).unwrap();
        cgroup
    }

    /// A command that is in it from its start.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"echo $$ >"$0" && exec "$@""#])
            .arg(self.folder.join("cgroup.procs"))
            .arg(program);
        command
    }

    fn set(&self, file: &str, value: impl ToString) {
        fs::write(self.folder.join(file), value.to_string())
            .unwrap_or_else(|error| panic!("{file}: {error}"));
    }

    /// Allows this many microseconds of CPU in every 100 ms.
    pub fn with_cpu_quota(micros: u64) -> Self {
        let cgroup = Self::new("cpu");
        cgroup.set(
            if cgroup.is_v2 {
                "cpu.max"
            } else {
                "cpu.cfs_quota_us"
            },
            micros,
        );
        cgroup
    }

    pub fn with_memory_limit(bytes: u64) -> Self {
        let cgroup = Self::new("memory");
        cgroup.limit_memory(bytes);
        cgroup
    }

    /// It can only be lowered.
    pub fn limit_memory(&self, bytes: u64) {
        let (limit, swap, none) = if self.is_v2 {
            ("memory.max", "memory.swap.max", 0)
        } else {
            (
                "memory.limit_in_bytes",
                "memory.memsw.limit_in_bytes",
                bytes,
            )
        };
        self.set(limit, bytes);
        if self.folder.join(swap).exists() {
            self.set(swap, none);
        }
    }

    pub fn add(&self, pid: u32) {
        self.set("cgroup.procs", pid);
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for folder in self.folder.ancestors().take(self.depth + 1) {
            eventually(|| fs::remove_dir(folder).ok());
        }
    }
}
