//! Events for tests.

use std::sync::Arc;

use gpuwhy_model::{Body, Change, Event, Mono, Pid, Process, ProcessEvent};

use crate::stamp::Stamper;

pub(crate) fn bulk(at: u64) -> Arc<Event> {
    Stamper::new(Default::default())
        .stamp(Mono(at), Body::Host(Box::default()))
        .into()
}

pub(crate) fn vital(at: u64) -> Arc<Event> {
    let process = Process {
        pid: Pid(1),
        comm: "job".into(),
        start_ticks: 1,
        identity: Default::default(),
    };
    Stamper::new(Default::default())
        .stamp(
            Mono(at),
            Body::ProcessEvent(ProcessEvent {
                process,
                change: Change::Exec,
            }),
        )
        .into()
}
