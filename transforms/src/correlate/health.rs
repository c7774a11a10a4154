//! `job_health` records: where a process's time went in the last second, in under 1 KiB.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{
    Annotations, Body, Cause, CudaActivity, End, Event, Id, JobHealth, Mono, Share, State, Status,
    Symptom,
};

use super::causes;
use super::communicators::Communicators;
use super::evidence::{Evidence, millis, seconds};
use super::idle::Idle;
use super::scene::{Period, Scene};
use super::timeline::ThreadSum;

/// What the rest of the job's state adds.
pub(super) struct Condition<'a> {
    pub status: Status,
    pub incident: Option<(Symptom, Cause)>,
    /// The share of the time that a throttled GPU costs it.
    pub throttled: f64,
    pub annotations: Option<&'a Annotations>,
    pub communicators: Option<&'a mut Communicators>,
    pub end: Option<End>,
}

pub(super) struct Health {
    since: Mono,
    /// The second of the last record, by the wall clock.
    second: i64,
    idle: Idle,
}

/// A job's ranks report at the same moment, as far as their clocks agree, and other jobs at others.
fn second(event: &Event) -> i64 {
    let job = event.process().map(|it| JobHealth::job(it, &event.host));
    let offset = Id(0).derive(job.map_or("", |it| it)).0 % 1000;
    (event.time.as_millisecond() + offset as i64).div_euclid(1000)
}

fn nanos(seconds: f64) -> u64 {
    (seconds * 1e9) as u64
}

impl Health {
    /// A launch that finds room in its queue takes less.
    const LAUNCH: f64 = 15e-6;
    const MOST_CAUSES: usize = 3;

    pub(super) fn new(event: &Event, activity: &CudaActivity) -> Self {
        Self {
            since: event.at - activity.interval,
            second: second(event),
            idle: Idle::default(),
        }
    }

    /// Takes in a tick, and says whether a record is due.
    pub(super) fn tick(&mut self, event: &Event, activity: &CudaActivity) -> bool {
        self.idle.add(activity);
        std::mem::replace(&mut self.second, second(event)) != self.second
            && event.at - self.since >= Duration::from_millis(300)
    }

    pub(super) fn record(&mut self, scene: &Scene<'_>, condition: Condition<'_>) -> Arc<Event> {
        let Scene { event, rhythm, .. } = scene;
        let when = std::mem::replace(&mut self.since, event.at)..event.at;
        let silence = Some(rhythm.silence(event.at)).filter(|&it| it >= Duration::from_secs(1));
        let (step_rate, launch_rate) = rhythm.present_rates(&when);
        let mut communicators = condition.communicators;
        let mut health = JobHealth {
            process: (communicators.as_ref())
                .map_or_else(|| scene.process.clone(), |it| it.place(scene.process)),
            interval: when.end - when.start,
            mono_ns: event.at,
            status: condition.status,
            step_rate: step_rate.map(|it| (it * 1e3).round() / 1e3),
            launch_rate: launch_rate.map(|it| (it * 10.0).round() / 10.0),
            tid: None,
            states_ns: Default::default(),
            waiting_ns: 0,
            blocked_outside_ns: 0,
            device_idle_ns: 0,
            silent_ns: silence.map_or(0, |it| it.as_nanos() as u64),
            symptom: condition.incident.map(|it| it.0),
            cause: Cause::Unknown,
            causes: Vec::new(),
            step: condition.annotations.and_then(|it| it.step),
            phase: condition.annotations.and_then(|it| it.phase.clone()),
            collectives: (communicators.as_mut())
                .map_or_else(Default::default, |it| it.take_calls()),
            communicator: communicators.and_then(|it| it.next(silence.is_some())),
            end: condition.end,
        };
        self.account(scene, when, condition.throttled, &mut health);
        if condition.status == Status::Excused {
            health.status = Status::Excused;
        }
        health.cause = condition.incident.map_or(health.cause, |it| it.1);
        let detail = format!("health {}", health.end.is_some());
        let mut record = Event {
            id: event.id.derive(&detail),
            at: event.at,
            time: event.time,
            host: event.host.clone(),
            labels: Default::default(),
            body: Body::JobHealth(health.into()),
        };
        trim(&mut record);
        record.labels = event.labels.clone();
        record.into()
    }

