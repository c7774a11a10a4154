//! The loop of a source that takes one sample at each interval, on a thread of its own.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use gpuwhy_model::{Batch, Body, Mono};

use crate::pipeline::Outlet;
use crate::stamp::{self, Stamper};

pub(super) struct Task {
    pub interval: Duration,
    pub sample: Box<dyn FnMut(Mono) -> Vec<Body> + Send>,
}

/// Samples until the result is dropped. A task that is sent to it replaces the one before at once.
pub(super) fn start(
    name: &str,
    mut task: Task,
    outlet: Outlet,
    mut stamper: Stamper,
) -> io::Result<mpsc::Sender<Task>> {
    let (sender, tasks) = mpsc::channel();
    thread::Builder::new().name(name.into()).spawn(move || {
        loop {
            let now = stamper.tick();
            let bodies = (task.sample)(now).into_iter();
            let events = bodies.map(|body| stamper.stamp(now, body).into()).collect();
            // Promising silence until the next sample keeps this source from holding up the others.
            let next = now + task.interval;
            outlet.send(&Batch {
                watermark: Mono(next.0 - 1),
                events,
            });
            match tasks.recv_timeout(next - stamp::now()) {
                Ok(new) => task = new,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    })?;
    Ok(sender)
}
