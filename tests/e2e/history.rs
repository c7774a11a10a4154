//! From a planted fault to its cause, with the commands that an engineer would use.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use gpuwhy_tests::history::{Said, assert_has, through_mcp};
use gpuwhy_tests::terminal::Terminal;
use gpuwhy_tests::{Puppet, Running, Site, alone, binary, cpus, eventually, sim};
use serde_json::json;

const ESCAPES: &str = "\x1b]2;x\x07\x1b[2Jz";
const SPELLED_OUT: &str = r"\u{1b}]2;x\u{7}\u{1b}[2Jz";

/// The packaged config, with its files and sockets in the site.
fn packaged() -> (Site, Running) {
    let config = include_str!("../../packaging/gpuwhy.toml");
    let config = (config.split("[sinks.metrics]").next().unwrap())
        .replace("/var/lib/gpuwhy/", "")
        .replace("/var/log/gpuwhy/", "")
        .replace("type = \"console\"", "type = 'file'\npath = 'journal'")
        .replace(
            "type = \"annotations\"",
            "type = 'annotations'\npath = 'notes.sock'",
        );
    let site = Site::new(&config, "['why']");
    let daemon = site.run();
    daemon.wait_for_log("is running");
    (site, daemon)
}

/// A job that has lost its CPU to a hog since its 500th step.
fn contended(daemon: &Running, name: &str) -> [Puppet; 2] {
    let cpu = cpus()[0];
    let options = format!("--name {name} --cpu {cpu} --print-steps --paused");
    let mut job = Puppet::start("job", &options);
    daemon.wait_for_probes(job.pid());
    job.tell("go");
    job.wait_for_step(500);
    drop(job.step_times());
    [
        job,
        Puppet::start("hog", &format!("--name backup --cpu {cpu} --threads 2")),
    ]
}

fn top_line(site: &Site, flags: &str) -> String {
    let (program, socket) = (binary(), site.path("top.sock"));
    format!(
        "'{}' top --socket '{}' {flags}",
        program.display(),
        socket.display()
    )
}

#[test]
fn explain_query_and_the_mcp_sdk_name_a_planted_cause_even_after_kill_9() {
    let _alone = alone();
    let (site, daemon) = packaged();
    let [job, hog] = contended(&daemon, "trainer");
    let explained = || {
        site.ask(&format!(
            "explain history.db --since 1m --pid {}",
            job.pid()
        ))
        .text()
    };
    let culprit = format!("cpu_contention by backup (pid {})", hog.pid());
    eventually(|| explained().contains(&culprit).then_some(()))
        .unwrap_or_else(|| panic!("{}", explained()));
    drop((daemon, hog));

    assert_has(&explained(), &[&culprit]);
    let cause = site.select(&format!(
        "SELECT cause FROM chains WHERE pid = {}",
        job.pid()
    ));
    assert_eq!(cause, "cpu_contention");
    let calls =
        json!([["list_incidents", {"pid": job.pid()}], ["call_statistics", {"pid": job.pid()}]]);
    let found = through_mcp(&site.path("history.db"), calls);
    let incident = &found["results"][0]["structuredContent"]["data"]["incidents"][0];
    assert_eq!(
        (&incident["cause"], &incident["culprit"]["comm"]),
        (&cause, &json!("backup"))
    );
    assert_has(&found["results"][1].to_string(), &["cuLaunchKernel"]);

    site.run_for("1ms").finish();
    assert_has(&explained(), &[&culprit, "never saw its end"]);
    let later = site.ask(&format!(
        "explain history.db --since {}",
        jiff::Timestamp::now()
    ));
    assert_has(&later.text(), &["No incidents"]);
}

