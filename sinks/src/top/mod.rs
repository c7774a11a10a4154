//! Serves `gpuwhy top`. Each connection gets one snapshot, and nothing is read from it.

mod board;

use std::time::{Duration, Instant};

use gpuwhy_config::Top;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::board::Board;
use crate::{Context, Ending, Inbox, SocketFile};

/// The daemon's user and group: a snapshot names other users' jobs.
const MODE: u32 = 0o660;
const MOST_CLIENTS: usize = 16;
/// For a client to read its snapshot.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Tracing matters more than `top`, so a socket that cannot be had is only tried again.
struct Door<'a> {
    settings: &'a Top,
    open: Option<(UnixListener, SocketFile)>,
    tried: Option<Instant>,
}

impl Door<'_> {
    fn open(&mut self) {
        if self.open.is_some() || self.tried.is_some_and(|it| it.elapsed() < RETRY_EVERY) {
            return;
        }
        let is_first = self.tried.replace(Instant::now()).is_none();
        match SocketFile::listen(&self.settings.path, MODE) {
            Ok((listener, file)) => {
                self.open = UnixListener::from_std(listener).ok().zip(Some(file))
            }
            Err(error) if is_first => tracing::info!(
                "`gpuwhy top` cannot see this daemon: {error}; set `top_socket` to another path, or to \"off\""
            ),
            Err(_) => {}
        }
    }

    async fn accept(&self) -> Option<UnixStream> {
        if let Some((listener, _)) = &self.open
            && let Ok((stream, _)) = listener.accept().await
        {
            return Some(stream);
        }
        sleep(RETRY_EVERY).await;
        None
    }
}

pub(crate) async fn run(
    settings: &Top,
    context: &Context,
    inbox: impl Inbox,
    opened: impl FnOnce(),
) -> Ending {
    let (mut board, mut clients) = (Board::default(), JoinSet::new());
    let mut door = Door {
        settings,
        open: None,
        tried: None,
    };
    door.open();
    opened();
    loop {
        tokio::select! {
            mail = inbox.receive() => {
                board.note(&mail.events, Instant::now());
                context.meter.pass_on(mail.events.len());
                if mail.last {
                    return Ending::Done(true);
                } else if mail.hand_over {
                    return Ending::HandedOver(board.into_open_chains());
                }
            }
            client = door.accept(), if clients.len() < MOST_CLIENTS => if let Some(mut client) = client {
                let mut line = serde_json::to_vec(&board.snapshot(Instant::now())).unwrap_or_default();
                line.push(b'\n');
                clients.spawn(timeout(PATIENCE, async move { client.write_all(&line).await }));
            },
            Some(_) = clients.join_next() => {}
        }
        door.open();
    }
}
