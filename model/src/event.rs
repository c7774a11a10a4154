//! The envelope around everything in the pipeline.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Annotation, Chain, Collectives, CudaActivity, CudaCall, CudaCalls, Gpu, GpuMemory, GpuProcess,
    Handover, Host, Id, Internal, JobHealth, Labels, Ledger, Mono, Peer, Process, ProcessEvent,
    Profile, ThreadRecord, ThreadStack, ThreadTime, Timestamp,
};

/// The `schema` of every record.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: Id,
    /// Event time: what transforms order and measure by, since the wall clock can step.
    pub at: Mono,
    /// The same moment on the wall clock.
    pub time: Timestamp,
    pub host: Arc<str>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Body {
    CudaCalls(CudaCalls),
    CudaCall(Box<CudaCall>),
    CudaActivity(CudaActivity),
    ThreadTime(Box<ThreadRecord>),
    Ledger(Ledger),
    ProcessEvent(ProcessEvent),
    Host(Box<Host>),
    Chain(Box<Chain>),
    Internal(Internal),
    ThreadStack(ThreadStack),
    Gpu(Box<Gpu>),
    GpuProcess(Box<GpuProcess>),
    GpuMemory(Box<GpuMemory>),
    Profile(Box<Profile>),
    JobHealth(Box<JobHealth>),
    Collectives(Box<Collectives>),
    Annotation(Annotation),
    Handover(Handover),
    /// For `top` alone, which needs them more often than a `gpu_memory` record is worth sending.
    MemoryTotals(Box<GpuMemory>),
}

/// The kinds of record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    CudaCalls,
    CudaCall,
    ThreadTime,
    ProcessEvent,
    Host,
    Chain,
    Internal,
    Gpu,
    GpuProcess,
    GpuMemory,
    Profile,
    JobHealth,
    Collectives,
    Annotation,
}

impl Event {
    /// Its kind as a record. Events that stay inside the daemon have none, and are never published.
    pub fn kind(&self) -> Option<Kind> {
        match self.body {
            Body::CudaCalls(_) => Some(Kind::CudaCalls),
            Body::CudaCall(_) => Some(Kind::CudaCall),
            Body::ThreadTime(_) => Some(Kind::ThreadTime),
            Body::ProcessEvent(_) => Some(Kind::ProcessEvent),
            Body::Host(_) => Some(Kind::Host),
            Body::Chain(_) => Some(Kind::Chain),
            Body::Internal(_) => Some(Kind::Internal),
            Body::Gpu(_) => Some(Kind::Gpu),
            Body::GpuProcess(_) => Some(Kind::GpuProcess),
            Body::GpuMemory(_) => Some(Kind::GpuMemory),
            Body::Profile(_) => Some(Kind::Profile),
            Body::JobHealth(_) => Some(Kind::JobHealth),
            Body::Collectives(_) => Some(Kind::Collectives),
            Body::Annotation(_) => Some(Kind::Annotation),
            Body::CudaActivity(_) | Body::Ledger(_) | Body::ThreadStack(_) => None,
            Body::Handover(_) | Body::MemoryTotals(_) => None,
        }
    }

    /// The process that it is about, if any.
    pub fn process(&self) -> Option<&Process> {
        match &self.body {
            Body::CudaCalls(calls) => Some(&calls.process),
            Body::CudaCall(call) => Some(&call.process),
            Body::CudaActivity(activity) => Some(&activity.process),
            Body::ThreadTime(record) => Some(&record.process),
            Body::Ledger(ledger) => Some(&ledger.process),
            Body::ProcessEvent(event) => Some(&event.process),
            Body::Chain(chain) => Some(&chain.process),
            Body::ThreadStack(stack) => Some(&stack.process),
            Body::GpuProcess(usage) => Some(&usage.process),
            Body::GpuMemory(totals) | Body::MemoryTotals(totals) => Some(&totals.process),
            Body::Profile(profile) => Some(&profile.process),
            Body::JobHealth(health) => Some(&health.process),
            Body::Collectives(calls) => Some(&calls.process),
            Body::Annotation(annotation) => Some(&annotation.process),
            Body::Host(_) | Body::Internal(_) | Body::Gpu(_) | Body::Handover(_) => None,
        }
    }

    /// Whether a queue must make room for it, however many bulk events it holds.
    pub fn is_vital(&self) -> bool {
        matches!(
            self.body,
            Body::Chain(_) | Body::ProcessEvent(_) | Body::Handover(_)
        )
    }

