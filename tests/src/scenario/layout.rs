//! How a job's steps and threads are laid out.

use fastrand::Rng;

#[derive(Clone)]
pub(super) struct Layout {
    /// In a step.
    pub host_us: u64,
    pub device_us: u64,
    pub launches: u64,
    pub waits: u64,
    pub wait: &'static str,
    pub jitter: u64,
    pub graph: bool,
    pub launcher_thread: bool,
    pub blocking_sync: bool,
    api: &'static str,
    idle_threads: u64,
    seed: u32,
}

/// Evenly on a logarithmic scale.
pub(super) fn spread(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

impl Layout {
    /// Steps of 5 to 80 ms, held up by the host or by the device.
    pub(super) fn any(random: &mut Rng) -> Self {
        let layout = Self::host_bound(random);
        if random.bool() {
            return layout;
        }
        layout.device_bound(random)
    }

    pub(super) fn host_bound(random: &mut Rng) -> Self {
        let host_us = spread(random, 5e3, 80e3);
        let graph = random.u8(..6) == 0;
        Self {
            host_us: host_us as u64,
            device_us: (host_us * if graph { 0.2 } else { spread(random, 0.5, 0.8) }) as u64,
            launches: spread(random, 10.0, host_us / 100.0) as u64,
            waits: random.choice([0, 1, 1, 1, 1, 1, 2, 4]).unwrap(),
            wait: random
                .choice(["stream", "stream", "event", "context", "copy", "poll"])
                .unwrap(),
            jitter: random.choice([0, 5, 10, 25]).unwrap(),
            graph,
            launcher_thread: random.u8(..5) == 0,
            blocking_sync: random.u8(..4) == 0,
            api: random.choice(["driver", "runtime"]).unwrap(),
            idle_threads: random.u64(..12),
            seed: random.u32(..),
        }
    }

    pub(super) fn device_bound(self, random: &mut Rng) -> Self {
        Self {
            device_us: self.host_us,
            host_us: (self.host_us as f64 * spread(random, 0.05, 0.4)) as u64,
            waits: self.waits.max(1),
            ..self
        }
    }

    /// One thread that launches each kernel, and waits once a step.
    pub(super) fn eager(self) -> Self {
        Self {
            waits: 1,
            graph: false,
            launcher_thread: false,
            ..self
        }
    }

    pub(super) fn step_us(&self) -> u64 {
        if self.graph && self.waits > 0 {
            self.host_us + self.device_us
        } else {
            self.host_us.max(self.device_us)
        }
    }

    pub(super) fn kernel_us(&self) -> u64 {
        self.device_us / self.launches
    }

    pub(super) fn options(&self) -> String {
        let Self {
            host_us,
            launches,
            waits,
            wait,
            jitter,
            api,
            idle_threads,
            seed,
            ..
        } = self;
        let flag = |is_set, name| if is_set { name } else { "" };
        format!(
            "--host-us {host_us} --launches {launches} --kernel-us {} --waits {waits} --wait {wait} \
             --jitter {jitter} --api {api} --idle-threads {idle_threads} --seed {seed}{}{}{}",
            self.kernel_us(),
            flag(self.graph, " --graph"),
            flag(self.launcher_thread, " --launcher-thread"),
            flag(self.blocking_sync, " --blocking-sync"),
        )
    }
}
