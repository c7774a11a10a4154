//! Sink `store`, with SQLite's own shell as a second reader.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use gpuwhy_tests::history::{Said, assert_has};
use gpuwhy_tests::{Site, capture, eventually, hog_capture, sleep_ms};
use serde_json::Value;

use super::{SINK, incident, stored};

const STORED_IN_V1: u64 = 53;

fn shell(site: &Site, sql: &str) -> String {
    let mut shell = Command::new("sqlite3");
    Said::from(
        shell
            .arg(site.path("history.db"))
            .arg(sql)
            .output()
            .unwrap(),
    )
    .text()
}

fn stored_count(site: &Site) -> u64 {
    let sql = "SELECT (SELECT count(*) FROM records) + (SELECT count(*) FROM chains)";
    site.select(sql).as_u64().unwrap()
}

#[test]
fn every_record_is_stored_once_however_often_it_is_replayed() {
    let site = Site::replaying(SINK);
    site.replay(&hog_capture()).finish();
    let sent = site.sent().len() as u64;
    site.replay(&hog_capture()).finish();
    assert_eq!(stored_count(&site), sent);
    let answers = shell(
        &site,
        "PRAGMA journal_mode; PRAGMA user_version; SELECT DISTINCT cause FROM chains",
    );
    assert_eq!(answers, "wal\n1\ncpu_contention\n");
    let mode = fs::metadata(site.path("history.db"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o007, 0);
}

#[test]
fn kill_9_in_the_middle_of_writing_leaves_it_whole_with_what_had_been_seen() {
    let site = Site::replaying(SINK);
    let mut seen = 0;
    for round in 0..5 {
        let start = jiff::Timestamp::from_second(1_767_268_800 + 100 * round).unwrap();
        let replay = site.replay(&capture::write_from(&site, &capture::execs(30_000), start));
        let count = || {
            site.path("history.db")
                .exists()
                .then(|| stored_count(&site))
        };
        seen = eventually(|| count().filter(|&it| it > seen)).unwrap();
        sleep_ms(fastrand::u64(..100));
        drop(replay);
        let after = stored_count(&site);
        assert!(after >= seen);
        assert_eq!(site.select("PRAGMA integrity_check"), "ok");
        seen = after;
    }
}

#[test]
fn a_newer_store_or_another_file_is_refused_and_left_untouched() {
    let site = stored(&[incident(1, "a", 100)]);
    site.configure(
        &format!("{}[sinks.out]\ninputs = ['host']\n{SINK}", Site::LIVE),
        Site::LIVE_INPUTS,
    );
    shell(&site, "PRAGMA user_version = 2");
    fs::remove_file(site.path("history.db.lock")).unwrap();
    let newer = fs::read(site.path("history.db")).unwrap();
    for (bytes, reason) in [
        (&newer[..], "has schema version 2"),
        (b"notes\n", "is not a gpuwhy store"),
    ] {
        fs::write(site.path("history.db"), bytes).unwrap();
        let (status, log) = site.run().wait();
        assert!(
            status.code() == Some(1) && log.contains(reason),
            "{status} {log}"
        );
        assert_has(&site.check().1.to_string(), &[reason]);
        assert!(fs::read(site.path("history.db")).unwrap() == bytes);
        let names = fs::read_dir(site.path(""))
            .unwrap()
            .map(|it| it.unwrap().file_name());
        assert_eq!(
            names
                .filter(|it| it.to_string_lossy().starts_with("history"))
                .count(),
            1
        );
    }
}

#[test]
fn a_reload_changes_its_limits_and_loses_nothing() {
    let site = Site::live(SINK);
    let daemon = site.run();
    site.wait_for_more(3);
    let keys = format!(
        "{}[sinks.out]\ninputs = ['host']\n{SINK}\nmax_size = '5MiB'",
        Site::LIVE
    );
    site.configure(&keys, Site::LIVE_INPUTS);
    assert_has(&daemon.reload(), &["changed sinks.out"]);
    site.wait_for_more(3);
    daemon.stop();
    assert_eq!(stored_count(&site), site.sent().len() as u64);
}

#[test]
fn the_store_of_the_first_release_opens_whole_and_takes_more() {
    let site = Site::replaying(&format!("{SINK}\nmax_age = '3650d'\nmerge_after = '3650d'"));
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("stores");
    let mut packed = flate2::read::GzDecoder::new(fs::File::open(folder.join("v1.db.gz")).unwrap());
    std::io::copy(
        &mut packed,
        &mut fs::File::create(site.path("history.db")).unwrap(),
    )
    .unwrap();
    let chains = gpuwhy_tests::records(&folder.join("v1.jsonl"));
    let holds_them = || {
        let found: Vec<Value> = site.ask("explain --json history.db").json_lines();
        chains.iter().all(|it| found.contains(it))
    };
    assert!(holds_them());
    assert_eq!(stored_count(&site), STORED_IN_V1);
    site.ask("explain history.db --html report.html").text();
    site.replay(&capture::write(&site, &capture::execs(3)))
        .finish();
    assert!(holds_them());
    assert_eq!(stored_count(&site), STORED_IN_V1 + 3);
}
