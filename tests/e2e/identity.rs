//! Records say whose work a process is, and sources take only the processes that they are told to.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use gpuwhy_tests::{Cgroup, Daemon, Puppet, Setup, alone, cpus, sim, sleep_ms};
use serde_json::{Value, json};

const LAUNCH: &str = "cuLaunchKernel";

fn fields<const N: usize>(record: &Value, names: [&str; N]) -> Value {
    names
        .iter()
        .map(|it| record["process"][it].clone())
        .collect()
}

fn opening(command: Command, library: &Path) -> Puppet {
    let mut caller = Puppet::of(command);
    caller.ask(&format!("open {}", library.display()));
    caller
}

#[test]
fn every_record_of_a_slurm_task_and_its_loader_has_its_identity_and_the_sites_labels() {
    let _alone = alone();
    let cgroup = Cgroup::named("slurmstepd.scope/job_8812/step_2/user/task_1");
    let mut command = cgroup.command(&sim("job"));
    command
        .args(["--cpu", &cpus()[0].to_string(), "--loader-us", "100"])
        .envs([
            ("SLURM_JOB_ID", "1"),
            ("SLURM_PROCID", "1"),
            ("SLURM_NTASKS", "2"),
        ])
        .envs([
            ("RANK", "11"),
            ("WORLD_SIZE", "16"),
            ("HF_TOKEN", "hf_secret"),
        ]);
    let job = Puppet::of(command);
    let more = "[labels]\ncluster = 'aurora'";
    let daemon = Daemon::start(Setup {
        more,
        ..Setup::default()
    });
    sleep_ms(1500);
    let hog = Puppet::start("hog", &format!("--cpu {} --threads 3", cpus()[0]));
    daemon.wait_for("chain", job.pid(), |_| true);
    drop(hog);
    let loader = gpuwhy_tests::children(job.pid())[0];
    let run = daemon.stop();

    let names = ["job", "step", "rank", "world_size", "user"];
    let expected = json!(["slurm:8812", "2", 11, 16, "root"]);
    for record in &run.records {
        assert_eq!(record["labels"], json!({"cluster": "aurora"}), "{record}");
        if record["process"]["pid"] == job.pid() {
            assert_eq!(fields(record, names), expected, "{record}");
        }
    }
    assert_eq!(
        fields(run.of("thread_time", loader).last().unwrap(), names),
        expected
    );
    assert!(
        run.console
            .contains("Job: slurm:8812, rank 11 of 16, user root"),
        "{}",
        run.console
    );
    assert!(
        !fs::read_to_string(run.capture())
            .unwrap()
            .contains("hf_secret")
    );
}

#[test]
fn an_exec_and_a_move_to_a_cgroup_are_followed_and_a_child_inherits() {
    let _alone = alone();
    let cgroup = Cgroup::named("slurm/uid_0/job_7/step_0");
    let daemon = Daemon::start(Setup::EXACT);
    let mut caller = Puppet::caller_of(&[&sim("libcuda.so.1")]);
    daemon.wait_for_probes(caller.pid(), 1);
    caller.ask("exec RANK=5");
    caller.ask(&format!("open {}", sim("libcuda.so.1").display()));
    let has = |record: &Value, job| fields(record, ["job", "rank"]) == json!([job, 5]);
    daemon.wait_for("thread_time", caller.pid(), |it| it["process"]["rank"] == 5);
    cgroup.add(caller.pid());
    daemon.wait_for("thread_time", caller.pid(), |it| has(it, "slurm:7"));
    let child = caller.ask("fork 0 cuLaunchKernel 1")["pid"]
        .as_u64()
        .unwrap() as u32;
    daemon.wait_for("process_event", child, |it| it["event"] == "exit");
    let run = daemon.stop();
    let events = run.of("process_event", child);
    assert!(events.iter().all(|it| has(it, "slurm:7")), "{events:?}");
}

