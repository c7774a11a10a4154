//! Attaches to each library that a process is seen to map, off the tracer's thread.

use gpuwhy_model::text::printable;
use gpuwhy_model::{Api, Mono, Pid, Process};

use super::contexts::Contexts;
use super::governor::Governor;
use super::kernels::Kernels;
use super::probes::Probes;
use super::{CudaSource, Probed};
use crate::discovery::Sighting;
use crate::procfs::{self, FileId, Mapping, Stat};
use crate::stacks::Tracked;
use crate::stamp;
use crate::tracer::Exec;

pub(super) struct Library {
    file: FileId,
    pub api: Api,
    /// When it was first seen, and then when its probes were in place.
    pub since: Mono,
    /// One that has failed stays listed, so that it is tried and reported once.
    is_attaching: bool,
}

/// The outcome of [`CudaSource::attach`].
pub(crate) struct Attachment {
    process: Process,
    sighting: Sighting,
    /// `None` if the library was gone before it could be probed.
    result: Option<anyhow::Result<Attached>>,
}

struct Attached {
    symbols: usize,
    untimed: usize,
    at: Mono,
}

impl CudaSource {
    /// More than any real process has: each costs the daemon several descriptors.
    const MOST_LIBRARIES: usize = 16;

    /// CUDA does not work in a bare fork of a process that has used it, such as a data loader. Those
    /// come by the dozen, and single probes would take minutes to detach from them.
    pub(crate) fn is_worth_probing(&self, stat: &Stat) -> bool {
        self.uprobes.are_multi() || !stat.is_bare_fork || !self.rhythm.has_called(stat.parent)
    }

    /// Starts attaching, unless the library is known. Pass what `done` is given to [`Self::attached`].
    pub(crate) fn attach(
        &mut self,
        process: &Process,
        sighting: Sighting,
        done: impl FnOnce(Attachment) + Send + 'static,
    ) {
        let Probed {
            libraries,
            governor,
            contexts,
            stacks,
            ..
        } = self.probed.entry(process.pid).or_insert_with(|| Probed {
            key: process.key(),
            libraries: Vec::new(),
            governor: Governor::new(process.clone(), self.tools.clone()),
            contexts: Contexts::new(process.start_ticks < self.started),
            kernels: Kernels::default(),
            exec: None,
            stacks: self
                .followed
                .hand_over(process)
                .or_else(|| Some(self.stacks.as_ref()?.track(process))),
        });
        if libraries.len() > Self::MOST_LIBRARIES
            || libraries
                .iter()
                .any(|library| library.file == sighting.mapping.file)
        {
            return;
        }
        let too_many = libraries.len() == Self::MOST_LIBRARIES;
        libraries.push(Library {
            file: sighting.mapping.file,
            api: sighting.api,
            since: stamp::now(),
            is_attaching: true,
        });
        let (uprobes, planner) = (self.uprobes.clone(), self.planner.clone());
        // Later mappings are announced one by one.
        let survey = stacks
            .as_ref()
            .filter(|_| libraries.len() == 1)
            .map(Tracked::survey);
        let (shared, process) = (governor.shared().clone(), process.clone());
        let visible = contexts.visible();
        tokio::task::spawn_blocking(move || {
            visible.read(process.pid);
            let result = if too_many {
                Err(anyhow::anyhow!(
                    "the process has too many CUDA libraries, and no more will be probed"
                ))
            } else {
                Probes::attach(uprobes, &planner, &sighting).map(|probes| {
                    let attached = Attached {
                        symbols: probes.symbols.len(),
                        untimed: probes.symbols.iter().filter(|it| !it.is_timed).count(),
                        at: stamp::now(),
                    };
                    shared.add(probes);
                    survey.into_iter().for_each(|survey| survey());
                    attached
                })
            };
            // A process that has exited or dropped the library in the meantime is no blind spot.
            let still_mapped =
                |mappings: Vec<Mapping>| mappings.iter().any(|it| it.continues(&sighting.mapping));
            let result = match result {
                Err(_)
                    if procfs::has_ended(process.pid)
                        || Mapping::all(process.pid).is_ok_and(|all| !still_mapped(all)) =>
                {
                    None
                }
                result => Some(result),
            };
            done(Attachment {
                process,
                sighting,
                result,
            });
        });
    }

    pub(crate) fn attached(
        &mut self,
        Attachment {
            process,
            sighting,
            result,
        }: Attachment,
    ) {
        let Some(Probed { libraries, .. }) = self
            .probed
            .get_mut(&process.pid)
            .filter(|it| it.key == process.key())
        else {
            return;
        };
        let Some(index) = libraries
            .iter()
            .position(|library| library.file == sighting.mapping.file)
        else {
            return;
        };
        let path = sighting.mapping.path.to_string_lossy();
        let (path, Process { comm, pid, .. }) = (printable(&path), process);
        let library = &mut libraries[index];
        library.is_attaching = false;
        match result {
            None => drop(libraries.remove(index)),
            Some(Ok(Attached {
                symbols,
                untimed,
                at,
            })) => {
                let took = at - std::mem::replace(&mut library.since, at);
                if untimed > 0 {
                    tracing::warn!(
                        "{untimed} symbols of {path} in {comm} ({pid}) would need a uretprobe, so their calls are counted without a duration or a result"
                    );
                }
                tracing::info!(
                    "probing {symbols} symbols of {path} in {comm} ({pid}), attached in {}",
                    gpuwhy_model::text::duration(took)
                );
            }
            Some(Err(error)) => {
                tracing::warn!("calls to {path} in {comm} ({pid}) go unseen: {error:#}")
            }
        }
    }

    pub(crate) fn mapped(&self, pid: Pid, mapping: Mapping) {
        if let Some(stacks) = self.probed.get(&pid).and_then(|it| it.stacks.as_ref()) {
            stacks.mapped(mapping);
        }
    }

    pub(crate) fn is_attaching(&self) -> bool {
        self.probed
            .values()
            .flat_map(|it| &it.libraries)
            .any(|library| library.is_attaching)
    }

    pub(crate) fn on_exec(&mut self, Exec { pid, at, .. }: Exec) {
        if let Some(probed) = self.probed.get_mut(&pid) {
            let contexts = Contexts::new(false);
            let visible = contexts.visible();
            tokio::task::spawn_blocking(move || visible.read(pid));
            probed.exec = Some((at, contexts));
        }
    }

    /// What the probes counted stays in the maps, and is read as usual.
    pub(crate) fn detach(&mut self, pid: Pid) {
        if let Some(probed) = self.probed.get_mut(&pid) {
            probed.libraries.clear();
            probed.governor = probed.governor.successor();
        }
    }
}
