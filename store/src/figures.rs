//! The bodies of stored records, as far as they are the same whether or not they have been merged.

use std::collections::BTreeMap;

use gpuwhy_model::{
    Api, Arguments, CallClass, CallReason, Histogram, MemoryKind, ProfileType, StateTimes, Tid,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StackId(pub(crate) i64);

/// Of a `job_health` record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub interval_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_rate: Option<f64>,
    pub states_ns: StateTimes,
    pub waiting_ns: u64,
    pub device_idle_ns: u64,
}

impl Health {
    pub fn add(&mut self, more: &Self) {
        let steps = |it: &Self| it.step_rate.map(|rate| rate * it.interval_ns as f64);
        let steps = [steps(self), steps(more)].into_iter().flatten();
        self.interval_ns = self.interval_ns.saturating_add(more.interval_ns);
        self.step_rate = (steps.reduce(|a, b| a + b)).map(|it| it / self.interval_ns.max(1) as f64);
        self.states_ns += &more.states_ns;
        self.waiting_ns = self.waiting_ns.saturating_add(more.waiting_ns);
        self.device_idle_ns = self.device_idle_ns.saturating_add(more.device_idle_ns);
    }
}

/// Of a `cuda_calls` record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    pub api: Api,
    pub function: String,
    pub interval_ns: u64,
    pub calls: u64,
    pub errors: u64,
    pub latency: Histogram,
    pub coverage: f64,
}

impl Calls {
    pub fn estimated(&self) -> f64 {
        gpuwhy_model::estimate_calls(self.calls, self.coverage)
    }

    /// Of the calls that were timed.
    pub fn mean_ns(&self) -> Option<f64> {
        let timed = self.latency.count();
        (timed > 0).then(|| self.latency.sum_ns as f64 / timed as f64)
    }

    /// `calls / coverage` of the sum is the sum of the two estimates.
    pub fn add(&mut self, more: &Self) {
        let estimated = self.estimated() + more.estimated();
        self.interval_ns = self.interval_ns.saturating_add(more.interval_ns);
        self.calls = self.calls.saturating_add(more.calls);
        self.errors = self.errors.saturating_add(more.errors);
        self.latency += &more.latency;
        if estimated > 0.0 {
            self.coverage = self.calls as f64 / estimated;
        }
    }
}

/// Of a `cuda_call` record.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Call {
    pub tid: Tid,
    pub api: Api,
    pub function: String,
    pub class: CallClass,
    pub reason: CallReason,
    pub duration_ns: u64,
    pub result: i32,
    pub arguments: Arguments,
    pub nested: bool,
    pub kernel_name: Option<String>,
    pub stack_id: Option<StackId>,
}

/// Of a `gpu_memory` record.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Held {
    pub api: Api,
    pub memory: MemoryKind,
    pub device: Option<u32>,
    pub live_bytes: u64,
}

impl Held {
    pub fn place(&self) -> String {
        self.memory.place(self.device)
    }
}

/// Of a `profile` record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    #[serde(rename = "type")]
    pub measure: ProfileType,
    pub api: Api,
    pub memory: MemoryKind,
    pub interval_ns: u64,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub stack_id: StackId,
    pub value: u64,
}

impl Profile {
    pub fn total(&self) -> u64 {
        (self.samples.iter()).fold(0, |sum, it| sum.saturating_add(it.value))
    }

    /// Allocated bytes add up. Of live bytes the larger profile stays, or else the later. Says whether
    /// `later` has a part in the result.
    pub fn add(&mut self, later: Self) -> bool {
        if self.measure == ProfileType::LiveBytes {
            let is_peak = later.total() >= self.total();
            if is_peak {
                *self = later;
            }
            return is_peak;
        }
        let mut sums = BTreeMap::<_, u64>::new();
        for sample in self.samples.iter().chain(&later.samples) {
            let sum = sums.entry(sample.stack_id).or_default();
            *sum = sum.saturating_add(sample.value);
        }
        self.samples = (sums.into_iter())
            .map(|(stack_id, value)| Sample { stack_id, value })
            .collect();
        self.interval_ns = self.interval_ns.saturating_add(later.interval_ns);
        true
    }
}
