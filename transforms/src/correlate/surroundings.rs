//! Readings of the host and its GPUs. They support a cause that a thread's time has shown, and no more.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Body, Cgroup, Event, Gpu, Host, Mono, Pid, ThrottleReason, size_text};

/// One GPU over some time.
#[derive(Clone)]
pub(super) struct GpuState {
    /// The latest reading.
    pub gpu: Gpu,
    pub utilization: Option<f64>,
    pub clock_mhz: Option<f64>,
    /// The most frequent of the reasons that have to do with power or heat, if half of the readings have it.
    pub throttled_by: Option<ThrottleReason>,
    pub xid: Option<u64>,
}

#[derive(Default)]
pub(super) struct Surroundings {
    host: Option<Host>,
    /// TCP segments that were sent again.
    pub retransmits: Counter,
    /// Pages that were read again after being reclaimed.
    pub refaults: Counter,
    gpus: BTreeMap<Arc<str>, VecDeque<(Mono, Gpu)>>,
    /// When each process was last seen on each GPU.
    users: BTreeMap<(Pid, Arc<str>), Mono>,
}

fn push<T>(readings: &mut VecDeque<T>, reading: T) {
    readings.drain(
        ..readings
            .len()
            .saturating_sub(Surroundings::MOST_READINGS - 1),
    );
    readings.push_back(reading);
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The latest readings of a total.
#[derive(Default)]
pub(super) struct Counter(VecDeque<(Mono, u64)>);

impl Counter {
    fn record(&mut self, at: Mono, total: Option<u64>) {
        total.inspect(|&it| push(&mut self.0, (at, it)));
    }

    /// Its rise in a second, between the readings around `when`.
    pub(super) fn rate(&self, when: &Range<Mono>) -> Option<f64> {
        let readings = &self.0;
        let (from, before) = readings.get(
            readings
                .partition_point(|it| it.0 <= when.start)
                .saturating_sub(1),
        )?;
        let (to, after) = readings
            .get(readings.partition_point(|it| it.0 < when.end))
            .or(readings.back())?;
        (to > from).then(|| after.saturating_sub(*before) as f64 / (*to - *from).as_secs_f64())
    }
}

impl Surroundings {
    const MOST_READINGS: usize = 300;
    const MOST_GPUS: usize = 128;
    const MOST_USERS: usize = 16_384;
    const EXPIRY: Duration = Duration::from_secs(120);

    pub(super) fn record(&mut self, event: &Event) {
        match &event.body {
            Body::Host(host) => {
                self.retransmits
                    .record(event.at, host.tcp.map(|it| it.segments_retransmitted));
                self.refaults
                    .record(event.at, host.paging.and_then(|it| it.refaults));
                self.host = Some(Host::clone(host));
            }
            Body::Gpu(gpu)
                if self.gpus.len() < Self::MOST_GPUS || self.gpus.contains_key(&gpu.uuid) =>
            {
                push(
                    self.gpus.entry(gpu.uuid.clone()).or_default(),
                    (event.at, Gpu::clone(gpu)),
                );
            }
            Body::GpuProcess(it) if self.users.len() < Self::MOST_USERS => {
                self.users
                    .insert((it.process.pid, it.uuid.clone()), event.at);
            }
            _ => {}
        }
    }

    pub(super) fn expire(&mut self, now: Mono) {
        self.users.retain(|_, seen| now - *seen < Self::EXPIRY);
        self.gpus.retain(|_, it| {
            it.back()
                .is_some_and(|(seen, _)| now - *seen < Self::EXPIRY)
        });
    }

    pub(super) fn host(&self) -> Option<&Host> {
        self.host.as_ref()
    }

    pub(super) fn cgroup(&self, pid: Pid) -> Option<&Cgroup> {
        self.host()?
            .cgroups
            .iter()
            .find(|it| it.pids.contains(&pid))
    }

    /// What limits the process's memory, as in `; the host has 1 GiB of 64 GiB available`, and what to do.
    pub(super) fn memory_shortage(&self, pid: Pid) -> (String, &'static str) {
        let memory = self.host().and_then(|it| it.memory);
        let limit = self.cgroup(pid).and_then(|it| it.memory_limit_bytes);
        // With much to spare on the host, the cgroup is what ran out.
        match (limit, memory) {
            (Some(limit), _)
                if memory.is_none_or(|it| it.available_bytes > it.total_bytes / 10) =>
            {
                (
                    format!("; its cgroup is limited to {}", size_text(limit)),
                    "Raise the cgroup's memory limit, or have the job keep less: fewer workers, less prefetch, smaller caches.",
                )
            }
            (_, memory) => (
                memory.map_or(String::new(), |it| {
                    format!(
                        "; the host has {} of {} available",
                        size_text(it.available_bytes),
                        size_text(it.total_bytes)
                    )
                }),
                "Find what holds the memory of the host or the cgroup (`ps -eo rss,pid,comm --sort=-rss`), or have the job keep less.",
            ),
        }
    }

    /// The readings of the GPUs that NVML lists the process on, or else of the only one.
    fn readings(&self, pid: Pid) -> Vec<&VecDeque<(Mono, Gpu)>> {
        let used = self
            .users
            .range((pid, Arc::from(""))..)
            .take_while(|((user, _), _)| *user == pid);
        let mut readings: Vec<_> = used
            .filter_map(|((_, uuid), _)| self.gpus.get(uuid))
            .collect();
        if readings.is_empty() && self.gpus.len() == 1 {
            readings.extend(self.gpus.values());
        }
        readings
    }

    /// Whether NVML knows the process's GPUs, and has not read them since `at`.
    pub(super) fn is_awaited(&self, pid: Pid, at: Mono) -> bool {
        self.readings(pid)
            .iter()
            .any(|it| it.back().is_some_and(|(seen, _)| *seen < at))
    }

    pub(super) fn gpus(&self, pid: Pid, when: &Range<Mono>) -> Vec<GpuState> {
        use ThrottleReason::{
            HardwareSlowdown, HardwareThermal, PowerBrake, PowerCap, SoftwareThermal,
        };
        let state = |readings: &VecDeque<(Mono, Gpu)>| {
            let within = || {
                readings
                    .iter()
                    .filter(|(at, _)| when.start < *at && *at <= when.end)
                    .map(|(_, gpu)| gpu)
            };
            let frequency = |reason| {
                within()
                    .filter(|it| it.throttle_reasons.iter().flatten().any(|&it| it == reason))
                    .count()
            };
            // On a tie the last wins, and the first says least.
            let reasons = [
                HardwareSlowdown,
                PowerCap,
                PowerBrake,
                SoftwareThermal,
                HardwareThermal,
            ];
            Some(GpuState {
                gpu: within().next_back()?.clone(),
                utilization: mean(within().filter_map(|it| it.utilization)),
                clock_mhz: mean(within().filter_map(|it| it.sm_clock_mhz.map(f64::from))),
                throttled_by: reasons
                    .into_iter()
                    .max_by_key(|&it| frequency(it))
                    .filter(|&it| 2 * frequency(it) >= within().count()),
                xid: within().flat_map(|it| &it.xids).next_back().copied(),
            })
        };
        self.readings(pid).into_iter().filter_map(state).collect()
    }
}
