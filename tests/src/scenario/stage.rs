//! One run: a daemon, a job, and whatever is planted around it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use fastrand::Rng;
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

use super::layout::{Layout, spread};
use super::outcome::{Outcome, Truth};
use crate::ranks::Ranks;
use crate::{Cgroup, Daemon, Puppet, cpus, eventually, sim, sleep_ms};

/// The fields are dropped in this order: a cgroup must be empty by then.
pub(super) struct Stage {
    pub random: Rng,
    /// The job's CPU, and another.
    pub cpus: [usize; 2],
    /// For the `correlate` transform.
    pub keys: &'static str,
    pub job: Option<Puppet>,
    pub others: Vec<Puppet>,
    /// The job's other ranks, and the fewest that it has with them.
    peers: Vec<Puppet>,
    pub least_ranks: u32,
    pub cgroup: Option<Cgroup>,
    daemon: Option<Daemon>,
    folder: TempDir,
    step_times: Option<Receiver<u64>>,
    /// In seconds on the monotonic clock, like all times here.
    steps: Vec<f64>,
    onset: Option<f64>,
    /// When each chain was first seen in the daemon's file.
    arrivals: Vec<f64>,
    /// Whether the daemon knows the job only by its launches or queries, which takes longer.
    is_slow_to_know: bool,
    script: Vec<String>,
}

fn now() -> f64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic))
        .unwrap()
        .as_secs_f64()
}

impl Stage {
    pub(super) const DATA_MIB: u64 = 96;

    pub(super) fn run(seed: u64, play: impl FnOnce(&mut Self) -> Truth) -> Outcome {
        let (mut random, mut cpus) = (Rng::with_seed(seed), cpus());
        random.shuffle(&mut cpus);
        let mut stage = Self {
            random,
            cpus,
            keys: "",
            job: None,
            others: Vec::new(),
            peers: Vec::new(),
            least_ranks: 2,
            cgroup: None,
            daemon: None,
            // `/tmp` may be in memory, and the data must be on a disk.
            folder: tempfile::tempdir_in(sim("")).unwrap(),
            step_times: None,
            steps: Vec::new(),
            onset: None,
            arrivals: Vec::new(),
            is_slow_to_know: false,
            script: Vec::new(),
        };
        let truth = play(&mut stage);
        if truth.is_fault() {
            stage.await_verdict(&truth);
        }
        stage.look();
        let planted_loss = stage.loss();
        let run = stage.daemon.take().unwrap().stop();
        let onset = stage.onset.unwrap_or_default();
        Outcome {
            truth,
            pid: stage.pid(),
            run,
            arrivals: stage.arrivals.iter().map(|it| it - onset).collect(),
            planted_loss,
            script: stage.script.join("; "),
        }
    }

    pub(super) fn pid(&self) -> u32 {
        self.job.as_ref().unwrap().pid()
    }

    /// What must be added to a step to make it two and a half to five times as long.
    pub(super) fn extra_us(&mut self, layout: &Layout) -> u64 {
        (layout.step_us() as f64 * spread(&mut self.random, 1.5, 4.0)) as u64
    }

    /// Starts `job` on its CPU, with more options.
    pub(super) fn start(&mut self, layout: &Layout, options: &str) {
        self.start_anywhere(layout, &format!("--cpu {} {options}", self.cpus[0]));
    }

    pub(super) fn start_anywhere(&mut self, layout: &Layout, options: &str) {
        self.is_slow_to_know = layout.waits == 0 || layout.wait == "poll";
        let mut job = Command::new(sim("job"));
        let options = format!(
            "--name trainer --print-steps --paused {} {options}",
            layout.options()
        );
        job.args(options.split_whitespace());
        self.start_job(job);
    }

    /// Starts one of the simulator's Python clients.
    pub(super) fn start_python(&mut self, python: &Path, client: &str, options: &str) {
        self.start_job(Self::python(python, client, options));
    }

    pub(super) fn python(python: &Path, client: &str, options: &str) -> Command {
        let mut job = Command::new(python);
        job.arg(format!(
            "{}/sim/clients/{client}",
            env!("CARGO_MANIFEST_DIR")
        ));
        job.args(options.split_whitespace()).arg(sim(""));
        job
    }

    /// Starts up to four ranks that their devices hold up, and gives their step in microseconds. The job
    /// has `factor` times its peers' host work.
    pub(super) fn start_ranks(&mut self, factor: f64, options: &str) -> u64 {
        let (step_us, launches) = (self.random.u64(15_000..40_000), self.random.u64(5..40));
        let shape = format!(
            "--launches {launches} --kernel-us {} --waits {} --jitter {} --api {} --wait {}",
            step_us / launches,
            self.random.u8(1..=2),
            self.random.u8(..=15),
            self.random.choice(["driver", "runtime"]).unwrap(),
            self.random.choice(["stream", "event", "context"]).unwrap(),
        );
        let host_us = step_us / 7;
        let own = format!(
            "{shape} --host-us {:.0} --cpu {} --print-steps {options}",
            host_us as f64 * factor,
            self.cpus[0]
        );
        self.start_among_peers(&format!("{shape} --host-us {host_us}"), |ranks, rank| {
            ranks.command(rank, &own)
        });
        step_us
    }

