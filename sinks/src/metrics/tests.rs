use std::time::Duration;

use gpuwhy_model::{
    Api, Body, Bucket, Cause, Cgroup, Chain, Change, CudaCalls, Event, Histogram, Host, Id,
    IncidentState, Load, Paging, Pid, Process, ProcessEvent, Timestamp,
};

use super::table::*;
use super::*;
use crate::samples;

fn time(second: u64) -> Timestamp {
    samples::time() + Duration::from_secs(second)
}

fn at(second: u64, body: Body) -> Event {
    Event {
        time: time(second),
        ..Event::clone(&samples::event(body))
    }
}

fn process(pid: u32, start_ticks: u64) -> Process {
    Process {
        pid: Pid(pid),
        start_ticks,
        ..samples::process("python3")
    }
}

fn calls(process: &Process, function: &'static str, count: u64) -> Body {
    Body::CudaCalls(CudaCalls {
        process: process.clone(),
        api: Api::Driver,
        function: function.into(),
        interval: Duration::from_secs(1),
        calls: count,
        errors: 0,
        latency: Histogram {
            sum_ns: count * 1500,
            buckets: vec![Bucket {
                below_ns: 2048,
                count,
            }],
        },
        coverage: 1.0,
    })
}

fn change(process: &Process, change: Change) -> Body {
    let process = process.clone();
    Body::ProcessEvent(ProcessEvent { process, change })
}

const EXIT: Change = Change::Exit {
    exit_code: Some(0),
    signal: None,
};

fn of<'a>(points: &'a [Point], metric: &Metric) -> Vec<&'a Point> {
    points.iter().filter(|it| it.metric == metric).collect()
}

/// A registry whose clock is in step with the events' times.
struct Scraped(Registry);

impl Scraped {
    fn new() -> Self {
        Self(Registry::new(Limits::default()))
    }

    fn take(&mut self, second: u64, body: Body) {
        let now = Duration::from_secs(second);
        self.0.observe(&at(second, body), now);
    }

    fn values(&mut self, second: u64, metric: &Metric) -> Vec<Value> {
        let points = self.0.snapshot(Duration::from_secs(second));
        let points = of(&points, metric);
        points.iter().map(|it| it.value.clone()).collect()
    }
}

#[test]
fn each_event_gives_the_totals_as_they_stood_at_its_time() {
    let mut registry = Registry::new(Limits::default());
    let job = process(1, 1);
    let points = [(10, 3), (11, 4)]
        .map(|(second, count)| registry.points(&at(second, calls(&job, "cuA", count))))
        .concat();
    let totals = of(&points, &CUDA_CALLS);
    let totals: Vec<_> = totals
        .iter()
        .map(|it| (it.start, it.time, &it.value))
        .collect();
    let (first, second) = (&Value::Int(3), &Value::Int(7));
    assert_eq!(
        totals,
        [(time(9), time(10), first), (time(9), time(11), second)]
    );
    let Value::Histogram(latency) = &of(&points, &CUDA_DURATION)[1].value else {
        panic!()
    };
    assert_eq!(
        (latency.counts[1], latency.count(), BOUNDS[1]),
        (7, 7, 2.048e-6)
    );
}

#[test]
fn calls_beyond_the_last_bound_are_in_the_last_bucket() {
    let buckets =
        [1 << 10, 1 << 36, 1 << 37, 1 << 41].map(|below_ns| Bucket { below_ns, count: 1 });
    let histogram = Histogram {
        sum_ns: 0,
        buckets: buckets.into(),
    };
    let Value::Histogram(latency) = Value::from(&histogram) else {
        panic!()
    };
    assert_eq!([0, 26, 27].map(|index| latency.counts[index]), [1, 1, 2]);
}

#[test]
fn a_total_that_falls_starts_again() {
    let mut registry = Registry::new(Limits::default());
    let starts = [(1, 5), (2, 6), (3, 1)].map(|(second, kills)| {
        let paging = Some(Paging {
            oom_kills: Some(kills),
            ..Paging::default()
        });
        let host = Host {
            paging,
            ..Host::default()
        };
        registry.points(&at(second, Body::Host(host.into())))[0].start
    });
    assert_eq!(starts, [time(1), time(1), time(3)]);
}

#[test]
fn a_live_process_keeps_the_series_of_functions_that_it_no_longer_calls() {
    let (mut registry, job) = (Scraped::new(), process(1, 1));
    registry.take(0, calls(&job, "cuA", 3));
    registry.take(800, calls(&job, "cuB", 4));
    let cgroups = vec![Cgroup {
        pids: vec![job.pid],
        ..Cgroup::default()
    }];
    let host = Host {
        cgroups,
        ..Host::default()
    };
    registry.take(1600, Body::Host(host.into()));
    assert_eq!(registry.values(2499, &CUDA_CALLS), [3, 4].map(Value::Int));
    assert_eq!(registry.values(2500, &CUDA_CALLS), []);
    assert_eq!(registry.values(2500, &SERIES), [Value::Int(0)]);
}

