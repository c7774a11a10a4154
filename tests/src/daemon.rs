//! Runs `gpuwhy run`, and reads what it writes.

use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{PATIENCE, children, eventually, gpuwhy, sim};

/// Lines to add to the tables of a config that writes every record to a file and chains to the console.
#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    pub cuda: &'a str,
    pub scheduler: &'a str,
    /// More tables.
    pub more: &'a str,
}

impl Setup<'_> {
    pub const EXACT: Self = Self {
        cuda: r#"overhead_budget = "off""#,
        scheduler: "",
        more: "",
    };

    pub fn config(self, records: &Path) -> String {
        let Self {
            cuda,
            scheduler,
            more,
        } = self;
        format!(
            r#"
            [sources.cuda]
            type = "cuda"
            {cuda}
            [sources.sched]
            type = "scheduler"
            {scheduler}
            [sources.host]
            type = "proc"
            [transforms.why]
            type = "correlate"
            inputs = ["cuda", "sched", "host"]
            [sinks.all]
            type = "file"
            inputs = ["why", "cuda", "sched", "host"]
            path = {records:?}
            [sinks.console]
            type = "console"
            inputs = ["why"]
            kinds = ["chain"]
            {more}
            "#
        )
    }
}

/// The config of [`Daemon::start_judging`].
pub fn judging_config(keys: &str, records: &Path) -> String {
    const WHY: &str = "type = \"correlate\"";
    let config = include_str!("../../config/default.toml").replace(WHY, &format!("{WHY}\n{keys}"));
    format!(
        "{config}\n[sinks.chains]\ntype = 'file'\ninputs = ['why', 'memory', 'ranks']\nkinds = ['chain']\npath = {records:?}"
    )
}

fn with_nvml(state: &Path) -> Command {
    let mut command = gpuwhy();
    command
        .env("LD_LIBRARY_PATH", sim("nvml"))
        .env("SIM_NVML_STATE", state);
    command
}

/// Killed if it is dropped without being stopped.
pub struct Daemon {
    child: Child,
    folder: Option<TempDir>,
}

/// What a stopped daemon left.
pub struct Run {
    pub records: Vec<Value>,
    pub console: String,
    pub log: String,
    folder: TempDir,
}

/// The whole lines of a JSON Lines file.
pub fn records(path: &Path) -> Vec<Value> {
    let bytes = fs::read(path).unwrap();
    let lines = bytes
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| line.ends_with(b"\n"));
    lines
        .map(|line| serde_json::from_slice(line).unwrap())
        .collect()
}

impl Daemon {
    /// Returns once the daemon has said that it is tracing.
    pub fn start(setup: Setup<'_>) -> Self {
        Self::run(|records| setup.config(records), &["--record", "capture"])
    }

