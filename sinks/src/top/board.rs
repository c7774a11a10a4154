//! The latest word on each process and each open incident.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuwhy_model::live::{self, Calls, Incident, Job, Memory, Snapshot};
use gpuwhy_model::{
    Api, Body, Change, CudaCalls, Event, GpuMemory, Id, IncidentState, JobHealth, MemoryKind, Mono,
    Process, ProcessKey, Timestamp, estimate_calls,
};

const MOST_PROCESSES: usize = 4096;
const MOST_INCIDENTS: usize = 1024;
/// A process that has had no record for this long has ended unseen, or left CUDA.
const EXPIRY: Duration = Duration::from_secs(30);
/// For a record to come through the pipeline.
const GRACE: Duration = Duration::from_secs(1);

struct Entry {
    job: Job,
    heard: Instant,
    /// Its last records come after its exit.
    has_ended: bool,
    health_until: Instant,
    /// A function that is not called has no record, so each holds only until the next is due.
    calls: BTreeMap<(Api, String), (Calls, Instant)>,
    memory: BTreeMap<(MemoryKind, Api, Option<u32>), (Memory, Mono)>,
}

#[derive(Default)]
pub(super) struct Board {
    processes: BTreeMap<ProcessKey, Entry>,
    chains: BTreeMap<Id, Arc<Event>>,
}

impl Board {
    pub(super) fn note(&mut self, events: &[Arc<Event>], now: Instant) {
        self.processes.retain(|_, it| now - it.heard < EXPIRY);
        for event in events {
            self.note_one(event, now);
        }
    }

    fn note_one(&mut self, event: &Arc<Event>, now: Instant) -> Option<()> {
        match &event.body {
            Body::Chain(chain) if chain.state == IncidentState::Closed => {
                self.chains.remove(&chain.incident);
            }
            Body::Chain(chain) => {
                self.chains.insert(chain.incident, event.clone());
                if self.chains.len() > MOST_INCIDENTS {
                    let (&oldest, _) = self.chains.iter().min_by_key(|(_, it)| it.time)?;
                    self.chains.remove(&oldest);
                }
            }
            Body::ProcessEvent(it) if matches!(it.change, Change::Exit { .. }) => {
                self.processes.get_mut(&it.process.key())?.has_ended = true;
            }
            Body::JobHealth(it) => self.entry(&it.process, now)?.note_health(it),
            Body::CudaCalls(it) => self.entry(&it.process, now)?.note_calls(it),
            Body::MemoryTotals(it) => self.entry(&it.process, now)?.note_memory(it, event.at),
            _ => {}
        }
        Some(())
    }

    fn entry(&mut self, process: &Process, now: Instant) -> Option<&mut Entry> {
        if self.processes.len() >= MOST_PROCESSES && !self.processes.contains_key(&process.key()) {
            self.processes.retain(|_, it| !it.has_ended);
            (self.processes.len() < MOST_PROCESSES).then_some(())?;
        }
        let entry = self.processes.entry(process.key());
        let entry = entry.or_insert_with(|| Entry::new(process, now));
        (entry.job.process, entry.heard) = (process.clone(), now);
        Some(entry)
    }

    pub(super) fn snapshot(&self, now: Instant) -> Snapshot {
        let present = self.processes.values();
        let present = present.filter(|it| !it.has_ended && now - it.heard < EXPIRY);
        let incidents = self.chains.values().filter_map(|event| match &event.body {
            Body::Chain(chain) => Some(Incident {
                incident: chain.incident,
                host: event.host.clone(),
                process: chain.process.clone(),
                started: chain.started,
                severity: chain.severity,
                symptom: chain.symptom,
                cause: chain.cause,
                summary: chain.summary.clone(),
            }),
            _ => None,
        });
        let mut incidents = Vec::from_iter(incidents);
        incidents.sort_by_key(|it| (Reverse(it.severity), it.started));
        Snapshot {
            version: live::VERSION,
            time: Timestamp::now(),
            processes: present.map(|it| it.job(now)).collect(),
            incidents,
        }
    }

    /// What a successor could not learn again.
    pub(super) fn into_open_chains(self) -> Vec<Arc<Event>> {
        self.chains.into_values().collect()
    }
}

fn unjudged(process: &Process) -> Job {
    Job {
        process: process.clone(),
        status: Default::default(),
        step_rate: None,
        states_ns: Default::default(),
        calls: Vec::new(),
        memory: Vec::new(),
    }
}

