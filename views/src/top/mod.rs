//! The live view of a running daemon.

mod rows;
mod screen;

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use gpuwhy_model::live::{Snapshot, VERSION};
use gpuwhy_model::text::printable;
use serde::Deserialize;

pub use self::screen::watch;

const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST: u64 = 64 << 20;

pub fn fetch(socket: &Path) -> anyhow::Result<Snapshot> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    let path = printable(&socket.to_string_lossy()).into_owned();
    let stream = match UnixStream::connect(socket) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::ConnectionRefused
            ) =>
        {
            bail!(
                "no daemon listens on {path}: start one with `systemctl start gpuwhy` or `gpuwhy run`, or give its `top_socket` as --socket"
            )
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("{path} is only for root and the daemon's group: use sudo")
        }
        stream => stream.with_context(|| format!("cannot connect to {path}"))?,
    };
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut line = Vec::new();
    match stream.take(LONGEST).read_to_end(&mut line) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("{path} does not answer"),
        read => read.with_context(|| format!("cannot read from {path}"))?,
    };
    let foreign = || format!("{path} is not the `top_socket` of a gpuwhy");
    let Head { version } = serde_json::from_slice(&line).ok().with_context(foreign)?;
    ensure!(
        version <= VERSION,
        "the daemon on {path} is newer than this gpuwhy: use its program"
    );
    serde_json::from_slice(&line).ok().with_context(foreign)
}

/// All of a snapshot, as plain rows.
pub fn write(snapshot: &Snapshot, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}", rows::headline(snapshot))?;
    let jobs = &snapshot.processes;
    let grids = [
        rows::processes(snapshot),
        rows::calls(jobs),
        rows::memory(jobs),
        rows::incidents(snapshot),
    ];
    for grid in grids.iter().filter(|it| !it.is_empty()) {
        write!(out, "\n{grid}")?;
    }
    writeln!(out)
}
