//! Jobs that call CUDA too often for every call to be probed.

use std::time::Instant;

use gpuwhy_tests::kernel::{breakpoints, table_sizes};
use gpuwhy_tests::{Daemon, Puppet, Run, Setup, alone, cpus, eventually, sim, sleep_ms};
use serde_json::{Value, json};

/// 50,000 launches a second, and 100 waits.
const HOT: &str = "--launches 500 --host-us 10000 --kernel-us 1";
/// 10,000 launches a second. For tests of estimates, which hold only while the job's own work
/// outweighs its probes, on a slow host too.
const BUSY: &str = "--launches 100 --host-us 10000 --kernel-us 1";

fn job(cpu: usize, options: &str) -> Puppet {
    Puppet::start("job", &format!("--cpu {} {options}", cpus()[cpu]))
}

/// Starts the job only once it is probed, so that its own counts are the truth.
fn traced_job(daemon: &Daemon, cpu: usize, options: &str) -> Puppet {
    let mut job = job(cpu, &format!("--paused {options}"));
    daemon.wait_for_probes(job.pid(), 1 + usize::from(options.contains("runtime")));
    job.ask("go");
    job
}

fn wait_for_sampling(daemon: &Daemon, function: &str, job: &Puppet) {
    daemon.wait_for_log(&format!("sampling {function} in job ({})", job.pid()));
}

/// Gives its `done` line.
fn end(job: &mut Puppet) -> Value {
    job.ask("quit");
    let done = job.next_line();
    job.wait();
    done
}

fn coverages(run: &Run, pid: u32, function: &str) -> Vec<f64> {
    let records = run.of("cuda_calls", pid).into_iter();
    records
        .filter(|it| it["function"] == function)
        .map(|it| it["coverage"].as_f64().unwrap())
        .collect()
}

fn assert_sampled(run: &Run, pid: u32, function: &str, made: &Value) {
    let made = made.as_f64().unwrap();
    let (seen, estimate) = (
        run.calls(pid, function).0,
        run.estimated_calls(pid, function),
    );
    eprintln!("{function}: made {made}, seen {seen}, estimated {estimate:.0}");
    assert!((seen as f64) < made / 4.0);
    assert!((0.6..1.6).contains(&(estimate / made)));
}

fn assert_exact(run: &Run, pid: u32, function: &str, made: &Value) {
    assert_eq!(run.calls(pid, function).0, *made, "{function}");
    assert!(coverages(run, pid, function).iter().all(|&it| it == 1.0));
}

fn assert_no_chain(run: &Run) {
    assert_eq!(run.console, "", "{}", run.log);
}

/// The share of the main thread's time that was in CUDA calls, without its first and last record.
fn share_in_cuda(run: &Run, pid: u32) -> f64 {
    let records = run.of("thread_time", pid).into_iter();
    let records: Vec<_> = records.filter(|it| it["tid"] == pid).collect();
    let sum = |state| -> f64 {
        let middle = records[1..records.len() - 1].iter();
        middle
            .filter_map(|it| it["states_ns"][state].as_f64())
            .sum()
    };
    let in_cuda = sum("cuda_launch") + sum("cuda_wait");
    in_cuda / (in_cuda + sum("running"))
}

#[test]
fn only_the_hot_function_of_the_hot_process_is_sampled() {
    let _alone = alone();
    let daemon = Daemon::start(Setup::default());
    let mut hot = traced_job(&daemon, 0, &format!("{BUSY} --api runtime"));
    let mut calm = traced_job(
        &daemon,
        1,
        "--launches 2 --host-us 100 --kernel-us 10000 --blocking-sync",
    );
    sleep_ms(8000);
    let (hot_done, calm_done) = (end(&mut hot), end(&mut calm));
    let is_empty = || {
        let sizes = table_sizes(daemon.pid());
        ["CALLERS", "HISTOGRAMS", "PROBED_SINCE"].map(|name| sizes[name]) == [0; 3]
    };
    let emptied = eventually(|| is_empty().then_some(()));
    assert!(emptied.is_some(), "{:?}", table_sizes(daemon.pid()));
    let run = daemon.stop();

    for function in ["cudaLaunchKernel", "cuLaunchKernel"] {
        assert_sampled(&run, hot.pid(), function, &hot_done["launches"]);
    }
    for function in ["cudaStreamSynchronize", "cuStreamSynchronize"] {
        assert_exact(&run, hot.pid(), function, &hot_done["waits"]);
    }
    assert_exact(&run, calm.pid(), "cuLaunchKernel", &calm_done["launches"]);
    let in_cuda = share_in_cuda(&run, hot.pid());
    assert!(in_cuda < 0.25, "{in_cuda}");
    assert_no_chain(&run);
}

#[test]
fn a_job_that_cools_down_gets_its_probes_back() {
    let _alone = alone();
    let daemon = Daemon::start(Setup::default());
    let mut caller = Puppet::caller_of(&[&sim("libcuda.so.1")]);
    daemon.wait_for_probes(caller.pid(), 1);
    let pid = caller.pid();
    let probes = || breakpoints(pid, &sim("libcuda.so.1"));
    let all = probes();
    while !daemon.log().contains("sampling cuLaunchKernel") {
        caller.ask("call cuLaunchKernel 20000");
    }
    // A window has them back for half a second at most.
    let stay_back = || {
        (0..8).all(|_| {
            sleep_ms(100);
            probes() == all
        })
    };
    assert!(eventually(|| stay_back().then_some(())).is_some());
    sleep_ms(1200);
    caller.ask("call cuLaunchKernel 77");
    let run = daemon.stop();
    let last = *run.of("cuda_calls", pid).last().unwrap();
    assert_eq!(json!([last["calls"], last["coverage"]]), json!([77, 1.0]));
}

