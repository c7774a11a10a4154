//! Transform `symbolize`: gives events the stacks that their sources promised.
//!
//! Another thread unwinds and names them, which for a large library takes seconds. Only what must stay
//! in order with such an event waits with it: the same process's later calls, and its end.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuwhy_model::{Body, Event, Mono, Names, ProcessKey, Promise};

use crate::Transform;

#[derive(Default)]
pub(crate) struct Symbolize {
    /// For each process: its calls, and apart from them its threads' stacks.
    lanes: BTreeMap<(ProcessKey, bool), VecDeque<Arc<Event>>>,
    held: usize,
    watermark: Mono,
    given_up: u64,
}

fn promise(event: &Event) -> Option<&Promise> {
    match &event.body {
        Body::CudaCall(call) => call.stack.promise(),
        Body::ThreadStack(thread) => thread.stack.promise(),
        _ => None,
    }
}

fn is_ready(event: &Event) -> bool {
    promise(event).is_none_or(|promise| promise.get().is_some())
}

fn lane(event: &Event) -> Option<(ProcessKey, bool)> {
    let is_call = match &event.body {
        Body::CudaCall(_) | Body::ProcessEvent(_) => true,
        Body::CudaActivity(activity) if activity.exited => true,
        Body::ThreadStack(_) => false,
        _ => return None,
    };
    Some((event.process()?.key(), is_call))
}

impl Symbolize {
    const PATIENCE: Duration = Duration::from_secs(20);
    const PATIENCE_AT_END: Duration = Duration::from_millis(1500);
    const MOST_HELD: usize = 1 << 16;

    /// An event that has waited keeps its wall time, and gets an event time that no watermark has passed.
    fn release(&mut self, mut event: Arc<Event>, has_waited: bool) -> Arc<Event> {
        if has_waited && event.at <= self.watermark {
            Arc::make_mut(&mut event).at = self.watermark + Duration::from_nanos(1);
        }
        if let Some(promise) = promise(&event).cloned() {
            let nothing = Names::default();
            let names = promise.get().unwrap_or(&nothing);
            match &mut Arc::make_mut(&mut event).body {
                Body::CudaCall(call) => {
                    self.given_up += u64::from(names.stack.is_empty());
                    call.stack = names.stack.clone();
                    call.kernel_name = call.kernel_name.take().or(names.kernel.clone());
                }
                Body::ThreadStack(thread) => thread.stack = names.stack.clone(),
                _ => {}
            }
        }
        event
    }

    /// Events from before `due` go whether they are ready or not.
    fn release_lanes(&mut self, due: Mono, output: &mut Vec<Arc<Event>>) {
        let mut lanes = std::mem::take(&mut self.lanes);
        lanes.retain(|_, lane| {
            while let Some(event) =
                lane.pop_front_if(|it| is_ready(it) || it.at < due || self.held > Self::MOST_HELD)
            {
                self.held -= 1;
                output.push(self.release(event, true));
            }
            !lane.is_empty()
        });
        self.lanes = lanes;
    }
}

impl Transform for Symbolize {
    fn process(&mut self, event: &Arc<Event>, output: &mut Vec<Arc<Event>>) {
        match lane(event).filter(|lane| !is_ready(event) || self.lanes.contains_key(lane)) {
            Some(lane) => {
                self.lanes.entry(lane).or_default().push_back(event.clone());
                self.held += 1;
            }
            None => output.push(self.release(event.clone(), false)),
        }
    }

    fn advance(&mut self, watermark: Mono, output: &mut Vec<Arc<Event>>) {
        self.release_lanes(watermark - Self::PATIENCE, output);
        self.watermark = watermark;
    }

    fn finish(&mut self, output: &mut Vec<Arc<Event>>) {
        let start = Instant::now();
        while !self.lanes.values().flatten().all(|it| is_ready(it))
            && start.elapsed() < Self::PATIENCE_AT_END
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.release_lanes(Mono::MAX, output);
    }

    fn evicted(&self) -> u64 {
        self.given_up
    }
}

#[cfg(test)]
mod tests {
    use gpuwhy_model::{
        Api, CallClass, CallReason, CudaCall, Frame, Id, Pid, Process, Stack, Tid, Timestamp,
    };

    use super::*;

    fn call(at: u64, pid: u32, promise: Option<&Promise>) -> Arc<Event> {
        let call = CudaCall {
            process: Process {
                pid: Pid(pid),
                comm: "job".into(),
                start_ticks: 0,
                identity: Default::default(),
            },
            tid: Tid(pid),
            api: Api::Driver,
            function: "cuMemAlloc".into(),
            class: CallClass::Alloc,
            reason: CallReason::Memory,
            duration: Duration::ZERO,
            result: 0,
            arguments: Default::default(),
            nested: false,
            place: None,
            kernel_name: None,
            stack: promise.cloned().map(Stack::promised).unwrap_or_default(),
        };
        Arc::new(Event {
            id: Id(at.into()),
            at: Mono(at),
            time: Timestamp::UNIX_EPOCH,
            host: "h".into(),
            labels: Default::default(),
            body: Body::CudaCall(call.into()),
        })
    }

    /// The id, the event time and the number of frames of each.
    fn gists(events: &[Arc<Event>]) -> Vec<(u128, u64, usize)> {
        let gist = |event: &Arc<Event>| match &event.body {
            Body::CudaCall(call) => (event.id.0, event.at.0, call.stack.len()),
            other => panic!("{other:?}"),
        };
        events.iter().map(gist).collect()
    }

    #[test]
    fn a_stack_that_is_not_named_yet_holds_up_only_its_own_process() {
        let (mut transform, mut output) = (Symbolize::default(), Vec::new());
        let promise = Promise::default();
        for event in [
            call(1, 7, Some(&promise)),
            call(2, 7, None),
            call(3, 8, None),
        ] {
            transform.process(&event, &mut output);
        }
        transform.advance(Mono(10), &mut output);
        assert_eq!(gists(&output), [(3, 3, 0)]);
        let stack = vec![Frame::named("main")].into();
        promise
            .set(Names {
                stack,
                kernel: None,
            })
            .unwrap();
        transform.advance(Mono(20), &mut output);
        assert_eq!(gists(&output), [(3, 3, 0), (1, 11, 1), (2, 11, 0)]);
    }

    #[test]
    fn an_event_whose_stack_never_comes_goes_on_without_and_is_counted() {
        let (mut transform, mut output) = (Symbolize::default(), Vec::new());
        transform.process(&call(1, 7, Some(&Promise::default())), &mut output);
        transform.advance(Mono(2) + Symbolize::PATIENCE, &mut output);
        assert_eq!((gists(&output), transform.evicted()), (vec![(1, 1, 0)], 1));
    }
}
