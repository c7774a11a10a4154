//! Source `nccl`, on NVIDIA's library and on the simulated one.

use std::collections::BTreeMap;

use gpuwhy_tests::ranks::Ranks;
use gpuwhy_tests::{Puppet, Running, Site, alone, eventually, nvidia, sim};
use serde_json::{Value, json};

fn start(keys: &str) -> (Site, Running) {
    let site = Site::new(
        &format!("[sources.nccl]\ntype = 'nccl'\ninterval = '100ms'\n{keys}"),
        "['nccl']",
    );
    let daemon = site.run();
    daemon.wait_for_log("is running");
    (site, daemon)
}

fn wait_for_probes(daemon: &Running, process: &Puppet) {
    let end = format!("({})", process.pid());
    let is_probed = || {
        daemon
            .log()
            .lines()
            .any(|it| it.contains("NCCL symbols") && it.ends_with(&end))
    };
    eventually(|| is_probed().then_some(())).unwrap_or_else(|| panic!("{}", daemon.log()));
}

/// The calls and bytes of each operation.
fn totals(records: &[Value]) -> BTreeMap<String, [u64; 2]> {
    let mut totals = BTreeMap::<_, [u64; 2]>::new();
    for (name, volume) in records
        .iter()
        .flat_map(|it| it["operations"].as_object().unwrap())
    {
        let total = totals.entry(name.clone()).or_default();
        total[0] += volume["calls"].as_u64().unwrap();
        total[1] += volume["bytes"].as_u64().unwrap();
    }
    totals
}

/// Without a GPU there is no communicator, so the real library refuses each call once it has begun.
#[test]
fn every_variant_of_the_real_librarys_collectives_is_counted_once_with_its_size() {
    let _alone = alone();
    let (site, daemon) = start("overhead_budget = 'off'");
    let mut caller = Puppet::caller_of(&[&nvidia("nccl/lib/libnccl.so.2")]);
    wait_for_probes(&daemon, &caller);
    // Ten elements of eight bytes, and no communicator.
    let functions = [
        ("AllReduce", "1 2 10 4 0 0"),
        ("AllGather", "1 2 10 4 0"),
        ("ReduceScatter", "1 2 10 4 0 0"),
        ("Broadcast", "1 2 10 4 0 0"),
        ("Reduce", "1 2 10 4 0 0 0"),
        ("AlltoAll", "1 2 10 4 0"),
        ("Gather", "1 2 10 4 0 0"),
        ("Scatter", "1 2 10 4 0 0"),
    ];
    for (name, arguments) in functions {
        for symbol in [
            format!("nccl{name}"),
            format!("pnccl{name}"),
            format!("nccl{name}Config"),
        ] {
            assert_eq!(
                caller.ask(&format!("call {symbol} 1 {arguments}"))["errors"],
                1
            );
        }
    }
    for name in ["Bcast", "Send", "Recv"] {
        caller.ask(&format!("call nccl{name} 2 1 10 4 0 0"));
    }
    assert_eq!(caller.ask("call ncclCommInitRank 1 out 2 1")["errors"], 1);
    daemon.stop();
    let records = site.sent();
    assert_eq!(
        json!(totals(&records)),
        json!({
            "all_reduce": [3, 240], "all_gather": [3, 240], "reduce_scatter": [3, 240], "broadcast": [5, 400],
            "reduce": [3, 240], "all_to_all": [3, 240], "gather": [3, 240], "scatter": [3, 240],
            "send": [2, 160], "recv": [2, 160],
        })
    );
    let last = &records.last().unwrap()["communicator"];
    assert_eq!(
        json!([last["sequence"], last["partial"], last["latest"][15]]),
        json!([26, true, ["broadcast", 80]])
    );
    assert!(records.iter().all(|it| it["event"] != "created"));
}

