//! `explain` and `query`.

use gpuwhy_tests::history::{Said, assert_has};
use gpuwhy_tests::{Site, capture, hog_capture};

use super::{SINK, incident, stored};

fn pids(site: &Site, flags: &str) -> Vec<u64> {
    let chains = site
        .ask(format!("explain history.db --json {flags}").trim())
        .json_lines();
    Vec::from_iter(
        chains
            .iter()
            .map(|it| it["process"]["pid"].as_u64().unwrap()),
    )
}

#[test]
fn a_capture_its_records_and_its_store_explain_alike() {
    let site = Site::replaying(SINK);
    site.replay(&hog_capture()).finish();
    let text = site.ask("explain history.db").text();
    assert_has(
        &text,
        &[
            "1 incident, with",
            "Cause: cpu_contention by",
            "└─ ",
            "Advice: ",
        ],
    );
    assert_eq!(site.ask("explain truth.jsonl").text(), text);
    assert_eq!(
        site.ask(&format!("explain {}", hog_capture().display()))
            .text(),
        text
    );
    let closed = site.sent().into_iter().filter(|it| it["state"] == "closed");
    assert_eq!(
        site.ask("explain --json history.db").json_lines(),
        Vec::from_iter(closed)
    );
}

#[test]
fn incidents_are_ranked_by_time_lost_and_can_be_chosen() {
    let site = stored(&[
        incident(1, "a", 100),
        incident(2, "b", 9000),
        incident(3, "c", 500),
    ]);
    for (flags, expected) in [
        ("", &[2, 3, 1][..]),
        ("--limit 2", &[2, 3]),
        ("--pid 3", &[3]),
        ("--job slurm:1", &[1]),
        ("--host test-host", &[2, 3, 1]),
        ("--host other", &[]),
        ("--incident 00000003", &[3]),
        ("--since 2026-01-01T12:00:00.002Z", &[2, 3]),
        ("--until 2026-01-01T11:00", &[]),
        ("--since 1s", &[]),
    ] {
        assert_eq!(pids(&site, flags), expected, "{flags}");
    }
    assert_has(
        &site.ask("explain history.db --pid 9").text(),
        &["No incidents of pid 9."],
    );
    assert_has(
        &site.ask("explain history.db --pid 1").text(),
        &["(train.py:8)", "and 4 more"],
    );
    assert_has(
        &site.ask("explain history.db --incident 00000001").text(),
        &["(train.py:12)"],
    );
    assert_has(
        &site.ask("explain history.db --incident 0000").log,
        &["more than one"],
    );
    assert_eq!(site.ask("explain history.db --since yesterday").status, 2);
    assert_eq!(
        site.ask("explain history.db --since 1h --until 2h").status,
        2
    );
}

#[test]
fn a_crash_and_an_open_hang_are_shown_however_many_incidents_lost_more_time() {
    let mut chains = Vec::from_iter((1..=30).map(|pid| incident(pid, "slow", 1000)));
    chains.push(incident(31, "dead", 0));
    chains[30]["symptom"] = "crash".into();
    chains.push(incident(32, "stuck", 400));
    (chains[31]["symptom"], chains[31]["state"]) = ("hang".into(), "open".into());
    // A millisecond each.
    chains.extend(capture::execs(12_000));
    let text = stored(&chains).ask("explain history.db").text();
    assert_has(
        &text,
        &[
            "32 incidents, with 30 s lost",
            "hang in stuck",
            "It had been open for 15 s",
            "crash in dead",
            "And 10 more incidents",
        ],
    );
}

#[test]
fn silence_is_told_from_a_lack_of_records() {
    let site = stored(&capture::execs(5000));
    for (flags, caveat) in [
        (
            "--pid 7",
            "has records from 2026-01-01T12:00:00Z to 2026-01-01T12:00:05Z",
        ),
        ("--job 7", "no record of such a process"),
        (
            "--since 2026-01-02",
            "no record since then: its last is from 2026-01-01T12:00:05Z",
        ),
    ] {
        for input in ["history.db", "truth.jsonl"] {
            assert_has(
                &site.ask(&format!("explain {input} {flags}")).text(),
                &["No incidents", caveat],
            );
        }
    }
}

#[test]
fn no_name_reaches_a_terminal_raw() {
    let site = stored(&[incident(1, capture::HOSTILE, 100)]);
    for words in [
        "explain history.db",
        "explain history.db --json",
        "query --store history.db SELECT/**/*FROM/**/chains",
        "query --store history.db --format csv SELECT/**/*FROM/**/chains",
        "query --store history.db --format json SELECT/**/*FROM/**/chains",
    ] {
        let text = site.ask(words).text();
        assert!(
            text.contains("<!channel>") && !text.contains(['\x1b', '\u{202e}']),
            "{text}"
        );
    }
    assert_eq!(site.select("SELECT comm FROM chains"), capture::HOSTILE);
}

#[test]
fn a_query_reads_within_its_limits_and_never_writes() {
    let site = stored(&[incident(1, "=cmd()", 100), incident(2, "b", 200)]);
    let before = std::fs::read(site.path("history.db")).unwrap();
    let query = |flags: &[&str], sql: &str| {
        let mut command = site.command();
        command
            .args(["query", "--store", "history.db"])
            .args(flags)
            .arg(sql);
        Said::from(command.output().unwrap())
    };
    const BOTH: &str = "SELECT comm, lost_ms FROM chains ORDER BY pid";
    assert_eq!(
        query(&[], BOTH).text(),
        "comm    lost_ms\n=cmd()      100\nb           200\n"
    );
    let cut = query(&["--format", "csv", "--limit", "1"], BOTH);
    assert_has(&cut.log, &["raise --limit"]);
    assert_eq!(cut.text(), "\"comm\",\"lost_ms\"\n\"'=cmd()\",100\n");
    assert_has(&query(&[], "PRAGMA table_list").text(), &["incidents"]);

    assert_has(&query(&[], "SELECT datetime('now')").log, &["use strftime"]);

    const ENDLESS: &str =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";
    for (sql, status, reason) in [
        ("DELETE FROM chains", 2, "read-only"),
        ("SELECT nothing_here FROM chains", 2, "no such column"),
        (ENDLESS, 1, "raise --timeout"),
    ] {
        let said = query(&["--timeout", "2s"], sql);
        assert!(
            said.status == status && said.log.contains(reason),
            "{said:?}"
        );
    }
    assert!(std::fs::read(site.path("history.db")).unwrap() == before);
}