    /// Roughly the memory that it holds, for bounding queues.
    pub fn weight(&self) -> usize {
        let thread = |thread: &ThreadTime| {
            size_of::<ThreadTime>()
                + (thread.cpu_held_by.len() + thread.woken_by.len()) * 2 * size_of::<Peer>()
        };
        size_of::<Self>()
            + match &self.body {
                Body::CudaCalls(calls) => size_of_val(&*calls.latency.buckets),
                Body::CudaCall(_) => size_of::<CudaCall>(),
                Body::CudaActivity(activity) => activity
                    .callers
                    .iter()
                    .map(|caller| size_of_val(caller) + size_of_val(&*caller.beats))
                    .sum(),
                Body::ThreadTime(record) => thread(&record.thread),
                Body::Ledger(ledger) => ledger.threads.iter().map(thread).sum(),
                // Equal stacks share their frames.
                Body::ProcessEvent(_) | Body::ThreadStack(_) => 0,
                Body::Annotation(_) | Body::Handover(_) => 0,
                Body::JobHealth(_) => 2 * size_of::<JobHealth>(),
                Body::Collectives(_) => 3 * size_of::<Collectives>(),
                Body::Gpu(_) => 2 * size_of::<Gpu>(),
                Body::GpuProcess(_) => size_of::<GpuProcess>(),
                Body::GpuMemory(_) | Body::MemoryTotals(_) => size_of::<GpuMemory>(),
                Body::Profile(profile) => size_of::<Profile>() + size_of_val(&*profile.samples),
                Body::Internal(internal) => 2 * size_of_val(&*internal.components),
                Body::Host(host) => size_of::<Host>() + 2 * size_of_val(&*host.cgroups),
                Body::Chain(chain) => {
                    size_of::<Chain>()
                        + size_of_val(&*chain.links)
                        + chain.summary.len()
                        + chain.advice.len()
                }
            }
    }

    /// The form in which sinks publish it.
    pub fn record(&self) -> Record<'_> {
        Record {
            schema: SCHEMA,
            id: self.id,
            time: self.time,
            host: &self.host,
            labels: &self.labels,
            body: &self.body,
        }
    }
}

/// An event as sinks publish it.
#[derive(Debug, Serialize)]
pub struct Record<'a> {
    schema: u32,
    id: Id,
    #[serde(serialize_with = "rfc3339_micros")]
    time: Timestamp,
    host: &'a str,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    labels: &'a Labels,
    #[serde(flatten)]
    body: &'a Body,
}

/// A record as it is read back.
#[derive(Debug, Deserialize)]
pub struct Published {
    pub schema: u32,
    id: Id,
    time: Timestamp,
    host: Arc<str>,
    #[serde(default)]
    labels: Labels,
    #[serde(flatten)]
    pub body: Body,
}

impl Published {
    /// `None` for what stays inside a daemon, which is no kind of record.
    pub fn into_event(self, at: Mono) -> Option<Event> {
        let event = Event {
            id: self.id,
            at,
            time: self.time,
            host: self.host,
            labels: self.labels,
            body: self.body,
        };
        event.kind().map(|_| event)
    }
}

/// A fixed width sorts as text, and many parsers stop at microseconds.
pub(crate) fn rfc3339_micros<S: serde::Serializer>(
    time: &Timestamp,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{time:.6}"))
}

/// What moves between components. It is shared on fan-out, not copied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The sender's promise that its later events are all after this time.
    pub watermark: Mono,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Arc<Event>>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Change, Pid};

    fn exit() -> Event {
        Event {
            id: Id(0xab),
            at: Mono(5),
            time: Timestamp::from_millisecond(1_767_268_803_120).unwrap(),
            host: "gpu-17".into(),
            labels: Default::default(),
            body: Body::ProcessEvent(ProcessEvent {
                process: Process {
                    pid: Pid(7),
                    comm: "python3".into(),
                    start_ticks: 99,
                    identity: Default::default(),
                },
                change: Change::Exit {
                    exit_code: None,
                    signal: Some(9),
                },
            }),
        }
    }

    #[test]
    fn a_record_is_flat_and_has_the_common_fields() {
        assert_eq!(
            serde_json::to_value(exit().record()).unwrap(),
            json!({
                "schema": 1, "kind": "process_event", "id": "000000000000000000000000000000ab",
                "time": "2026-01-01T12:00:03.120000Z", "host": "gpu-17",
                "process": {"pid": 7, "comm": "python3", "start_ticks": 99},
                "event": "exit", "signal": 9,
            })
        );
    }

    #[test]
    fn an_event_reads_back_as_it_was_written() {
        let text = serde_json::to_string(&exit()).unwrap();
        assert_eq!(serde_json::from_str::<Event>(&text).unwrap(), exit());
    }
}
