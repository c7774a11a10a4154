//! A folder with a config, in which the daemon runs or replays without privileges.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{eventually, gpuwhy, records, sim};

/// A port on loopback that nothing listens on just now.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// A recorded run with every kind of source record, and an incident that opens and closes.
pub fn hog_capture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("captures/v1-cpu-hog.capture")
}

/// The sum of the log's counts of what a component, such as `sinks.out`, lost.
pub fn lost(log: &str, component: &str) -> u64 {
    let counts = log.lines().filter_map(|line| {
        line.split_once(&format!("{component} lost "))?
            .1
            .split(' ')
            .next()
    });
    counts.map(|count| count.parse::<u64>().unwrap()).sum()
}

pub struct Site {
    folder: TempDir,
    /// Set for every command.
    pub environment: Vec<(String, String)>,
    /// The name that its commands see as the host's. It takes root.
    pub hostname: Option<String>,
}

impl Site {
    /// For a replay: the sources `cuda`, `sched` and `host`, and the transform `why`.
    pub const REPLAYED: &str = "[sources.cuda]\ntype = 'cuda'\n[sources.sched]\ntype = 'scheduler'\n[sources.host]\ntype = 'proc'\n\
        [transforms.why]\ntype = 'correlate'\ninputs = ['cuda', 'sched', 'host']\n";
    pub const REPLAYED_INPUTS: &str = "['why', 'cuda', 'sched', 'host']";
    /// For a run: the source `host`, with ten records a second.
    pub const LIVE: &str = "[sources.host]\ntype = 'proc'\ninterval = '100ms'\n";
    pub const LIVE_INPUTS: &str = "['host']";

    /// `tables` is the config. It gains `data_dir`, `top_socket`, and a file sink with these `inputs` for [`Self::sent`].
    pub fn new(tables: &str, inputs: &str) -> Self {
        let site = Self {
            folder: tempfile::tempdir().unwrap(),
            environment: Vec::new(),
            hostname: None,
        };
        site.configure(tables, inputs);
        site
    }

    /// A site that replays into `[sinks.out]`, which has these keys besides `inputs`.
    pub fn replaying(sink: &str) -> Self {
        Self::new(
            &format!(
                "{}[sinks.out]\ninputs = {}\n{sink}",
                Self::REPLAYED,
                Self::REPLAYED_INPUTS
            ),
            Self::REPLAYED_INPUTS,
        )
    }

    /// The same for a run.
    pub fn live(sink: &str) -> Self {
        Self::new(
            &format!(
                "{}[sinks.out]\ninputs = {}\n{sink}",
                Self::LIVE,
                Self::LIVE_INPUTS
            ),
            Self::LIVE_INPUTS,
        )
    }

    pub fn configure(&self, tables: &str, inputs: &str) {
        let truth =
            format!("[sinks.truth]\ntype = 'file'\ninputs = {inputs}\npath = 'truth.jsonl'");
        fs::write(
            self.path("site.next"),
            format!("data_dir = 'data'\ntop_socket = 'top.sock'\n{tables}\n{truth}\n"),
        )
        .unwrap();
        fs::rename(self.path("site.next"), self.path("site.toml")).unwrap();
    }

    /// Relative paths in the config start here too.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Every record that was offered to the sinks, over all runs so far.
    pub fn sent(&self) -> Vec<Value> {
        let path = self.path("truth.jsonl");
        if path.exists() {
            records(&path)
        } else {
            Vec::new()
        }
    }

    /// Waits until the sinks have been offered this many more records.
    pub fn wait_for_more(&self, count: usize) {
        let wanted = self.sent().len() + count;
        eventually(|| (self.sent().len() >= wanted).then_some(()))
            .expect("the daemon sends nothing");
    }

    /// `gpuwhy`, in this folder, and without the proxies and OTel settings of whoever runs the tests.
    pub fn command(&self) -> Command {
        let mut command = gpuwhy();
        if let Some(name) = &self.hostname {
            let script = r#"printf %s "$0" >/proc/sys/kernel/hostname && exec "$@""#;
            command = Command::new("unshare");
            command
                .args(["--uts", "sh", "-c", script, name])
                .arg(crate::binary());
        }
        for (name, _) in std::env::vars().filter(|(name, _)| {
            name.starts_with("OTEL_") || name.to_lowercase().ends_with("_proxy")
        }) {
            command.env_remove(name);
        }
        command
            .current_dir(&self.folder)
            .envs(self.environment.iter().cloned());
        command
    }

