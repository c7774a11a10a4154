//! A disk buffer and a store on a file system that really is full.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use gpuwhy_tests::faults::BRISK;
use gpuwhy_tests::http_peer::HttpPeer;
use gpuwhy_tests::{Site, alone, capture, eventually, lost};

/// A small file system of the test's own.
struct Disk(PathBuf);

impl Disk {
    fn mount(path: PathBuf, size: &str) -> Self {
        fs::create_dir(&path).unwrap();
        assert!(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", &format!("size={size}"), "none"])
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        Self(path)
    }

    fn fill(&self) {
        assert_eq!(
            fs::write(self.0.join("filler"), vec![1; 1 << 20])
                .unwrap_err()
                .kind(),
            std::io::ErrorKind::StorageFull
        );
    }

    fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn site(peer: &HttpPeer) -> Site {
    Site::live(&format!(
        "type = 'webhook'\nurl = '{}'\nbuffer.type = 'disk'\n{BRISK}",
        peer.url("/")
    ))
}

/// How many records of the file sink the peer does not have.
fn missing(site: &Site, peer: &HttpPeer) -> u64 {
    let received = peer
        .accepted()
        .into_iter()
        .flat_map(|request| request.json().as_array().unwrap().clone());
    let received: BTreeSet<_> = received.map(|record| record["id"].to_string()).collect();
    site.sent()
        .iter()
        .filter(|record| !received.contains(&record["id"].to_string()))
        .count() as u64
}

#[test]
fn on_a_full_disk_the_daemon_starts_keeps_what_was_stored_and_counts_the_rest() {
    let _alone = alone();
    let mut peer = HttpPeer::down();
    let site = site(&peer);
    let disk = Disk::mount(site.path("data"), "256k");
    let daemon = site.run();
    site.wait_for_more(5);
    let stored = site.sent().len() as u64 - 1;
    disk.fill();
    daemon.wait_for_log("cannot write to its disk buffer");
    site.wait_for_more(5);
    let counted = lost(&daemon.stop(), "sinks.out");
    assert!(counted >= 5 && counted <= site.sent().len() as u64 - stored);

    peer.listen();
    let daemon = site.run();
    site.wait_for_more(5);
    assert_eq!(lost(&daemon.stop(), "sinks.out"), 0);
    assert_eq!(missing(&site, &peer), counted);
}

#[test]
fn records_held_in_memory_go_to_the_disk_once_it_has_room() {
    let _alone = alone();
    let mut peer = HttpPeer::down();
    let site = site(&peer);
    let disk = Disk::mount(site.path("data"), "256k");
    disk.fill();
    let daemon = site.run();
    site.wait_for_more(10);
    disk.free();
    daemon.wait_for_log("writing to its disk buffer again");
    assert_eq!(lost(&daemon.stop(), "sinks.out"), 0);

    peer.listen();
    let daemon = site.run();
    site.wait_for_more(2);
    daemon.stop();
    assert_eq!(missing(&site, &peer), 0);
}

#[test]
fn a_store_on_a_full_disk_stays_whole_counts_what_it_lost_and_goes_on() {
    let _alone = alone();
    let site = Site::live("type = 'store'\npath = 'small/history.db'");
    let disk = Disk::mount(site.path("small"), "900k");
    std::os::unix::fs::symlink("small/history.db", site.path("history.db")).unwrap();
    let stored = || {
        site.select("SELECT count(*) FROM records")
            .as_u64()
            .unwrap()
    };
    disk.fill();
    let daemon = site.run();
    daemon.wait_for_log("the disk is full");
    site.wait_for_more(3);
    disk.free();
    daemon.wait_for_log("sinks.out is writing again");
    let before = eventually(|| Some(stored()).filter(|&it| it > 0)).unwrap();

    disk.fill();
    eventually(|| (daemon.log().matches("the disk is full").count() == 2).then_some(())).unwrap();
    let while_full = stored();
    assert!(while_full >= before);
    disk.free();
    eventually(|| (stored() > while_full).then_some(())).unwrap();
    let counted = lost(&daemon.stop(), "sinks.out");
    assert_eq!(stored() + counted, site.sent().len() as u64);
    assert_eq!(site.select("PRAGMA integrity_check"), "ok");
}

#[test]
fn chains_wait_for_a_store_to_have_room() {
    let _alone = alone();
    let sink = "[sinks.out]\ntype = 'store'\ninputs = ['sched']\npath = 'small/history.db'";
    let site = Site::new(
        &format!("sources.sched.type = 'scheduler'\n{sink}"),
        "['sched']",
    );
    let disk = Disk::mount(site.path("small"), "900k");
    disk.fill();
    let made = fs::read_to_string(capture::write(
        &site,
        &[capture::chain(1, "closed", "trainer")],
    ))
    .unwrap();
    let (replay, mut pipe) = site.replay_from_pipe();
    pipe.write_all(made.as_bytes()).unwrap();
    replay.wait_for_log("the disk is full");
    eventually(|| site.sent().pop()).unwrap();
    disk.free();
    replay.wait_for_log("sinks.out is writing again");
    drop(pipe);
    replay.finish();
    assert_eq!(
        site.ask("explain --json small/history.db").json_lines(),
        site.sent()
    );
}