    /// The peers have these options, and share the other CPU.
    pub(super) fn start_among_peers(
        &mut self,
        options: &str,
        job: impl FnOnce(&Ranks<'_>, u32) -> Command,
    ) {
        let (world, count) = (
            self.folder.path().join("world"),
            self.random.u32(self.least_ranks..=4),
        );
        let (ranks, own) = (
            Ranks {
                job: 8812,
                count,
                world: &world,
            },
            self.random.u32(..count),
        );
        self.start_job(job(&ranks, own));
        for rank in (0..count).filter(|&it| it != own) {
            let options = format!("{options} --seed {} --cpu {}", rank + 2, self.cpus[1]);
            self.peers.push(Puppet::of(ranks.command(rank, &options)));
        }
        let daemon = self.daemon.as_ref().unwrap();
        for rank in self.peers.iter().chain(&self.job) {
            daemon.wait_for_probes(rank.pid(), 1);
        }
        let are_probed = || daemon.log().matches("NCCL symbols").count() >= count as usize;
        eventually(|| are_probed().then_some(())).expect("NCCL is not probed");
    }

    fn start_job(&mut self, command: Command) {
        let words: Vec<_> = command.get_args().map(|it| it.to_string_lossy()).collect();
        self.script.push(words.join(" "));
        let state = Some(self.folder.path().join("nvml")).filter(|it| it.exists());
        let daemon = self
            .daemon
            .insert(Daemon::start_judging(self.keys, state.as_deref()));
        let job = self.job.insert(Puppet::of(command));
        self.step_times = Some(job.step_times());
        daemon.wait_for_probes(job.pid(), 1);
    }

    pub(super) fn tell(&mut self, command: impl AsRef<str>) {
        self.script.push(command.as_ref().replace('\n', "; "));
        self.job.as_mut().unwrap().tell(command.as_ref());
    }

    /// Lets the job run until it is past the daemon's warm-up, and for two or three seconds, or eight or nine.
    pub(super) fn settle(&mut self) {
        self.peers.iter_mut().for_each(|it| it.tell("go"));
        self.tell("go");
        let least = now() + if self.is_slow_to_know { 8.0 } else { 2.0 } + self.random.f64();
        let is_settled = || {
            self.look();
            (self.steps.len() >= 60 && now() >= least).then_some(())
        };
        eventually(is_settled).expect("the job makes no steps");
    }

    /// Says that the fault begins now.
    pub(super) fn plant(&mut self) {
        self.onset = Some(now());
    }

    pub(super) fn settle_and_tell(&mut self, command: impl AsRef<str>) {
        self.settle();
        self.plant();
        self.tell(command);
    }

    pub(super) fn hog(&mut self, name: &str, cpu: usize, options: &str) {
        let options = format!("--name {name} --cpu {cpu} {options}");
        self.others.push(Puppet::start("hog", &options));
        self.script.push(format!("hog {options}"));
    }

    /// In one run of two, an innocent process keeps the other CPU busy.
    pub(super) fn maybe_bystander(&mut self) {
        if self.random.bool() {
            self.hog("bystander", self.cpus[1], "");
        }
    }

    pub(super) fn set_nvml(&mut self, lines: &str) {
        let path = |name| self.folder.path().join(name);
        fs::write(path("next"), format!("0 uuid GPU-a\n{lines}")).unwrap();
        fs::rename(path("next"), path("nvml")).unwrap();
    }

    /// In one run of two, NVML says what share of the time the GPU is busy.
    pub(super) fn maybe_utilization(&mut self, device_us: u64, step_us: u64) {
        if self.random.bool() {
            self.set_nvml(&format!("0 utilization {} 0\n", 100 * device_us / step_us));
        }
    }

    /// A file on the disk.
    pub(super) fn data(&mut self) -> PathBuf {
        let path = self.folder.path().join("data");
        let (mut file, block) = (File::create(&path).unwrap(), vec![1; 1 << 20]);
        (0..Self::DATA_MIB).for_each(|_| file.write_all(&block).unwrap());
        file.sync_all().unwrap();
        path
    }

    /// The loopback port of a server for one client, which says how long each answer is to take.
    pub(super) fn slow_server() -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || -> std::io::Result<()> {
            let (mut client, mut micros) = (listener.accept()?.0, [0; 8]);
            loop {
                client.read_exact(&mut micros)?;
                std::thread::sleep(Duration::from_micros(u64::from_ne_bytes(micros)));
                client.write_all(&[0])?;
            }
        });
        port
    }

    pub(super) fn pass(&mut self, seconds: f64) {
        let end = now() + seconds;
        while now() < end {
            sleep_ms(20);
            self.look();
        }
    }

    /// Says whether there is an alarm with one of its symptoms.
    fn has(&self, truth: &Truth) -> bool {
        let records = self.daemon.as_ref().unwrap().records();
        let mut alarms = records.iter().filter(|it| truth.is_alarm(it, self.pid()));
        alarms.any(|it| truth.symptoms.iter().any(|&name| it["symptom"] == name))
    }

    fn look(&mut self) {
        let times = self.step_times.iter().flat_map(Receiver::try_iter);
        self.steps.extend(times.map(|ns| ns as f64 / 1e9));
        if self.onset.is_some() {
            let chains = self.daemon.as_ref().unwrap().records().len();
            self.arrivals.resize(chains, now());
        }
    }

    /// A fault lasts three seconds, and up to twelve if it has not been noticed.
    fn await_verdict(&mut self, truth: &Truth) {
        let onset = self.onset.expect("nothing was planted");
        self.pass(onset + 3.0 - now());
        while now() < onset + 12.0 && !self.has(truth) {
            self.pass(0.1);
        }
    }

    /// By the job's own record of its steps: how much longer it has taken since the onset than it would
    /// have at its pace in the two seconds before.
    fn loss(&self) -> Option<f64> {
        let onset = self.onset?;
        let (before, after) = self
            .steps
            .split_at(self.steps.partition_point(|&it| it < onset));
        let before = &before[before.partition_point(|&it| it < onset - 2.0)..];
        let (first, last) = (before.first()?, before.last()?);
        let step = (last - first) / (before.len() - 1) as f64;
        Some(now() - last - step * (after.len() as f64 + 0.5))
    }
}
