//! Source `annotations`: steps, phases and labels, as JSON lines on a Unix socket.
//!
//! Any user can connect. What is over a limit is dropped and not held back, so that a client which blocks never waits.

mod board;
pub(crate) mod request;
mod socket;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use gpuwhy_config::Annotations as Settings;
use gpuwhy_model::{Annotation, Batch, Body, Event, Loss, Mono, Process};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::board::{Board, Refusal};
use self::request::{LONGEST_LINE, Request};
use self::socket::{Allowance, Connection, Socket};
use crate::identity::Identities;
use crate::pipeline::Outlet;
use crate::stamp::{self, Stamper};
use crate::tracer::CudaPids;

#[derive(Default)]
struct User {
    lines: Allowance,
    bytes: Allowance,
}

pub(super) struct Server {
    outlet: Outlet,
    stamper: Stamper,
    cuda_pids: CudaPids,
    identities: Identities,
    board: Board,
    /// Those that are connected, or were a moment ago.
    users: BTreeMap<u32, User>,
    events: Vec<Arc<Event>>,
    /// The last watermark.
    promised: Mono,
}

fn path(settings: &Settings) -> PathBuf {
    (settings.path.clone()).unwrap_or_else(|| Path::new(Settings::DEFAULT_PATH).into())
}

impl Server {
    /// In a second.
    const LINES_OF_CONNECTION: f64 = 200.0;
    const LINES_OF_USER: f64 = 2000.0;
    /// Beyond this, even dropping would cost too much, and the user's connections are not read.
    const BYTES_OF_USER: f64 = 8e6;
    /// What a line or a read counts as besides its bytes.
    const HANDLING: usize = 100;
    const CONNECTIONS_OF_USER: usize = 128;
    const CONNECTIONS: usize = 1024;
    const TICK: Duration = Duration::from_millis(100);
    const IDLE_TICK: Duration = Duration::from_millis(500);
    const UPKEEP: Duration = Duration::from_secs(5);

    pub(super) fn new(
        outlet: Outlet,
        stamper: Stamper,
        cuda_pids: CudaPids,
        identities: Identities,
    ) -> Self {
        Self {
            outlet,
            stamper,
            cuda_pids,
            identities,
            board: Board::default(),
            users: BTreeMap::new(),
            events: Vec::new(),
            promised: Mono::default(),
        }
    }

    /// Serves until the result is dropped. With `is_strict`, a path that the config names must work at once.
    pub(super) fn start(
        self,
        settings: &Settings,
        is_strict: bool,
    ) -> anyhow::Result<mpsc::Sender<Settings>> {
        let (path, (sender, inbox)) = (path(settings), mpsc::channel());
        let socket = match Socket::bind(&path) {
            Err(error) if is_strict && settings.path.is_some() => return Err(error),
            socket => complain(socket),
        };
        thread::Builder::new()
            .name("annotations".into())
            .spawn(move || self.run(path, socket, &inbox))?;
        Ok(sender)
    }

    fn run(mut self, mut at: PathBuf, mut socket: Option<Socket>, inbox: &Receiver<Settings>) {
        let (mut connections, mut next_upkeep) = (Vec::new(), Mono::default());
        loop {
            let is_last = match inbox.try_recv() {
                Ok(settings) => {
                    at = path(&settings);
                    drop(socket.take());
                    socket = complain(Socket::bind(&at));
                    false
                }
                Err(error) => error == TryRecvError::Disconnected,
            };
            let now = self.stamper.tick();
            let pids = Vec::from_iter(self.cuda_pids.lock().iter().copied());
            let heirs = self.board.follow(&pids);
            self.announce(heirs);
            // The promise keeps this source from holding up the others.
            let tick = if connections.is_empty() {
                Self::IDLE_TICK
            } else {
                Self::TICK
            };
            self.promised = now.max(self.promised) + tick;
            self.outlet.send(&Batch {
                watermark: self.promised,
                events: std::mem::take(&mut self.events),
            });
            if is_last {
                return;
            }
            if now >= next_upkeep {
                next_upkeep = now + Self::UPKEEP;
                socket = socket.or_else(|| Socket::bind(&at).ok());
                self.board.forget_the_dead();
                self.users.retain(|uid, _| {
                    connections
                        .iter()
                        .any(|it: &Connection| it.sender.uid == *uid)
                });
            }
            while stamp::now() < self.promised {
                self.serve(socket.as_ref(), &mut connections);
            }
        }
    }

