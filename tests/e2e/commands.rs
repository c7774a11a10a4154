//! Exit statuses and messages, with and without privileges.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpuwhy_tests::{Daemon, Puppet, Setup, alone, binary, gpuwhy, records, sim};
use rustix::process::Signal;
use tempfile::TempDir;

/// The exit status, standard output and standard error.
fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// A folder with a copy of the binary, for a user without privileges.
struct Nobody(TempDir);

impl Nobody {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        fs::copy(binary(), folder.path().join("gpuwhy")).unwrap();
        Self(folder)
    }

    fn run(&self, config: &str, arguments: &str) -> (i32, String, String) {
        fs::write(self.0.path().join("site.toml"), config).unwrap();
        outcome(
            Command::new(self.0.path().join("gpuwhy"))
                .args(arguments.split(' '))
                .current_dir(&self.0)
                .uid(65534)
                .gid(65534),
        )
    }
}

const HOST_ONLY: &str = "[sources.host]\ntype = 'proc'\ninterval = '200ms'\n[sinks.log]\ntype = 'file'\ninputs = ['host']\npath = 'out.jsonl'\n";

#[test]
fn a_host_without_cuda_is_not_an_error() {
    let _alone = alone();
    let (status, console, log) = outcome(gpuwhy().args(["run", "--duration", "300ms"]));
    assert_eq!((status, console.as_str()), (0, ""), "{log}");
    assert!(!log.contains("WARN"), "{log}");
}

#[test]
fn a_config_mistake_exits_2_with_its_place_and_a_suggestion() {
    let _alone = alone();
    let nobody = Nobody::new();
    for command in [
        "validate site.toml",
        "run --config site.toml",
        "replay none --config site.toml",
    ] {
        let (status, _, log) = nobody.run(&HOST_ONLY.replace("interval", "intervall"), command);
        assert_eq!(status, 2);
        assert!(
            log.starts_with("site.toml:3: sources.host.intervall")
                && log.contains("did you mean `interval`?"),
            "{log}"
        );
    }
    assert_eq!(nobody.run(HOST_ONLY, "run --duration soon").0, 2);
    let from_windows = format!("\u{feff}{}", HOST_ONLY.replace('\n', "\r\n"));
    assert_eq!(
        nobody.run(&from_windows, "validate site.toml"),
        (
            0,
            "site.toml is valid: 1 source, 0 transforms, 1 sink\n".into(),
            String::new()
        )
    );
}

#[test]
fn a_directory_is_a_config_and_an_unknown_user_in_it_is_named() {
    let _alone = alone();
    let nobody = Nobody::new();
    let more = nobody.0.path().join("more.toml");
    fs::write(&more, "[labels]\nrack = 'r12'").unwrap();
    let run = || nobody.run(HOST_ONLY, "run --config . --duration 300ms");
    assert_eq!(run().0, 0);
    assert_eq!(
        records(&nobody.0.path().join("out.jsonl"))[0]["labels"]["rack"],
        "r12"
    );

    fs::write(
        &more,
        "[sources.gpu]\ntype = 'nvml'\nexclude.user = 'no-such-user'",
    )
    .unwrap();
    let (status, _, log) = run();
    assert!(
        status == 1 && log.contains(r#"has no user "no-such-user""#),
        "{log}"
    );
}

#[test]
fn without_privileges_tracing_fails_in_one_sentence_and_the_rest_works() {
    let _alone = alone();
    let nobody = Nobody::new();
    let (status, _, log) = nobody.run(HOST_ONLY, "run --record capture");
    assert_eq!((status, log.lines().count()), (1, 1));
    assert!(
        log.contains("sudo") && !nobody.0.path().join("capture").exists(),
        "{log}"
    );

    assert_eq!(
        nobody
            .run(
                HOST_ONLY,
                "run --config site.toml --duration 700ms --record capture"
            )
            .0,
        0
    );
    let live = records(&nobody.0.path().join("out.jsonl"));
    assert!(
        live[1]["cpu"]["count"].as_u64() >= Some(2)
            && live[1]["memory"]["total_bytes"].as_u64() > Some(0),
        "{}",
        live[1]
    );
    assert_eq!(
        nobody.run(HOST_ONLY, "replay capture --config site.toml").0,
        0
    );
    assert_eq!(
        records(&nobody.0.path().join("out.jsonl")),
        [&live[..], &live].concat()
    );
}

#[test]
fn a_missing_kernel_feature_or_a_pid_namespace_is_named_with_the_fix() {
    let _alone = alone();
    for (namespace, prepare, fix) in [
        ("--pid --fork", "true", "--pid=host"),
        (
            "--mount",
            "mount -t tmpfs none /sys/kernel/btf",
            "CONFIG_DEBUG_INFO_BTF",
        ),
        (
            "--mount",
            "mount -t tmpfs none /sys/bus/event_source/devices",
            "CONFIG_UPROBE_EVENTS",
        ),
    ] {
        let script = format!("{prepare} && exec \"$0\" run --duration 1s");
        let (status, _, log) = outcome(
            Command::new("unshare")
                .args(namespace.split(' '))
                .args(["sh", "-c", &script])
                .arg(binary()),
        );
        assert!(
            status == 1 && log.lines().count() == 1 && log.contains(fix),
            "{log}"
        );
    }
}

#[test]
fn a_sink_that_cannot_write_costs_the_others_nothing_and_its_losses_are_counted() {
    let _alone = alone();
    let mut caller = Puppet::caller_of(&[&sim("libcuda.so.1")]);
    let more =
        "[sinks.full]\ntype = 'file'\ninputs = ['cuda']\nkinds = ['cuda_call']\npath = '/dev/full'";
    let daemon = Daemon::start(Setup {
        more,
        ..Setup::EXACT
    });
    caller.ask("call cuMemAlloc_v2 30 out 1024");
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("SIGHUP");
    let run = daemon.stop();
    assert_eq!(run.of("cuda_call", caller.pid()).len(), 30);
    assert!(
        run.log.contains("sinks.full lost 30 records"),
        "{}",
        run.log
    );
}
