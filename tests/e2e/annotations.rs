//! Source `annotations` with traced jobs, other users, and the Python client in real frameworks.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpuwhy_tests::{Puppet, Running, Site, alone, binary, eventually, sim, sleep_ms, torch_python};
use serde_json::{Value, json};

fn start() -> (Site, Running) {
    let tables = "[sources.cuda]\ntype = 'cuda'\n[sources.sched]\ntype = 'scheduler'\n\
        [sources.notes]\ntype = 'annotations'\npath = 'socket'\n\
        [transforms.why]\ntype = 'correlate'\ninputs = ['cuda', 'sched', 'notes']";
    let site = Site::new(tables, "['why', 'notes']");
    let daemon = site.run();
    daemon.wait_for_log("is running");
    (site, daemon)
}

fn of_kind(site: &Site, kind: &str) -> Vec<Value> {
    site.sent()
        .into_iter()
        .filter(|it| it["kind"] == kind)
        .collect()
}

/// Gives the phases that were announced, and the chains that opened.
fn train(framework: &str, options: &[&str]) -> (Vec<String>, Vec<Value>) {
    let (_alone, root) = (alone(), env!("CARGO_MANIFEST_DIR"));
    let (site, daemon) = start();
    let mut python = Command::new(torch_python());
    python
        .args([&format!("{root}/sim/clients/frameworks.py"), framework])
        .arg(sim(""))
        .args(options);
    python
        .env("PYTHONPATH", format!("{root}/../python"))
        .env("PYTHONPYCACHEPREFIX", sim("pycache"));
    python
        .env("GPUWHY_SOCKET", site.path("socket"))
        .env("HF_HUB_OFFLINE", "1");
    let mut job = Puppet::of(python);
    daemon.wait_for_probes(job.pid());
    job.tell("go");
    assert!(job.wait().success());
    daemon.stop();
    let notes = of_kind(&site, "annotation");
    let mut phases = Vec::from_iter(
        notes
            .iter()
            .filter_map(|it| Some(it["annotations"]["phase"].as_str()?.to_owned())),
    );
    phases.dedup();
    let opens = |it: &Value| it["state"] == "open" && it["severity"] != "info";
    (
        phases,
        of_kind(&site, "chain").into_iter().filter(opens).collect(),
    )
}

fn only_the_slow_steps_raise_a_chain(framework: &str) -> Vec<String> {
    let (phases, chains) = train(framework, &[]);
    assert!(!chains.is_empty());
    for chain in &chains {
        let notes = &chain["annotations"];
        assert!(notes["step"].as_u64().is_some_and(|it| it > 280), "{chain}");
        assert_eq!(
            json!([chain["cause"], notes["labels"]]),
            json!(["sleep", {"run": "sweep-7"}])
        );
    }
    assert!(
        chains[0]["summary"]
            .as_str()
            .unwrap()
            .starts_with("Steps went from")
    );
    phases
}

#[test]
fn a_lightning_runs_steps_are_on_its_chain_and_its_evaluation_raises_nothing() {
    assert_eq!(
        only_the_slow_steps_raise_a_chain("lightning")[..2],
        ["train", "eval"]
    );
    let (_, chains) = train("lightning", &["--plain"]);
    assert_eq!(
        chains
            .iter()
            .map(|it| it["incident"].to_string())
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        2,
        "{chains:?}"
    );
}

#[test]
fn so_are_those_of_a_hugging_face_trainer() {
    assert_eq!(
        only_the_slow_steps_raise_a_chain("transformers")[..4],
        ["train", "eval", "checkpoint", "train"]
    );
}

#[test]
fn a_user_can_label_their_own_process_and_no_other_users() {
    const NOBODY: u32 = 65534;
    let _alone = alone();
    let (site, daemon) = start();
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(binary(), site.path("gpuwhy")).unwrap();
    let as_nobody = |program| {
        let mut command = Command::new(program);
        command
            .uid(NOBODY)
            .gid(NOBODY)
            .current_dir(site.path(""))
            .env("GPUWHY_SOCKET", "socket");
        command
    };
    let (mut own, others) = (
        as_nobody("sleep").arg("60").spawn().unwrap(),
        Puppet::start("caller", ""),
    );
    let annotate = |pid: u32| {
        as_nobody("./gpuwhy")
            .args(["annotate", "--pid", &pid.to_string(), "team=vision"])
            .output()
            .unwrap()
    };
    let (allowed, refused) = (annotate(own.id()), annotate(others.pid()));
    own.kill().unwrap();
    own.wait().unwrap();
    assert!(allowed.status.success(), "{allowed:?}");
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("is another user's"));
    assert!(
        daemon
            .stop()
            .contains("lost 1 annotations of processes that were not the sender's")
    );
    let notes = of_kind(&site, "annotation");
    assert_eq!(
        Vec::from_iter(notes.iter().map(|it| &it["process"]["pid"])),
        [own.id()]
    );
}

#[test]
fn a_job_inherits_the_labels_and_phases_of_the_script_that_starts_it() {
    let _alone = alone();
    let (site, daemon) = start();
    // This process stands for the script.
    let annotate = |setting| {
        let mut command = site.command();
        assert!(
            command
                .args(["annotate", "--socket", "socket", setting])
                .status()
                .unwrap()
                .success()
        );
    };
    annotate("experiment=42");
    let mut job = Puppet::start("job", "--blocking-sync --host-us 500 --kernel-us 500");
    daemon.wait_for_probes(job.pid());
    sleep_ms(2000);
    annotate("phase=checkpoint");
    job.ask("once sleep-ms 2500");
    sleep_ms(2700);
    annotate("phase=");
    sleep_ms(200);
    assert_eq!(of_kind(&site, "chain"), [] as [Value; 0]);
    // The baseline from before the phase serves at once.
    job.ask("sleep-us 50000");
    let chain = eventually(|| of_kind(&site, "chain").pop()).unwrap();
    assert_eq!(
        json!([chain["cause"], chain["annotations"]]),
        json!(["sleep", {"labels": {"experiment": "42"}}])
    );
}
