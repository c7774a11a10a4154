//! The slow half of discovery: reading processes' mappings, and looking inside unfamiliar files.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{io, thread};

use gpuwhy_model::Pid;
use parking_lot::Mutex;

use super::identify::{self, Sort};
use super::{Report, Reporter};
use crate::procfs::{self, Mapping};

enum Task {
    Inspect(Pid, Mapping),
    Scan(Pid),
    /// Only wakes the thread, which then finds `survey_due` set.
    Wake,
}

/// What files turned out to be. Emptied when full.
#[derive(Default)]
struct Verdicts {
    hasher: RandomState,
    known: Mutex<HashMap<u64, Option<Sort>>>,
}

impl Verdicts {
    const MOST: usize = 1 << 15;

    /// The path is part of the key because inode numbers are soon reused.
    fn key(&self, mapping: &Mapping) -> u64 {
        self.hasher.hash_one((mapping.file, &mapping.path))
    }

    fn get(&self, mapping: &Mapping) -> Option<Option<Sort>> {
        self.known.lock().get(&self.key(mapping)).copied()
    }

    fn set(&self, mapping: &Mapping, verdict: Option<Sort>) {
        let mut known = self.known.lock();
        if known.len() >= Self::MOST {
            known.clear();
        }
        known.insert(self.key(mapping), verdict);
    }
}

#[derive(Clone)]
pub(super) struct Inspector {
    tasks: SyncSender<Task>,
    verdicts: Arc<Verdicts>,
    survey_due: Arc<AtomicBool>,
}

impl Inspector {
    pub(super) fn start(reporter: Reporter) -> io::Result<Self> {
        let (tasks, queue) = sync_channel(4096);
        let inspector = Self {
            tasks,
            verdicts: Arc::default(),
            survey_due: Arc::default(),
        };
        let worker = Worker {
            reporter,
            verdicts: inspector.verdicts.clone(),
            survey_due: inspector.survey_due.clone(),
        };
        thread::Builder::new()
            .name("inspector".into())
            .spawn(move || worker.run(&queue))?;
        Ok(inspector)
    }

    pub(super) fn inspect(&self, pid: Pid, mapping: Mapping) {
        if self.verdicts.get(&mapping) != Some(None) {
            self.queue(Task::Inspect(pid, mapping));
        }
    }

    pub(super) fn scan(&self, pid: Pid) {
        self.queue(Task::Scan(pid));
    }

    /// Scans every process.
    pub(super) fn survey(&self) {
        self.survey_due.store(true, Ordering::Relaxed);
        self.queue(Task::Wake);
    }

    /// A survey makes up for whatever does not fit.
    fn queue(&self, task: Task) {
        if self.tasks.try_send(task).is_err() {
            self.survey_due.store(true, Ordering::Relaxed);
        }
    }
}

struct Worker {
    reporter: Reporter,
    verdicts: Arc<Verdicts>,
    survey_due: Arc<AtomicBool>,
}

impl Worker {
    /// A survey takes every process's memory lock, so a storm of lost notices must not chain them.
    const BETWEEN_SURVEYS: Duration = Duration::from_secs(2);

    fn run(&self, queue: &Receiver<Task>) {
        let mut next_survey = Instant::now();
        loop {
            match queue.recv_timeout(Self::BETWEEN_SURVEYS) {
                Ok(Task::Inspect(pid, mapping)) => self.inspect(pid, mapping),
                Ok(Task::Scan(pid)) => self.scan([pid]),
                Ok(Task::Wake) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= next_survey && self.survey_due.swap(false, Ordering::Relaxed) {
                self.scan(procfs::pids());
                (self.reporter.send)(Report::Surveyed);
                next_survey = Instant::now() + Self::BETWEEN_SURVEYS;
            }
        }
    }

    /// Goes by names in all the processes before it opens any file, since opening can hang.
    fn scan(&self, pids: impl IntoIterator<Item = Pid>) {
        let mut unnamed = Vec::new();
        for pid in pids {
            let mappings = Mapping::all(pid).unwrap_or_else(|error| {
                tracing::debug!("cannot read the mappings of process {pid}: {error}");
                Vec::new()
            });
            for mapping in mappings {
                match identify::by_name(&mapping.path) {
                    Some(sort) => self.reporter.sighting(pid, sort, mapping),
                    None if self.verdicts.get(&mapping) == Some(None) => {}
                    None => unnamed.push((pid, mapping)),
                }
            }
        }
        for (pid, mapping) in unnamed {
            self.inspect(pid, mapping);
        }
    }

    fn inspect(&self, pid: Pid, mapping: Mapping) {
        let verdict = self.verdicts.get(&mapping).or_else(|| {
            // If the process has gone, the next one to map the file is asked instead.
            let verdict = identify::by_soname(&identify::open(pid, &mapping).ok()?);
            self.verdicts.set(&mapping, verdict);
            Some(verdict)
        });
        if let Some(Some(sort)) = verdict {
            self.reporter.sighting(pid, sort, mapping);
        }
    }
}

/// Reports what is mapped just now, and returns when it has looked everywhere. It can hang on a file.
pub(crate) fn survey_once(send: impl Fn(Report) + Send + Sync + 'static) {
    let worker = Worker {
        reporter: Reporter {
            send: Arc::new(send),
            cuda_pids: Arc::default(),
        },
        verdicts: Arc::default(),
        survey_due: Arc::default(),
    };
    worker.scan(procfs::pids());
}
