//! The sinks, against real peers and failing ones on loopback. They need no privileges.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod analyser;
mod annotations;
mod buffers;
mod check;
mod console;
mod files;
mod filter;
mod history;
mod kafka;
mod otlp;
mod pprof;
mod prometheus;
mod reload;
mod schema;
mod secrets;
mod webhook;
