//! A writer and its readers, on real files.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::Store as Settings;
use gpuwhy_model::{Event, Mono, Pid, Published, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::sql::{Limits, Refusal};
use crate::{Filter, Problem, Reader, Writer};

const HOUR: i64 = 3600;
const LIMITS: Limits = Limits {
    time: Duration::from_secs(20),
    rows: 100,
    bytes: 1 << 20,
};

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(1_767_225_600 + second).unwrap()
}

/// Its id comes from its time and its body.
fn event(second: i64, mut record: Value) -> Arc<Event> {
    let id = gpuwhy_model::Id(second as u128).derive(&record.to_string());
    (record["schema"], record["id"], record["host"]) = (1.into(), json!(id), "gpu-17".into());
    record["time"] = json!(time(second));
    let record: Published = serde_json::from_value(record).unwrap();
    record.into_event(Mono::default()).unwrap().into()
}

fn process(pid: u32) -> Value {
    json!({"pid": pid, "comm": "trainer", "start_ticks": 1, "job": format!("slurm:{pid}")})
}

fn stack(function: &str) -> Value {
    json!([{"function": function, "file": "train.py", "line": 7}])
}

/// The incident's number is also its pid. It began ten seconds before.
fn chain(second: i64, incident: u32, state: &str, lost_ms: u64) -> Arc<Event> {
    let link = json!({"pid": 1, "tid": 1, "comm": "a", "state": "running", "ms": 5, "stack": stack("step")});
    let body = json!({
        "kind": "chain", "incident": format!("{incident:032x}"), "state": state, "severity": "warning",
        "process": process(incident), "symptom": "slowdown", "cause": "host_code", "started": time(second - 10),
        "lost_ms": lost_ms, "explained_ms": 1, "links": [link, link], "threads": [link], "summary": "s", "advice": "a",
        "labels": {"cluster": "east"},
    });
    event(second, body)
}

fn calls(second: i64, coverage: f64) -> Arc<Event> {
    let latency = json!({"sum_ns": 9000, "buckets": [{"below_ns": 1024, "count": 10}]});
    let body = json!({
        "kind": "cuda_calls", "process": process(1), "api": "driver", "function": "cuLaunchKernel",
        "interval_ns": 1_000_000_000, "calls": 10, "errors": 1, "latency": latency, "coverage": coverage,
    });
    event(second, body)
}

fn live(second: i64, function: &str, bytes: u64) -> Arc<Event> {
    let body = json!({
        "kind": "profile", "process": process(1), "type": "live_bytes", "api": "driver", "memory": "device",
        "interval_ns": 1, "samples": [{"stack": stack(function), "value": bytes}],
    });
    event(second, body)
}

struct Site {
    folder: TempDir,
    settings: Settings,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::at(folder.path().join("new/history?.db"));
        Self { folder, settings }
    }

    fn path(&self) -> PathBuf {
        self.settings.path.clone()
    }

    fn write(&self, events: &[Arc<Event>]) {
        let mut writer = Writer::new(&self.settings);
        for some in events.chunks(500) {
            writer.write(some).unwrap();
            while writer.tidy().unwrap() {}
        }
    }

    fn read(&self) -> Reader {
        Reader::open(&self.path()).unwrap()
    }

    fn rows(&self, sql: &str) -> Value {
        json!(self.read().query(sql, LIMITS).unwrap().rows)
    }

    fn pids(&self, filter: Filter) -> Vec<u32> {
        let found = self.read().incidents(&filter, None).unwrap();
        found.iter().map(|it| it.chain.process.pid.0).collect()
    }
}

#[test]
fn a_chain_reads_back_whole_and_its_stack_is_stored_once() {
    let (site, written) = (Site::new(), chain(0, 1, "open", 5));
    site.write(&[written.clone(), written.clone(), live(1, "step", 9)]);
    let found = site.read().incidents(&Filter::default(), None).unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| it.event())),
        [(*written).clone()]
    );
    assert_eq!(site.rows("SELECT count(*) FROM stacks"), json!([[1]]));
    assert_eq!(
        site.rows("SELECT cause FROM chains"),
        json!([["host_code"]])
    );
}

