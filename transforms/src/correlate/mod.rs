//! Transform `correlate`: notices that a job is slow, stuck or dead, and finds where the time went.
//!
//! [`vigil`] compares a job's [`pace`] with its own past; [`starved`], [`hang`] and [`deaths`] need none.
//! [`timeline`] keeps the ledger, [`evidence`] says which states grew, and [`walk`] follows the waits among
//! them. Each file in [`causes`] claims what it can of where those end.

mod calls;
mod causes;
mod communicators;
mod deaths;
mod evidence;
mod hang;
mod health;
mod idle;
mod incident;
mod job;
mod pace;
mod period;
mod report;
mod rhythm;
mod scene;
mod sightings;
mod spikes;
mod starved;
mod surroundings;
#[cfg(test)]
mod tests;
mod timeline;
mod vigil;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::{Correlate as Settings, TransformSettings};
use gpuwhy_model::{Body, CallClass, Change, CudaActivity, End, Event, Mono, Process, ProcessKey};

use self::calls::Calls;
use self::communicators::Communicators;
use self::job::Job;
use self::scene::Stage;
use crate::Transform;

pub(crate) struct Correlate {
    settings: Settings,
    jobs: BTreeMap<ProcessKey, Job>,
    stage: Stage,
    /// A process can have them before its first CUDA call is seen. Each with when it was last heard of.
    communicators: BTreeMap<ProcessKey, (Mono, Communicators)>,
    /// The events of one tick, until it is sure that the ledger of that tick has come too.
    pending: Vec<Arc<Event>>,
    next_expiry: Mono,
    evicted: u64,
}

impl Correlate {
    const MOST_JOBS: usize = 4096;
    /// A job has an event at every tick, so one that has had none for this long ended unseen.
    const EXPIRY: Duration = Duration::from_secs(60);

    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            jobs: BTreeMap::new(),
            stage: Stage::default(),
            communicators: BTreeMap::new(),
            pending: Vec::new(),
            next_expiry: Mono::default(),
            evicted: 0,
        }
    }

    fn settle(&mut self, output: &mut Vec<Arc<Event>>) {
        let (pending, before) = (std::mem::take(&mut self.pending), output.len());
        for event in &pending {
            let Body::CudaActivity(activity) = &event.body else {
                continue;
            };
            if let Some(timeline) = self.stage.timelines.get_mut(activity.process.pid) {
                timeline.has_called_cuda = true;
            }
            let key = activity.process.key();
            if !self.jobs.contains_key(&key) && self.jobs.len() >= Self::MOST_JOBS {
                self.evicted += 1;
                continue;
            }
            let job = self
                .jobs
                .entry(key)
                .or_insert_with(|| Job::new(event, activity));
            let is_due = job.tick(event, activity, &self.stage, &self.settings, output);
            if activity.exited {
                self.end(key, Some(self.stage.deaths.end_of(key, &pending)), output);
            } else if is_due {
                let communicators = self.communicators.get_mut(&key).map(|it| &mut it.1);
                output.push(job.health(&self.stage, &self.settings, communicators, None));
            }
        }
        for event in &pending {
            if let Body::ProcessEvent(change) = &event.body {
                output.extend(
                    deaths::record(&mut self.stage, event, change)
                        .into_iter()
                        .flatten(),
                );
            }
        }
        self.stage.notes.stamp(&mut output[before..]);
    }

    /// Without an `end`, it is only that no more is seen of it.
    fn end(&mut self, key: ProcessKey, end: Option<End>, output: &mut Vec<Arc<Event>>) {
        let mut communicators = self.communicators.remove(&key).map(|it| it.1);
        if let Some(mut job) = self.jobs.remove(&key) {
            let (stage, settings, before) = (&self.stage, &self.settings, output.len());
            let last = end.map(|_| job.health(stage, settings, communicators.as_mut(), end));
            job.close(stage, settings, output);
            output.extend(last);
            stage.notes.stamp(&mut output[before..]);
        }
    }

    fn expire(&mut self, now: Mono, output: &mut Vec<Arc<Event>>) {
        self.next_expiry = now + Self::EXPIRY / 4;
        let gone: Vec<_> = self
            .jobs
            .iter()
            .filter(|(_, job)| now - job.last_seen() > Self::EXPIRY)
            .map(|(&key, _)| key)
            .collect();
        for key in gone {
            self.end(key, None, output);
        }
        let is_kept = |key: &_, at| self.jobs.contains_key(key) || now - at <= Self::EXPIRY;
        self.communicators.retain(|key, (at, _)| is_kept(key, *at));
        self.stage.timelines.expire(now);
        self.stage.surroundings.expire(now);
    }
}

