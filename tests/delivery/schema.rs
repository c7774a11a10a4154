//! docs/records.schema.json, against what the daemon writes.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Seek, Write};
use std::process::Command;

use gpuwhy_tests::{Site, eventually, hog_capture, python_tool};
use serde_json::{Value, json};

use crate::prometheus::feed::{HEADER, batch, everything};

/// For each record, the errors under the `tolerant` schema and under its `strict` form.
fn verdicts(records: &[Value]) -> Vec<Value> {
    let mut input = tempfile::tempfile().unwrap();
    for record in records {
        input.write_all(format!("{record}\n").as_bytes()).unwrap();
    }
    input.rewind().unwrap();
    let output = Command::new(python_tool("python"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["delivery/schema.py", "../docs/records.schema.json"])
        .stdin(input)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let verdicts = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let verdicts: Vec<Value> = verdicts.map(Result::unwrap).collect();
    assert_eq!(verdicts.len(), records.len());
    verdicts
}

/// Gives their kinds.
fn assert_described(records: &[Value]) -> BTreeSet<&str> {
    for (record, verdict) in records.iter().zip(verdicts(records)) {
        assert_eq!(verdict, json!({"tolerant": [], "strict": []}), "{record}");
    }
    records
        .iter()
        .map(|it| it["kind"].as_str().unwrap())
        .collect()
}

/// What the daemon writes for records that have every optional field.
fn full_records() -> Vec<Value> {
    let site = Site::new(Site::LIVE, Site::LIVE_INPUTS);
    let capture = site.path("capture");
    fs::write(&capture, format!("{HEADER}{}", batch(&everything()))).unwrap();
    site.replay(&capture).finish();
    site.sent()
}

#[test]
fn the_schema_describes_every_field_of_a_replay() {
    let site = Site::new(Site::REPLAYED, Site::REPLAYED_INPUTS);
    site.replay(&hog_capture()).finish();
    assert_eq!(assert_described(&site.sent()).len(), 7);
}

#[test]
fn the_schema_describes_every_field_of_a_live_run() {
    let sources = format!("{}[sources.own]\ntype = 'internal'", Site::LIVE);
    let site = Site::new(&sources, "['host', 'own']");
    let daemon = site.run();
    site.wait_for_more(3);
    eventually(|| site.sent().into_iter().find(|it| it["kind"] == "internal")).unwrap();
    daemon.stop();
    assert_eq!(assert_described(&site.sent()), ["host", "internal"].into());
}

#[test]
fn the_schema_describes_every_kind_with_its_optional_fields() {
    let schema: Value =
        serde_json::from_str(include_str!("../../docs/records.schema.json")).unwrap();
    let kinds = schema["properties"]["kind"]["examples"].as_array().unwrap();
    let kinds = kinds.iter().map(|kind| kind.as_str().unwrap()).collect();
    assert_eq!(assert_described(&full_records()), kinds);
}

#[test]
fn broken_records_are_refused_and_additions_only_by_the_strict_form() {
    let records = full_records();
    // Null takes the field away.
    let changes = [
        ("chain", "", "id", json!("xyz"), false),
        ("chain", "", "time", json!("yesterday"), false),
        ("chain", "", "lost_ms", Value::Null, false),
        ("chain", "/links/0", "pid", json!("7"), false),
        ("cuda_calls", "", "coverage", json!(1.5), false),
        ("thread_time", "/states_ns", "dreaming", json!(-1), false),
        ("internal", "/components/0", "losses", json!(1), false),
        ("chain", "", "added", json!(1), true),
        ("chain", "", "cause", json!("added"), true),
        ("chain", "/links/0", "added", json!(1), true),
        ("host", "", "kind", json!("added"), true),
        ("host", "", "calls", json!(1), true),
        ("thread_time", "/states_ns", "dreaming", json!(1), true),
    ];
    let changed = changes.each_ref().map(|(kind, path, field, value, _)| {
        let mut record = records
            .iter()
            .find(|it| it["kind"] == *kind)
            .unwrap()
            .clone();
        let object = record.pointer_mut(path).unwrap().as_object_mut().unwrap();
        object.insert(field.to_string(), value.clone());
        object.retain(|_, value| !value.is_null());
        record
    });
    for (change, verdict) in changes.iter().zip(verdicts(&changed)) {
        let passed = ["tolerant", "strict"].map(|form| verdict[form] == json!([]));
        assert_eq!(passed, [change.4, false], "{change:?}: {verdict}");
    }
}
