//! Variables and secrets reach the peer, and nothing else.

use std::fs;

use gpuwhy_tests::http_peer::{Answer, HttpPeer};
use gpuwhy_tests::{Site, hog_capture};

/// Every secret here has this in it.
const MARK: &str = "hush";

/// The exit status, and all that it printed.
fn run(site: &Site, arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = site.command();
    let output = command
        .args(["--log-level", "debug"])
        .args(arguments)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!text.contains(MARK), "{text}");
    (output.status.code(), text)
}

fn validate(site: &Site) -> (Option<i32>, String) {
    run(site, &["validate", "site.toml"])
}

fn replay(site: &Site) -> (Option<i32>, String) {
    let capture = hog_capture();
    run(
        site,
        &["replay", capture.to_str().unwrap(), "--config", "site.toml"],
    )
}

fn set(site: &mut Site, name: &str, value: &str) {
    site.environment.push((name.into(), value.into()));
}

/// Its URL and three headers are secrets, from every place that one can come from.
fn site(peer: &HttpPeer) -> Site {
    let mut site = Site::replaying(
        "type = 'webhook'\nurl = { file = 'url' }\n[sinks.out.headers]\n\
        authorization = 'Bearer ${TOKEN}'\nx-file = { file = '${KEYS:-keys}/one' }\nx-credential = { credential = 'two' }",
    );
    fs::create_dir(site.path("keys")).unwrap();
    fs::write(site.path("url"), peer.url("/hush-path?key=hush-query\n")).unwrap();
    fs::write(site.path("keys/one"), "\u{feff}hush-file\r\n").unwrap();
    fs::write(site.path("keys/two"), "hush-credential").unwrap();
    let credentials = site.path("keys");
    set(
        &mut site,
        "CREDENTIALS_DIRECTORY",
        credentials.to_str().unwrap(),
    );
    set(&mut site, "TOKEN", "hush-'\"${variable}");
    set(&mut site, "KEYS", "");
    site
}

#[test]
fn secrets_reach_the_peer_and_neither_the_log_nor_the_records() {
    let peer = HttpPeer::up();
    peer.script([Answer::status(503)]);
    let site = site(&peer);
    assert_eq!(validate(&site).0, Some(0));
    let (status, log) = replay(&site);
    assert!(status == Some(0) && log.contains("503"), "{log}");
    assert!(!peer.accepted().is_empty());
    for request in peer.requests() {
        assert_eq!(request.path, "/hush-path?key=hush-query");
        assert_eq!(
            ["authorization", "x-file", "x-credential"].map(|name| request.header(name).unwrap()),
            ["Bearer hush-'\"${variable}", "hush-file", "hush-credential"]
        );
        assert!(!request.text().contains(MARK));
    }
    assert!(
        !fs::read_to_string(site.path("truth.jsonl"))
            .unwrap()
            .contains(MARK)
    );
}

#[test]
fn a_peer_that_echoes_them_does_not_get_them_into_the_log() {
    let peer = HttpPeer::up();
    peer.answer(|request| {
        let headers =
            ["authorization", "x-file", "x-credential"].map(|name| request.header(name).unwrap());
        Answer::status(400).body(format!("{} {}", request.path, headers.join(" ")))
    });
    let (_, log) = replay(&site(&peer));
    assert!(log.contains("400"), "{log}");
}

#[test]
fn a_missing_or_empty_file_passes_validate_and_stops_the_start_with_the_fix() {
    let peer = HttpPeer::up();
    for (file, content, message) in [
        (
            "keys/one",
            None,
            "keys/one: there is no such file; create it",
        ),
        ("keys/one", Some("\n"), "keys/one: it is empty"),
        (
            "keys/two",
            None,
            "keys/two: there is no such file; add LoadCredential=two:",
        ),
    ] {
        let site = site(&peer);
        match content {
            Some(content) => fs::write(site.path(file), content).unwrap(),
            None => fs::remove_file(site.path(file)).unwrap(),
        }
        assert_eq!(validate(&site).0, Some(0));
        let (status, log) = replay(&site);
        assert_eq!(status, Some(1));
        assert!(log.contains("sinks.out") && log.contains(message), "{log}");
    }
    assert!(peer.requests().is_empty());
}

#[test]
fn a_mistake_names_the_place_and_never_the_secret() {
    for (keys, message) in [
        (
            "url = '${GPUWHY_UNSET}'",
            "site.toml:15: sinks.out.url: the variable GPUWHY_UNSET is not set",
        ),
        ("url = '${TOKEN}'", "site.toml:15: sinks.out.url: "),
        ("url = 'hush'", "site.toml:15: sinks.out.url: "),
        ("url = hush", "site.toml:15: sinks.out.url: invalid TOML"),
        ("url = ['hush']", "site.toml:15: sinks.out.url: expected"),
        ("ulr = 'hush'", "site.toml:15: sinks.out.ulr: unknown key"),
        (
            "url.file = 'x'\nmin_severity = '${TOKEN}'",
            "site.toml:16: sinks.out.min_severity: unknown value `${TOKEN}`",
        ),
    ] {
        let mut site = Site::replaying(&format!("type = 'webhook'\n{keys}"));
        set(&mut site, "TOKEN", "hush");
        let (status, text) = validate(&site);
        assert!(
            status == Some(2) && text.contains(message),
            "{keys}: {text}"
        );
    }
}
