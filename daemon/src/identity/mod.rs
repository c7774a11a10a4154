//! Whose work each process is: its job, rank, user, container and GPUs.
//!
//! A lookup can block on the process or on the user database. So it runs on a thread of its own, and
//! whoever asks gets what is known by then.

mod cgroups;
mod kubelet;
mod lookup;
mod selection;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Identity, Mono, Process, ProcessKey};
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub(crate) use self::selection::Selection;
use self::variables::Variables;
use crate::procfs::Stat;
use crate::stamp;

#[derive(Default)]
struct Entry {
    identity: Arc<Identity>,
    /// Read once for each program, since one that sets its title overwrites them.
    variables: Option<Arc<Variables>>,
    /// How often it has begun another program.
    execs: u32,
    due: Mono,
    /// The time between lookups, which doubles.
    pause: Duration,
    is_looked_up: bool,
    asked: Mono,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<ProcessKey, Entry>,
    lookups: usize,
    next_expiry: Mono,
}

/// Shared by the sources. It holds the processes that are watched, or that NVML has listed lately.
#[derive(Clone)]
pub(crate) struct Identities {
    table: Arc<Mutex<Table>>,
    runtime: Handle,
}

impl Identities {
    /// A process can be moved to its cgroup, or given its log's name, just after it starts.
    const FIRST_PAUSE: Duration = Duration::from_secs(1);
    const LONGEST_PAUSE: Duration = Duration::from_secs(60);
    const EXPIRY: Duration = Duration::from_secs(120);
    const MOST_LOOKUPS: usize = 64;

    /// Call it within the runtime.
    pub(crate) fn new() -> Self {
        Self {
            table: Arc::default(),
            runtime: Handle::current(),
        }
    }

    /// Gives it what is known, and starts a lookup if one is due. Never blocks.
    pub(crate) fn fill(&self, process: &mut Process) {
        let (key, now, table) = (process.key(), stamp::now(), &mut *self.table.lock());
        if now >= table.next_expiry {
            table.next_expiry = now + Self::EXPIRY;
            table.entries.retain(|_, it| now - it.asked < Self::EXPIRY);
        }
        let entry = table.entries.entry(key).or_default();
        entry.asked = now;
        process.identity = entry.identity.clone();
        if now >= entry.due && !entry.is_looked_up && table.lookups < Self::MOST_LOOKUPS {
            entry.pause = (2 * entry.pause).clamp(Self::FIRST_PAUSE, Self::LONGEST_PAUSE);
            (entry.due, entry.is_looked_up) = (now + entry.pause, true);
            table.lookups += 1;
            let (this, variables, execs) = (self.clone(), entry.variables.clone(), entry.execs);
            self.runtime
                .spawn_blocking(move || this.look_up(key, variables, execs));
        }
    }

    fn look_up(&self, key: ProcessKey, variables: Option<Arc<Variables>>, execs: u32) {
        let root = Path::new("/");
        let variables = variables.unwrap_or_else(|| Variables::read(root, key.pid).into());
        let mut identity = lookup::identity(root, key.pid, &variables, &stamp::host());
        // The files of a process that is ending are empty, or say that it is in the root cgroup.
        let lives = Stat::of_process(key.pid)
            .is_some_and(|it| it.start_ticks == key.start_ticks && !it.is_exiting);
        let table = &mut *self.table.lock();
        table.lookups -= 1;
        if let Some(entry) = table.entries.get_mut(&key) {
            entry.is_looked_up = false;
            if lives && entry.execs == execs {
                identity.gpus.clone_from(&entry.identity.gpus);
                (entry.identity, entry.variables) = (identity.into(), Some(variables));
            }
        }
    }

    pub(crate) fn is_looking_up(&self) -> bool {
        self.table.lock().lookups > 0
    }

    /// A child begins with all that its parent has but the GPUs, so a short-lived one costs no lookup.
    pub(crate) fn forked(&self, parent: ProcessKey, child: &mut Process) {
        let (now, entries) = (stamp::now(), &mut self.table.lock().entries);
        let Some(parent) = entries.get(&parent).filter(|it| it.variables.is_some()) else {
            return;
        };
        let identity = Identity {
            gpus: Vec::new(),
            ..Identity::clone(&parent.identity)
        };
        let entry = Entry {
            identity: identity.into(),
            variables: parent.variables.clone(),
            due: now + Self::FIRST_PAUSE,
            asked: now,
            ..Entry::default()
        };
        child.identity = entries.entry(child.key()).or_insert(entry).identity.clone();
    }

    pub(crate) fn began_program(&self, key: ProcessKey) {
        if let Some(entry) = self.table.lock().entries.get_mut(&key) {
            (entry.variables, entry.execs) = (None, entry.execs.wrapping_add(1));
            (entry.due, entry.pause) = Default::default();
        }
    }

    /// It stays, so that the records at the process's exit have it too.
    pub(crate) fn uses_gpu(&self, key: ProcessKey, uuid: &Arc<str>) {
        let entries = &mut self.table.lock().entries;
        let entry = entries.entry(key).or_default();
        entry.asked = stamp::now();
        if let Err(place) = entry.identity.gpus.binary_search(uuid) {
            Arc::make_mut(&mut entry.identity)
                .gpus
                .insert(place, uuid.clone());
        }
    }

    pub(crate) fn forget(&self, key: ProcessKey) {
        self.table.lock().entries.remove(&key);
    }
}