    fn account(
        &mut self,
        scene: &Scene<'_>,
        when: Range<Mono>,
        throttled: f64,
        health: &mut JobHealth,
    ) {
        let idle_after_wait = self.idle.take_mean();
        let (none, length) = (Period::default(), health.interval.as_secs_f64());
        let fed_since =
            when.start - Duration::from_nanos(health.silent_ns) - Duration::from_secs(10);
        let mut evidence = Evidence {
            is_starved: true,
            is_stalled: health.symptom.is_some() && health.silent_ns > 0,
            ..Evidence::new(scene, &none, fed_since, when.clone(), length)
        };
        let launching = health.launch_rate.unwrap_or(0.0) * length * Self::LAUNCH;
        let waiting = |thread: &ThreadSum| {
            let (time, of) = (&thread.time, |state| seconds(thread.time.states_ns[state]));
            let polling = evidence.during.polling.get(&time.tid).copied();
            of(State::CudaWait)
                + seconds(time.runnable_device_busy_ns)
                + (of(State::CudaLaunch) - launching).max(0.0)
                + of(State::Running) * polling.unwrap_or(0.0)
        };
        let feeders = evidence
            .feeders
            .iter()
            .filter_map(|&it| evidence.thread(it));
        let Some(thread) = feeders.max_by(|a, b| waiting(a).total_cmp(&waiting(b))) else {
            health.status = Status::Unknown;
            return;
        };
        let (waited, outside) = (waiting(thread).min(length), blocked_outside(scene, thread));
        let tid = thread.time.tid;
        (health.tid, health.states_ns) = (Some(tid), thread.time.states_ns);
        // Without stacks, a loop of queries cannot be told from work.
        if scene.rhythm.are_queries_sampled() && !evidence.during.polling.contains_key(&tid) {
            health.status = Status::Unknown;
        }
        let idle = idle_after_wait * scene.rhythm.rates(&when).0 * length;
        health.waiting_ns = nanos(waited);
        health.device_idle_ns = nanos(idle.min(length - waited));

        (evidence.lost, evidence.feeders) = (length, vec![tid]);
        let mut causes = causes::shares(&evidence);
        causes.retain(|it| !matches!(it.cause, Cause::Device | Cause::GpuThrottle));
        causes.push(Share {
            cause: Cause::GpuThrottle,
            explained_ms: millis((throttled * length).min(waited)),
            culprit: None,
        });
        causes.retain(|it| it.explained_ms > 0);
        causes.sort_by_key(|it| std::cmp::Reverse(it.explained_ms));
        causes.truncate(Self::MOST_CAUSES);
        let network = causes.iter().find(|it| it.cause == Cause::NetworkWait);
        let network = network.map_or(0.0, |it| it.explained_ms as f64 / 1e3);
        health.blocked_outside_ns = nanos(outside.max(network).min(length - waited));
        health.cause = match causes.first() {
            _ if waited >= length / 2.0 => Cause::Device,
            Some(first) if first.explained_ms >= millis(length / 2.0) => first.cause,
            _ => Cause::Unknown,
        };
        health.causes = causes;
    }
}

/// In seconds: its waits for a message or a lock that no thread of the job's processes ended.
fn blocked_outside(scene: &Scene<'_>, thread: &ThreadSum) -> f64 {
    use State::{BlockedFutex, BlockedPipe, BlockedPoll, BlockedSocket};
    let counts = |it| matches!(it, BlockedFutex | BlockedPipe | BlockedPoll | BlockedSocket);
    let wakers = thread.time.woken_by.iter();
    let inside = wakers.filter(|it| it.from.is_none_or(counts) && scene.is_family(it.pid));
    (thread.seconds_in(counts) - inside.map(|it| seconds(it.ns)).sum::<f64>()).max(0.0)
}

/// Leaves out what a comparison needs least, until the record fits.
fn trim(record: &mut Event) {
    const CUTS: [fn(&mut JobHealth); 7] = [
        |it| Arc::make_mut(&mut it.process.identity).gpus.truncate(1),
        |it| {
            let identity = Arc::make_mut(&mut it.process.identity);
            (identity.container_id, identity.unit) = (None, None);
        },
        |it| {
            for latest in it.communicator.iter_mut().map(|it| &mut it.latest) {
                latest.drain(..latest.len().saturating_sub(4));
            }
        },
        |it| {
            let least = it.interval.as_nanos() as u64 / 10;
            it.states_ns = it.states_ns.iter().filter(|it| it.1 >= least).collect();
        },
        |it| {
            let identity = Arc::make_mut(&mut it.process.identity);
            (identity.container, identity.pod, identity.namespace) = (None, None, None);
            (identity.user, identity.gpus) = (None, Vec::new());
        },
        |it| {
            it.causes
                .iter_mut()
                .skip(1)
                .for_each(|it| it.culprit = None)
        },
        |it| {
            it.causes.truncate(1);
            (it.states_ns, it.collectives, it.phase) = Default::default();
        },
    ];
    for cut in CUTS {
        let fits = serde_json::to_vec(&record.record()).is_ok_and(|it| it.len() < 1023);
        match &mut record.body {
            Body::JobHealth(health) if !fits => cut(health),
            _ => return,
        }
    }
}
