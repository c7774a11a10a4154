//! `gpuwhy check`

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;

use crate::checkup::Report;

pub(crate) fn check(config_file: Option<&Path>, as_json: bool) -> anyhow::Result<()> {
    let config = super::config_or_default(config_file)?;
    let runtime = super::runtime()?;
    let report = {
        let _context = runtime.enter();
        Report::new(&config, config_file.is_some())
    };
    runtime.shutdown_timeout(Duration::from_millis(500));
    match as_json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?,
        false => write!(io::stdout(), "{report}")?,
    }
    ensure!(report.ok, "a check has failed");
    Ok(())
}
