//! Drives a sink that writes at once, with no buffer beyond its queue.

use gpuwhy_model::{Level, Loss};

use crate::{Context, Ending, Inbox, Sink};

/// A record that had no reader to go to does not make it incomplete.
pub(crate) async fn drive(mut sink: Box<dyn Sink>, context: &Context, inbox: impl Inbox) -> Ending {
    let Context { name, meter, .. } = context;
    let (mut failing, mut all_written) = (false, true);
    loop {
        let mail = inbox.receive().await;
        if mail.reopen {
            sink.reopen();
        }
        if !mail.events.is_empty() {
            meter.set_held(Level::of(&mail.events));
            let result = sink.write(&mail.events);
            meter.set_held(Level::default());
            let unwritten = result.as_ref().map_or_else(crate::Error::unwritten, |()| 0);
            meter.pass_on(mail.events.len().saturating_sub(unwritten));
            meter.lose(Loss::WriteFailed, unwritten as u64);
            match &result {
                Ok(()) if failing => tracing::info!("{name} is writing again"),
                Ok(()) => {}
                Err(error) => {
                    all_written &= error.kind() == std::io::ErrorKind::BrokenPipe;
                    if !failing {
                        tracing::warn!("{name}: {error}");
                    }
                }
            }
            failing = result.is_err();
        }
        if mail.last {
            return Ending::Done(all_written);
        }
        if mail.hand_over {
            return Ending::HandedOver(Vec::new());
        }
    }
}
