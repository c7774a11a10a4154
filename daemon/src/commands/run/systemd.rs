//! What the daemon tells its service manager.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use gpuwhy_model::text;
use sd_notify::NotifyState;
use tokio::time::Instant;

use crate::pipeline::Pipeline;
use crate::stamp;

pub(super) enum Notice {
    Ready,
    Reloading,
    /// With a line for `systemctl status`.
    Reloaded(String),
    Alive,
    Stopping,
}

impl Notice {
    fn send(&self) -> io::Result<()> {
        match self {
            Self::Ready => sd_notify::notify(&[NotifyState::Ready]),
            Self::Reloading => {
                sd_notify::notify(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?])
            }
            Self::Reloaded(status) => {
                sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(status)])
            }
            Self::Alive => sd_notify::notify(&[NotifyState::Watchdog]),
            Self::Stopping => sd_notify::notify(&[NotifyState::Stopping]),
        }
    }
}

/// Has a thread of its own, since a socket that nobody reads blocks its writer.
pub(super) struct Notifier {
    notices: SyncSender<Notice>,
    /// Closes when `Stopping` has gone out.
    ended: Receiver<()>,
}

impl Notifier {
    pub(super) fn start() -> io::Result<Self> {
        let (sender, notices) = sync_channel::<Notice>(64);
        let (running, ended) = sync_channel(0);
        let thread = std::thread::Builder::new().name("notify".into());
        thread.spawn(move || {
            let mut is_failing = false;
            for notice in notices {
                let result = notice.send();
                if let (Err(error), false) = (&result, is_failing) {
                    tracing::warn!("cannot write to NOTIFY_SOCKET: {error}");
                }
                is_failing = result.is_err();
                if matches!(notice, Notice::Stopping) {
                    break;
                }
            }
            drop(running);
        })?;
        Ok(Self {
            notices: sender,
            ended,
        })
    }

    pub(super) fn send(&self, notice: Notice) {
        let _ = self.notices.try_send(notice);
    }

    /// Gives the notices up to `Stopping` a moment to go out.
    pub(super) fn flush(self) {
        let _ = self.ended.recv_timeout(Duration::from_millis(100));
    }
}

/// Says that the daemon is alive only while every source and transform keeps up with the clock.
///
/// Sinks are left out: a restart does not mend a peer or a disk, and costs what waits in memory.
pub(super) struct Watchdog {
    period: Duration,
    /// `None` if nobody is watching.
    next: Option<Instant>,
    is_stuck: bool,
}

impl Watchdog {
    /// An idle tracer moves on once a second.
    const LEAST_LAG: Duration = Duration::from_secs(3);

    pub(super) fn new() -> Self {
        let limit = sd_notify::watchdog_enabled().filter(|it| !it.is_zero());
        Self {
            period: limit.unwrap_or_default() / 4,
            next: limit.map(|_| Instant::now()),
            is_stuck: false,
        }
    }

    pub(super) async fn due(&self) {
        super::until(self.next).await;
    }

    pub(super) fn check(&mut self, pipeline: &Pipeline, notifier: &Notifier) {
        self.next = Instant::now().checked_add(self.period);
        let stuck = pipeline
            .slowest()
            .map(|(name, reached)| (name, stamp::now() - reached))
            .filter(|(_, lag)| *lag > self.period.max(Self::LEAST_LAG));
        match (&stuck, self.is_stuck) {
            (Some((name, lag)), false) => tracing::error!(
                "{name} has made no progress for {}; if that lasts, the watchdog restarts gpuwhy",
                text::duration(*lag)
            ),
            (None, true) => tracing::info!("the pipeline is making progress again"),
            _ => {}
        }
        self.is_stuck = stuck.is_some();
        if !self.is_stuck {
            notifier.send(Notice::Alive);
        }
    }
}
