//! The listening socket, and the lines that come on each connection.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use gpuwhy_model::{Mono, Pid};
use gpuwhy_sinks::SocketFile;
use rustix::net::{SendFlags, send};

use super::board::Sender;
use super::request::{Answer, LONGEST_LINE};
use crate::procfs::Stat;

pub(super) struct Socket {
    pub listener: UnixListener,
    _file: SocketFile,
}

impl Socket {
    pub(super) fn bind(path: &Path) -> anyhow::Result<Self> {
        let (listener, _file) = SocketFile::listen(path, 0o666)?;
        Ok(Self { listener, _file })
    }

    pub(super) fn accept(&self) -> io::Result<Connection> {
        let (stream, _) = self.listener.accept()?;
        stream.set_nonblocking(true)?;
        let peer = rustix::net::sockopt::socket_peercred(&stream)?;
        let pid = Pid(peer.pid.as_raw_pid() as u32);
        Ok(Connection {
            stream,
            sender: Sender {
                uid: peer.uid.as_raw(),
                process: Stat::of_process(pid).map(|it| it.process(pid)),
            },
            rest: Vec::new(),
            allowance: Allowance::default(),
        })
    }
}

/// A rate limit that allows a burst of one second's worth.
#[derive(Default)]
pub(super) struct Allowance {
    used: f64,
    at: Mono,
}

impl Allowance {
    pub(super) fn is_spent(&mut self, per_second: f64, now: Mono) -> bool {
        let elapsed = now - std::mem::replace(&mut self.at, now);
        self.used = (self.used - elapsed.as_secs_f64() * per_second).max(0.0);
        self.used >= per_second
    }

    pub(super) fn spend(&mut self, amount: usize) {
        self.used += amount as f64;
    }
}

pub(super) struct Connection {
    pub stream: UnixStream,
    pub sender: Sender,
    /// The start of a line, up to a byte more than any may have.
    rest: Vec<u8>,
    pub allowance: Allowance,
}

impl Connection {
    /// Gives how many bytes there were, or `None` at the end. A line that is too long is cut short, and stays so.
    pub(super) fn read(&mut self, mut take: impl FnMut(&mut Self, &[u8])) -> Option<usize> {
        let mut buffer = [0; 16 << 10];
        let length = match self.stream.read(&mut buffer) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                return Some(0);
            }
            read => read.ok().filter(|&length| length > 0),
        };
        // The last line needs no newline.
        let bytes = length.map_or(&b"\n"[..], |it| &buffer[..it]);
        let mut line = std::mem::take(&mut self.rest);
        for part in bytes.split_inclusive(|&it| it == b'\n') {
            line.extend(&part[..part.len().min(LONGEST_LINE + 1 - line.len())]);
            if part.ends_with(b"\n") {
                if !line.trim_ascii().is_empty() {
                    take(self, &line);
                }
                line.clear();
            }
        }
        self.rest = line;
        length
    }

    /// A client that does not read its answers gets no more.
    pub(super) fn answer(&self, error: Option<String>) {
        let answer = Answer {
            ok: error.is_none(),
            error,
        };
        if let Ok(text) = serde_json::to_string(&answer) {
            let _ = send(&self.stream, (text + "\n").as_bytes(), SendFlags::NOSIGNAL);
        }
    }
}
