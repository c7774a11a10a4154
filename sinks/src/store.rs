//! Sink `store`: the host's history, in SQLite.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::Store;
use gpuwhy_model::{Body, Event, Level, Loss};
use gpuwhy_store::{Error, Writer};
use tokio::time::{Instant, sleep_until};

use crate::{Context, Ending, Inbox, Mail, OpenError};

/// Each commit writes a page for each kind of record, however few records there are.
const COMMIT_EVERY: Duration = Duration::from_secs(1);
const MOST_IN_COMMIT: usize = 4096;
/// Of the chains that wait for a disk to recover.
const MOST_HELD: usize = 4096;
/// Between commits, so that a lowered limit does not hold up new records.
const TIDY_FOR: Duration = Duration::from_millis(250);

fn is_chain(event: &Event) -> bool {
    matches!(event.body, Body::Chain(_))
}

struct Keeper<'a> {
    writer: Writer,
    context: &'a Context,
    pending: Vec<Arc<Event>>,
    is_failing: bool,
    is_untidy: bool,
    has_lost: bool,
}

pub(crate) async fn run(
    settings: &Store,
    context: &Context,
    inbox: impl Inbox,
    opened: impl FnOnce(),
) -> Result<Ending, OpenError> {
    let mut keeper = Keeper {
        writer: Writer::new(settings),
        context,
        pending: Vec::new(),
        is_failing: false,
        is_untidy: false,
        has_lost: false,
    };
    match keeper.writer.write(&[]) {
        // A full disk must not keep the other sinks from their work.
        Err(error) if !error.problem.may_pass() => return Err(OpenError::new(error)),
        outcome => keeper.note(outcome),
    }
    opened();
    let mut due = Instant::now();
    loop {
        let has_work = keeper.is_untidy || !keeper.pending.is_empty();
        let mail = tokio::select! {
            mail = inbox.receive() => mail,
            () = sleep_until(due), if has_work => Mail::default(),
        };
        let is_urgent = !keeper.is_failing && mail.events.iter().any(|it| is_chain(it));
        keeper.pending.extend(mail.events);
        let is_full = keeper.pending.iter().filter(|it| !is_chain(it)).count() >= MOST_IN_COMMIT;
        context.meter.set_held(Level::of(&keeper.pending));
        if is_urgent || is_full || mail.last || mail.hand_over || Instant::now() >= due {
            keeper.commit();
            due = Instant::now() + COMMIT_EVERY;
        }
        if mail.last || mail.hand_over {
            context.meter.set_held(Level::default());
        }
        if mail.last {
            (context.meter).lose(Loss::WriteFailed, keeper.pending.len() as u64);
            return Ok(Ending::Done(!keeper.has_lost && keeper.pending.is_empty()));
        }
        if mail.hand_over {
            return Ok(Ending::HandedOver(keeper.pending));
        }
    }
}

impl Keeper<'_> {
    fn commit(&mut self) {
        let (meter, count) = (&self.context.meter, self.pending.len());
        let written = self.writer.write(&self.pending);
        if written.is_ok() {
            meter.pass_on(count);
            self.pending.clear();
        } else {
            self.pending.retain(|it| is_chain(it));
            (self.pending).drain(..self.pending.len().saturating_sub(MOST_HELD));
            meter.lose(Loss::WriteFailed, (count - self.pending.len()) as u64);
            self.has_lost |= count > self.pending.len();
        }
        meter.set_held(Level::of(&self.pending));
        // Also after a failure, since pruning frees pages that need no more disk.
        let tidied = self.tidy();
        self.note(written.and(tidied));
    }

    fn tidy(&mut self) -> Result<(), Error> {
        let end = Instant::now() + TIDY_FOR;
        self.is_untidy = false;
        while self.writer.tidy()? {
            if !self.context.may_wait && Instant::now() > end {
                self.is_untidy = true;
                break;
            }
        }
        Ok(())
    }

    fn note(&mut self, outcome: Result<(), Error>) {
        let name = &self.context.name;
        match &outcome {
            Ok(()) if self.is_failing => tracing::info!("{name} is writing again"),
            Err(error) if !self.is_failing => tracing::warn!("{name}: {error}"),
            _ => {}
        }
        self.is_failing = outcome.is_err();
    }
}