impl Entry {
    fn new(process: &Process, now: Instant) -> Self {
        Self {
            job: unjudged(process),
            heard: now,
            has_ended: false,
            health_until: now,
            calls: BTreeMap::new(),
            memory: BTreeMap::new(),
        }
    }

    fn note_health(&mut self, health: &JobHealth) {
        self.health_until = self.heard + 2 * health.interval + GRACE;
        self.job.status = health.status;
        self.job.step_rate = health.step_rate;
        self.job.states_ns = health.states_ns;
        self.has_ended |= health.end.is_some_and(|it| it != Default::default());
    }

    fn note_calls(&mut self, record: &CudaCalls) {
        let seconds = record.interval.as_secs_f64().max(1e-3);
        let calls = Calls {
            api: record.api,
            function: record.function.to_string(),
            rate: estimate_calls(record.calls, record.coverage) / seconds,
            error_rate: estimate_calls(record.errors, record.coverage) / seconds,
            p99_ns: record.latency.quantile_ns(0.99),
            coverage: record.coverage,
        };
        let (key, until) = (
            (calls.api, calls.function.clone()),
            self.heard + record.interval + GRACE,
        );
        self.calls.insert(key, (calls, until));
    }

    fn note_memory(&mut self, totals: &GpuMemory, at: Mono) {
        let key = (totals.memory, totals.api, totals.device);
        let rate = |count: fn(&GpuMemory) -> u64| {
            let (before, then) = self.memory.get(&key).filter(|(_, then)| *then < at)?;
            let calls = count(totals).checked_sub(count(&before.totals))?;
            Some(calls as f64 / (at - *then).as_secs_f64())
        };
        let memory = Memory {
            totals: totals.clone(),
            alloc_rate: rate(|it| it.alloc_calls),
            free_rate: rate(|it| it.free_calls),
        };
        self.memory.insert(key, (memory, at));
    }

    fn job(&self, now: Instant) -> Job {
        let mut job = match now < self.health_until {
            true => self.job.clone(),
            false => unjudged(&self.job.process),
        };
        let current = self.calls.values().filter(|(_, until)| now < *until);
        job.calls = current.map(|(calls, _)| calls.clone()).collect();
        job.calls.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        job.memory = self.memory.values().map(|(it, _)| it.clone()).collect();
        job
    }
}

#[cfg(test)]
mod tests {
    use gpuwhy_model::{Histogram, ProcessEvent};

    use super::*;
    use crate::samples;

    fn event(at_ms: u64, body: Body) -> Arc<Event> {
        Arc::new(Event {
            at: Mono(at_ms * 1_000_000),
            body,
            ..(*samples::chain_event()).clone()
        })
    }

    fn calls() -> Arc<Event> {
        let record = CudaCalls {
            process: samples::chain().process,
            api: Api::Driver,
            function: "cuLaunchKernel".into(),
            interval: Duration::from_secs(2),
            calls: 100,
            errors: 0,
            latency: Histogram::default(),
            coverage: 0.1,
        };
        event(0, Body::CudaCalls(record))
    }

    #[test]
    fn a_rate_is_estimated_and_lapses_when_no_record_follows() {
        let (mut board, start) = (Board::default(), Instant::now());
        board.note(&[calls()], start);
        let after = |seconds| {
            board
                .snapshot(start + Duration::from_secs(seconds))
                .processes
        };
        assert_eq!(after(2)[0].calls[0].rate, 500.0);
        assert_eq!(after(4)[0].calls, []);
        assert_eq!(after(40), []);
    }

    #[test]
    fn records_after_an_exit_do_not_bring_a_process_back() {
        let exit = ProcessEvent {
            process: samples::chain().process,
            change: Change::Exit {
                exit_code: Some(0),
                signal: None,
            },
        };
        let (mut board, now) = (Board::default(), Instant::now());
        board.note(&[calls(), event(0, Body::ProcessEvent(exit)), calls()], now);
        assert_eq!(board.snapshot(now).processes, []);
    }

    #[test]
    fn an_incident_is_shown_until_it_closes() {
        let (mut board, now, mut chain) = (Board::default(), Instant::now(), samples::chain());
        board.note(&[samples::chain_event(), samples::chain_event()], now);
        assert_eq!(board.snapshot(now + 2 * EXPIRY).incidents.len(), 1);
        chain.state = IncidentState::Closed;
        board.note(&[event(0, Body::Chain(chain.into()))], now);
        assert_eq!(board.snapshot(now).incidents, []);
    }
}
