//! SIGHUP, while jobs are traced.

use std::collections::BTreeSet;

use gpuwhy_tests::faults::BRISK;
use gpuwhy_tests::http_peer::HttpPeer;
use gpuwhy_tests::kernel::objects_of;
use gpuwhy_tests::usage::descriptors;
use gpuwhy_tests::{Puppet, Running, Site, alone, cpus, eventually, records, sim, sleep_ms};
use serde_json::Value;

const INPUTS: &str = "['why', 'memory', 'stacks']";
const EXACT: &str = "overhead_budget = 'off'";

/// The default pipeline without NVML, with keys for `cuda` and `correlate`, and more tables.
fn configure(site: &Site, cuda: &str, why: &str, more: &str) {
    let tables = format!(
        "[sources.cuda]\ntype = 'cuda'\n{cuda}\n[sources.sched]\ntype = 'scheduler'\n[sources.host]\ntype = 'proc'\n\
         [transforms.stacks]\ntype = 'symbolize'\ninputs = ['cuda', 'sched']\n\
         [transforms.why]\ntype = 'correlate'\ninputs = ['stacks', 'host']\n{why}\n\
         [transforms.memory]\ntype = 'memory'\ninputs = ['stacks']\n{more}\n"
    );
    site.configure(&tables, INPUTS);
}

fn start(cuda: &str, why: &str, more: &str) -> (Site, Running) {
    let site = Site::new("", "");
    configure(&site, cuda, why, more);
    let daemon = site.run();
    daemon.wait_for_log("is running");
    (site, daemon)
}

fn about(records: Vec<Value>, kind: &str, process: &Puppet) -> Vec<Value> {
    let is_wanted = |it: &Value| it["kind"] == kind && it["process"]["pid"] == process.pid();
    records.into_iter().filter(is_wanted).collect()
}

fn ids(records: &[Value]) -> BTreeSet<String> {
    records.iter().map(|it| it["id"].to_string()).collect()
}

#[test]
fn a_hundred_reloads_under_load_with_a_sink_down_lose_nothing_and_leak_nothing() {
    let _alone = alone();
    let mut peer = HttpPeer::down();
    let url = peer.url("/");
    let more = |round: u32| {
        let passing = format!(
            "[sources.self{round}]\ntype = 'internal'\n[transforms.pass]\ntype = 'filter'\ninputs = ['stacks', 'self{round}']\n\
             include.kinds = 'internal'\n[sinks.metrics]\ntype = 'prometheus'\ninputs = ['pass']\nlisten = '127.0.0.1:0'\n"
        );
        format!(
            "[labels]\nround = '{round}'\n\
             [sinks.down]\ntype = 'webhook'\ninputs = {INPUTS}\nurl = '{url}'\ntimeout = '{}s'\n{BRISK}\
             [sinks.copy]\ntype = 'file'\ninputs = {INPUTS}\npath = 'copy.jsonl'\nrotate.max_size = '{}MiB'\n{}",
            10 + round,
            100 + round,
            if round % 2 == 1 { &passing } else { "" }
        )
    };
    let (site, daemon) = start(EXACT, "", &more(0));
    let mut job = Puppet::start("job", &format!("--cpu {} --paused", cpus()[0]));
    let mut caller = Puppet::caller_of(&[&sim("libcuda.so.1")]);
    daemon.wait_for_probes(job.pid());
    daemon.wait_for_probes(caller.pid());
    job.ask("go");
    caller.ask("call cuMemAlloc_v2 10 out 1024");
    eventually(|| about(site.sent(), "cuda_call", &caller).pop()).unwrap();
    let (in_kernel, open) = (objects_of(daemon.pid()), descriptors(daemon.pid()));

    for round in 1..=100 {
        let cuda = format!("{EXACT}\ninterval = '{}ms'", 100 + round);
        configure(
            &site,
            &cuda,
            &format!("hang_after = '{}s'", 60 + round),
            &more(round),
        );
        caller.ask("call cuMemAlloc_v2 10 out 1024");
        assert!(daemon.reload().starts_with("reloaded: changed"));
        sleep_ms(20);
    }
    let is_settled = eventually(|| (descriptors(daemon.pid()) <= open).then_some(()));
    assert!(
        is_settled.is_some(),
        "{open} became {}",
        descriptors(daemon.pid())
    );
    assert_eq!(objects_of(daemon.pid()), in_kernel);

    job.ask("quit");
    let launches = job.next_line()["launches"].as_u64().unwrap();
    job.wait();
    peer.listen();
    let log = daemon.stop();
    assert!(!log.contains(" lost ") && !log.contains("ERROR"), "{log}");
    let sent = site.sent();
    let bodies = peer.accepted().into_iter().map(|it| it.json());
    let received: Vec<_> = bodies
        .flat_map(|it| it.as_array().unwrap().clone())
        .collect();
    assert!(ids(&received) == ids(&sent) && received.len() == sent.len());
    assert!(records(&site.path("copy.jsonl")) == sent);

    let calls = about(sent.clone(), "cuda_calls", &job);
    let counted = calls.iter().filter(|it| it["function"] == "cuLaunchKernel");
    assert_eq!(
        counted.map(|it| it["calls"].as_u64().unwrap()).sum::<u64>(),
        launches
    );
    let totals = about(sent.clone(), "gpu_memory", &caller).pop().unwrap();
    assert_eq!(totals["live_bytes"], 1010 * 1024, "{totals}");
    eprintln!(
        "{} records, {launches} launches, {open} descriptors",
        sent.len()
    );
}

