//! The protocol of source `annotations`, and `gpuwhy annotate`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use gpuwhy_tests::{Running, Site, eventually};
use serde_json::{Value, json};

const SOURCE: &str = "[sources.notes]\ntype = 'annotations'\npath = 'run/socket'";

fn start() -> (Site, Running) {
    let site = Site::new(SOURCE, "['notes']");
    let daemon = site.run();
    daemon.wait_for_log("is running");
    (site, daemon)
}

fn connect(site: &Site) -> BufReader<UnixStream> {
    BufReader::new(UnixStream::connect(site.path("run/socket")).unwrap())
}

fn ask(client: &mut BufReader<UnixStream>, line: &[u8]) -> Value {
    client.get_mut().write_all(&[line, b"\n"].concat()).unwrap();
    serde_json::from_str(&client.lines().next().unwrap().unwrap()).unwrap()
}

fn annotate(site: &Site, arguments: &str) -> (i32, String) {
    let mut command = site.command();
    let output = command
        .env("GPUWHY_SOCKET", "run/socket")
        .arg("annotate")
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_bad_line_is_answered_and_changes_nothing_and_the_next_is_read() {
    let (site, daemon) = start();
    let mut client = connect(&site);
    let many =
        json!({"labels": serde_json::Map::from_iter((0..33).map(|it| (it.to_string(), json!(1))))});
    for (line, problem) in [
        (b"[7]".to_vec(), "JSON object"),
        (b"{\"phase\": \"\xff\"}".into(), "unicode"),
        (br#"{"step": -1}"#.into(), "invalid value"),
        (br#"{"stpe": 1}"#.into(), "none of"),
        (
            br#"{"step": 1, "labels": {"a": []}}"#.into(),
            "a label's value",
        ),
        (
            br#"{"step": 1, "pid": 4294967295}"#.into(),
            "there is no process",
        ),
        (many.to_string().into(), "at most 32 labels"),
        (
            json!({"phase": "x".repeat(1 << 20)}).to_string().into(),
            "at most 4096 bytes",
        ),
    ] {
        let answer = ask(&mut client, &line);
        assert!(
            answer["error"].as_str().unwrap().contains(problem),
            "{answer}"
        );
    }
    let good = br#"{"phase": "eval", "labels": {"lr": 0.1}, "added": 1, "ack": true}"#;
    assert_eq!(ask(&mut client, good), json!({"ok": true}));
    daemon.stop();
    let [record] = &site.sent()[..] else {
        panic!("{:?}", site.sent())
    };
    assert_eq!(record["process"]["pid"], std::process::id());
    assert_eq!(
        record["annotations"],
        json!({"phase": "eval", "labels": {"lr": "0.1"}})
    );
    assert!(!site.path("run/socket").exists());
}

#[test]
fn a_flood_is_dropped_and_counted_and_holds_up_neither_its_sender_nor_others() {
    let (site, daemon) = start();
    let flood = String::from_iter((1..=100_000).map(|step| format!("{{\"step\":{step}}}\n")));
    let mut client = connect(&site);
    client.get_mut().write_all(flood.as_bytes()).unwrap();
    assert_eq!(annotate(&site, "team=vision").0, 0);
    let crowd = Vec::from_iter((0..140).map(|_| connect(&site)));
    assert!(
        annotate(&site, "team=speech")
            .1
            .contains("too many connections")
    );
    drop(crowd);
    assert!(daemon.stop().contains("that were over a limit"));
    assert!((200..10_000).contains(&site.sent().len()));
}

#[test]
fn the_command_labels_its_parent_and_says_what_is_wrong() {
    let (site, daemon) = start();
    assert_eq!(annotate(&site, "step=3 phase=eval a=b=c gone=1").0, 0);
    assert_eq!(annotate(&site, "gone= phase=").0, 0);
    for wrong in ["", "a", "=b", "step=x", "--pid x a=b"] {
        assert_eq!(annotate(&site, wrong).0, 2, "{wrong}");
    }
    daemon.stop();
    let last = site.sent().pop().unwrap();
    assert_eq!(last["process"]["pid"], std::process::id());
    assert_eq!(
        last["annotations"],
        json!({"step": 3, "labels": {"a": "b=c"}})
    );
    let (status, text) = annotate(&site, "a=b");
    assert!(
        status == 1
            && text.contains("no gpuwhy with an `annotations` source answers at run/socket"),
        "{text}"
    );
}

#[test]
fn a_dead_daemons_socket_is_replaced_and_a_live_ones_or_a_file_is_not() {
    let (site, killed) = start();
    drop(killed);
    let daemon = site.run();
    daemon.wait_for_log("is running");
    assert!(
        site.run()
            .wait()
            .1
            .contains("another program listens there")
    );
    assert_eq!(annotate(&site, "a=b").0, 0);

    site.configure(&SOURCE.replace("run/socket", "moved"), "['notes']");
    daemon.reload();
    eventually(|| (annotate(&site, "--socket moved c=d").0 == 0).then_some(())).unwrap();
    daemon.stop();
    assert_eq!(
        site.sent().pop().unwrap()["annotations"]["labels"],
        json!({"a": "b", "c": "d"})
    );
    fs::write(site.path("moved"), "kept").unwrap();
    assert!(site.run().wait().1.contains("that is not a socket"));
    assert_eq!(fs::read(site.path("moved")).unwrap(), b"kept");
}
