//! `explain --html`, in headless Chromium.

use std::fs;
use std::process::Command;

use gpuwhy_tests::Site;
use gpuwhy_tests::history::{Said, assert_has};
use serde_json::{Value, json};

use super::{ESCAPES, incident, stored, troubled_job};

/// Puts what the browser has made of the page in the page's place.
const INSPECTOR: &str = r#"<script>
const all = selector => [...document.querySelectorAll(selector)];
const drawn = selector => all(selector).filter(it => it.getBoundingClientRect().width > 1).length;
const found = {
    scripts: all('script').length - 1,
    handlers: all('*').filter(it => [...it.attributes].some(it => it.name.startsWith('on'))).length,
    outside: all('[src], link, [href]:not([href^="\\#"])').length,
    broken_links: all('a').filter(it => !document.querySelector(it.getAttribute('href'))).length,
    too_wide: document.documentElement.scrollWidth > innerWidth,
    drawn: {states: drawn('.states path'), memory: drawn('.memory .series'), frames: drawn('.flame rect')},
    headings: all('h3').map(it => it.innerText),
    text: document.body.textContent,
};
document.body.textContent = [...new TextEncoder().encode(JSON.stringify(found))].join();
</script>"#;

fn inspect(site: &Site) -> Value {
    assert_eq!(site.ask("explain history.db --html report.html").text(), "");
    let page = fs::read_to_string(site.path("report.html")).unwrap();
    // Without its policy, so that escaping has to hold by itself.
    assert_has(
        &page,
        &["http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'"],
    );
    let page = page.replace("Content-Security-Policy", "nothing") + INSPECTOR;
    fs::write(site.path("inspected.html"), page).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--window-size=1280,900",
        "--timeout=60000",
        "--dump-dom",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    // Chromium refuses to run as root without it.
    chromium.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    chromium.arg(format!(
        "--user-data-dir={}",
        site.path("browser").display()
    ));
    let dom = Said::from(chromium.arg(site.path("inspected.html")).output().unwrap()).text();
    let body = dom
        .split_once("<body>")
        .unwrap()
        .1
        .split_once('<')
        .unwrap()
        .0;
    let bytes = Vec::from_iter(body.trim().split(',').map(|it| it.parse::<u8>().unwrap()));
    serde_json::from_slice(&bytes).unwrap()
}

#[test]
fn the_report_is_drawn_and_names_stay_text() {
    let markup = "\"'></svg></title><img src=x onerror=alert(1)>";
    let jobs = [
        troubled_job(1, "<script>"),
        troubled_job(2, ESCAPES),
        troubled_job(3, markup),
    ];
    let page = inspect(&stored(&jobs.concat()));
    for key in ["scripts", "handlers", "outside", "broken_links"] {
        assert_eq!(page[key], 0, "{key}");
    }
    assert_eq!(page["too_wide"], false);
    // Two states, for each job and for each incident.
    assert_eq!(
        (&page["drawn"]["states"], &page["drawn"]["memory"]),
        (&json!(12), &json!(3))
    );
    assert!(
        page["drawn"]["frames"].as_u64().unwrap() > 30,
        "{}",
        page["drawn"]
    );
    let headings = page["headings"].as_array().unwrap();
    for name in [
        "#3 slowdown in <script> (pid 1)",
        r"#2 slowdown in \u{1b}]0;x\u{7}\u{1b}[31m (pid 2)",
    ] {
        assert!(
            headings.contains(&json!(format!("{name}: 1.0 s lost"))),
            "{headings:?}"
        );
    }
    let text = page["text"].as_str().unwrap();
    assert_has(
        text,
        &[
            markup,
            "waiting for a CPU 25.0%",
            "up to 3.0 GiB",
            "Move <script> to another CPU.",
        ],
    );
    assert!(!text.contains(['\x1b', '\x07']));
}

#[test]
fn chains_alone_give_a_report_that_says_what_it_lacks() {
    let page = inspect(&stored(&[incident(1, "trainer", 1000)]));
    assert_has(
        page["text"].as_str().unwrap(),
        &["there is no timeline", "Advice: Move trainer"],
    );
}
