//! One file for each command.

mod annotate;
mod check;
mod explain;
mod export;
mod manual;
mod mcp;
mod output;
mod query;
mod replay;
mod run;
mod scope;
mod top;
mod validate;

use std::path::Path;
use std::time::Duration;

use gpuwhy_config::Config;
use tokio::runtime::{Builder, Runtime};

pub(crate) use self::annotate::{Setting, annotate};
pub(crate) use self::check::check;
pub(crate) use self::explain::Explain;
pub(crate) use self::export::Export;
pub(crate) use self::manual::{completions, manual};
pub(crate) use self::mcp::mcp;
pub(crate) use self::query::Query;
pub(crate) use self::replay::{feed, replay};
pub(crate) use self::run::run;
pub(crate) use self::scope::Misuse;
pub(crate) use self::top::Top;
pub(crate) use self::validate::validate;

fn config_or_default(file: Option<&Path>) -> Result<Config, gpuwhy_config::Error> {
    file.map_or_else(|| Ok(Config::default()), Config::load)
}

fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = gpuwhy_config::parse_duration(text).map_err(anyhow::Error::msg)?;
    anyhow::ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}

/// One thread is enough for the transforms. Whatever blocks has a thread of its own.
fn runtime() -> std::io::Result<Runtime> {
    // Each process that is over its budget holds a thread, and attaching must not queue behind those.
    Builder::new_current_thread()
        .max_blocking_threads(16_384)
        .enable_all()
        .build()
}
