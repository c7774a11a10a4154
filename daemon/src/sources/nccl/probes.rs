//! The probes on one process's NCCL libraries. Whatever can block is done on the runtime's blocking threads.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Context;
use gpuwhy_model::Process;
use gpuwhy_model::text::printable;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::functions;
use crate::discovery;
use crate::kernel::{Links, Site};
use crate::procfs::{self, FileId, Mapping};
use crate::sources::prober::{Prober, explain};

struct Library {
    file: File,
    sites: Vec<Site>,
    collectives: Option<Links>,
    _lifecycle: Links,
}

struct Shared {
    prober: Arc<Prober>,
    process: Process,
    libraries: Mutex<Vec<Library>>,
    wants_collectives: AtomicBool,
    attaching: AtomicUsize,
}

pub(super) struct Probes {
    shared: Arc<Shared>,
    /// One that has failed stays listed, so that it is tried and reported once.
    files: Vec<FileId>,
}

impl Probes {
    const MOST_LIBRARIES: usize = 4;

    pub(super) fn new(prober: Arc<Prober>, process: Process) -> Self {
        let shared = Shared {
            prober,
            process,
            libraries: Mutex::default(),
            wants_collectives: true.into(),
            attaching: 0.into(),
        };
        Self {
            shared: shared.into(),
            files: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, mapping: Mapping) {
        if self.files.len() >= Self::MOST_LIBRARIES || self.files.contains(&mapping.file) {
            return;
        }
        self.files.push(mapping.file);
        let shared = self.shared.clone();
        shared.attaching.fetch_add(1, Ordering::Relaxed);
        spawn_blocking(move || {
            let (path, Process { comm, pid, .. }) =
                (mapping.path.to_string_lossy(), &shared.process);
            let path = printable(&path);
            match shared.attach(&mapping) {
                Ok(symbols) => {
                    tracing::info!("probing {symbols} NCCL symbols of {path} in {comm} ({pid})")
                }
                Err(_) if procfs::has_ended(*pid) => {}
                Err(error) => {
                    tracing::warn!("calls to {path} in {comm} ({pid}) go unseen: {error:#}")
                }
            }
            shared.attaching.fetch_sub(1, Ordering::Relaxed);
        });
    }

    pub(super) fn is_attaching(&self) -> bool {
        self.shared.attaching.load(Ordering::Relaxed) > 0
    }

    pub(super) fn probe_collectives(&self, is_wanted: bool) {
        let shared = self.shared.clone();
        shared.wants_collectives.store(is_wanted, Ordering::Relaxed);
        spawn_blocking(move || shared.follow_wish());
    }
}

/// Closing a job's file can block.
impl Drop for Probes {
    fn drop(&mut self) {
        let shared = self.shared.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || shared.libraries.lock().clear());
        }
    }
}

impl Shared {
    fn attach(&self, mapping: &Mapping) -> anyhow::Result<usize> {
        let pid = self.process.pid;
        let file = discovery::open(pid, mapping).context("cannot open it")?;
        let sites = functions::sites(&file, &self.prober)?;
        let link = |sites: &[Site]| {
            self.prober
                .uprobes
                .attach(&file, sites, pid)
                .map_err(explain)
        };
        // In this order, a communicator whose creation is seen has all its collectives seen.
        let (collectives, lifecycle) = (link(&sites.collectives)?, link(&sites.lifecycle)?);
        self.libraries.lock().push(Library {
            file,
            sites: sites.collectives,
            collectives: Some(collectives),
            _lifecycle: lifecycle,
        });
        self.follow_wish();
        Ok(sites.symbols)
    }

    fn follow_wish(&self) {
        let Process { comm, pid, .. } = &self.process;
        for library in &mut *self.libraries.lock() {
            if !self.wants_collectives.load(Ordering::Relaxed) {
                library
                    .collectives
                    .take()
                    .into_iter()
                    .for_each(Links::close);
            } else if library.collectives.is_none() {
                match self
                    .prober
                    .uprobes
                    .attach(&library.file, &library.sites, *pid)
                {
                    Ok(links) => library.collectives = Some(links),
                    Err(_) if procfs::has_ended(*pid) => {}
                    Err(error) => tracing::warn!(
                        "collectives in {comm} ({pid}) go unseen: {:#}",
                        explain(error)
                    ),
                }
            }
        }
    }
}
