//! One scenario of `make accuracy` for each cause and symptom: live, and from a recording.

use std::fs::{self, File};
use std::path::Path;

use flate2::read::GzDecoder;
use gpuwhy_tests::scenario::{SOONER, Scenario};
use gpuwhy_tests::{alone, gpuwhy, judging_config, records};
use serde_json::{Value, json};

/// It draws plain jobs.
const SEED: u64 = 5790;

fn is_named(scenario: &str) {
    let _alone = alone();
    let outcome = Scenario::named(scenario).run(SEED);
    assert!(
        outcome.has_right_cause() && outcome.has_right_culprit() != Some(false),
        "{}\n{}",
        outcome.script,
        outcome.run.console
    );
}

macro_rules! live {
    ($($test:ident: $scenario:literal;)*) => {
        $(#[test]
        fn $test() {
            is_named($scenario);
        })*
    };
}

live! {
    loaders_pinned_to_one_cpu_are_cpu_contention: "pinned_loaders";
    spinning_threads_are_named_for_spending_a_cpu_quota: "spinners_under_quota";
    a_slow_function_is_host_code: "slow_function";
    a_held_mutex_is_lock_contention: "held_lock";
    a_busy_producer_behind_four_relays_is_named: "relays";
    a_slow_loader_is_input_starvation: "slow_loader";
    a_loader_that_waits_for_the_disk_is_disk_io: "loader_on_disk";
    a_slow_server_is_network_wait: "slow_server";
    a_back_off_is_sleep: "sleep";
    a_cgroup_too_small_for_its_data_is_memory_pressure: "memory_limit";
    a_compiler_child_is_compilation: "compiler_child";
    a_read_in_the_loop_is_hidden_sync: "sync_in_loop";
    scratch_memory_in_the_loop_is_allocator_churn: "allocator_churn";
    orphans_are_named_for_holding_gpu_memory: "orphans_hold_memory";
    a_lower_clock_is_gpu_throttle: "throttled_gpu";
    slower_kernels_are_the_device: "slower_kernels";
    of_two_faults_the_larger_is_the_cause_and_the_other_is_listed: "two_faults";
    a_job_with_a_slow_loader_from_its_start_is_starved: "loader_slow_from_the_start";
    two_locks_taken_in_both_orders_are_a_hang: "deadlock";
    a_hang_points_to_the_peer_that_the_oom_killer_took: "peer_of_oom_kill";
    a_loader_that_dies_of_sigbus_is_a_crash: "loader_bus_error";
}

/// The alarm with this symptom that lost the most.
fn replayed(scenario: &str, symptom: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let packed = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("captures/{scenario}.gz"));
    let mut capture = GzDecoder::new(File::open(packed).unwrap());
    std::io::copy(&mut capture, &mut File::create(path("capture")).unwrap()).unwrap();
    fs::write(path("config"), judging_config(SOONER, &path("chains"))).unwrap();
    let output = gpuwhy()
        .args(["replay", "capture", "--config", "config"])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    let mut chains = records(&path("chains"));
    chains.retain(|it| it["severity"] != "info" && it["symptom"] == symptom);
    let last = chains.into_iter().max_by_key(|it| it["lost_ms"].as_u64());
    last.unwrap_or_else(|| panic!("{scenario} gives no {symptom}"))
}

#[test]
fn a_recording_of_each_cause_gives_its_verdict_and_evidence() {
    let _alone = alone();
    #[rustfmt::skip]
    let cases = [
        ("hog_on_loader", "slowdown", "cpu_contention", Some("backup"), "loader"),
        ("hog_in_spikes", "slowdown", "cpu_contention", Some("backup"), "period_ms"),
        ("spinners_under_quota", "slowdown", "cpu_quota", Some("omp"), "OMP_NUM_THREADS"),
        ("garbage_collector", "slowdown", "host_code", Some("python"), "gc.freeze"),
        ("small_kernels", "starved", "host_code", Some("trainer"), "CUDA graphs"),
        ("gil", "slowdown", "lock_contention", Some("detokenizer"), "the GIL"),
        ("deadlock", "hang", "lock_contention", Some("logger"), "update_table"),
        ("slow_torch_loader", "slowdown", "input_starvation", Some("pt_data_worker"), "augment"),
        ("mapped_file", "slowdown", "disk_io", Some("trainer"), "major page faults"),
        ("slow_server", "slowdown", "network_wait", Some("loader"), "fetch_remote"),
        ("relays", "slowdown", "sleep", Some("producer"), "relay"),
        ("memory_limit", "slowdown", "memory_pressure", Some("trainer"), "cgroup is limited"),
        ("oom_kill", "host_oom", "memory_pressure", None, "OOM killer"),
        ("compiler_child", "stall", "compilation", Some("jit-worker"), "module was loaded"),
        ("sync_in_loop", "slowdown", "hidden_sync", Some("trainer"), "log_loss"),
        ("allocator_churn", "slowdown", "allocator_churn", Some("trainer"), "borrow_scratch"),
        ("out_of_memory", "gpu_oom", "gpu_memory", None, "load_weights"),
        ("throttled_gpu", "slowdown", "gpu_throttle", None, "MHz"),
        ("pinned_free", "hang", "device", None, "FreeHost"),
        ("loader_bus_error", "crash", "unknown", Some("loader"), "SIGBUS"),
    ];
    for (scenario, symptom, cause, culprit, evidence) in cases {
        let chain = replayed(scenario, symptom);
        assert_eq!(
            json!([chain["cause"], chain["culprit"]["comm"]]),
            json!([cause, culprit]),
            "{scenario}: {chain:#}"
        );
        assert!(
            chain.to_string().contains(evidence),
            "{scenario}: {chain:#}"
        );
    }
}
