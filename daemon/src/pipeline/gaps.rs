//! Tells a queue's reader that it has missed allocations or frees. An account of memory would otherwise
//! take a lost free for a leak.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuwhy_model::{Body, CallClass, Event, ProcessKey};

#[derive(Default)]
pub(super) struct Gaps {
    /// The processes of which the reader has yet to be told.
    untold: BTreeSet<ProcessKey>,
    /// When it began to read, if that was after the daemon did, in the ticks of a process's start.
    joined: u64,
}

impl Gaps {
    /// A sink never reads what would take them out again.
    const MOST: usize = 8192;

    pub(super) fn join(&mut self, ticks: u64) {
        self.joined = ticks;
    }

    pub(super) fn note(&mut self, dropped: &Event) {
        let is_gap = match &dropped.body {
            Body::CudaCall(call) => call.class.is_memory(),
            Body::CudaActivity(activity) => activity.sampling.hides(CallClass::is_memory),
            _ => false,
        };
        if is_gap && self.untold.len() < Self::MOST {
            self.untold.extend(dropped.process().map(|it| it.key()));
        }
    }

    /// The process's next activity says so, as it does of calls that were not probed. The calls of a
    /// process that is older than the reader say that.
    pub(super) fn mark(&mut self, event: &Arc<Event>) -> Arc<Event> {
        let mut event = event.clone();
        if matches!(&event.body, Body::CudaActivity(it) if self.untold.remove(&it.process.key()))
            && let Body::CudaActivity(activity) = &mut Arc::make_mut(&mut event).body
        {
            activity.sampling.classes.push(CallClass::Alloc);
        }
        if matches!(&event.body, Body::CudaCall(it) if it.process.start_ticks < self.joined)
            && let Body::CudaCall(call) = &mut Arc::make_mut(&mut event).body
            && let Some(place) = &mut call.place
        {
            place.joined_late = true;
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pipeline::samples::bulk;

    fn event(mut body: serde_json::Value, pid: u32) -> Arc<Event> {
        body["process"] = json!({"pid": pid, "comm": "job", "start_ticks": 0});
        Arc::new(Event {
            body: serde_json::from_value(body).unwrap(),
            ..(*bulk(0)).clone()
        })
    }

    #[test]
    fn a_dropped_free_shows_once_in_its_own_processs_activity() {
        let free = json!({
            "kind": "cuda_call", "tid": 1, "api": "driver", "function": "cuMemFree", "class": "free",
            "reason": "memory", "duration_ns": 1, "result": 0, "arguments": {}, "nested": false,
        });
        let mut gaps = Gaps::default();
        gaps.note(&event(free, 7));
        let is_marked = |pid| {
            let activity = event(json!({"kind": "cuda_activity", "interval_ns": 1}), pid);
            gaps.mark(&activity) != activity
        };
        assert_eq!([8, 7, 7].map(is_marked), [false, true, false]);
    }
}
