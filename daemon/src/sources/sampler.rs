//! The loop of a source that takes one sample at each interval, on a thread of its own.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use gpuwhy_model::{Batch, Body, Mono};

use crate::pipeline::Outlet;
use crate::stamp::{self, Stamper};

/// Samples until the result is dropped.
pub(super) fn start(
    name: &str,
    interval: Duration,
    outlet: Outlet,
    mut stamper: Stamper,
    mut sample: impl FnMut(Mono) -> Vec<Body> + Send + 'static,
) -> io::Result<mpsc::Sender<()>> {
    let (keep_going, stop) = mpsc::channel();
    thread::Builder::new().name(name.into()).spawn(move || {
        loop {
            let now = stamper.tick();
            let bodies = sample(now).into_iter();
            let events = bodies.map(|body| stamper.stamp(now, body).into()).collect();
            // Promising silence until the next sample keeps this source from holding up the others.
            let next = now + interval;
            outlet.send(&Batch {
                watermark: Mono(next.0 - 1),
                events,
            });
            if stop.recv_timeout(next - stamp::now()) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    })?;
    Ok(keep_going)
}
