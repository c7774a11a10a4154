//! Ranks in lockstep: under two node daemons that feed an analyser through Kafka, and on one host.

use gpuwhy_tests::bus::Bus;
use gpuwhy_tests::ranks::Ranks;
use gpuwhy_tests::scenario::Scenario;
use gpuwhy_tests::{Puppet, Running, Site, alone, cpus, eventually, sleep_ms};
use jiff::Timestamp;
use serde_json::{Value, json};

/// A host of its own, as far as records tell, which traces only these ranks and has no `nccl` source.
fn node(bus: &Bus, name: &str, ranks: &str) -> (Site, Running) {
    let tables = format!(
        "[sources.cuda]\ntype = 'cuda'\ninclude.comm = {ranks}\n[sources.sched]\ntype = 'scheduler'\n\
         [transforms.why]\ntype = 'correlate'\ninputs = ['cuda', 'sched']\n[sinks.bus]\ninputs = ['why']\n{}",
        bus.keys()
    );
    let mut site = Site::new(&tables, "['why']");
    site.hostname = Some(name.into());
    let daemon = site.run();
    daemon.wait_for_log("is running");
    (site, daemon)
}

#[test]
fn an_analyser_names_the_rank_that_a_hog_holds_up_and_nobody_before() {
    let (_alone, [busy, other], bus) = (alone(), cpus(), Bus::new(2));
    let site = bus.analyser("", "['ranks']");
    let analyser = site.run();
    let nodes = [
        node(&bus, "gpu-1", "['rank0', 'rank1']"),
        node(&bus, "gpu-2", "['rank2', 'rank3']"),
    ];
    let world = site.path("world");
    let job = Ranks {
        job: 8812,
        count: 4,
        world: &world,
    };
    let mut ranks = [other, other, busy, other].into_iter().zip(0..).map(|(cpu, rank)| {
        let options = format!("--cpu {cpu} --launches 10 --kernel-us 2000 --host-us 3000 --jitter 10 --seed {rank}");
        let process = Puppet::of(job.command(rank, &options));
        nodes[rank as usize / 2].1.wait_for_probes(process.pid());
        process
    }).collect::<Vec<_>>();
    analyser.wait_for_log("reads partitions [0, 1]");
    ranks.iter_mut().for_each(|it| it.tell("go"));
    sleep_ms(8000);
    assert_eq!(site.sent(), [] as [Value; 0]);

    let (onset, hog) = (
        Timestamp::now(),
        Puppet::start("hog", &format!("--name backup --cpu {busy} --threads 20")),
    );
    let chain = eventually(|| site.sent().pop())
        .unwrap_or_else(|| panic!("{:#?}", nodes[1].0.sent().last_chunk::<4>()));
    println!(
        "named after {:.1} s: {}",
        Timestamp::now().duration_since(onset).as_secs_f64(),
        chain["summary"]
    );
    let fields = [
        "/symptom",
        "/host",
        "/process/rank",
        "/process/job",
        "/cause",
        "/culprit/pid",
        "/ranks/count",
    ];
    assert_eq!(
        json!(fields.map(|it| chain.pointer(it))),
        json!([
            "straggler",
            "gpu-2",
            2,
            "slurm:8812",
            "cpu_contention",
            hog.pid(),
            4
        ]),
        "{chain}"
    );
    assert_eq!(
        chain["links"].as_array().unwrap().last().unwrap()["comm"],
        "backup"
    );
    let own = nodes[1]
        .0
        .sent()
        .into_iter()
        .find(|it| it["incident"] == chain["ranks"]["incident"]);
    assert_eq!(own.unwrap()["process"]["pid"], ranks[2].pid());

    drop(hog);
    let closed = eventually(|| site.sent().into_iter().find(|it| it["state"] == "closed")).unwrap();
    assert!(
        site.sent()
            .iter()
            .all(|it| it["incident"] == chain["incident"])
    );
    assert!(closed["lost_ms"].as_u64().unwrap() > 3000, "{closed}");
    let health = nodes
        .iter()
        .flat_map(|it| it.0.sent())
        .filter(|it| it["kind"] == "job_health");
    assert!(health.map(|it| it.to_string().len()).max().unwrap() < 1024);
}

fn on_one_host(scenario: &str) {
    let _alone = alone();
    let outcome = Scenario::named(scenario).run(1);
    let is_right = match outcome.truth.is_fault() {
        true => outcome.has_right_cause() && outcome.has_evidence() != Some(false),
        false => outcome.alarms().next().is_none(),
    };
    assert!(is_right, "{}\n{}", outcome.script, outcome.run.console);
}

#[test]
fn a_rank_that_was_never_faster_is_shown_up_by_its_peers() {
    on_one_host("rank_slow_from_the_start");
}

#[test]
fn a_rank_that_makes_one_more_all_reduce_is_named_with_it() {
    on_one_host("extra_all_reduce");
}

#[test]
fn a_hang_points_to_the_rank_that_the_oom_killer_took() {
    on_one_host("rank_oom_killed");
}

#[test]
fn a_rank_with_more_host_work_that_its_gpu_hides_is_no_straggler() {
    on_one_host("uneven_ranks");
}
