//! Captures.

use std::fs;
use std::path::Path;

use gpuwhy_tests::{Daemon, Puppet, Setup, alone, cpus, gpuwhy, records, sleep_ms};
use serde_json::Value;

/// Every record of a replay, and its log.
fn replay(capture: &Path) -> (Vec<Value>, String) {
    let folder = tempfile::tempdir().unwrap();
    let (config, output) = (
        folder.path().join("config.toml"),
        folder.path().join("records.jsonl"),
    );
    fs::write(&config, Setup::default().config(&output)).unwrap();
    let result = gpuwhy()
        .arg("replay")
        .arg(capture)
        .arg("--config")
        .arg(config)
        .output()
        .unwrap();
    assert!(result.status.success(), "{result:?}");
    (records(&output), String::from_utf8(result.stderr).unwrap())
}

fn chains(records: &[Value]) -> Vec<&Value> {
    records
        .iter()
        .filter(|record| record["kind"] == "chain")
        .collect()
}

#[test]
fn a_replay_gives_the_live_runs_chains_and_a_truncated_one_gives_those_it_holds() {
    let _alone = alone();
    let daemon = Daemon::start(Setup::default());
    let mut job = Puppet::start("job", &format!("--cpu {} --jitter 20", cpus()[0]));
    sleep_ms(1000);
    Puppet::start(
        "hog",
        &format!("--cpu {} --threads 2 --seconds 2", cpus()[0]),
    )
    .wait();
    daemon.wait_for("chain", job.pid(), |chain| chain["state"] == "closed");
    job.ask("once kernel-ms 20000");
    daemon.wait_for("chain", job.pid(), |chain| chain["symptom"] == "stall");
    let run = daemon.stop();
    let live = chains(&run.records);
    assert_eq!(live.len(), 4);

    let (replayed, log) = replay(&run.capture());
    assert_eq!((chains(&replayed), log.as_str()), (live.clone(), ""));
    assert_eq!(replayed.len(), run.records.len());
    let by_default = gpuwhy().arg("replay").arg(run.capture()).output().unwrap();
    assert_eq!(String::from_utf8(by_default.stdout).unwrap(), run.console);

    let bytes = fs::read(run.capture()).unwrap();
    fs::write(run.capture(), &bytes[..bytes.len() * 3 / 5]).unwrap();
    let (replayed, log) = replay(&run.capture());
    assert_eq!(chains(&replayed)[0], live[0]);
    assert!(log.contains("is truncated"), "{log}");
}

/// Each format version keeps a capture here, which every later release must read whole.
#[test]
fn a_capture_of_format_version_1_still_names_its_hog() {
    let _alone = alone();
    let capture = Path::new(env!("CARGO_MANIFEST_DIR")).join("captures/v1-cpu-hog.capture");
    let (records, log) = replay(&capture);
    assert_eq!(log, "");
    let kinds: std::collections::BTreeSet<_> = records
        .iter()
        .map(|record| record["kind"].as_str().unwrap())
        .collect();
    assert_eq!(
        Vec::from_iter(kinds),
        [
            "chain",
            "cuda_call",
            "cuda_calls",
            "host",
            "job_health",
            "process_event",
            "thread_time"
        ]
    );
    let verdicts: Vec<_> = chains(&records)
        .iter()
        .map(|it| [&it["state"], &it["cause"], &it["culprit"]["comm"]])
        .collect();
    assert_eq!(
        verdicts,
        [
            ["open", "cpu_contention", "backup"],
            ["closed", "cpu_contention", "backup"]
        ]
    );
}
