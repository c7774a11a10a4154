//! Source `nvml`: `gpu` and `gpu_process` records. It needs no privileges.
//!
//! Any call into NVML can block for a minute or for ever. So one thread makes the calls, and nothing
//! waits for it. Another sends whatever has been read at each interval, and keeps time moving.

mod device;
mod mailbox;
mod poller;

use std::sync::Arc;
use std::thread;

use gpuwhy_config::Nvml;
use gpuwhy_model::{Body, Mono};
use parking_lot::Mutex;

use self::device::Reading;
use self::mailbox::Mailbox;
use self::poller::Poller;
pub(crate) use self::poller::open;
use crate::identity::{Identities, Selection};
use crate::stamp;
use crate::tracer::CudaPids;

/// The calls go on for as long as the result is kept.
pub(super) fn sampler(
    settings: &Nvml,
    selection: Selection,
    cuda_pids: CudaPids,
    identities: Identities,
) -> std::io::Result<impl FnMut(Mono) -> Vec<Body> + use<>> {
    let mailbox = Arc::new(Mutex::new(Mailbox::new(settings.interval, stamp::now())));
    let poller = Poller::new(
        settings.clone(),
        Arc::downgrade(&mailbox),
        cuda_pids,
        selection,
        identities.clone(),
    );
    thread::Builder::new()
        .name("nvml-calls".into())
        .spawn(move || poller.run())?;
    Ok(move |now| {
        let mut readings = mailbox.lock().collect(now);
        // The lookups that began with the reading have had a moment since.
        for usage in readings.iter_mut().flat_map(|it| &mut it.processes) {
            identities.fill(&mut usage.process);
        }
        readings.into_iter().flat_map(Reading::bodies).collect()
    })
}