#[test]
fn a_baseline_outlives_a_reload_and_is_judged_by_the_new_settings() {
    let _alone = alone();
    let (site, daemon) = start("", "slowdown_ratio = 100.0", "");
    let options = format!("--cpu {} --print-steps --paused --host-us 10000", cpus()[0]);
    let mut job = Puppet::start("job", &options);
    daemon.wait_for_probes(job.pid());
    job.tell("go");
    job.wait_for_step(200);
    // The job is slow from before the reload, so only the old baseline can tell.
    let hog = Puppet::start("hog", &format!("--cpu {} --threads 3", cpus()[0]));
    configure(&site, "", "", "");
    assert_eq!(daemon.reload(), "reloaded: changed transforms.why");
    let chain = eventually(|| about(site.sent(), "chain", &job).into_iter().next()).unwrap();
    assert!(
        chain["symptom"] == "slowdown" && chain["culprit"]["pid"] == hog.pid(),
        "{chain}"
    );
    daemon.stop();
}

#[test]
fn the_budget_and_the_choice_of_processes_apply_and_built_in_keys_wait_for_a_restart() {
    let _alone = alone();
    let (site, daemon) = start(&format!("{EXACT}\nexclude.comm = 'late'"), "", "");
    let late = Puppet::start("job", "--name late --paused");
    let hot = Puppet::start("job", "--launches 500 --host-us 10000 --kernel-us 1");
    daemon.wait_for_probes(hot.pid());
    eventually(|| (about(site.sent(), "cuda_calls", &hot).len() > 2).then_some(())).unwrap();
    let log = daemon.log();
    assert!(
        !log.contains("sampling") && !log.contains("in late"),
        "{log}"
    );

    configure(&site, "slow_call = '1s'\nexclude.comm = 'job'", "", "");
    daemon.reload();
    daemon.wait_for_log("until a restart: sources.cuda.slow_call");
    daemon.wait_for_log(&format!("job ({}) is now left out", hot.pid()));
    daemon.wait_for_log("sampling cuLaunchKernel");
    daemon.wait_for_probes(late.pid());

    configure(&site, EXACT, "", "");
    daemon.reload();
    let known = about(site.sent(), "cuda_calls", &hot).len();
    let is_whole = |it: &Value| it["function"] == "cuLaunchKernel" && it["coverage"] == 1.0;
    let has_recovered = || {
        about(site.sent(), "cuda_calls", &hot)[known..]
            .iter()
            .any(is_whole)
    };
    eventually(|| has_recovered().then_some(())).unwrap();
    daemon.stop();
}

#[test]
fn a_memory_transform_that_a_reload_adds_knows_that_it_came_late() {
    let _alone = alone();
    let (site, daemon) = start(EXACT, "", "");
    let mut caller = Puppet::caller_of(&[&sim("libcuda.so.1")]);
    daemon.wait_for_probes(caller.pid());
    caller.ask("call cuMemAlloc_v2 1 out 4096");
    eventually(|| about(site.sent(), "cuda_call", &caller).pop()).unwrap();
    let second = "[transforms.second]\ntype = 'memory'\ninputs = ['stacks']\n\
        [sinks.late]\ntype = 'file'\ninputs = ['second']\npath = 'second.jsonl'";
    configure(&site, EXACT, "", second);
    assert!(daemon.reload().starts_with("reloaded"));
    caller.ask("call cuMemAlloc_v2 1 out 1024");
    daemon.stop();
    let last = |records| about(records, "gpu_memory", &caller).pop().unwrap();
    let (first, second) = (last(site.sent()), last(records(&site.path("second.jsonl"))));
    assert!(
        first["live_bytes"] == 5120 && first["partial"].as_array().is_none_or(Vec::is_empty),
        "{first}"
    );
    assert!(
        second["live_bytes"] == 1024 && second["partial"][0] == "joined_late",
        "{second}"
    );
}
