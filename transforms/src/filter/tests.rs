use std::path::Path;
use std::time::Duration;

use gpuwhy_config::Config;
use gpuwhy_model::{
    Api, Cause, Chain, Change, CudaActivity, CudaCalls, Histogram, Id, IncidentState, MemoryKind,
    Pid, Process, ProcessEvent, Profile, ProfileType, Severity, Symptom, Timestamp,
};

use super::*;

fn process(pid: u32, comm: &str, job: Option<&str>) -> Process {
    Process {
        pid: Pid(pid),
        comm: comm.into(),
        start_ticks: 0,
        identity: gpuwhy_model::Identity {
            job: job.map(Into::into),
            ..Default::default()
        }
        .into(),
    }
}

fn calls(process: Process, api: Api, function: &'static str) -> Body {
    Body::CudaCalls(CudaCalls {
        process,
        api,
        function: function.into(),
        interval: Duration::from_secs(1),
        calls: 1,
        errors: 0,
        latency: Histogram::default(),
        coverage: 1.0,
    })
}

fn chain(process: Process, severity: Severity, symptom: Symptom, cause: Cause) -> Body {
    Body::Chain(Box::new(Chain {
        annotations: Default::default(),
        ranks: None,
        other_causes: Vec::new(),
        period_ms: None,
        threads: Vec::new(),
        incident: Id(0),
        state: IncidentState::Open,
        severity,
        process,
        symptom,
        started: Timestamp::UNIX_EPOCH,
        lost_ms: 0,
        explained_ms: 0,
        cause,
        culprit: None,
        links: Vec::new(),
        summary: String::new(),
        advice: String::new(),
    }))
}

fn run(keys: &str, body: Body) -> Vec<Arc<Event>> {
    let text = format!(
        "sources.a.type = 'proc'\nsinks.b = {{ type = 'console', inputs = ['f'] }}\n[transforms.f]\ntype = 'filter'\ninputs = ['a']\n{keys}"
    );
    let config = Config::parse(&text, Path::new("a.toml")).unwrap();
    let event = Event {
        id: Id(0),
        at: Mono(0),
        time: Timestamp::UNIX_EPOCH,
        host: "h".into(),
        labels: Default::default(),
        body,
    };
    let mut output = Vec::new();
    crate::build(&config.transforms[0].settings).process(&event.into(), &mut output);
    output
}

/// The names of the samples that pass. Those in capitals are of a process in a job.
fn passed(keys: &str) -> String {
    let python = || process(1, "python3", Some("slurm:8"));
    let other = || process(2, "render", None);
    let activity = CudaActivity {
        process: python(),
        interval: Duration::from_millis(100),
        callers: Vec::new(),
        sampling: Default::default(),
        exited: false,
    };
    let samples = [
        ("host", Body::Host(Box::default())),
        ("LAUNCH", calls(python(), Api::Driver, "cuLaunchKernel")),
        ("copy", calls(other(), Api::Runtime, "cudaMemcpy")),
        (
            "STALL",
            chain(python(), Severity::Warning, Symptom::Stall, Cause::Unknown),
        ),
        (
            "slow",
            chain(other(), Severity::Info, Symptom::Slowdown, Cause::Device),
        ),
        ("TICK", Body::CudaActivity(activity)),
    ];
    let names = samples
        .into_iter()
        .filter_map(|(name, body)| run(keys, body).first().map(|_| name));
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_condition_drops_only_events_that_have_its_field() {
    for (condition, included, not_excluded) in [
        (
            "kinds = ['chain', 'host']",
            "host STALL slow TICK",
            "LAUNCH copy TICK",
        ),
        (
            "comm = ['x', 'py*']",
            "host LAUNCH STALL TICK",
            "host copy slow",
        ),
        ("pid = 2", "host copy slow", "host LAUNCH STALL TICK"),
        ("job = '*'", "host LAUNCH STALL TICK", "host copy slow"),
        (
            "api = 'driver'",
            "host LAUNCH STALL slow TICK",
            "host copy STALL slow TICK",
        ),
        (
            "function = '*Mem*'",
            "host copy STALL slow TICK",
            "host LAUNCH STALL slow TICK",
        ),
        (
            "symptom = 'stall'",
            "host LAUNCH copy STALL TICK",
            "host LAUNCH copy slow TICK",
        ),
        (
            "cause = 'device'",
            "host LAUNCH copy slow TICK",
            "host LAUNCH copy STALL TICK",
        ),
        (
            "min_severity = 'warning'",
            "host LAUNCH copy STALL TICK",
            "host LAUNCH copy slow TICK",
        ),
    ] {
        assert_eq!(passed(&format!("include.{condition}")), included);
        assert_eq!(passed(&format!("exclude.{condition}")), not_excluded);
    }
}

#[test]
fn the_conditions_of_a_table_must_all_hold_and_exclude_wins() {
    assert_eq!(
        passed("include = { kinds = 'chain', pid = 1 }"),
        "STALL TICK"
    );
    assert_eq!(
        passed("exclude = { kinds = 'chain', pid = 1 }"),
        "host LAUNCH copy slow TICK"
    );
    assert_eq!(passed("include.kinds = 'chain'\nexclude.pid = 1"), "slow");
}

#[test]
fn a_dropped_exec_still_tells_correlate_unless_the_process_is_dropped() {
    let exec = Body::ProcessEvent(ProcessEvent {
        process: process(1, "python3", None),
        change: Change::Exec,
    });
    let [notice] = &run("include.kinds = 'chain'", exec.clone())[..] else {
        panic!("there is no notice");
    };
    assert_eq!(notice.kind(), None);
    assert_eq!(correlate::ended(notice), Some(&process(1, "python3", None)));
    assert_eq!(run("exclude.pid = 1", exec), []);
}

#[test]
fn a_profile_has_an_api_and_no_function() {
    let profile = Body::Profile(Box::new(Profile {
        process: process(1, "python3", None),
        measure: ProfileType::LiveBytes,
        api: Api::Runtime,
        memory: MemoryKind::Device,
        interval: Duration::from_secs(1),
        samples: Vec::new(),
    }));
    for (keys, passed) in [
        ("include.api = 'runtime'", 1),
        ("include.api = 'driver'", 0),
        ("include.function = 'cuInit'", 1),
        ("exclude = { kinds = 'profile', api = 'runtime' }", 0),
    ] {
        assert_eq!(run(keys, profile.clone()).len(), passed, "{keys}");
    }
}