#[test]
fn final_values_outlast_an_exit_briefly_whichever_record_comes_first() {
    for order in [[0, 1], [1, 0]] {
        let (mut registry, job) = (Scraped::new(), process(1, 1));
        let bodies = [calls(&job, "cuA", 3), change(&job, EXIT)];
        order
            .iter()
            .for_each(|&index| registry.take(0, bodies[index].clone()));
        assert_eq!(registry.values(89, &CUDA_CALLS), [Value::Int(3)]);
        assert_eq!(registry.values(90, &CUDA_CALLS), []);
    }
}

#[test]
fn a_reused_pid_starts_from_zero_and_is_not_ended_by_its_predecessor() {
    let (mut registry, old, new) = (Scraped::new(), process(1, 1), process(1, 2));
    registry.take(0, calls(&old, "cuA", 3));
    registry.take(1, calls(&new, "cuA", 4));
    registry.take(1, calls(&old, "cuA", 5));
    registry.take(1, change(&old, EXIT));
    assert_eq!(registry.values(200, &CUDA_CALLS), [Value::Int(4)]);
}

#[test]
fn a_process_keeps_its_name_until_it_runs_another_program() {
    let (mut registry, mut job) = (Registry::new(Limits::default()), process(1, 1));
    let mut name_after = |body| {
        let points = registry.points(&at(0, body));
        points.first().map(|point| point.attributes[1].1.clone())
    };
    name_after(calls(&job, "cuA", 1));
    job.comm = "other".into();
    let text = |name: &str| Some(Attribute::Text(name.into()));
    assert_eq!(name_after(calls(&job, "cuB", 1)), text("python3"));
    name_after(change(&job, Change::Exec));
    assert_eq!(name_after(calls(&job, "cuB", 1)), text("other"));
}

#[test]
fn a_job_that_becomes_known_becomes_an_attribute() {
    let (mut registry, mut job) = (Registry::new(Limits::default()), process(1, 1));
    assert_eq!(
        registry.points(&at(0, calls(&job, "cuA", 1)))[0]
            .attributes
            .len(),
        4
    );
    let unknown = job.clone();
    std::sync::Arc::make_mut(&mut job.identity).job = Some("slurm:7".into());
    let points = registry.points(&at(1, calls(&job, "cuA", 1)));
    assert_eq!(
        points[0].attributes[2],
        ("gpuwhy.job", Attribute::Text("slurm:7".into()))
    );
    let late = registry.points(&at(2, calls(&unknown, "cuA", 1)));
    assert_eq!(late[0].series, points[0].series);
}

#[test]
fn processes_cannot_fill_the_room_that_the_host_needs_and_expiry_frees_theirs() {
    let mut registry = Scraped(Registry::new(Limits {
        max_series: 170,
        ..Limits::default()
    }));
    (0..100).for_each(|pid| registry.take(0, calls(&process(pid, 1), "cuA", 1)));
    let host = Host {
        load: Some(Load::default()),
        ..Host::default()
    };
    registry.take(0, Body::Host(host.into()));
    assert_eq!(registry.values(0, &SERIES), [Value::Int(4 * 34 + 3)]);
    assert_eq!(registry.values(0, &SERIES_REFUSED), [Value::Int(96 * 5)]);
    registry.take(1000, calls(&process(99, 1), "cuA", 9));
    assert_eq!(registry.values(1000, &CUDA_CALLS), [Value::Int(9)]);
    assert_eq!(registry.values(1000, &LOAD_1), [Value::Double(0.0)]);
}

#[test]
fn an_incident_counts_once_under_its_final_verdict() {
    let mut registry = Scraped::new();
    let mut chain = |incident, state, cause, lost_ms| {
        let chain = Chain {
            incident: Id(incident),
            state,
            cause,
            lost_ms,
            ..samples::chain()
        };
        registry.take(0, Body::Chain(chain.into()));
        [&INCIDENTS_OPEN, &INCIDENTS, &TIME_LOST].map(|metric| registry.values(0, metric))
    };
    let figures = |open: [i64; 2], closed: [i64; 2], lost: [f64; 2]| {
        [
            open.map(Value::Int),
            closed.map(Value::Int),
            lost.map(Value::Double),
        ]
        .map(Vec::from)
    };
    let (open, closed) = (IncidentState::Open, IncidentState::Closed);
    chain(1, open, Cause::Unknown, 1000);
    chain(2, open, Cause::Device, 1000);
    chain(1, open, Cause::Device, 2000);
    assert_eq!(
        chain(1, open, Cause::Device, 2500),
        figures([2, 0], [0, 0], [0.0; 2])
    );
    for _ in 0..2 {
        assert_eq!(
            chain(1, closed, Cause::Device, 3000),
            figures([1, 0], [1, 0], [3.0, 0.0])
        );
    }
}