#[test]
fn ranks_agree_on_their_communicator_and_its_collectives() {
    let _alone = alone();
    let (site, daemon) = start("");
    let world = site.path("world");
    let job = Ranks {
        job: 1,
        count: 2,
        world: &world,
    };
    let mut ranks =
        [0, 1].map(|rank| Puppet::of(job.command(rank, "--steps 40 --waits 2 --host-us 100")));
    ranks.iter().for_each(|it| wait_for_probes(&daemon, it));
    ranks.iter_mut().for_each(|it| it.tell("go"));
    assert!(ranks.iter_mut().all(|it| it.wait().success()));
    daemon.stop();
    let [first, second] = [0, 1].map(|rank| {
        let mut records = site.sent();
        records.retain(|it| it["process"]["pid"] == ranks[rank].pid());
        let last = records.last().unwrap();
        assert_eq!(
            [&records[0]["event"], &last["event"]],
            ["created", "destroyed"]
        );
        assert_eq!(
            json!(totals(&records)),
            json!({"all_reduce": [80, 80 << 20]})
        );
        let mut communicator = last["communicator"].clone();
        assert_eq!(communicator["rank"].take(), rank);
        communicator
    });
    assert!(
        first["id"].is_string() && first["size"] == 2 && first["partial"].is_null(),
        "{first}"
    );
    assert_eq!(first, second);
}

#[test]
fn splits_are_told_apart_by_their_turn_and_colour_and_an_end_is_seen() {
    let _alone = alone();
    let (site, daemon) = start("");
    // The id is passed on the stack on x86-64: there it is the path `w`, in the site's folder.
    let ids = [(0, 5), (1, 5), (2, 6)].map(|(rank, color)| {
        let mut command = std::process::Command::new(sim("caller"));
        command.current_dir(site.path(""));
        let mut caller = Puppet::of(command);
        caller.ask(&format!("open {}", sim("libnccl.so.2").display()));
        wait_for_probes(&daemon, &caller);
        let world =
            caller.ask(&format!("call ncclCommInitRank 1 out 3 {rank} 0 0 0 0x77"))["out"].clone();
        for color in [u32::MAX, color, color] {
            assert_eq!(
                caller.ask(&format!(
                    "call ncclCommSplit 1 {} {color} 0 out",
                    world.to_string().trim_matches('"')
                ))["errors"],
                0
            );
        }
        caller.ask("call ncclAllGather 3 0 0 1 7 last");
        caller.ask("call ncclCommDestroy 1 last");
        let own = || {
            Vec::from_iter(
                site.sent()
                    .into_iter()
                    .filter(|it| it["process"]["pid"] == caller.pid()),
            )
        };
        let ended = eventually(|| own().into_iter().find(|it| it["event"] == "destroyed")).unwrap();
        assert_eq!(ended["communicator"]["sequence"], 3);
        let created = own().into_iter().filter(|it| it["event"] == "created");
        Vec::from_iter(created.map(|it| it["communicator"]["id"].as_str().unwrap().to_owned()))
    });
    assert_eq!(
        (ids[0].len(), &ids[0], &ids[0][0]),
        (3, &ids[1], &ids[2][0])
    );
    assert!(ids[0][1] != ids[0][2] && ids[0][1] != ids[2][1], "{ids:?}");
}

#[test]
fn collectives_that_would_pass_the_budget_are_sampled_and_say_so() {
    let _alone = alone();
    let (site, daemon) = start("");
    let mut caller = Puppet::caller_of(&[&sim("libnccl.so.2")]);
    wait_for_probes(&daemon, &caller);
    let mut made = 0;
    while !daemon.log().contains("sampling the collectives") {
        caller.ask("call ncclAllReduce 10000 0 0 1 7 0 out");
        made += 10_000;
        assert!(made < 100_000_000);
    }
    caller.ask("call ncclAllReduce 20000000 0 0 1 7 0 out");
    eventually(|| site.sent().into_iter().find(|it| it["coverage"] == 0.0)).unwrap();
    assert!(totals(&site.sent())["all_reduce"][0] < made + 2_000_000);
}