#[test]
fn top_in_a_terminal_shows_states_calls_memory_and_incidents_and_names_stay_text() {
    let _alone = alone();
    let (site, daemon) = packaged();
    let mut holder = Puppet::caller_of(&[&sim("libcuda.so.1")]);
    daemon.wait_for_probes(holder.pid());
    let name = String::from_iter(ESCAPES.bytes().map(|it| format!("{it:02x}")));
    holder.ask(&format!("name {name}"));
    holder.ask("call cuMemAlloc_v2 3 out 0x40000000");
    holder.ask("call cuMemAllocHost_v2 1 out 0x200000");
    let [job, _hog] = contended(&daemon, "<script>");

    let terminal = Terminal::run(
        &format!("{}; echo \"ended $?\"; stty -a", top_line(&site, "")),
        160,
        30,
    );
    let screen = terminal.wait_for(&[
        "SLOWDOWN",
        "runnable",
        "cpu_contention",
        "Calls of <script>",
        "cuLaunchKernel",
        "COVERAGE",
        "P99",
        SPELLED_OUT,
        // Allocations wait for their stacks, so they can come after the incident.
        "3.0 GiB",
        "2.0 MiB",
    ]);
    let row = screen.lines().find(|it| it.contains(SPELLED_OUT)).unwrap();
    assert_has(row, &[&holder.pid().to_string(), "3.0 GiB", "2.0 MiB"]);
    let toward_holder = if holder.pid() < job.pid() {
        "Up"
    } else {
        "Down"
    };
    terminal.tmux(&["send-keys", toward_holder]);
    terminal.wait_for(&[
        &format!("Memory of {SPELLED_OUT}"),
        "ALLOCS/S",
        "device 0",
        "pinned",
    ]);
    assert_ne!(
        terminal.tmux(&["display-message", "-p", "#{pane_title}"]),
        "x\n"
    );

    terminal.tmux(&["resize-window", "-x", "12", "-y", "3"]);
    terminal.wait_for(&["gpuwhy"]);
    terminal.tmux(&["resize-window", "-x", "160", "-y", "30"]);
    daemon.stop();
    terminal.wait_for(&["no daemon listens", "<script>"]);
    terminal.tmux(&["send-keys", "q"]);
    let after = terminal.wait_for(&["ended 0", " icanon ", " echo "]);
    assert!(!after.contains("Processes"), "{after}");
}

#[test]
fn top_ends_without_spinning_when_its_terminal_hangs_up() {
    let _alone = alone();
    let (site, _daemon) = packaged();
    let terminal = Terminal::run(&format!("exec {}", top_line(&site, "")), 120, 40);
    terminal.wait_for(&["q quit"]);
    let pid = terminal.tmux(&["display-message", "-p", "#{pane_pid}"]);
    let mut ticks = 0;
    let has_ended = || {
        let Ok(stat) = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())) else {
            return Some(());
        };
        let fields = Vec::from_iter(stat.split(' '));
        let (state, user_and_system) = (fields[2], &fields[13..15]);
        ticks = (user_and_system.iter().map(|it| it.parse::<u32>().unwrap())).sum();
        (state == "Z").then_some(())
    };
    drop(terminal);
    eventually(has_ended).expect("top outlives its terminal");
    assert!(ticks < 100, "top used {ticks} hundredths of a CPU second");
}

#[test]
fn top_prints_plain_rows_without_privileges_and_only_for_the_daemons_group() {
    let _alone = alone();
    let (site, daemon) = packaged();
    let job = Puppet::start("job", "--name trainer --api runtime");
    let _idle_clients = [(); 3].map(|()| UnixStream::connect(site.path("top.sock")).unwrap());
    // A copy, since the build folder may be out of another user's reach.
    std::fs::copy(binary(), site.path("gpuwhy")).unwrap();
    std::fs::set_permissions(site.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let top = |group| {
        let mut command = std::process::Command::new(site.path("gpuwhy"));
        command.args("top --socket top.sock --count 2 --interval 100ms".split(' '));
        Said::from(
            command
                .current_dir(site.path(""))
                .uid(65_534)
                .gid(group)
                .output()
                .unwrap(),
        )
    };
    let shown = || Some(top(0).text()).filter(|it| it.matches("cudaLaunchKernel").count() == 2);
    let text = eventually(shown).unwrap_or_else(|| panic!("{:?}", top(0)));
    assert_has(
        &text,
        &[&format!("{}  trainer", job.pid()), "TIME BY STATE"],
    );
    assert!(!text.contains('\x1b'));
    let refused = top(65_534);
    assert!(
        refused.status == 1 && refused.log.contains("use sudo"),
        "{refused:?}"
    );

    let terminal = Terminal::run(
        &top_line(&site, "--count 2 --interval 100ms; echo ended"),
        120,
        40,
    );
    terminal.wait_for(&["trainer", "ended"]);
    drop(job);
    eventually(|| (!top(0).text().contains("trainer")).then_some(())).unwrap();
    daemon.stop();
    assert!(!site.path("top.sock").exists());
    assert_has(&top(0).log, &["no daemon listens on top.sock"]);
}