#[test]
fn a_variant_that_turns_hot_later_is_detached_too() {
    let _alone = alone();
    let daemon = Daemon::start(Setup::default());
    let mut caller = Puppet::caller_of(&[&sim("libcuda.so.1")]);
    daemon.wait_for_probes(caller.pid(), 1);
    while !daemon.log().contains("sampling cuLaunchKernel") {
        caller.ask("call cuLaunchKernel 20000");
    }
    let (start, mut made) = (Instant::now(), 0);
    while start.elapsed().as_secs() < 4 {
        caller.ask("call cuLaunchKernel_ptsz 20000");
        made += 20_000;
    }
    let seen = daemon.stop().calls(caller.pid(), "cuLaunchKernel").0;
    assert!(seen < made / 4, "{seen} of {made}");
}

#[test]
fn waits_and_allocations_are_sampled_too_when_they_are_hot() {
    let _alone = alone();
    let daemon = Daemon::start(Setup::default());
    let mut waiter = traced_job(&daemon, 0, "--launches 1 --host-us 50 --kernel-us 0");
    let mut allocator = Puppet::caller_of(&[&sim("libcuda.so.1")]);
    daemon.wait_for_probes(allocator.pid(), 1);
    let warning = "so not all of its allocations and frees are seen";
    let free = || {
        allocator.ask("call cuMemFree_v2 5000 0");
        daemon.log().contains(warning).then_some(())
    };
    assert!(eventually(free).is_some(), "{}", daemon.log());
    sleep_ms(5000);
    let done = end(&mut waiter);
    let run = daemon.stop();
    assert_sampled(&run, waiter.pid(), "cuStreamSynchronize", &done["waits"]);
    assert_no_chain(&run);
}

#[test]
fn single_probes_are_governed_too() {
    let _alone = alone();
    let daemon = Daemon::start(Setup {
        cuda: "attach = 'single'",
        ..Setup::default()
    });
    let mut job = traced_job(&daemon, 0, BUSY);
    sleep_ms(10_000);
    let done = end(&mut job);
    let run = daemon.stop();
    assert_sampled(&run, job.pid(), "cuLaunchKernel", &done["launches"]);
    assert_exact(&run, job.pid(), "cuStreamSynchronize", &done["waits"]);
    assert_no_chain(&run);
}

/// Gives the first chain about a job that is being sampled when `fault` strikes.
fn chain_after<T>(
    options: &str,
    settle_ms: u64,
    fault: impl FnOnce(&mut Puppet) -> T,
) -> (Value, T) {
    let daemon = Daemon::start(Setup::default());
    let mut job = job(0, options);
    wait_for_sampling(&daemon, "cuLaunchKernel", &job);
    sleep_ms(settle_ms);
    let fault = fault(&mut job);
    (daemon.wait_for("chain", job.pid(), |_| true), fault)
}

fn hog(_: &mut Puppet) -> Puppet {
    Puppet::start("hog", &format!("--name backup --cpu {}", cpus()[0]))
}

#[test]
fn a_hog_is_named_while_launches_are_detached() {
    let _alone = alone();
    let (chain, hog) = chain_after(HOT, 2000, hog);
    assert_eq!(
        chain["culprit"],
        json!({"pid": hog.pid(), "comm": "backup"}),
        "{chain}"
    );
}

#[test]
fn a_hog_is_named_by_estimates_alone() {
    let _alone = alone();
    let (chain, hog) = chain_after(&format!("{HOT} --waits 0"), 6000, hog);
    assert_eq!(
        chain["culprit"],
        json!({"pid": hog.pid(), "comm": "backup"}),
        "{chain}"
    );
}

#[test]
fn a_kernel_that_hangs_is_noticed_while_launches_are_detached() {
    let _alone = alone();
    let (chain, _) = chain_after(HOT, 3000, |job| job.ask("once kernel-ms 8000"));
    assert_eq!(
        json!([chain["symptom"], chain["cause"]]),
        json!(["stall", "device"]),
        "{chain}"
    );
}

#[test]
fn a_wait_that_began_unprobed_is_the_devices_for_as_long_as_it_spins() {
    let _alone = alone();
    let daemon = Daemon::start(Setup::default());
    let mut job = job(0, "--launches 1 --host-us 100 --kernel-us 10");
    wait_for_sampling(&daemon, "cuStreamSynchronize", &job);
    sleep_ms(8000);
    job.ask("once kernel-ms 60000");
    sleep_ms(10_000);
    let run = daemon.stop();
    let chain = *run.of("chain", job.pid()).last().unwrap();
    assert_eq!(chain["cause"], "device", "{chain}");
    assert!(chain["explained_ms"].as_u64().unwrap() > 8000, "{chain}");
}

#[test]
fn a_minute_of_spinning_on_a_full_queue_is_time_in_cuda_and_raises_nothing() {
    let _alone = alone();
    let daemon = Daemon::start(Setup::default());
    // The kernels must outlast a probed launch, which takes 20 µs on a slow host.
    let mut job = traced_job(&daemon, 0, "--waits 0 --host-us 0 --kernel-us 40");
    sleep_ms(60_000);
    let done = end(&mut job);
    let run = daemon.stop();
    assert_sampled(&run, job.pid(), "cuLaunchKernel", &done["launches"]);
    let in_cuda = share_in_cuda(&run, job.pid());
    assert!(in_cuda > 0.9, "{in_cuda}");
    assert_no_chain(&run);
}
