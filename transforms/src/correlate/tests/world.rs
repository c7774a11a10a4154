//! A job with one thread, seen as the tracer would see it.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{
    Beat, Body, CallClass, Caller, Chain, CudaActivity, Event, Id, Ledger, Mono, Peer, Pid,
    Process, Sampling, State, Tally, ThreadTime, Tid, Timestamp,
};

use crate::Transform;
use crate::correlate::Correlate;

pub(super) const HOG: Pid = Pid(977);
pub(super) const JOB: u32 = 4121;
const TICK: Duration = Duration::from_millis(100);
const START: Mono = Mono(1_000_000_000_000);

/// Times are in seconds. With several waits, the parts of a step grow as 1 : 2 : 3.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub host: f64,
    pub device: f64,
    /// Runnable time is held by [`HOG`].
    pub extra: (State, f64),
    pub launches: u32,
    pub waits: u32,
    /// A step's length varies evenly by this share either way.
    pub jitter: f64,
    /// Whether the host's work all comes before its first launch, so that the device idles.
    pub takes_turns: bool,
}

impl Default for Step {
    fn default() -> Self {
        Self {
            host: 0.0,
            device: 0.0,
            extra: (State::Running, 0.0),
            launches: 20,
            waits: 1,
            jitter: 0.0,
            takes_turns: false,
        }
    }
}

pub(super) struct World {
    pub process: Process,
    correlate: Correlate,
    output: Vec<Arc<Event>>,
    random: fastrand::Rng,
    now: Mono,
    next_tick: Mono,
    last_wait: Mono,
    caller: Caller,
    thread: ThreadTime,
    losing_ticks: bool,
    watermarks: bool,
    sampled: Vec<CallClass>,
    /// What `sampled` becomes after the next window.
    to_sample: Vec<CallClass>,
    /// The launches and waits since the last estimate.
    unseen: [u64; 2],
    next_window: Mono,
    /// What the host and its GPUs are read as, once a second.
    readings: Box<dyn FnMut() -> Vec<Body>>,
    ticks: u64,
}

pub(super) fn trainer() -> Process {
    Process {
        pid: Pid(JOB),
        comm: "trainer".into(),
        start_ticks: 1,
        identity: Default::default(),
    }
}

fn idle() -> (Caller, ThreadTime) {
    let caller = Caller {
        tid: Tid(JOB),
        launches: None,
        waits: None,
        beats: Vec::new(),
        in_flight: None,
        idle_ns: None,
        last_kernels: Vec::new(),
    };
    (caller, ThreadTime::new(Tid(JOB), "trainer".into()))
}

impl World {
    pub(super) fn new(settings: Settings, seed: u64) -> Self {
        let (mut random, (caller, thread)) = (fastrand::Rng::with_seed(seed), idle());
        Self {
            process: trainer(),
            correlate: Correlate::new(settings),
            output: Vec::new(),
            now: START,
            next_tick: START + TICK.mul_f64(random.f64()),
            random,
            last_wait: START,
            caller,
            thread,
            losing_ticks: false,
            watermarks: true,
            sampled: Vec::new(),
            to_sample: Vec::new(),
            unseen: [0; 2],
            next_window: START,
            readings: Box::new(Vec::new),
            ticks: 0,
        }
    }

    pub(super) fn set_readings(&mut self, readings: impl FnMut() -> Vec<Body> + 'static) {
        self.readings = Box::new(readings);
    }

    pub(super) fn set_losing_ticks(&mut self, losing: bool) {
        self.losing_ticks = losing;
    }

    pub(super) fn set_watermarks(&mut self, sent: bool) {
        self.watermarks = sent;
    }

    /// Has these classes seen only in estimates that are up to 15% off, about twice a second.
    pub(super) fn set_sampled(&mut self, classes: &[CallClass]) {
        self.to_sample = classes.into();
        if self.sampled.is_empty() {
            self.sampled = classes.into();
            self.next_window = self.now + Duration::from_secs(1);
        }
    }

    fn sample(&mut self, caller: &mut Caller) -> Sampling {
        let is_window = !self.sampled.is_empty() && self.now >= self.next_window;
        if is_window {
            self.next_window = self.now + TICK * self.random.u32(4..8);
        }
        let mut estimate = |index: usize, class, tally: &mut Option<Tally>| {
            self.sampled.contains(&class).then_some(())?;
            self.unseen[index] += tally.map_or(0, |it| it.count);
            *tally = tally
                .filter(|_| is_window)
                .map(|it| Tally { count: 1, ..it });
            is_window.then(|| Tally {
                count: (std::mem::take(&mut self.unseen[index]) as f64
                    * (0.85 + 0.3 * self.random.f64())) as u64,
                last: self.now,
            })
        };
        let sampling = Sampling {
            launches: estimate(0, CallClass::Launch, &mut caller.launches),
            waits: estimate(1, CallClass::Wait, &mut caller.waits),
            classes: self.sampled.clone(),
        };
        if is_window {
            self.sampled = self.to_sample.clone();
        }
        sampling
    }

