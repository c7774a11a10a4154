//! Planted faults, and the chains that they must give.

use gpuwhy_tests::{Cgroup, Daemon, Puppet, Run, Setup, alone, cpus, sleep_ms};
use jiff::Timestamp;
use serde_json::{Value, json};

/// A daemon, and a job on the first CPU that has just finished this step.
fn running(options: &str, step: u64) -> (Daemon, Puppet) {
    let daemon = Daemon::start(Setup::default());
    let mut job = Puppet::start(
        "job",
        &format!("--cpu {} --print-steps {options}", cpus()[0]),
    );
    job.wait_for_step(step);
    // Its steps are read no further, and these tests end long before they fill the pipe.
    (daemon, job)
}

fn seconds_after(start: Timestamp, time: &Value) -> f64 {
    time.as_str()
        .unwrap()
        .parse::<Timestamp>()
        .unwrap()
        .duration_since(start)
        .as_secs_f64()
}

fn gists(run: &Run, job: &Puppet) -> Vec<Value> {
    run.of("chain", job.pid())
        .iter()
        .map(|it| json!([it["state"], it["symptom"], it["cause"]]))
        .collect()
}

fn link_states(chain: &Value) -> Vec<&Value> {
    chain["links"]
        .as_array()
        .unwrap()
        .iter()
        .map(|link| &link["state"])
        .collect()
}

/// Starts a hog on `cpu` at the job's 50th step, and gives the chain that names it.
fn names_the_hog(job_options: &str, cpu: usize, hog_threads: u32) -> Value {
    let (daemon, job) = running(job_options, 50);
    let start = Timestamp::now();
    let hog = Puppet::start(
        "hog",
        &format!("--name backup --cpu {cpu} --threads {hog_threads}"),
    );
    let chain = daemon.wait_for("chain", job.pid(), |_| true);
    let run = daemon.stop();

    assert_eq!(
        chain["culprit"],
        json!({"pid": hog.pid(), "comm": "backup"}),
        "{chain}"
    );
    assert_eq!(chain["severity"], "warning");
    let took = seconds_after(start, &chain["time"]);
    assert!(took < 2.0, "named after {took} s");
    assert!(
        chain["explained_ms"].as_f64().unwrap() > 0.7 * chain["lost_ms"].as_f64().unwrap(),
        "{chain}"
    );
    assert_eq!(
        gists(&run, &job),
        ["open", "closed"].map(|state| json!([state, "slowdown", "cpu_contention"]))
    );
    assert!(
        run.console
            .contains(&format!("held by backup ({})", hog.pid())),
        "{}",
        run.console
    );
    eprintln!("named after {took:.2} s: {}", chain["summary"]);
    chain
}

#[test]
fn a_hog_is_named_for_one_wait_a_step() {
    let _alone = alone();
    let chain = names_the_hog("--host-us 10000", cpus()[0], 1);
    assert_eq!(link_states(&chain), ["runnable", "running"]);
}

#[test]
fn a_hog_is_named_for_several_waits_a_step() {
    let _alone = alone();
    names_the_hog(
        "--host-us 12000 --waits 4 --launches 40 --api runtime",
        cpus()[0],
        1,
    );
}

#[test]
fn a_hog_is_named_for_uneven_steps() {
    let _alone = alone();
    names_the_hog("--host-us 15000 --jitter 60", cpus()[0], 1);
}

#[test]
fn a_hog_is_named_for_launches_from_a_second_thread() {
    let _alone = alone();
    names_the_hog(
        "--host-us 10000 --launcher-thread --wait event",
        cpus()[0],
        1,
    );
}

#[test]
fn a_hog_is_named_for_long_steps_after_a_slow_warm_up() {
    let _alone = alone();
    names_the_hog(
        "--host-us 120000 --warmup-steps 10 --wait copy",
        cpus()[0],
        1,
    );
}

#[test]
fn a_hog_is_named_for_a_job_that_replays_graphs_and_spins_half_the_time() {
    let _alone = alone();
    names_the_hog("--host-us 6000 --graph --kernel-us 300", cpus()[0], 4);
}

#[test]
fn a_hog_is_named_for_a_job_that_never_waits() {
    let _alone = alone();
    names_the_hog("--host-us 10000 --waits 0", cpus()[0], 1);
}

#[test]
fn a_hog_is_named_through_the_loader_that_it_delays() {
    let _alone = alone();
    let [_, other] = cpus();
    let chain = names_the_hog(
        &format!("--host-us 2000 --loader-us 12000 --loader-cpu {other}"),
        other,
        2,
    );
    assert_eq!(link_states(&chain), ["blocked", "runnable", "running"]);
}

#[test]
fn an_incident_closes_with_the_time_lost_and_the_next_hog_opens_another() {
    let _alone = alone();
    let (daemon, job) = running("--host-us 20000", 100);
    let mut incidents = Vec::new();
    for _ in 0..2 {
        let mut hog = Puppet::start(
            "hog",
            &format!("--cpu {} --threads 3 --seconds 2", cpus()[0]),
        );
        hog.wait();
        let closed = daemon.wait_for("chain", job.pid(), |it| {
            it["state"] == "closed" && it["culprit"]["pid"] == hog.pid()
        });
        // The job had a quarter of the CPU for two seconds.
        assert!(
            (1200..1800).contains(&closed["lost_ms"].as_u64().unwrap()),
            "{closed}"
        );
        incidents.push(closed["incident"].clone());
    }
    let run = daemon.stop();
    let seen: Vec<_> = run
        .of("chain", job.pid())
        .iter()
        .map(|it| &it["incident"])
        .collect();
    assert_eq!(
        seen,
        [&incidents[0], &incidents[0], &incidents[1], &incidents[1]]
    );
}