#[test]
fn two_containers_of_one_overlay_image_are_each_counted_once_under_their_own_ids() {
    /// Each mounts its own overlay where only it can see it, and enters that as its root.
    const ENTER: &str = r#"mount -t tmpfs none "$1" && cd "$1" && mkdir upper work root &&
        mount -t overlay overlay -o "lowerdir=$2,upperdir=upper,workdir=work" root &&
        exec "$0" --chroot "$PWD/root""#;
    let _alone = alone();
    let [image, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::copy(sim("libcuda.so.1"), image.path().join("libcuda.so.1")).unwrap();
    let ids = ["a1", "b2"].map(|it| it.repeat(32));
    let cgroups = ids
        .each_ref()
        .map(|id| Cgroup::named(&format!("docker-{id}.scope")));
    let start = |cgroup: &Cgroup| {
        let mut command = cgroup.command(Path::new("unshare"));
        command.args(["--mount", "sh", "-c", ENTER]).args([
            &sim("caller"),
            scratch.path(),
            image.path(),
        ]);
        opening(command, Path::new("/libcuda.so.1"))
    };
    let first = start(&cgroups[0]);
    let daemon = Daemon::start(Setup::EXACT);
    let mut callers = [(first, 300), (start(&cgroups[1]), 500)];
    for (caller, _) in &callers {
        daemon.wait_for_probes(caller.pid(), 1);
    }
    for (caller, calls) in &mut callers {
        caller.ask(&format!("call {LAUNCH} {calls}"));
    }
    let run = daemon.stop();
    for ((caller, calls), id) in callers.iter().zip(&ids) {
        assert_eq!(run.calls(caller.pid(), LAUNCH), (*calls, 0));
        let record = run.of("cuda_calls", caller.pid())[0];
        assert_eq!(
            fields(record, ["container", "job"]),
            json!([id, format!("container:{}", &id[..12])])
        );
    }
}

#[test]
fn the_gpus_that_nvml_lists_reach_the_tracers_records_and_the_job_reaches_nvmls() {
    let _alone = alone();
    let mut command = Command::new(sim("caller"));
    command.env("TORCHELASTIC_RUN_ID", "run7");
    let caller = opening(command, &sim("libcuda.so.1"));
    let (pid, state) = (caller.pid(), tempfile::NamedTempFile::new().unwrap());
    let listed =
        format!("0 uuid GPU-b\n0 compute {pid} 1\n1 uuid GPU-a\n1 compute {pid} 1\n2 uuid GPU-c\n");
    fs::write(&state, listed).unwrap();
    let daemon = Daemon::start_with_nvml(Setup::EXACT, state.path());
    let expected = json!(["torchrun:run7", ["GPU-a", "GPU-b"]]);
    for kind in ["gpu_process", "thread_time"] {
        daemon.wait_for(kind, pid, |it| fields(it, ["job", "gpus"]) == expected);
    }
    daemon.stop();
}

#[test]
fn a_process_that_is_left_out_by_name_user_or_cgroup_gets_no_probes() {
    let _alone = alone();
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let [program, monitor, library] =
        ["caller", "dcgm-exporter", "libcuda.so.1"].map(|it| folder.path().join(it));
    for (original, copy) in [
        ("caller", &program),
        ("caller", &monitor),
        ("libcuda.so.1", &library),
    ] {
        fs::copy(sim(original), copy).unwrap();
    }
    let cgroup = Cgroup::named("display/inner");
    let mut as_nobody = Command::new(&program);
    as_nobody.uid(65534);
    let commands = [
        Command::new(&program),
        Command::new(&monitor),
        as_nobody,
        cgroup.command(&program),
    ];
    let mut callers = commands.map(|command| opening(command, &library));
    for (cuda, scheduler, traced) in [
        (
            "exclude = { comm = 'dcgm*' }",
            "exclude = { cgroup = '*/display' }",
            [true, false, true, false],
        ),
        (
            "include = { user = 'root', comm = 'caller' }",
            "",
            [true, false, false, true],
        ),
        (
            "exclude = { user = '65534' }",
            "",
            [true, true, false, true],
        ),
    ] {
        let daemon = Daemon::start(Setup {
            cuda,
            scheduler,
            more: "",
        });
        for caller in &mut callers {
            caller.ask(&format!("call {LAUNCH} 5"));
        }
        let run = daemon.stop();
        let seen = callers.each_ref().map(|it| {
            let has_records = run
                .records
                .iter()
                .any(|record| record["process"]["pid"] == it.pid());
            (
                has_records,
                run.log.contains(&format!("({}), attached", it.pid())),
            )
        });
        assert_eq!(seen, traced.map(|it| (it, it)), "{cuda}");
    }
}