    /// Seconds since the start.
    pub(super) fn now(&self) -> f64 {
        (self.now - START).as_secs_f64()
    }

    pub(super) fn run_for(&mut self, seconds: f64, step: Step) {
        let end = self.now() + seconds;
        while self.now() < end {
            self.run_steps(1, step);
        }
    }

    pub(super) fn run_steps(&mut self, count: u32, step: Step) {
        let add = |tally: &mut Option<Tally>, count, last| {
            *tally = Some(Tally {
                count: tally.map_or(0, |it| it.count) + count,
                last,
            })
        };
        for _ in 0..count {
            let length = 1.0 + step.jitter * (2.0 * self.random.f64() - 1.0);
            let parts = step.waits.max(1);
            for part in 1..=parts {
                let share = f64::from(2 * part) / f64::from(parts * (parts + 1));
                let launches = (f64::from(step.launches) * share).ceil() as u32;
                self.spend(State::Running, step.host * share * length);
                add(&mut self.caller.launches, launches.into(), self.now);
                if step.takes_turns {
                    let (ns, waits) = self.caller.idle_ns.get_or_insert_default();
                    *ns += (step.host * share * length * 1e9) as u64;
                    *waits += 1;
                }
                self.spend(step.extra.0, step.extra.1 * share * length);
                self.spend(State::CudaWait, step.device * share * length);
                if step.waits == 0 {
                    continue;
                }
                add(&mut self.caller.waits, 1, self.now);
                self.caller.beats.push(Beat(
                    (self.now - self.last_wait).as_micros() as u32,
                    launches,
                ));
                self.last_wait = self.now;
            }
        }
    }

    fn spend(&mut self, state: State, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        while self.now < end {
            let until = end.min(self.next_tick);
            self.thread.states_ns[state] += until.0 - self.now.0;
            self.now = until;
            if until == self.next_tick {
                self.tick();
            }
        }
    }

    fn tick(&mut self) {
        self.next_tick = self.now + TICK;
        let (fresh_caller, fresh_thread) = idle();
        let mut caller = std::mem::replace(&mut self.caller, fresh_caller);
        let mut thread = std::mem::replace(&mut self.thread, fresh_thread);
        if self.losing_ticks {
            return;
        }
        caller.beats.drain(..caller.beats.len().saturating_sub(31));
        let sampling = self.sample(&mut caller);
        let ns = thread.states_ns[State::Runnable];
        let hog = Peer {
            pid: HOG,
            tid: Tid(HOG.0),
            comm: "backup".into(),
            process_comm: None,
            cpu: Some(1),
            from: None,
            states_ns: None,
            ns,
        };
        thread.cpu_held_by.extend((ns > 0).then_some(hog));
        let process = self.process.clone();
        self.ticks += 1;
        let readings = self.ticks.is_multiple_of(10).then(&mut self.readings);
        let bodies = [
            Body::CudaActivity(CudaActivity {
                process: process.clone(),
                interval: TICK,
                callers: vec![caller],
                sampling,
                exited: false,
            }),
            Body::Ledger(Ledger {
                process,
                parent: None,
                interval: TICK,
                threads: vec![thread],
                asleep: None,
            }),
        ];
        for body in bodies.into_iter().chain(readings.into_iter().flatten()) {
            self.send_body(body);
        }
        if self.watermarks {
            self.correlate.advance(self.now, &mut self.output);
        }
    }

    /// Its `job_health` records so far.
    pub(super) fn health(&self) -> Vec<serde_json::Value> {
        let records = self
            .output
            .iter()
            .map(|it| serde_json::to_value(it.record()).unwrap());
        records.filter(|it| it["kind"] == "job_health").collect()
    }

    /// Sends an event about the job, whose `process` is filled in.
    pub(super) fn send(&mut self, mut body: serde_json::Value) {
        body["process"] = serde_json::to_value(&self.process).unwrap();
        self.send_body(serde_json::from_value(body).unwrap());
    }

    fn send_body(&mut self, body: Body) {
        let event = Event {
            id: Id(self.now.0.into()),
            at: self.now,
            time: Timestamp::from_nanosecond(self.now.0.into()).unwrap(),
            host: "gpu-17".into(),
            labels: Default::default(),
            body,
        };
        self.correlate.process(&event.into(), &mut self.output);
    }

    /// Each chain, with the seconds from the start at which it was sent.
    pub(super) fn finish(mut self) -> Vec<(f64, Chain)> {
        self.correlate.finish(&mut self.output);
        let chain = |event: &Arc<Event>| match &event.body {
            Body::Chain(chain) => Some(((event.at - START).as_secs_f64(), (**chain).clone())),
            _ => None,
        };
        self.output.iter().filter_map(chain).collect()
    }
}