/// The process whose work `event` ends. What follows an exec or the end of a context is other work,
/// with a pace of its own.
pub(crate) fn ended(event: &Event) -> Option<&Process> {
    let ends = match &event.body {
        Body::ProcessEvent(it) => it.change == Change::Exec,
        Body::CudaCall(call) => call.class == CallClass::Teardown && call.result == 0,
        Body::CudaActivity(it) => it.exited && it.interval.is_zero() && it.callers.is_empty(),
        _ => false,
    };
    event.process().filter(|_| ends)
}

/// For an event that ends a process's work: an empty last tick, which says the same and is no record.
pub(crate) fn end_notice(event: &Event) -> Option<Event> {
    let process = ended(event)?.clone();
    Some(Event {
        body: Body::CudaActivity(CudaActivity {
            process,
            interval: Duration::ZERO,
            callers: Vec::new(),
            sampling: Default::default(),
            exited: true,
        }),
        host: event.host.clone(),
        labels: event.labels.clone(),
        ..*event
    })
}

impl Transform for Correlate {
    fn reads(&self) -> fn(&Event) -> bool {
        |event| match &event.body {
            Body::CudaActivity(_)
            | Body::Ledger(_)
            | Body::ProcessEvent(_)
            | Body::ThreadStack(_)
            | Body::Annotation(_)
            | Body::Collectives(_)
            | Body::Host(_)
            | Body::Gpu(_)
            | Body::GpuProcess(_) => true,
            _ => Calls::reads(event) || ended(event).is_some(),
        }
    }

    fn process(&mut self, event: &Arc<Event>, output: &mut Vec<Arc<Event>>) {
        if self
            .pending
            .first()
            .is_some_and(|pending| pending.at < event.at)
        {
            self.settle(output);
        }
        if event.at >= self.next_expiry {
            self.expire(event.at, output);
        }
        if let Some(process) = ended(event) {
            return self.end(process.key(), Some(End::default()), output);
        }
        self.stage.notes.record(event);
        match &event.body {
            Body::Annotation(_) => {}
            Body::Collectives(record) => {
                let key = record.process.key();
                if self.communicators.len() < Self::MOST_JOBS || self.jobs.contains_key(&key) {
                    let (at, communicators) = self.communicators.entry(key).or_default();
                    *at = event.at;
                    communicators.record(record);
                }
            }
            Body::CudaActivity(_) | Body::ProcessEvent(_) => self.pending.push(event.clone()),
            Body::ThreadStack(seen) => {
                if let Some(timeline) = self.stage.timelines.get_mut(seen.process.pid) {
                    timeline.sightings.record(event.time, seen);
                }
            }
            Body::Ledger(ledger) => {
                self.evicted += u64::from(!self.stage.timelines.record(event.at, ledger))
            }
            _ if Calls::reads(event) => {
                if let Some(job) = event.process().and_then(|it| self.jobs.get_mut(&it.key())) {
                    job.record_calls(event);
                }
            }
            _ => self.stage.surroundings.record(event),
        }
    }

    fn advance(&mut self, watermark: Mono, output: &mut Vec<Arc<Event>>) {
        if self
            .pending
            .first()
            .is_some_and(|pending| pending.at <= watermark)
        {
            self.settle(output);
        }
    }

    fn reconfigure(&mut self, settings: &TransformSettings) {
        if let TransformSettings::Correlate(settings) = settings {
            self.settings = settings.clone();
        }
    }

    fn finish(&mut self, output: &mut Vec<Arc<Event>>) {
        self.settle(output);
        while let Some(&key) = self.jobs.keys().next() {
            self.end(key, None, output);
        }
    }

    fn evicted(&self) -> u64 {
        self.evicted
    }
}
