//! What a job did in CUDA besides launching and waiting, over time.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use gpuwhy_model::{Api, Body, CallClass, CudaCall, CudaCalls, Event, Mono};

use super::evidence::seconds;
use super::timeline::share;

#[derive(Clone, Copy)]
pub(super) enum Figure {
    Loads,
    LoadSeconds,
    Captures,
    /// From the start of a capture to its end, and in instantiation.
    CaptureSeconds,
    Allocations,
    /// In allocations and frees.
    AllocatorSeconds,
    EventWaits,
    /// In the driver. The seconds also cover asynchronous copies to the host, which can wait too.
    SeenWaits,
    SeenWaitSeconds,
    CopiesToHost,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sums([f64; Figure::CopiesToHost as usize + 1]);

impl Sums {
    pub(super) fn get(&self, figure: Figure) -> f64 {
        self.0[figure as usize]
    }

    fn add(&mut self, more: &Self, share: f64) {
        self.0
            .iter_mut()
            .zip(more.0)
            .for_each(|(sum, more)| *sum += more * share);
    }
}

fn may_wait(calls: &CudaCalls) -> bool {
    let is_it = |part| calls.function.contains(part);
    calls.api == Api::Driver && (is_it("DtoH") || is_it("Synchronize"))
}

#[derive(Default)]
pub(super) struct Calls {
    entries: VecDeque<(Range<Mono>, Sums)>,
    capturing_since: Option<Mono>,
}

impl Calls {
    const MOST: usize = 512;
    /// Calls that end this close together share an entry.
    const GRAIN: Duration = Duration::from_millis(50);

    pub(super) fn reads(event: &Event) -> bool {
        match &event.body {
            Body::CudaCall(call) => {
                use CallClass::{Alloc, Free, Graph, ModuleLoad};
                call.api == Api::Driver && matches!(call.class, Alloc | Free | Graph | ModuleLoad)
            }
            Body::CudaCalls(calls) => may_wait(calls),
            _ => false,
        }
    }

    /// `at` is when it happened, which for a call that waited for its stack is before its event time.
    pub(super) fn record(&mut self, at: Mono, event: &Event) {
        match &event.body {
            Body::CudaCall(call) => self.record_call(at, call),
            Body::CudaCalls(calls) => {
                let has = |part| f64::from(calls.function.contains(part));
                let (seen, all) = (calls.calls as f64, calls.estimated_calls() as f64);
                let figures = [
                    (Figure::CopiesToHost, all * has("DtoH")),
                    (Figure::EventWaits, all * has("Event")),
                    (Figure::SeenWaits, seen * (1.0 - has("Async"))),
                    (Figure::SeenWaitSeconds, seconds(calls.latency.sum_ns)),
                ];
                self.add(at - calls.interval..at, &figures);
            }
            _ => {}
        }
    }

    fn record_call(&mut self, at: Mono, call: &CudaCall) {
        let mut start = at - call.duration;
        let (counts, count, time) = match call.class {
            CallClass::ModuleLoad => (true, Figure::Loads, Figure::LoadSeconds),
            CallClass::Graph if call.function.contains("BeginCapture") => {
                self.capturing_since = Some(start);
                return;
            }
            CallClass::Graph => {
                let is_end = call.function.contains("EndCapture");
                start = self.capturing_since.take_if(|_| is_end).unwrap_or(start);
                (is_end, Figure::Captures, Figure::CaptureSeconds)
            }
            class => (
                class == CallClass::Alloc,
                Figure::Allocations,
                Figure::AllocatorSeconds,
            ),
        };
        self.add(
            start..at,
            &[(count, counts.into()), (time, (at - start).as_secs_f64())],
        );
    }

    fn add(&mut self, when: Range<Mono>, figures: &[(Figure, f64)]) {
        let mut sums = Sums::default();
        for &(figure, value) in figures {
            sums.0[figure as usize] = value;
        }
        match self.entries.back_mut() {
            Some((last, sum))
                if last.start <= when.start && when.end - last.start <= Self::GRAIN =>
            {
                last.end = last.end.max(when.end);
                sum.add(&sums, 1.0);
            }
            _ => self.entries.push_back((when, sums)),
        }
        if self.entries.len() > Self::MOST {
            // The older half becomes twice as coarse.
            let older: Vec<_> = self.entries.drain(..Self::MOST / 2).collect();
            for [(first, sum), (second, more)] in older.as_chunks().0.iter().rev() {
                let mut sum = *sum;
                sum.add(more, 1.0);
                self.entries.push_front((
                    first.start.min(second.start)..first.end.max(second.end),
                    sum,
                ));
            }
        }
    }

    pub(super) fn sums(&self, when: &Range<Mono>) -> Sums {
        let mut total = Sums::default();
        for (range, sums) in &self.entries {
            total.add(sums, share(range, when));
        }
        total
    }
}
