//! `export`, against Go's pprof and Python's XML parser.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use gpuwhy_tests::history::{Said, assert_has};
use gpuwhy_tests::{Site, capture, hog_capture, python_tool};
use serde_json::{Value, json};

use super::{incident, stored, troubled_job};

fn pprof(site: &Site, flags: &str, asked: &str) -> String {
    site.ask(format!("export history.db --format pprof --output out {flags}").trim())
        .text();
    let mut pprof = Command::new("pprof");
    let output = pprof.args(asked.split(' ')).arg(site.path("out")).output();
    Vec::from_iter(Said::from(output.unwrap()).text().split_whitespace()).join(" ")
}

fn trace(site: &Site, input: &str) -> Vec<Value> {
    let text = site
        .ask(&format!("export --format perfetto --output - {input}"))
        .text();
    let mut trace: Value = serde_json::from_str(&text).unwrap();
    serde_json::from_value(trace["traceEvents"].take()).unwrap()
}

#[test]
fn a_profile_has_each_peak_once_and_never_adds_the_two_apis() {
    let live = |pid, api, scale| capture::profile(pid, api, "live_bytes", scale);
    let allocated = capture::profile(7, "driver", "alloc_bytes", 1);
    let peaks = [
        live(7, "driver", 1),
        live(7, "driver", 3),
        live(7, "driver", 2),
        live(8, "driver", 1),
    ];
    let site = stored(
        &[
            &peaks[..],
            &[live(7, "runtime", 5), allocated.clone(), allocated],
        ]
        .concat(),
    );
    for (flags, total) in [
        ("", "of 28000001200B total"),
        ("--pid 8", "of 7000000300B total"),
        ("--api runtime", "of 35000001500B total"),
        ("--profile alloc_bytes", "of 14000000600B total"),
    ] {
        assert_has(&pprof(&site, flags, "-top -unit=B"), &[total, "forward"]);
    }
    let of_one = pprof(&site, "", "-top -unit=B -tagfocus=process.pid=^8$");
    assert_has(&of_one, &["accounting for 7000000000B"]);
    let said = site.ask("export history.db --format pprof --output none --pinned");
    assert!(
        said.status == 1 && said.log.contains("no memory profile") && !site.path("none").exists()
    );
}

#[test]
fn without_memory_profiles_each_lost_millisecond_is_shown_once() {
    let site = stored(&[incident(1, "a", 1000), incident(2, "b", 3000)]);
    let parts = [
        "of 4000ms total",
        "3600ms 90.00% [cpu_contention]",
        "400ms 10.00% [unexplained]",
    ];
    assert_has(&pprof(&site, "", "-top -unit=ms"), &parts);
}

#[test]
fn a_flame_graph_is_well_formed_whatever_the_names() {
    const TITLES: &str = "import sys, xml.etree.ElementTree as x\n\
        print(*(it.text for it in x.parse(sys.argv[1]).findall('.//{*}title')), sep='\\n')";
    let site = stored(&troubled_job(
        7,
        &format!("# ;]]></svg>\u{ffff}{} 5", capture::HOSTILE),
    ));
    site.ask("export history.db --format svg --output out.svg")
        .text();
    let mut python = Command::new(python_tool("python"));
    let output = python
        .args(["-X", "utf8", "-c", TITLES])
        .arg(site.path("out.svg"))
        .output();
    let parts = [
        "all (7,000,000,300 bytes",
        "]]></svg>",
        "(train.py:12) (5,000,000,000 bytes",
    ];
    assert_has(&Said::from(output.unwrap()).text(), &parts);
}

#[test]
fn a_timeline_has_incidents_calls_states_and_memory_at_their_times() {
    let events = trace(&stored(&troubled_job(7, "trainer")), "history.db");
    let named = |name: &str| Vec::from_iter(events.iter().filter(|it| it["name"] == name));
    let micros = |it: &Value| it["ts"].as_i64().unwrap() - 1_767_268_800_000_000;
    let points = |name| {
        json!(Vec::from_iter(
            named(name).into_iter().map(|it| (micros(it), &it["args"]))
        ))
    };
    let times = Vec::from_iter(named("slowdown: cpu_contention").into_iter().map(micros));
    assert_eq!(times, [-3_000_000, 8000]);
    let call = named("cuStreamEndCapture")[0];
    assert_eq!(
        (micros(call), &call["dur"], &call["tid"]),
        (2750, &json!(250), &json!(7))
    );
    let shares = json!([
        [-999_000, {"cuda_wait": 75.0}], [-999_000, {"runnable": 25.0}], [1000, {"cuda_wait": 0.0}], [1000, {"runnable": 0.0}],
    ]);
    assert_eq!(points("% of time"), shares);
    assert_eq!(
        points("live bytes"),
        json!([[2000, {"device 0, driver API": 3_221_225_472.0}]])
    );
    assert_eq!(
        named("calls a second")[0]["args"],
        json!({"cuLaunchKernel": 200.0})
    );
}

#[test]
fn a_capture_also_gives_each_threads_time() {
    let events = trace(&Site::new("", "[]"), hog_capture().to_str().unwrap());
    let ids = |phase: &str| {
        let marks = events.iter().filter(|it| it["ph"] == phase);
        BTreeSet::from_iter(marks.map(|it| it["id2"].to_string()))
    };
    assert_eq!(ids("b"), ids("e"));
    assert_has(
        &json!(events).to_string(),
        &["): mostly ", "runnable_ms", "slowdown: cpu_contention"],
    );
}

#[test]
fn no_history_is_overwritten_and_a_failure_leaves_the_old_file() {
    let site = stored(&troubled_job(7, "trainer"));
    let before = fs::read(site.path("history.db")).unwrap();
    for words in [
        "export --format svg --output ./history.db",
        "explain --html history.db",
    ] {
        assert_has(
            &site.ask(&format!("{words} history.db")).log,
            &["it is the input"],
        );
    }
    assert_has(
        &site.ask("explain --html history.db truth.jsonl").log,
        &["it holds a database"],
    );
    assert!(fs::read(site.path("history.db")).unwrap() == before);

    fs::write(site.path("old"), "kept").unwrap();
    std::os::unix::fs::symlink("old", site.path("link")).unwrap();
    assert_eq!(
        site.ask("export --format perfetto --output link --pid 1 history.db")
            .status,
        1
    );
    assert_eq!(fs::read(site.path("old")).unwrap(), b"kept");
    site.ask("export --format perfetto --output link history.db")
        .text();
    assert_has(
        &fs::read_to_string(site.path("old")).unwrap(),
        &["traceEvents"],
    );
}
