//! What a service manager sees: notices, the watchdog, and the log. The test stands in for systemd.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use gpuwhy_tests::{Site, alone};

fn managed(tables: &str, inputs: &str) -> (Site, UnixDatagram) {
    let mut site = Site::new(tables, inputs);
    let socket = UnixDatagram::bind(site.path("notify")).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    let path = site.path("notify").display().to_string();
    site.environment.push(("NOTIFY_SOCKET".into(), path));
    (site, socket)
}

fn next(socket: &UnixDatagram) -> Option<String> {
    let mut message = [0; 512];
    let length = socket.recv(&mut message).ok()?;
    Some(
        String::from_utf8_lossy(&message[..length])
            .trim()
            .replace('\n', " "),
    )
}

/// One thread of a child, held still by ptrace until this is dropped.
struct Frozen(libc::pid_t);

#[expect(unsafe_code, reason = "only ptrace stops one thread alone")]
impl Frozen {
    fn new(pid: u32, name: &str) -> Self {
        let mut tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let is_named = |it: &fs::DirEntry| {
            fs::read_to_string(it.path().join("comm")).is_ok_and(|it| it.trim() == name)
        };
        let tid: libc::pid_t = tasks
            .find(is_named)
            .unwrap()
            .file_name()
            .to_str()
            .unwrap()
            .parse()
            .unwrap();
        // SAFETY: none of these calls is given memory to read or write.
        unsafe {
            assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, tid, 0_usize, 0_usize), 0);
            assert_eq!(
                libc::ptrace(libc::PTRACE_INTERRUPT, tid, 0_usize, 0_usize),
                0
            );
            assert_eq!(libc::waitpid(tid, std::ptr::null_mut(), libc::__WALL), tid);
        }
        Self(tid)
    }
}

#[expect(unsafe_code, reason = "as above")]
impl Drop for Frozen {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, 0_usize, 0_usize) };
    }
}

#[test]
fn the_watchdog_hears_nothing_while_the_tracer_is_stuck() {
    let _alone = alone();
    let (mut site, socket) = managed(Site::REPLAYED, Site::REPLAYED_INPUTS);
    site.environment
        .push(("WATCHDOG_USEC".into(), "1000000".into()));
    let daemon = site.run();
    while next(&socket).unwrap() != "READY=1" {}
    assert_eq!(next(&socket).unwrap(), "WATCHDOG=1");

    let frozen = Frozen::new(daemon.pid(), "tracer");
    socket
        .set_read_timeout(Some(Duration::from_secs(2)))
        .unwrap();
    assert!(
        (0..100).any(|_| next(&socket).is_none()),
        "it never fell silent"
    );
    daemon.wait_for_log("sources.cuda has made no progress");
    drop(frozen);
    daemon.wait_for_log("making progress again");
    assert_eq!(next(&socket).unwrap(), "WATCHDOG=1");
    daemon.stop();
}

#[test]
fn a_reload_is_announced_and_so_is_how_it_went() {
    let _alone = alone();
    let (site, socket) = managed(Site::LIVE, Site::LIVE_INPUTS);
    let daemon = site.run();
    assert_eq!(next(&socket).unwrap(), "READY=1");
    for (inputs, status) in [
        (Site::LIVE_INPUTS, "Reloaded"),
        ("['none']", "The last reload failed"),
    ] {
        site.configure(Site::LIVE, inputs);
        daemon.reload();
        assert!(
            next(&socket)
                .unwrap()
                .starts_with("RELOADING=1 MONOTONIC_USEC=")
        );
        assert!(
            next(&socket)
                .unwrap()
                .starts_with(&format!("READY=1 STATUS={status}"))
        );
    }
    daemon.stop();
    assert_eq!(next(&socket).unwrap(), "STOPPING=1");
}

#[test]
fn lines_for_the_journal_have_a_priority_and_no_time() {
    let _alone = alone();
    let site = Site::new(Site::LIVE, Site::LIVE_INPUTS);
    let log = |config, other_inode| {
        let file = File::create(site.path("log")).unwrap();
        let about = file.metadata().unwrap();
        let mut command = site.command();
        command.args(["run", "--duration", "100ms", "--config", config]);
        command.env(
            "JOURNAL_STREAM",
            format!("{}:{}", about.dev(), about.ino() + other_inode),
        );
        command.stderr(file).status().unwrap();
        fs::read_to_string(site.path("log")).unwrap()
    };
    assert!(log("site.toml", 0).starts_with("<6>gpuwhy "));
    assert!(log("none.toml", 0).starts_with("<3>none.toml"));
    assert!(log("site.toml", 1).contains("Z  INFO gpuwhy "));
}

#[test]
fn a_flood_of_one_line_is_cut_and_counted() {
    let _alone = alone();
    // Each sink logs its address when it starts.
    let sinks = (0..300).map(|it| {
        format!("[sinks.m{it}]\ntype = 'prometheus'\ninputs = ['host']\nlisten = '127.0.0.1:0'\n")
    });
    let site = Site::new(
        &format!("{}{}", Site::LIVE, String::from_iter(sinks)),
        Site::LIVE_INPUTS,
    );
    let script = r#"ulimit -n 8192 && exec "$0" run --duration 100ms --config site.toml"#;
    let mut command = std::process::Command::new("sh");
    command
        .args(["-c", script])
        .arg(gpuwhy_tests::binary())
        .current_dir(site.path(""));
    let log = String::from_utf8(command.output().unwrap().stderr).unwrap();
    let shown = log
        .lines()
        .filter(|it| it.contains("INFO") && it.contains("/metrics"))
        .count();
    assert!(
        log.contains(&format!("left {} lines out", 300 - shown)),
        "{log}"
    );
}
