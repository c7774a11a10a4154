//! The filter transform, in front of a sink and in front of `correlate`.

use gpuwhy_tests::{Site, hog_capture, records};
use serde_json::Value;

/// Replays with `more` tables, one of which is `last`. Gives its records, and those of the plain pipeline.
fn replay(more: &str) -> [Vec<Value>; 2] {
    let sink = "[sinks.out]\ntype = 'file'\ninputs = ['last']\npath = 'out'";
    let tables = format!("{}{more}\n{sink}", Site::REPLAYED);
    let site = Site::new(&tables, Site::REPLAYED_INPUTS);
    site.replay(&hog_capture()).finish();
    [records(&site.path("out")), site.sent()].map(|mut records| {
        records.sort_by_key(|record| record["id"].to_string());
        records
    })
}

fn assert_passes(keys: &str, wanted: impl Fn(&Value) -> bool) {
    let inputs = Site::REPLAYED_INPUTS;
    let [passed, all] = replay(&format!(
        "[transforms.last]\ntype = 'filter'\ninputs = {inputs}\n{keys}"
    ));
    assert!(!passed.is_empty() && passed.len() < all.len(), "{keys}");
    assert_eq!(
        passed,
        all.into_iter().filter(wanted).collect::<Vec<_>>(),
        "{keys}"
    );
}

#[test]
fn a_sink_gets_exactly_the_records_that_match_and_unchanged() {
    assert_passes("include.kinds = ['host', 'chain']", |it| {
        it["kind"] == "host" || it["kind"] == "chain"
    });
    assert_passes(
        "include = { kinds = 'cuda_calls', api = 'driver', function = 'cuLaunch*' }",
        |it| it["function"] == "cuLaunchKernel",
    );
    assert_passes(
        "exclude = { kinds = 'cuda_call', function = '*Synchronize' }",
        |it| it["kind"] != "cuda_call",
    );
    assert_passes(
        "exclude = { cause = 'cpu_contention', min_severity = 'warning' }",
        |it| it["kind"] != "chain",
    );
    assert_passes(
        "include.kinds = ['host', 'chain']\nexclude.comm = 'train??'",
        |it| it["kind"] == "host",
    );
}

#[test]
fn a_record_without_the_field_passes_but_a_process_without_a_job_does_not() {
    for keys in ["include.pid = 1", "include.job = '*'"] {
        assert_passes(keys, |it| it["kind"] == "host");
    }
}

/// The chains with this filter in front of `correlate`, and without it.
fn chains(keys: &str) -> [Vec<Value>; 2] {
    let [mut filtered, mut plain] = replay(&format!(
        "[transforms.first]\ntype = 'filter'\ninputs = ['cuda', 'sched', 'host']\n{keys}\n\
        [transforms.last]\ntype = 'correlate'\ninputs = ['first']"
    ));
    for records in [&mut filtered, &mut plain] {
        records.retain(|record| record["kind"] == "chain");
    }
    assert_eq!(plain.len(), 2);
    [filtered, plain]
}

#[test]
fn correlate_gives_the_same_chains_behind_a_filter_that_keeps_the_process() {
    for keys in [
        "include.comm = 'train*'",
        "include = { kinds = 'chain', function = 'none' }",
        "exclude.kinds = ['cuda_call', 'cuda_calls', 'thread_time', 'process_event']",
    ] {
        let [filtered, plain] = chains(keys);
        assert_eq!(filtered, plain, "{keys}");
    }
}

#[test]
fn correlate_does_not_judge_a_process_that_is_filtered_out() {
    for keys in ["include.comm = 'python*'", "exclude.pid = 28749"] {
        assert!(chains(keys)[0].is_empty(), "{keys}");
    }
}

#[test]
fn records_go_on_as_they_arrive_and_do_not_wait_to_be_sorted() {
    let inputs = "['cuda', 'sched', 'host']";
    let tables = format!(
        "{}[transforms.f]\ntype = 'filter'\ninputs = {inputs}\nexclude.pid = 1\n\
        [sinks.out]\ntype = 'file'\ninputs = ['f']\npath = 'out'",
        Site::REPLAYED
    );
    let site = Site::new(&tables, inputs);
    site.replay(&hog_capture()).finish();
    let arrived = site.sent();
    assert!(!arrived.is_sorted_by_key(|record| record["time"].to_string()));
    assert_eq!(records(&site.path("out")), arrived);
}
