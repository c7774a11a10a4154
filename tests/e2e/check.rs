//! `gpuwhy check`, on the host and its processes.

use std::os::unix::process::CommandExt;
use std::process::Command;

use gpuwhy_tests::kernel::breakpoints;
use gpuwhy_tests::{Puppet, Site, alone, binary, eventually, gpuwhy, nvidia, python, sim};
use serde_json::Value;

fn find<'a>(list: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let found = list.as_array().unwrap().iter().find(|it| it[key] == value);
    found.unwrap_or_else(|| panic!("no {value} in {list:#}"))
}

fn site(more: &str) -> Site {
    let stacks = "[transforms.stacks]\ntype = 'symbolize'\ninputs = ['cuda']";
    Site::new(
        &format!("{}{stacks}\n{more}", Site::REPLAYED),
        Site::REPLAYED_INPUTS,
    )
}

#[test]
fn each_process_has_its_libraries_and_stacks_and_is_left_as_it_was() {
    let _alone = alone();
    let mut site = site("[sources.gpu]\ntype = 'nvml'");
    site.simulate_nvml("0 uuid GPU-a\n");
    let mut job = Puppet::start("job", "--api runtime");
    let real = Puppet::caller_of(&[&nvidia("595/libcuda.so.1")]);
    let mut command = Command::new(python("3.12").join("bin/python"));
    let trainer = concat!(env!("CARGO_MANIFEST_DIR"), "/sim/clients/trainer.py");
    command.args([trainer, "oom"]).arg(sim(""));
    let trainer = Puppet::of(command);

    let (status, report) = site.check();
    assert!(status == 0 && report["ok"] == true, "{report:#}");
    assert_eq!(find(&report["checks"], "name", "programs")["status"], "ok");
    assert_eq!(
        find(&report["checks"], "name", "nvml")["detail"],
        "it reports GPU-a"
    );
    let process = |it: &Puppet| find(&report["processes"], "pid", it.pid());
    for (it, api) in [(&job, "driver"), (&job, "runtime"), (&real, "driver")] {
        let library = find(&process(it)["libraries"], "api", api);
        assert!(
            library["status"] == "ok" && library["symbols"].as_u64() > Some(10),
            "{library}"
        );
    }
    assert_eq!(process(&job)["stacks"]["detail"], "native frames");
    assert_eq!(
        process(&trainer)["stacks"]["detail"],
        "native and Python 3.12 frames"
    );
    eventually(|| {
        breakpoints(job.pid(), &sim("libcuda.so.1"))
            .is_empty()
            .then_some(())
    })
    .unwrap();
    job.ask("quit");
    assert!(job.wait().success());
}

#[test]
fn a_library_that_cannot_be_probed_fails_with_a_fix() {
    let _alone = alone();
    let site = site("");
    std::fs::write(site.path("libcuda.so.1"), [0; 4096]).unwrap();
    let mut caller = Puppet::start("caller", "");
    caller.ask(&format!("map {}", site.path("libcuda.so.1").display()));
    let (status, report) = site.check();
    let library = &find(&report["processes"], "pid", caller.pid())["libraries"][0];
    assert!(
        status == 1 && library["status"] == "failed" && library["fix"].is_string(),
        "{report:#}"
    );
}

#[test]
fn what_the_host_lacks_is_named_with_its_fix() {
    let _alone = alone();
    let text = |command: &mut Command| {
        let output = command.output().unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let (status, report) = text(gpuwhy().arg("check"));
    assert!(status == Some(0) && !report.contains("FAILED"), "{report}");

    let lockdown = "mount -t tmpfs none /sys/kernel/security && \
        echo 'none integrity [confidentiality]' >/sys/kernel/security/lockdown";
    for (namespace, prepare, name, fix) in [
        (
            "--pid --fork",
            "true",
            "pid_namespace",
            "run it on the host",
        ),
        (
            "--mount",
            "mount -t tmpfs none /sys/kernel/btf",
            "btf",
            "boot one built with",
        ),
        (
            "--mount",
            "mount -t tmpfs none /sys/bus/event_source/devices",
            "uprobes",
            "boot one built with",
        ),
        ("--mount", lockdown, "lockdown", "boot with"),
    ] {
        let script = format!("{prepare} && exec \"$0\" check");
        let mut command = Command::new("unshare");
        let (status, report) = text(
            command
                .args(namespace.split(' '))
                .args(["sh", "-c", &script])
                .arg(binary()),
        );
        let is_named = report.contains(&format!("FAILED   {name}: "))
            && report.contains(&format!("Fix: {fix}"));
        assert!(status == Some(1) && is_named, "{report}");
    }

    // The binary's own folder may be closed to other users.
    let own = std::fs::File::open(binary()).unwrap();
    let (status, report) = text(
        Command::new("/proc/self/fd/0")
            .stdin(own)
            .arg("check")
            .uid(65534)
            .gid(65534),
    );
    assert!(
        status == Some(1) && report.contains("Fix: run gpuwhy with sudo"),
        "{report}"
    );
}