#[test]
fn the_closing_record_is_the_last_word_in_whatever_order_they_come() {
    let site = Site::new();
    site.write(&[chain(5, 1, "closed", 900), chain(0, 1, "open", 5)]);
    assert_eq!(
        site.rows("SELECT state, lost_ms FROM incidents"),
        json!([["closed", 900]])
    );
}

#[test]
fn incidents_are_ranked_and_chosen_by_time_pid_and_job() {
    let site = Site::new();
    site.write(&[
        chain(100, 1, "closed", 5),
        chain(200, 2, "closed", 90),
        chain(50, 3, "open", 7),
    ]);
    let between = |since, until| Filter {
        since: Some(time(since)),
        until: Some(time(until)),
        ..Filter::default()
    };
    assert_eq!(site.pids(Filter::default()), [2, 3, 1]);
    assert_eq!(site.pids(between(95, 96)), [3, 1]);
    assert_eq!(
        site.pids(between(300, 400)),
        [3],
        "an open incident goes on"
    );
    let of = |pid: Option<u32>, job: Option<&str>| Filter {
        pid: pid.map(Pid),
        job: job.map(Into::into),
        ..Filter::default()
    };
    for filter in [
        of(Some(2), None),
        of(None, Some("2")),
        of(None, Some("slurm:2")),
    ] {
        assert_eq!(site.pids(filter), [2]);
    }
    assert_eq!(site.pids(of(Some(1), Some("2"))), [0_u32; 0]);
}

#[test]
fn merging_keeps_sums_estimates_and_peaks() {
    let site = Site::new();
    let mut events = Vec::from_iter((0..1200).map(|it| calls(it, [1.0, 0.1][it as usize % 2])));
    events.extend([live(1, "small", 1), live(2, "peak", 9), live(3, "later", 2)]);
    events.push(chain(3 * HOUR, 1, "closed", 5));
    site.write(&events);
    let sums = "SELECT count(*), sum(calls), sum(errors), round(sum(calls / coverage)) FROM cuda_calls WHERE merged";
    assert_eq!(site.rows(sums), json!([[2, 12_000, 1200, 66_000.0]]));
    let kept = "SELECT function, value FROM profile_samples JOIN frames USING (stack_id)";
    assert_eq!(site.rows(kept), json!([["peak", 9]]));
}

#[test]
fn what_is_too_old_goes_with_its_stacks() {
    let mut site = Site::new();
    site.settings.max_age = Duration::from_hours(24);
    site.write(&[
        live(0, "old", 1),
        chain(0, 1, "closed", 5),
        chain(23 * HOUR, 2, "closed", 5),
    ]);
    assert_eq!(site.pids(Filter::default()), [2, 1]);
    site.write(&[live(26 * HOUR, "new", 1)]);
    assert_eq!(site.pids(Filter::default()), [2]);
    let functions = site.rows("SELECT function FROM frames ORDER BY 1");
    assert_eq!(functions, json!([["new"], ["step"]]));
}

#[test]
fn for_room_other_records_go_before_chains_and_a_lowered_limit_shrinks_the_file() {
    let mut site = Site::new();
    let size = |site: &Site| fs::metadata(site.path()).unwrap().len();
    let bulk = |seconds: std::ops::Range<i64>| {
        Vec::from_iter(seconds.map(|it| live(it, &format!("{it:0300}"), 1)))
    };
    site.write(&[vec![chain(0, 1, "closed", 5)], bulk(0..4000)].concat());
    assert!(size(&site) > 2 << 20);
    site.settings.max_size = 1 << 20;
    site.write(&bulk(4000..7000));
    assert!(size(&site) <= 1 << 20, "{}", size(&site));
    assert_eq!(site.pids(Filter::default()), [1]);
    let dangling =
        "SELECT count(*) FROM profile_samples WHERE stack_id NOT IN (SELECT id FROM stacks)";
    assert_eq!(site.rows(dangling), json!([[0]]));
    let latest = site.rows("SELECT max(time) FROM records");
    assert_eq!(latest, json!([[format!("{:.6}", time(6999))]]));
}

