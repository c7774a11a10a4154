//! Events for the tests.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{
    Api, Body, Cause, Chain, Change, Culprit, Event, Id, IncidentState, Link, LinkState,
    MemoryKind, Mono, Pid, Process, ProcessEvent, Profile, ProfileSample, ProfileType, Severity,
    Stack, Symptom, Tid, Timestamp,
};

pub(crate) fn time() -> Timestamp {
    Timestamp::from_millisecond(1_767_268_803_120).unwrap()
}

pub(crate) fn event(body: Body) -> Arc<Event> {
    Arc::new(Event {
        id: Id(0xab),
        at: Mono(5),
        time: time(),
        host: "gpu-17".into(),
        labels: Default::default(),
        body,
    })
}

pub(crate) fn process(comm: &str) -> Process {
    Process {
        pid: Pid(4121),
        comm: comm.into(),
        start_ticks: 99,
        identity: Default::default(),
    }
}

pub(crate) fn exec(comm: &str) -> Arc<Event> {
    event(Body::ProcessEvent(ProcessEvent {
        process: process(comm),
        change: Change::Exec,
    }))
}

pub(crate) fn profile(stacks: impl Iterator<Item = Stack>) -> Arc<Event> {
    let samples = stacks.map(|stack| ProfileSample { stack, value: 1 });
    event(Body::Profile(Box::new(Profile {
        process: process("python3"),
        measure: ProfileType::LiveBytes,
        api: Api::Driver,
        memory: MemoryKind::Device,
        interval: Duration::from_secs(10),
        samples: samples.collect(),
    })))
}

pub(crate) fn chain_event() -> Arc<Event> {
    event(Body::Chain(chain().into()))
}

pub(crate) fn chain() -> Chain {
    let link = |pid, tid, comm: &str, state, ms, detail: Option<&str>| Link {
        pid: Pid(pid),
        tid: Tid(tid),
        comm: comm.into(),
        state,
        ms,
        detail: detail.map(Into::into),
        stack: Default::default(),
    };
    Chain {
        annotations: Default::default(),
        ranks: None,
        incident: Id(1),
        state: IncidentState::Open,
        severity: Severity::Warning,
        process: process("python3"),
        symptom: Symptom::Slowdown,
        started: time(),
        lost_ms: 3100,
        explained_ms: 2900,
        cause: Cause::CpuContention,
        other_causes: Vec::new(),
        period_ms: None,
        threads: Vec::new(),
        culprit: Some(Culprit {
            pid: Pid(977),
            tid: None,
            comm: "backup".into(),
        }),
        links: vec![
            link(
                4121,
                4121,
                "python3",
                LinkState::Blocked,
                3020,
                Some("futex"),
            ),
            link(
                4121,
                4188,
                "loader",
                LinkState::Runnable,
                2900,
                Some("CPU 1"),
            ),
            link(977, 977, "backup", LinkState::Running, 2900, None),
        ],
        summary: "Steps went from 9 ms to 47 ms.".into(),
        advice: "Move backup off CPU 1.".into(),
    }
}
