//! Finds CUDA libraries by what processes map.
//!
//! One thread listens to the kernel's notices, and at once reports files that have a CUDA library's
//! name. Whatever can block on a job or its file system is left to a second thread.

mod elf;
mod identify;
mod inspector;

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gpuwhy_model::{Api, Pid};
use parking_lot::Mutex;

pub(crate) use self::elf::{Elf, Export, Section};
use self::identify::Sort;
pub(crate) use self::identify::{open, open_by_path};
use self::inspector::Inspector;
pub(crate) use self::inspector::survey_once;
use crate::kernel::{self, MmapFeed, Notice};
use crate::procfs::Mapping;

/// A CUDA library in a process. The same one may be reported many times.
#[derive(Clone, Debug)]
pub(crate) struct Sighting {
    pub pid: Pid,
    pub api: Api,
    pub mapping: Mapping,
}

pub(crate) enum Report {
    Sighting(Sighting),
    Nccl(Pid, Mapping),
    /// Any new code in a process that has a CUDA library.
    Mapped(Pid, Mapping),
    /// Every process that was running at the start has been looked at.
    Surveyed,
}

/// Passes reports on, and remembers which processes they were about.
#[derive(Clone)]
struct Reporter {
    send: Arc<dyn Fn(Report) + Send + Sync>,
    cuda_pids: Arc<Mutex<HashSet<Pid>>>,
}

impl Reporter {
    fn sighting(&self, pid: Pid, sort: Sort, mapping: Mapping) {
        self.cuda_pids.lock().insert(pid);
        (self.send)(match sort {
            Sort::Cuda(api) => Report::Sighting(Sighting { pid, api, mapping }),
            Sort::Nccl => Report::Nccl(pid, mapping),
        });
    }
}

/// Its threads run for the life of the daemon.
pub(crate) struct Discovery {
    inspector: Inspector,
}

impl Discovery {
    pub(crate) fn start(send: impl Fn(Report) + Send + Sync + 'static) -> anyhow::Result<Self> {
        // The feed opens before the survey, so that no library falls between the two.
        let feed = MmapFeed::open()?;
        let reporter = Reporter {
            send: Arc::new(send),
            cuda_pids: Arc::default(),
        };
        let inspector = Inspector::start(reporter.clone())?;
        inspector.survey();
        let listener = Listener {
            feed,
            reporter,
            inspector: inspector.clone(),
            children: Vec::new(),
        };
        thread::Builder::new()
            .name("discovery".into())
            .spawn(|| listener.run())?;
        Ok(Self { inspector })
    }

    /// Has every process's libraries reported again.
    pub(crate) fn survey(&self) {
        self.inspector.survey();
    }

    /// Has the process's libraries reported again.
    pub(crate) fn rescan(&self, pid: Pid) {
        self.inspector.scan(pid);
    }
}

struct Listener {
    feed: MmapFeed,
    reporter: Reporter,
    inspector: Inspector,
    /// New processes, each with its parent and when to look at it.
    children: Vec<(Pid, Pid, Instant)>,
}

impl Listener {
    /// Gathers notices, so that a host that starts processes all the time wakes this thread seldom.
    const PAUSE: Duration = Duration::from_millis(20);
    /// A child inherits its parent's libraries, but most children drop them at once by an exec.
    const EXEC_GRACE: Duration = Duration::from_millis(30);
    const UPKEEP: Duration = Duration::from_secs(5);

    fn run(mut self) {
        let mut upkeep = Instant::now();
        loop {
            if self.children.is_empty() {
                self.feed.wait(Self::UPKEEP);
            }
            self.read();
            if upkeep.elapsed() >= Self::UPKEEP {
                upkeep = Instant::now();
                if let Err(error) = self.keep_up() {
                    tracing::warn!(
                        "new libraries may go unseen: {:#}",
                        anyhow::Error::from(error)
                    );
                }
            }
            thread::sleep(Self::PAUSE);
        }
    }

    fn read(&mut self) {
        let now = Instant::now();
        for notice in self.feed.read() {
            match notice {
                Notice::Mapped(pid, mapping) => {
                    if self.reporter.cuda_pids.lock().contains(&pid) {
                        (self.reporter.send)(Report::Mapped(pid, mapping.clone()));
                    }
                    match identify::by_name(&mapping.path) {
                        Some(sort) => self.reporter.sighting(pid, sort, mapping),
                        None => self.inspector.inspect(pid, mapping),
                    }
                }
                Notice::Forked { parent, child } => {
                    self.children.push((parent, child, now + Self::EXEC_GRACE))
                }
                Notice::Lost => self.inspector.survey(),
            }
        }
        let mut cuda_pids = self.reporter.cuda_pids.lock();
        for (parent, child, _) in self.children.extract_if(.., |(_, _, due)| *due <= now) {
            if cuda_pids.contains(&parent) {
                // Its own children may be due before the scan is done.
                cuda_pids.insert(child);
                self.inspector.scan(child);
            }
        }
    }

    fn keep_up(&mut self) -> Result<(), kernel::Error> {
        let parents: HashSet<_> = self.children.iter().map(|&(parent, ..)| parent).collect();
        let exists = |pid: &Pid| std::path::Path::new(&format!("/proc/{pid}")).exists();
        self.reporter
            .cuda_pids
            .lock()
            .retain(|pid| parents.contains(pid) || exists(pid));
        if self.feed.follow_cpus()? {
            self.inspector.survey();
        }
        Ok(())
    }
}
