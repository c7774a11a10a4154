//! A plain HTTP client, and a real Prometheus.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::Value;

use crate::{Site, eventually, free_port};

/// The head and body of the response to these bytes.
pub fn exchange(port: u16, request: &str) -> Option<(String, Vec<u8>)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    // Well below the time after which the server gives up on other clients.
    let patience = Duration::from_secs(20);
    stream.set_read_timeout(Some(patience)).unwrap();
    stream.write_all(request.as_bytes()).ok()?;
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).ok()?;
    let end = bytes.windows(4).position(|it| it == b"\r\n\r\n")?;
    let body = bytes.split_off(end + 4);
    Some((String::from_utf8(bytes).unwrap(), body))
}

pub fn get(port: u16, path: &str) -> Option<String> {
    let (_, body) = exchange(port, &format!("GET {path} HTTP/1.0\r\n\r\n"))?;
    Some(String::from_utf8(body).unwrap())
}

/// Killed when dropped.
pub struct Prometheus {
    child: Child,
    port: u16,
}

impl Prometheus {
    pub fn scraping(site: &Site, target: u16) -> Self {
        let config = format!(
            "scrape_configs:\n- job_name: nodes\n  scrape_interval: 1s\n  static_configs: [{{targets: ['127.0.0.1:{target}']}}]\n"
        );
        fs::write(site.path("prometheus.yml"), config).unwrap();
        let port = free_port();
        let child = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"])
            .arg(format!("--web.listen-address=127.0.0.1:{port}"))
            .current_dir(site.path(""))
            .stderr(File::create(site.path("prometheus.log")).unwrap())
            .spawn()
            .unwrap();
        Self { child, port }
    }

    /// The labels and value of each series that answers the query.
    pub fn series(&self, query: &str) -> Option<Vec<(Value, f64)>> {
        let query: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = get(self.port, &format!("/api/v1/query?query={query}"))?;
        let answer: Value = serde_json::from_str(&answer).ok()?;
        let read =
            |it: &Value| Some((it["metric"].clone(), it["value"][1].as_str()?.parse().ok()?));
        answer["data"]["result"]
            .as_array()?
            .iter()
            .map(read)
            .collect()
    }

    /// The same for a query that only one answers.
    fn query(&self, query: &str) -> Option<(Value, f64)> {
        self.series(query).filter(|all| all.len() == 1)?.pop()
    }

    /// Waits until the query has this answer, and gives its labels.
    pub fn expect(&self, query: &str, wanted: f64) -> Value {
        let right = |(_, value): &(Value, f64)| (value - wanted).abs() <= wanted * 1e-9;
        let answer = eventually(|| self.query(query).filter(right));
        answer
            .unwrap_or_else(|| panic!("{query} is {:?}, not {wanted}", self.query(query)))
            .0
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