    /// The same with a `symbolize` transform that has these keys, between the tracer and all that reads it.
    pub fn start_with_stacks(setup: Setup<'_>, keys: &str) -> Self {
        let config = |records: &Path| {
            const TRACER: &str = r#""cuda", "sched""#;
            let config = setup.config(records).replace(TRACER, r#""stacks""#);
            format!(
                "{config}\n[transforms.stacks]\ntype = 'symbolize'\ninputs = [{TRACER}]\n{keys}"
            )
        };
        Self::run(config, &["--record", "capture"])
    }

    /// The same with an `nvml` source, whose simulated library reads `state`.
    pub fn start_with_nvml(setup: Setup<'_>, state: &Path) -> Self {
        let config = |records: &Path| {
            let config = setup
                .config(records)
                .replace(r#""host"]"#, r#""host", "gpu"]"#);
            format!("{config}\n[sources.gpu]\ntype = 'nvml'")
        };
        Self::run_as(with_nvml(state), config, &["--duration", "5m"])
    }

    /// With the config that it has without one, and a file for `cuda_calls` records and chains.
    pub fn start_default() -> Self {
        let config = |records: &Path| {
            format!(
                "{}\n[sinks.calls]\ntype = 'file'\ninputs = ['cuda', 'why']\nkinds = ['cuda_calls', 'chain']\npath = {records:?}",
                include_str!("../../config/default.toml")
            )
        };
        Self::run(config, &[])
    }

    /// With the config that it has without one, these keys in `correlate`, and a file for chains. The
    /// simulated NVML reads `nvml_state`.
    pub fn start_judging(keys: &str, nvml_state: Option<&Path>) -> Self {
        let command = nvml_state.map_or_else(gpuwhy, with_nvml);
        let flags = ["--duration", "2h", "--record", "capture"];
        Self::run_as(command, |records| judging_config(keys, records), &flags)
    }

    fn run(config: impl FnOnce(&Path) -> String, flags: &[&str]) -> Self {
        Self::run_as(gpuwhy(), config, &[&["--duration", "5m"], flags].concat())
    }

    fn run_as(mut command: Command, config: impl FnOnce(&Path) -> String, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let config = format!(
            "top_socket = 'top.sock'\n{}",
            config(&path("records.jsonl"))
        );
        fs::write(path("config.toml"), config).unwrap();
        let socket = UnixDatagram::bind(path("notify")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let child = command
            .args(["run", "--config", "config.toml"])
            .args(flags)
            .current_dir(&folder)
            .env("NOTIFY_SOCKET", path("notify"))
            .stdout(File::create(path("console")).unwrap())
            .stderr(File::create(path("log")).unwrap())
            .spawn()
            .unwrap();
        let daemon = Self {
            child,
            folder: Some(folder),
        };
        let mut message = [0; 64];
        let length = socket
            .recv(&mut message)
            .unwrap_or_else(|_| panic!("the daemon did not start:\n{}", daemon.log()));
        assert_eq!(message[..length].trim_ascii(), b"READY=1");
        daemon
    }

    /// Relative paths in its config start here too.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.as_ref().unwrap().path().join(name)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn wait_for_log(&self, text: &str) {
        eventually(|| self.log().contains(text).then_some(()))
            .unwrap_or_else(|| panic!("no `{text}` in:\n{}", self.log()));
    }

    /// Waits until this many libraries of the process are probed.
    pub fn wait_for_probes(&self, pid: u32, libraries: usize) {
        let attached = || self.log().matches(&format!("({pid}), attached")).count() >= libraries;
        eventually(|| attached().then_some(()))
            .unwrap_or_else(|| panic!("{pid} was not probed:\n{}", self.log()));
    }

    pub fn children(&self) -> Vec<u32> {
        children(self.pid())
    }

    pub fn records(&self) -> Vec<Value> {
        records(&self.path("records.jsonl"))
    }

    /// The first record so far of this kind about the process that passes the test.
    pub fn find(&self, kind: &str, pid: u32, test: impl Fn(&Value) -> bool) -> Option<Value> {
        let records = self.records();
        let mut selected = select(&records, kind, pid).into_iter();
        selected.find(|it| test(it)).cloned()
    }

    pub fn wait_for(&self, kind: &str, pid: u32, test: impl Fn(&Value) -> bool) -> Value {
        eventually(|| self.find(kind, pid, &test)).unwrap_or_else(|| {
            panic!(
                "no such `{kind}` record\n{}\n{}",
                fs::read_to_string(self.path("console")).unwrap(),
                self.log()
            )
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stop(mut self) -> Run {
        // The kernel takes about 100 ms to remove each single probe, one after another.
        let rounds = if self.log().contains("single probes") {
            4
        } else {
            1
        };
        self.signal(Signal::TERM);
        let status = (0..rounds).find_map(|_| eventually(|| self.child.try_wait().unwrap()));
        assert!(
            status.is_some_and(|status| status.success()),
            "the daemon ended with {status:?}:\n{}",
            self.log()
        );
        Run {
            records: self.records(),
            console: fs::read_to_string(self.path("console")).unwrap(),
            log: self.log(),
            folder: self.folder.take().unwrap(),
        }
    }
}

/// A failed test's files are kept: its capture replays the failure.
fn keep_on_failure(folder: &mut TempDir) {
    if std::thread::panicking() {
        folder.disable_cleanup(true);
        eprintln!("the daemon's files are in {}", folder.path().display());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.folder.iter_mut().for_each(keep_on_failure);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        keep_on_failure(&mut self.folder);
    }
}

fn select<'a>(records: &'a [Value], kind: &str, pid: u32) -> Vec<&'a Value> {
    records
        .iter()
        .filter(|record| record["kind"] == kind && record["process"]["pid"] == pid)
        .collect()
}

impl Run {
    pub fn of(&self, kind: &str, pid: u32) -> Vec<&Value> {
        select(&self.records, kind, pid)
    }

    /// The calls and errors of one function, summed over its `cuda_calls` records.
    pub fn calls(&self, pid: u32, function: &str) -> (u64, u64) {
        let records = self.of("cuda_calls", pid);
        let sum = |field| {
            records
                .iter()
                .filter(|it| it["function"] == function)
                .map(|it| it[field].as_u64().unwrap())
                .sum()
        };
        (sum("calls"), sum("errors"))
    }

    /// The same calls, with those that `coverage` says went unseen.
    pub fn estimated_calls(&self, pid: u32, function: &str) -> f64 {
        let number = |record: &Value, field| record[field].as_f64().unwrap();
        let records = self.of("cuda_calls", pid).into_iter();
        records
            .filter(|it| it["function"] == function)
            .map(|it| number(it, "calls") / number(it, "coverage"))
            .sum()
    }

    /// Leaves its config, capture, records and log in place, and says where.
    pub fn keep(&mut self) -> &Path {
        self.folder.disable_cleanup(true);
        self.folder.path()
    }

    pub fn capture(&self) -> PathBuf {
        self.folder.path().join("capture")
    }
}