    fn spawn(&self, arguments: &[&str]) -> Running {
        let log = tempfile::NamedTempFile::new_in(&self.folder)
            .unwrap()
            .keep()
            .unwrap()
            .1;
        let mut command = self.command();
        command
            .args(arguments)
            .args(["--config", "site.toml"])
            .stderr(File::create(&log).unwrap());
        Running {
            child: command.spawn().unwrap(),
            log,
        }
    }

    pub fn run(&self) -> Running {
        self.run_for("5m")
    }

    pub fn run_for(&self, duration: &str) -> Running {
        self.spawn(&["run", "--duration", duration])
    }

    /// A run that also writes the file `capture`.
    pub fn record(&self) -> Running {
        self.spawn(&["run", "--duration", "5m", "--record", "capture"])
    }

    /// Runs `gpuwhy check --json` on its config, and gives the exit status too.
    pub fn check(&self) -> (i32, Value) {
        let arguments = ["check", "--json", "--config", "site.toml"];
        let output = self.command().args(arguments).output().unwrap();
        let report = serde_json::from_slice(&output.stdout);
        (
            output.status.code().unwrap(),
            report.unwrap_or_else(|_| panic!("{output:?}")),
        )
    }

    /// Has the daemon's loader find the simulated NVML, with these GPUs.
    pub fn simulate_nvml(&mut self, state: &str) {
        let variables = [
            ("LD_LIBRARY_PATH", sim("nvml")),
            ("SIM_NVML_STATE", self.path("state")),
        ];
        let variables = variables.map(|(name, path)| (name.into(), path.display().to_string()));
        self.environment.extend(variables);
        self.set_gpus(state);
    }

    pub fn set_gpus(&self, state: &str) {
        fs::write(self.path("next"), state).unwrap();
        fs::rename(self.path("next"), self.path("state")).unwrap();
    }

    pub fn replay(&self, capture: &Path) -> Running {
        self.spawn(&["replay", capture.to_str().unwrap()])
    }

    /// A replay that goes on until the pipe is closed.
    pub fn replay_from_pipe(&self) -> (Running, File) {
        let path = self.path("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap();
        (
            self.replay(&path),
            File::options().write(true).open(path).unwrap(),
        )
    }
}

/// Killed with SIGKILL when dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn wait_for_log(&self, text: &str) {
        eventually(|| self.log().contains(text).then_some(()))
            .unwrap_or_else(|| panic!("no `{text}` in:\n{}", self.log()));
    }

    /// Waits until the first library of this process is probed.
    pub fn wait_for_probes(&self, pid: u32) {
        self.wait_for_log(&format!("({pid}), attached"));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGHUP, and gives the log's line on the outcome.
    pub fn reload(&self) -> String {
        self.wait_for_log("is running");
        let before = self.log().len();
        self.signal(Signal::HUP);
        let outcome = || {
            let log = self.log();
            let (_, rest) = log[before..].split_once("SIGHUP: ")?;
            Some(rest.split_once('\n')?.0.to_owned())
        };
        eventually(outcome).unwrap_or_else(|| panic!("it does not reload:\n{}", self.log()))
    }

    /// Waits for it to end by itself, and gives its log too.
    pub fn wait(mut self) -> (ExitStatus, String) {
        let status = eventually(|| self.child.try_wait().unwrap());
        (
            status.unwrap_or_else(|| panic!("it does not end:\n{}", self.log())),
            self.log(),
        )
    }

    /// The same, for one that must succeed.
    pub fn finish(self) -> String {
        let (status, log) = self.wait();
        assert!(status.success(), "{status}:\n{log}");
        log
    }

    /// Sends SIGTERM, and gives the log.
    pub fn stop(self) -> String {
        self.signal(Signal::TERM);
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