#[test]
fn an_old_chain_does_not_keep_the_stacks_of_merged_records() {
    let mut site = Site::new();
    let profiles = (1..=150).map(|it| live(it * HOUR, &format!("{it:010000}"), 1));
    site.write(&Vec::from_iter(
        [chain(0, 1, "closed", 5)].into_iter().chain(profiles),
    ));
    site.settings.max_size = 1 << 20;
    site.write(&[live(151 * HOUR, "new", 1)]);
    assert_eq!(site.pids(Filter::default()), [1]);
    assert_eq!(
        site.rows("SELECT count(*) BETWEEN 20 AND 100 FROM records"),
        json!([[1]])
    );
}

#[test]
fn a_flood_of_chains_stays_within_the_size_and_keeps_the_latest() {
    let mut site = Site::new();
    site.settings.max_size = 1 << 20;
    site.write(&Vec::from_iter(
        (1..=3000).map(|it| chain(it.into(), it, "closed", 5)),
    ));
    assert!(fs::metadata(site.path()).unwrap().len() <= 1 << 20);
    assert_eq!(site.pids(Filter::default())[..2], [3000, 2999]);
}

#[test]
fn a_second_writer_is_refused() {
    let site = Site::new();
    let mut first = Writer::new(&site.settings);
    first.write(&[chain(0, 1, "open", 5)]).unwrap();
    let refusal = Writer::new(&site.settings).write(&[]).unwrap_err();
    assert!(matches!(refusal.problem, Problem::Taken), "{refusal}");
}

#[test]
fn a_store_that_is_deleted_or_cut_short_begins_anew() {
    let site = Site::new();
    let mut writer = Writer::new(&site.settings);
    writer.write(&[chain(0, 1, "closed", 5)]).unwrap();
    fs::remove_dir_all(site.folder.path().join("new")).unwrap();
    writer.write(&[chain(1, 2, "closed", 5)]).unwrap();
    drop(writer);
    assert_eq!(site.pids(Filter::default()), [2]);

    let half = fs::read(site.path()).unwrap()[..20_000].to_vec();
    fs::write(site.path(), &half).unwrap();
    site.write(&[chain(2, 3, "closed", 5)]);
    assert_eq!(site.pids(Filter::default()), [3]);
    assert_eq!(
        fs::read(site.path().with_extension("db.damaged")).unwrap(),
        half
    );
}

#[test]
fn a_query_can_only_read() {
    let site = Site::new();
    site.write(&[chain(0, 1, "open", 5)]);
    let copy = site.folder.path().join("copy").display().to_string();
    for sql in [
        "DELETE FROM chains",
        "WITH x AS (SELECT 1) DELETE FROM chains RETURNING id",
        "SELECT 1; DROP TABLE chains",
        "CREATE TEMP TABLE t (x)",
        "PRAGMA user_version = 9",
        "COMMIT",
        &format!("ATTACH '{copy}' AS other"),
        &format!("VACUUM INTO '{copy}'"),
    ] {
        assert_eq!(
            site.read().query(sql, LIMITS),
            Err(Refusal::NotReading),
            "{sql}"
        );
    }
    assert!(
        site.read()
            .query("SELECT load_extension('x')", LIMITS)
            .is_err()
    );
    assert_eq!(site.rows("SELECT count(*) FROM links;"), json!([[2]]));
    assert!(!PathBuf::from(copy).exists());
}

#[test]
fn a_query_without_end_is_cut_or_stopped() {
    const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT";
    let site = Site::new();
    site.write(&[chain(0, 1, "open", 5)]);
    let table = site
        .read()
        .query(&format!("{ENDLESS} i FROM n"), LIMITS)
        .unwrap();
    assert_eq!((table.rows.len(), table.is_cut), (100, true));
    let time = Duration::from_millis(50);
    let stopped = site.read().query(
        &format!("{ENDLESS} max(i) FROM n"),
        Limits { time, ..LIMITS },
    );
    assert_eq!(stopped, Err(Refusal::TooSlow(time)));
}
