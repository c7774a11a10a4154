//! The one delivery layer of all network sinks.
//!
//! Two loops share the sink's thread. The intake moves records from the inbox to the [`Store`], so
//! a failing peer never backs up into the pipeline. The [`sender`] takes a batch from the store, and
//! settles it there only when the peer has answered for all of it: delivery is at least once.

mod backoff;
mod buffer;
mod data_dir;
mod disk;
mod memory;
mod sender;
mod store;
#[cfg(test)]
mod tests;
mod transport;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use gpuwhy_config::Delivery;
use gpuwhy_model::Loss;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

pub use self::data_dir::DataDir;
use self::store::Store;
pub(crate) use self::transport::{Dropped, Encoded, Outcome, Retry, Transport};
use crate::{Context, Ending, Inbox, OpenError};

/// What the two loops share. No borrow of the store is held across a wait.
struct Shared<'a> {
    context: &'a Context,
    settings: &'a Delivery,
    store: RefCell<Store>,
    /// When the inbox ended.
    closed: Cell<Option<Instant>>,
    /// Since when the sender has had work and settled none of it.
    stuck_since: Cell<Option<Instant>>,
    /// Whether its last attempt failed.
    failing: Cell<bool>,
    /// Something here has changed.
    news: Notify,
}

impl Shared<'_> {
    /// A record is on the disk at most this long after it arrived, and the time that the disk takes.
    const SYNC_AFTER: Duration = Duration::from_millis(400);

    /// Waits for `test` to hold, which it can come to do only with news, or until `deadline`.
    async fn wait_for(&self, deadline: Option<Instant>, test: impl Fn() -> bool) {
        while !test() {
            match deadline {
                Some(deadline) if timeout_at(deadline, self.news.notified()).await.is_err() => {
                    return;
                }
                Some(_) => {}
                None => self.news.notified().await,
            }
        }
    }

    /// When a sender that can wait gives up on the peer.
    fn patience_ends(&self) -> Instant {
        self.stuck_since.get().unwrap_or_else(Instant::now) + self.settings.drain
    }

    /// Returns at the inbox's end, or when it is time to hand over.
    async fn take_in(&self, inbox: impl Inbox) {
        let mut sync_at = None;
        loop {
            let mail = tokio::select! {
                biased;
                () = sleep_until(sync_at.unwrap_or_else(Instant::now)), if sync_at.is_some() => {
                    self.store.borrow_mut().sync();
                    sync_at = self.store.borrow().needs_sync().then(|| Instant::now() + Self::SYNC_AFTER);
                    continue;
                }
                mail = inbox.receive() => mail,
            };
            for event in &mail.events {
                while self.context.may_wait
                    && self.store.borrow().is_crowded()
                    && Instant::now() < self.patience_ends()
                {
                    self.news.notify_waiters();
                    self.wait_for(Some(self.patience_ends()), || {
                        !self.store.borrow().is_crowded()
                    })
                    .await;
                }
                self.store.borrow_mut().push(event);
            }
            self.store.borrow().publish();
            if mail.last {
                self.store.borrow_mut().sync();
                self.closed.set(Some(Instant::now()));
            }
            self.news.notify_waiters();
            if mail.last || mail.hand_over {
                return;
            }
            sync_at = sync_at.or_else(|| {
                self.store
                    .borrow()
                    .has_disk()
                    .then(|| Instant::now() + Self::SYNC_AFTER)
            });
            // An inbox that is never empty would otherwise keep the sender from running.
            tokio::task::yield_now().await;
        }
    }

    /// Gives a batch that is on its way a moment to arrive, since the next sink would send it again.
    async fn between_batches(&self) {
        const LONGEST: Duration = Duration::from_secs(2);
        self.wait_for(Some(Instant::now() + LONGEST), || {
            self.stuck_since.get().is_none() || self.failing.get()
        })
        .await;
    }

    /// Ends when it is time to stop trying, after the inbox has ended.
    async fn drain_limit(&self) {
        /// What is on the disk loses nothing by waiting for the next start.
        const WITH_ALL_ON_DISK: Duration = Duration::from_secs(2);
        if self.context.may_wait {
            while Instant::now() < self.patience_ends() {
                sleep_until(self.patience_ends()).await;
            }
            return;
        }
        let (start, is_safe) = (Instant::now(), self.store.borrow().is_all_on_disk());
        let limit = if is_safe {
            self.settings.drain.min(WITH_ALL_ON_DISK)
        } else {
            self.settings.drain
        };
        self.wait_for(Some(start + limit), || is_safe && self.failing.get())
            .await;
    }
}

pub(crate) async fn run(
    mut transport: impl Transport,
    config: &gpuwhy_config::Sink,
    context: &Context,
    inbox: impl Inbox,
    opened: impl FnOnce(),
) -> Result<Ending, OpenError> {
    let shared = Shared {
        context,
        settings: &config.delivery,
        store: RefCell::new(Store::open(config, context)?),
        closed: Cell::new(None),
        stuck_since: Cell::new(None),
        failing: Cell::new(false),
        news: Notify::new(),
    };
    opened();
    let intake = async {
        shared.take_in(inbox).await;
        match shared.closed.get() {
            Some(_) => shared.drain_limit().await,
            None => shared.between_batches().await,
        }
    };
    tokio::select! {
        biased;
        () = sender::send_all(&mut transport, &shared) => {}
        () = intake => {}
    }
    if shared.closed.get().is_none() {
        return Ok(Ending::HandedOver(shared.store.into_inner().hand_over()));
    }
    let (lost, kept) = shared.store.into_inner().close();
    context.meter.lose(Loss::Shutdown, lost);
    if kept > 0 {
        tracing::info!(
            "{} keeps {kept} records on disk for the next start",
            context.name
        );
    }
    Ok(Ending::Done(kept == 0 && context.meter.lost() == 0))
}
