//! `[sinks.NAME]`: where records go.

mod delivery;
mod file;
pub mod kafka;
pub mod otlp;
mod pprof;
pub mod prometheus;
mod store;
mod tls;
mod top;
pub mod webhook;

use gpuwhy_model::{Body, Event, Kind, Severity};
use serde::Deserialize;

pub use self::delivery::{Backoff, Batching, Buffer, Delivery, Medium, WhenFull};
pub use self::file::{File, Rotate};
pub use self::pprof::Pprof;
pub use self::store::Store;
pub use self::tls::Tls;
pub use self::top::Top;
use crate::read::Table;

#[derive(Clone, Debug, PartialEq)]
pub struct Sink {
    pub name: String,
    /// The sources and transforms that feed it.
    pub inputs: Vec<String>,
    /// The kinds of record that it takes. `None` is every kind.
    pub kinds: Option<Vec<Kind>>,
    /// The least severity of a chain that it takes. Other records have none, and pass.
    pub min_severity: Severity,
    pub buffer: Buffer,
    /// Only a network sink uses it.
    pub delivery: Delivery,
    pub settings: SinkSettings,
}

impl Sink {
    /// Whether `event` is a record that passes `kinds` and `min_severity`.
    pub fn accepts(&self, event: &Event) -> bool {
        let Some(kind) = event.kind() else {
            let is_top = matches!(self.settings, SinkSettings::Top(_));
            return is_top && matches!(event.body, Body::MemoryTotals(_));
        };
        if matches!(&event.body, Body::Chain(chain) if chain.severity < self.min_severity) {
            return false;
        }
        self.kinds
            .as_ref()
            .is_none_or(|kinds| kinds.contains(&kind))
    }

    /// One that no config names.
    fn implicit(
        name: String,
        inputs: Vec<String>,
        kinds: Option<Vec<Kind>>,
        settings: SinkSettings,
    ) -> Self {
        Self {
            name,
            inputs,
            kinds,
            min_severity: Severity::Info,
            buffer: Buffer::default(),
            delivery: Delivery::default(),
            settings,
        }
    }

    pub(crate) fn read(name: &str, table: &mut Table<'_>) -> Option<Self> {
        let inputs = table.required("inputs");
        let kinds = table.optional("kinds");
        if let Some(node) = table.get("kinds").filter(|node| node.is_empty_list()) {
            node.report("is empty, so nothing would be written; leave it out to get every kind");
        }
        let min_severity = table.optional("min_severity");
        let (buffer, delivery) = (
            table.optional("buffer").unwrap_or_default(),
            Delivery::read(table),
        );
        let settings: Option<SinkSettings> = table.settings();
        if settings
            .as_ref()
            .is_some_and(|settings| !settings.is_network())
        {
            Delivery::refuse(table, &buffer);
        }
        let is_pprof = matches!(settings, Some(SinkSettings::Pprof(_)));
        Some(Self {
            name: name.to_owned(),
            inputs: inputs?,
            kinds: kinds.or_else(|| is_pprof.then(|| vec![Kind::Profile])),
            min_severity: min_severity.unwrap_or(Severity::Info),
            buffer,
            delivery,
            settings: settings?,
        })
    }
}

/// A sink's `type`, with the keys of that type.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SinkSettings {
    File(File),
    Console(Console),
    Kafka(Box<kafka::Kafka>),
    Otlp(Box<otlp::Otlp>),
    Webhook(Box<webhook::Webhook>),
    Prometheus(prometheus::Prometheus),
    Pprof(Pprof),
    Store(Store),
    /// No config names it: see [`crate::Config::serving_top`].
    #[serde(skip)]
    Top(Top),
}

impl SinkSettings {
    /// Whether it sends its records to a peer, with batching, buffering and retries.
    pub fn is_network(&self) -> bool {
        matches!(self, Self::Kafka(_) | Self::Otlp(_) | Self::Webhook(_))
    }
}

