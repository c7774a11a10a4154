//! Files that are not what they should be.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};

use flate2::write::GzEncoder;
use gpuwhy_tests::eventually;
use gpuwhy_tests::history::{Said, assert_has};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{incident, stored};

fn zipped(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

#[test]
fn every_command_names_what_is_wrong_with_its_input() {
    let site = stored(&[incident(1, "a", 100)]);
    let read = |name| fs::read(site.path(name)).unwrap();
    let (store, records, capture) = (
        read("history.db"),
        read("truth.jsonl"),
        read("made.capture"),
    );
    let made = Command::new("sqlite3")
        .arg(site.path("other"))
        .arg("CREATE TABLE t (x)")
        .status();
    assert!(made.unwrap().success());
    let mut newer = store.clone();
    newer[63] = 99;
    let mut cases = vec![
        ("missing".to_owned(), "does not exist"),
        (".".into(), "is a directory"),
    ];
    for (bytes, reason) in [
        (&b""[..], "is empty"),
        (b"\n \n", "is empty"),
        (&zipped(b""), "is empty"),
        (
            b"\x7fELF\x02\x01\x01\0\n\xff\xfe",
            "is not a gpuwhy store, capture or file of records",
        ),
        (
            b"{\"level\":\"info\"}\n",
            "is not a gpuwhy store, capture or file of records",
        ),
        (&read("other"), "the SQLite database of another program"),
        (
            b"[\n  {\n    \"schema\": 1,\n",
            "line 3: it is not one whole record",
        ),
        (b"{\"schema\":1,\"kind\":\"chain\"}\n", "line 1: "),
        (&newer, "has schema version 99"),
        (b"{\"schema\":2,\"kind\":\"chain\"}\n", "use a newer gpuwhy"),
        (&store[..10], "is truncated"),
        (&store[..store.len() / 2], "is truncated"),
        (&records[..100], "is truncated"),
        (&capture[..40], "is truncated"),
    ] {
        let name = format!("input{}", cases.len());
        fs::write(site.path(&name), bytes).unwrap();
        cases.push((name, reason));
    }
    for (name, reason) in cases {
        for command in [
            "explain",
            "export --format svg --output made",
            "query VALUES(1) --store",
            "mcp --store",
        ] {
            let said = site.ask(&format!("{command} {name}"));
            let is_clear = said.log.contains(&format!("{name} ")) && said.log.contains(reason);
            assert!(
                said.status == 1 && said.out.is_empty() && is_clear,
                "{command} {name}: {said:?}"
            );
        }
    }
    assert!(!site.path("missing").exists() && !site.path("made").exists());
}

#[test]
fn what_is_whole_in_a_damaged_file_is_shown_with_a_warning() {
    let site = stored(&[incident(1, "first", 100), incident(2, "second", 100)]);
    let records = fs::read(site.path("truth.jsonl")).unwrap();
    let (capture, gzip) = (
        fs::read(site.path("made.capture")).unwrap(),
        zipped(&records),
    );
    let later_kind = &b"{\"schema\":1,\"kind\":\"later\"}\n"[..];
    for (bytes, found, warning) in [
        (&records[..records.len() - 30], "1 incident", "is truncated"),
        (&gzip[..gzip.len() - 4], "2 incidents", "is truncated"),
        (&capture[..capture.len() - 5], "2 incidents", "is truncated"),
        (
            &[b"a line of the log\n", later_kind, &records].concat(),
            "2 incidents",
            "skipped 1 line",
        ),
    ] {
        fs::write(site.path("input"), bytes).unwrap();
        let said = site.ask("explain input");
        assert_has(&said.log, &[warning]);
        assert_has(&said.text(), &[found]);
    }
}

#[test]
fn standard_input_and_gzip_are_read_and_leave_no_temporary_file() {
    let site = stored(&[incident(1, "a", 100)]);
    let expected = site.ask("explain history.db").text();
    fs::create_dir(site.path("tmp")).unwrap();
    for name in ["history.db", "truth.jsonl", "made.capture"] {
        fs::write(
            site.path("input"),
            zipped(&fs::read(site.path(name)).unwrap()),
        )
        .unwrap();
        let mut command = site.command();
        command
            .args(["explain", "-"])
            .env("TMPDIR", site.path("tmp"));
        let output = command
            .stdin(File::open(site.path("input")).unwrap())
            .output();
        assert_eq!(Said::from(output.unwrap()).text(), expected, "{name}");
    }
    assert_eq!(fs::read_dir(site.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_signal_while_it_loads_leaves_no_temporary_file() {
    let site = stored(&[incident(1, "a", 100)]);
    fs::create_dir(site.path("tmp")).unwrap();
    let left = || fs::read_dir(site.path("tmp")).unwrap().count();
    let mut command = site.command();
    command
        .args(["explain", "-"])
        .env("TMPDIR", site.path("tmp"));
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input
        .write_all(&fs::read(site.path("truth.jsonl")).unwrap())
        .unwrap();
    eventually(|| (left() == 1).then_some(())).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!((child.wait().unwrap().code(), left()), (Some(1), 0));
}

#[test]
fn a_chain_needs_only_its_main_fields() {
    let site = stored(&[incident(1, "a", 100)]);
    let mut chain = site.sent().swap_remove(0);
    chain.as_object_mut().unwrap().remove("started");
    chain["process"] = json!({"pid": 1, "comm": "a"});
    (chain["id"], chain["incident"]) = ("r-1".into(), "i-1".into());
    fs::write(site.path("input"), chain.to_string()).unwrap();
    assert_has(
        &site.ask("explain input").text(),
        &["slowdown in a (pid 1)"],
    );
}
