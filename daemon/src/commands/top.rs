//! `gpuwhy top`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gpuwhy_model::live::Snapshot;
use gpuwhy_views::top;

use super::output::print;
use crate::signals::Signals;

#[derive(clap::Args)]
pub(crate) struct Top {
    /// Stop after this many readings
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Between readings
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = super::positive_duration)]
    interval: Duration,
    /// The daemon's `top_socket`
    #[arg(long, value_name = "PATH", default_value = gpuwhy_config::Top::DEFAULT_PATH)]
    socket: PathBuf,
}

/// Says whether anybody reads it.
fn show(snapshot: &Snapshot) -> io::Result<bool> {
    let mut text = Vec::new();
    top::write(snapshot, &mut text)?;
    print(&text)
}

impl Top {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|it| it == "dumb");
        if io::stdout().is_terminal() && !is_dumb {
            return self.watch();
        }
        for reading in 0..self.count.unwrap_or(u64::MAX) {
            if reading > 0 {
                std::thread::sleep(self.interval);
            }
            if !show(&top::fetch(&self.socket)?)? {
                break;
            }
        }
        Ok(())
    }

    fn watch(self) -> anyhow::Result<()> {
        // A signal must not leave the terminal raw.
        static STOP: AtomicBool = AtomicBool::new(false);
        Signals::on_first(|| {
            STOP.store(true, Ordering::Relaxed);
            // A daemon that does not answer keeps the view from looking for a while. On a terminal
            // that has hung up crossterm spins for good, and there is nothing to restore.
            let start = Instant::now();
            while io::stdout().is_terminal() && start.elapsed() < Duration::from_secs(6) {
                std::thread::sleep(Duration::from_millis(50));
            }
            std::process::exit(1);
        })?;
        if let Some(last) = top::watch(&self.socket, self.interval, self.count, &STOP)? {
            show(&last)?;
        }
        Ok(())
    }
}
