//! The thread that calls NVML: when it opens it, reads it, and lets go of it.

use std::ffi::OsStr;
use std::sync::Weak;
use std::thread::sleep;
use std::time::Duration;

use gpuwhy_config::Nvml as Settings;
use gpuwhy_model::Mono;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use parking_lot::Mutex;

use super::device::{Reading, Watched};
use super::mailbox::Mailbox;
use crate::identity::{Identities, Selection};
use crate::stamp::now;
use crate::tracer::CudaPids;

const LIBRARY: &str = "libnvidia-ml.so.1";
/// A driver can be installed or loaded after the daemon has started.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// A reading should end this long before it is collected.
const MARGIN: Duration = Duration::from_millis(30);

/// Blocks.
pub(crate) fn open(settings: &Settings) -> Result<Nvml, NvmlError> {
    let library = settings.library.as_deref();
    let library = library.map_or(OsStr::new(LIBRARY), |path| path.as_os_str());
    Nvml::builder().lib_path(library).init()
}

/// Its methods give `None` once the source has stopped.
pub(super) struct Poller {
    settings: Settings,
    mailbox: Weak<Mutex<Mailbox>>,
    cuda_pids: CudaPids,
    selection: Selection,
    identities: Identities,
    /// When a GPU was last seen in use.
    used: Mono,
    /// What was logged last about the GPUs, so that it is said once.
    said: String,
}

impl Poller {
    pub(super) fn new(
        settings: Settings,
        mailbox: Weak<Mutex<Mailbox>>,
        cuda_pids: CudaPids,
        selection: Selection,
        identities: Identities,
    ) -> Self {
        Self {
            settings,
            mailbox,
            cuda_pids,
            selection,
            identities,
            used: now(),
            said: String::new(),
        }
    }

    pub(super) fn run(mut self) -> Option<()> {
        loop {
            match self.call(|| open(&self.settings))? {
                Ok(nvml) => {
                    self.watch(&nvml)?;
                    self.call(|| drop(nvml))?;
                    self.rest();
                }
                Err(error) => {
                    self.report_absence(&error);
                    sleep(RETRY_AFTER);
                }
            }
        }
    }

    fn call<T>(&self, calls: impl FnOnce() -> T) -> Option<T> {
        self.mailbox.upgrade()?.lock().begin_calls(now());
        let result = calls();
        self.mailbox.upgrade()?.lock().end_calls(now());
        Some(result)
    }

    /// Reads until the GPUs have been unused for long, since an open handle can prevent a reset.
    fn watch(&mut self, nvml: &Nvml) -> Option<()> {
        let (mut devices, failures) = self.call(|| Watched::all(nvml))?;
        self.report_devices(devices.len(), &failures);
        let mut took = Duration::ZERO;
        loop {
            let due = self.mailbox.upgrade()?.lock().due();
            let lead = (2 * took + MARGIN).min(self.settings.interval);
            sleep(due - lead - now());
            let start = now();
            let mut readings: Vec<_> =
                self.call(|| devices.iter_mut().map(Watched::read).collect())?;
            readings.iter_mut().for_each(|it| self.identify(it));
            took = now() - start;
            self.mailbox.upgrade()?.lock().leave(readings);
            if self.has_jobs() || devices.iter().any(Watched::is_in_use) {
                self.used = now();
            }
            if devices.is_empty() || now() - self.used >= self.settings.release_after {
                return self.call(|| drop(devices));
            }
        }
    }

    fn identify(&self, reading: &mut Reading) {
        reading
            .processes
            .retain(|it| self.selection.takes(&it.process));
        for usage in &mut reading.processes {
            self.identities.uses_gpu(usage.process.key(), &usage.uuid);
            self.identities.fill(&mut usage.process);
        }
    }

    fn has_jobs(&self) -> bool {
        !self.cuda_pids.lock().is_empty()
    }

    /// Leaves NVML closed for a while, or until a CUDA process appears.
    fn rest(&self) {
        let (end, had_jobs) = (now() + self.settings.release_after, self.has_jobs());
        while now() < end && (had_jobs || !self.has_jobs()) {
            sleep(self.settings.interval.min(end - now()));
        }
    }

    fn is_news(&mut self, text: &str) -> bool {
        std::mem::replace(&mut self.said, text.to_owned()) != text
    }

    fn report_devices(&mut self, count: usize, failures: &[String]) {
        let text = format!("NVML reports {count} GPUs");
        if self.is_news(&format!("{text}{failures:?}")) {
            tracing::info!("{text}");
            for failure in failures {
                tracing::warn!("NVML {failure}");
            }
        }
    }

    fn report_absence(&mut self, error: &NvmlError) {
        let (reason, is_expected) = match error {
            NvmlError::LibloadingError(error) => {
                (error.to_string(), self.settings.library.is_none())
            }
            error => (error.to_string(), false),
        };
        let text = format!("NVML is not available, so there are no `gpu` records: {reason}");
        match (self.is_news(&text), is_expected) {
            (false, _) => {}
            (true, true) => tracing::info!("{text}"),
            (true, false) => tracing::warn!("{text}"),
        }
    }
}