    /// Waits for news, until the tick's end at most.
    fn serve(&mut self, socket: Option<&Socket>, connections: &mut Vec<Connection>) {
        let now = stamp::now();
        let mut is_read = |it: &Connection| {
            !self
                .users
                .entry(it.sender.uid)
                .or_default()
                .bytes
                .is_spent(Self::BYTES_OF_USER, now)
        };
        let read = Vec::from_iter((0..connections.len()).filter(|&it| is_read(&connections[it])));
        let mut waited = Vec::from_iter(
            read.iter()
                .map(|&it| PollFd::new(&connections[it].stream, PollFlags::IN)),
        );
        waited.extend(socket.map(|it| PollFd::new(&it.listener, PollFlags::IN)));
        // After a signal, nothing is ready.
        let _ = poll(
            &mut waited,
            Timespec::try_from(self.promised - now).ok().as_ref(),
        );
        let ready = Vec::from_iter(waited.iter().map(|it| !it.revents().is_empty()));
        for (&index, _) in read.iter().zip(&ready).rev().filter(|it| *it.1) {
            let uid = connections[index].sender.uid;
            match connections[index].read(|connection, line| self.take(connection, line)) {
                Some(bytes) => self
                    .users
                    .entry(uid)
                    .or_default()
                    .bytes
                    .spend(bytes + Self::HANDLING),
                None => drop(connections.swap_remove(index)),
            }
        }
        match socket
            .filter(|_| ready.last() == Some(&true))
            .map(Socket::accept)
        {
            Some(Ok(new)) => {
                let own = connections
                    .iter()
                    .filter(|it| it.sender.uid == new.sender.uid)
                    .count();
                if own < Self::CONNECTIONS_OF_USER && connections.len() < Self::CONNECTIONS {
                    connections.push(new);
                } else {
                    self.outlet.meter().lose(Loss::RateLimited, 1);
                    new.answer(Some("too many connections".into()));
                }
                // Bounds what a storm of connections can cost.
                thread::sleep(Duration::from_millis(1));
            }
            // Without a descriptor to spare, the socket stays ready.
            Some(Err(_)) => thread::sleep(Self::TICK),
            None => {}
        }
    }

    fn take(&mut self, connection: &mut Connection, line: &[u8]) {
        self.outlet.meter().take_in(1);
        match self.apply(connection, line) {
            Ok(true) => connection.answer(None),
            Ok(false) => {}
            Err((loss, problem)) => {
                self.outlet.meter().lose(loss, 1);
                if !problem.is_empty() {
                    connection.answer(Some(problem));
                }
            }
        }
    }

    /// Says whether an answer is wanted.
    fn apply(&mut self, connection: &mut Connection, line: &[u8]) -> Result<bool, Refusal> {
        let (now, user) = (
            stamp::now(),
            self.users.entry(connection.sender.uid).or_default(),
        );
        user.bytes.spend(Self::HANDLING);
        if connection
            .allowance
            .is_spent(Self::LINES_OF_CONNECTION, now)
            || user.lines.is_spent(Self::LINES_OF_USER, now)
        {
            let waits = line.windows(5).any(|it| it == b"\"ack\"");
            return Err((
                Loss::RateLimited,
                if waits {
                    "too many annotations a second"
                } else {
                    ""
                }
                .into(),
            ));
        }
        connection.allowance.spend(1);
        user.lines.spend(1);
        if line.len() > LONGEST_LINE {
            return Err((
                Loss::Oversized,
                format!("a line has at most {LONGEST_LINE} bytes"),
            ));
        }
        let request = Request::parse(line).map_err(|it| (Loss::Malformed, it))?;
        let changed = self.board.apply(&connection.sender, &request)?;
        user.lines.spend(changed.len().saturating_sub(1));
        self.announce(changed);
        Ok(request.ack)
    }

    fn announce(&mut self, processes: Vec<Process>) {
        for mut process in processes {
            let (annotations, now) = (self.board.of(&process), stamp::now());
            self.identities.fill(&mut process);
            let annotation = Annotation {
                process,
                received: Some(now),
                annotations,
            };
            let mut event = self.stamper.stamp(now, Body::Annotation(annotation));
            event.at = now.max(Mono(self.promised.0 + 1));
            self.events.push(event.into());
        }
    }
}

fn complain(socket: anyhow::Result<Socket>) -> Option<Socket> {
    socket
        .inspect_err(|error| tracing::warn!("no annotations are taken for now: {error:#}"))
        .ok()
}
