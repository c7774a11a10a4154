//! `gpuwhy mcp`

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use gpuwhy_store::Reader;
use gpuwhy_views::mcp::{Subject, serve};

use crate::history::{History, Need};

/// `None` is the service's store, which may not be there yet.
struct Host(Option<History>);

impl Subject for Host {
    fn history(&self) -> anyhow::Result<Reader> {
        match &self.0 {
            Some(history) => history.read(),
            None => History::open(None, Need::Everything)?.into_reader(),
        }
    }

    /// In a process of its own, so that nothing it loads outlives it.
    fn check(&self) -> anyhow::Result<serde_json::Value> {
        let mut check = Command::new("/proc/self/exe");
        let output = check
            .args(["check", "--json"])
            .stdin(Stdio::null())
            .output()?;
        let complaint = || {
            format!(
                "the check failed: {}",
                String::from_utf8_lossy(&output.stderr)
            )
        };
        serde_json::from_slice(&output.stdout).with_context(complaint)
    }
}

pub(crate) fn mcp(store: Option<&Path>) -> anyhow::Result<()> {
    if store == Some(Path::new("-")) {
        return Err(
            super::Misuse("standard input is for the client: give --store a file".into()).into(),
        );
    }
    let history = store
        .map(|it| History::open(Some(it), Need::Everything))
        .transpose()?;
    history.as_ref().map(History::read).transpose()?;
    let runtime = super::runtime()?;
    let outcome = runtime.block_on(serve(Host(history)));
    // Standard input has a thread, which may be waiting still.
    runtime.shutdown_background();
    outcome
}
