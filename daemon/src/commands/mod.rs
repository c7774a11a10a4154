//! One file for each command.

mod annotate;
mod check;
mod manual;
mod replay;
mod run;
mod validate;

use std::path::Path;

use gpuwhy_config::Config;
use tokio::runtime::{Builder, Runtime};

pub(crate) use self::annotate::{Setting, annotate};
pub(crate) use self::check::check;
pub(crate) use self::manual::{completions, manual};
pub(crate) use self::replay::replay;
pub(crate) use self::run::run;
pub(crate) use self::validate::validate;

fn config_or_default(file: Option<&Path>) -> Result<Config, gpuwhy_config::Error> {
    file.map_or_else(|| Ok(Config::default()), Config::load)
}

/// One thread is enough for the transforms. Whatever blocks has a thread of its own.
fn runtime() -> std::io::Result<Runtime> {
    // Each process that is over its budget holds a thread, and attaching must not queue behind those.
    Builder::new_current_thread()
        .max_blocking_threads(16_384)
        .enable_all()
        .build()
}