/// Standard output.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Console {
    /// Whether the output is for people or for programs.
    pub format: Format,
    /// When text is coloured.
    pub color: Color,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Text,
    /// JSON Lines.
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Color {
    /// On a terminal, unless `NO_COLOR` is set.
    #[default]
    Auto,
    Always,
    Never,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::{mistakes, with};

    const FILE: &str = "[sinks.f]\ntype = 'file'\ninputs = ['host']";

    fn sink(keys: &str) -> Sink {
        with(&format!("{FILE}\npath = 'x'\n{keys}"))
            .unwrap()
            .sinks
            .remove(0)
    }

    fn event(kind: &str, severity: &str) -> Event {
        let time = "2026-01-01T12:00:00Z";
        let id = "0".repeat(32);
        let body = json!({
            "kind": kind, "process": {"pid": 1, "comm": "job", "start_ticks": 0}, "interval_ns": 1,
            "incident": id, "state": "open", "severity": severity, "symptom": "stall", "started": time,
            "lost_ms": 1, "explained_ms": 0, "cause": "unknown", "links": [], "summary": "", "advice": "",
        });
        serde_json::from_value(json!({"id": id, "at": 0, "time": time, "host": "h", "body": body}))
            .unwrap()
    }

    #[test]
    fn by_default_every_record_is_accepted_and_nothing_else() {
        assert!(sink("").accepts(&event("host", "")));
        assert!(sink("").accepts(&event("chain", "info")));
        assert!(!sink("").accepts(&event("cuda_activity", "")));
    }

    #[test]
    fn kinds_keep_out_other_records() {
        let sink = sink("kinds = ['chain']");
        assert!(sink.accepts(&event("chain", "info")));
        assert!(!sink.accepts(&event("host", "")));
    }

    #[test]
    fn the_least_severity_applies_to_chains_alone() {
        let sink = sink("min_severity = 'warning'");
        assert!(!sink.accepts(&event("chain", "info")));
        assert!(sink.accepts(&event("chain", "warning")));
        assert!(sink.accepts(&event("host", "")));
    }

    #[test]
    fn a_buffer_needs_neither_of_its_keys() {
        for (keys, max_size) in [
            ("", 16 << 20),
            ("buffer = { type = 'memory' }", 16 << 20),
            ("buffer.max_size = '256 MB'", 256_000_000),
            (
                "[sinks.f.buffer]\ntype = 'memory'\nmax_size = 65536",
                64 << 10,
            ),
        ] {
            assert_eq!(
                sink(keys).buffer,
                Buffer {
                    max_size,
                    ..Buffer::default()
                }
            );
        }
    }

    #[test]
    fn mistakes_in_shared_and_nested_keys_are_all_reported() {
        let keys = "kinds = ['chains', 'hosts']\nmin_severity = 'warn'\nmin_severty = 1\nbuffer = { type = 'tape', max_size = '1KiB', size = 1 }";
        assert_eq!(
            mistakes(&format!("{FILE}\n{keys}")),
            r#"a.toml:1: sinks.f.path: this key is required
a.toml:4: sinks.f.kinds: unknown value `chains`; did you mean `chain`?
a.toml:4: sinks.f.kinds: unknown value `hosts`; did you mean `host`?
a.toml:5: sinks.f.min_severity: unknown value `warn`; did you mean `warning`?
a.toml:6: sinks.f.min_severty: unknown key; did you mean `min_severity`?
a.toml:7: sinks.f.buffer.type: unknown value `tape`; expected `memory` or `disk`
a.toml:7: sinks.f.buffer.max_size: `1KiB` is too small; the least is "64KiB"
a.toml:7: sinks.f.buffer.size: unknown key; did you mean `max_size`?"#
        );
    }

    #[test]
    fn the_keys_of_network_sinks_are_refused_on_others() {
        assert_eq!(
            mistakes(&format!(
                "{FILE}\npath = 'x'\nbuffer.type = 'disk'\ndrain = '1m'"
            )),
            r#"a.toml:5: sinks.f.buffer: a disk buffer and `when_full` are only for the network sinks: `kafka`, `otlp` and `webhook`
a.toml:6: sinks.f.drain: is too long; the most is "9s", so that the daemon stops within 10 s
a.toml:6: sinks.f.drain: this key is only for the network sinks: `kafka`, `otlp` and `webhook`"#
        );
    }

    #[test]
    fn no_kinds_at_all_is_a_mistake() {
        assert!(
            mistakes(&format!("{FILE}\npath = 'x'\nkinds = []"))
                .starts_with("a.toml:5: sinks.f.kinds: is empty")
        );
    }

    #[test]
    fn a_path_that_cannot_name_a_file_is_one_mistake() {
        for (path, problem) in [
            ("''", "a path cannot be empty"),
            (
                "'/var/log/'",
                "`/var/log/` is a directory; add the name of a file",
            ),
            (
                "'~/x'",
                "`~/x` starts with `~`, which is not expanded; write the full path",
            ),
            (r#""a\u0000""#, r"`a\u{0}` holds a control character"),
            ("1", "expected a string, found a whole number"),
        ] {
            assert_eq!(
                mistakes(&format!("{FILE}\npath = {path}")),
                format!("a.toml:4: sinks.f.path: {problem}")
            );
        }
    }
}