#[test]
fn slower_kernels_are_the_device_even_with_a_hog_on_the_same_cpu() {
    let _alone = alone();
    let _hog = Puppet::start("hog", &format!("--cpu {}", cpus()[0]));
    let (daemon, mut job) = running("--host-us 500 --kernel-us 1000", 80);
    job.tell("kernel-us 4000");
    daemon.wait_for("chain", job.pid(), |_| true);
    assert_eq!(
        gists(&daemon.stop(), &job)[0],
        json!(["open", "slowdown", "device"])
    );
}

#[test]
fn a_sleep_is_not_blamed_on_a_busy_bystander() {
    let _alone = alone();
    let (daemon, mut job) = running("--host-us 10000", 100);
    let _bystander = Puppet::start("hog", &format!("--cpu {}", cpus()[1]));
    job.tell("sleep-us 30000");
    let chain = daemon.wait_for("chain", job.pid(), |_| true);
    assert_eq!(
        gists(&daemon.stop(), &job)[0],
        json!(["open", "slowdown", "sleep"])
    );
    assert_eq!(
        (&chain["culprit"]["pid"], &chain["links"][0]["detail"]),
        (&json!(job.pid()), &json!("in a sleep"))
    );
}

#[test]
fn a_cpu_quota_is_not_blamed_on_whoever_runs_in_the_meantime() {
    let _alone = alone();
    let cgroup = Cgroup::with_cpu_quota(10_000);
    let _bystander = Puppet::start("hog", &format!("--cpu {}", cpus()[0]));
    let (daemon, job) = running("--host-us 5000", 150);
    cgroup.add(job.pid());
    let chain = daemon.wait_for("chain", job.pid(), |_| true);
    daemon.stop();
    assert_eq!(
        (&chain["cause"], link_states(&chain)),
        (&json!("cpu_quota"), vec![&json!("throttled")]),
        "{chain}"
    );
    assert_eq!(chain["culprit"]["pid"], job.pid());
}

#[test]
fn a_kernel_that_does_not_end_is_a_stall_that_is_reported_while_it_lasts() {
    let _alone = alone();
    let (daemon, mut job) = running("--host-us 10000", 100);
    job.tell("once kernel-ms 3000");
    let open = daemon.wait_for("chain", job.pid(), |_| true);
    let closed = daemon.wait_for("chain", job.pid(), |chain| chain["state"] == "closed");
    assert_eq!(
        gists(&daemon.stop(), &job),
        ["open", "closed"].map(|state| json!([state, "stall", "device"]))
    );
    assert_eq!(open["links"][0]["detail"], "in cuStreamSynchronize");
    assert!(
        (2700..3300).contains(&closed["lost_ms"].as_u64().unwrap()),
        "{closed}"
    );
}

#[test]
fn a_crowd_that_leaves_the_job_no_cpu_is_named_in_the_stall() {
    let _alone = alone();
    let (daemon, job) = running("--host-us 20000", 60);
    rustix::process::setpriority_process(rustix::process::Pid::from_raw(job.pid() as i32), 19)
        .unwrap();
    let hog = Puppet::start(
        "hog",
        &format!("--cpu {} --threads 24 --seconds 10", cpus()[0]),
    );
    let chain = daemon.wait_for("chain", job.pid(), |_| true);
    assert_eq!(
        json!([chain["symptom"], chain["culprit"]["pid"]]),
        json!(["stall", hog.pid()]),
        "{chain}"
    );
    drop(hog);
    daemon.stop();
}

#[test]
fn odd_names_reach_neither_the_console_nor_the_log_unescaped() {
    let _alone = alone();
    let (daemon, job) = running("--host-us 10000 --name a)\x1b[2J\n(\u{202e}", 60);
    let _hog = Puppet::start(
        "hog",
        &format!(
            "--cpu {} --threads 2 --name \x1b]0;x\x07\r\u{9b}",
            cpus()[0]
        ),
    );
    let chain = daemon.wait_for("chain", job.pid(), |_| true);
    let run = daemon.stop();
    assert_eq!(
        [&chain["process"]["comm"], &chain["culprit"]["comm"]],
        ["a)\x1b[2J\n(\u{202e}", "\x1b]0;x\x07\r\u{9b}"]
    );
    for text in [
        &run.console,
        &run.log,
        &chain["summary"].as_str().unwrap().to_owned(),
    ] {
        assert!(
            !text.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}')
                && !text.contains("J\n"),
            "{text:?}"
        );
    }
}

#[test]
fn a_job_that_exits_closes_its_incident() {
    let _alone = alone();
    let (daemon, mut job) = running("--host-us 10000", 60);
    let _hog = Puppet::start("hog", &format!("--cpu {} --threads 2", cpus()[0]));
    daemon.wait_for("chain", job.pid(), |_| true);
    sleep_ms(300);
    job.tell("quit");
    let closed = daemon.wait_for("chain", job.pid(), |chain| chain["state"] == "closed");
    assert_eq!(closed["cause"], "cpu_contention");
    daemon.stop();
}
