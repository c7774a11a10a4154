//! What has been said of each process, who may say it, and which CUDA processes inherit it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuwhy_model::{Annotations, Loss, Pid, Process, ProcessKey};

use super::request::{Request, Target};
use crate::procfs::{self, Stat};

/// Who is at the other end of a connection, by the kernel's word.
pub(super) struct Sender {
    pub uid: u32,
    /// `None` if it had ended by the time that it was accepted.
    pub process: Option<Process>,
}

pub(super) type Refusal = (Loss, String);

struct Entry {
    /// Who last changed it.
    uid: u32,
    annotations: Annotations,
}

/// A CUDA process, and its ancestors from the outermost in.
struct Heir {
    process: Process,
    ancestors: Vec<ProcessKey>,
    uids: Option<[u32; 3]>,
}

#[derive(Default)]
pub(super) struct Board {
    entries: BTreeMap<ProcessKey, Entry>,
    heirs: BTreeMap<Pid, Heir>,
}

fn process(pid: Pid) -> Option<Process> {
    Some(Stat::of_process(pid)?.process(pid))
}

/// All three of its ids must be the user's, so that a setuid program is nobody's but root's.
fn may_annotate(uid: u32, uids: Option<[u32; 3]>) -> bool {
    uid == 0 || uids == Some([uid; 3])
}

impl Board {
    const MOST: usize = 8192;
    const MOST_OF_USER: usize = 1024;

    fn target(sender: &Sender, target: Option<Target>) -> Result<Process, Refusal> {
        let gone = |who: &str| (Loss::Malformed, format!("there is no {who}"));
        let own = || {
            sender
                .process
                .clone()
                .ok_or_else(|| gone("sender any more: keep it running until the answer"))
        };
        let pid = match target {
            None => return own(),
            Some(Target::Parent) => {
                Stat::of_process(own()?.pid)
                    .ok_or_else(|| gone("sender"))?
                    .parent
            }
            Some(Target::Process(_))
                if sender
                    .process
                    .as_ref()
                    .is_some_and(|it| procfs::is_in_pid_namespace(it.pid)) =>
            {
                let problem = "the sender's pids are not the host's, so it can annotate only itself and its parent";
                return Err((Loss::Forbidden, problem.into()));
            }
            Some(Target::Process(pid)) => pid,
        };
        process(pid).ok_or_else(|| gone(&format!("process {pid}")))
    }

    /// A sender's own process may have become a setuid one, and any pid may have gone to another.
    fn authorize(uid: u32, key: ProcessKey) -> Result<(), Refusal> {
        let (pid, uids) = (key.pid, procfs::uids(key.pid));
        if process(pid).is_none_or(|it| it.key() != key) {
            Err((Loss::Malformed, format!("process {pid} has ended")))
        } else if may_annotate(uid, uids) {
            Ok(())
        } else {
            Err((Loss::Forbidden, format!("process {pid} is another user's")))
        }
    }

    /// Gives the processes for which something has changed.
    pub(super) fn apply(
        &mut self,
        sender: &Sender,
        request: &Request,
    ) -> Result<Vec<Process>, Refusal> {
        let process = Self::target(sender, request.pid)?;
        let (key, uid) = (process.key(), sender.uid);
        let old = self.entries.get(&key).map(|it| it.annotations.clone());
        let is_full = || {
            self.entries.len() >= Self::MOST
                || self.entries.values().filter(|it| it.uid == uid).count() >= Self::MOST_OF_USER
        };
        if old.is_none() && is_full() {
            return Err((
                Loss::TableFull,
                "too many processes have annotations".into(),
            ));
        }
        let (is_known, old) = (old.is_some(), old.unwrap_or_default());
        let annotations = request.apply(&old).map_err(|it| (Loss::Malformed, it))?;
        let is_handed_down = (&old.phase, &old.labels) != (&annotations.phase, &annotations.labels);
        // A job's own steps come fifty times a second, and are not worth three files of `/proc` each.
        if is_handed_down || !is_known || request.pid.is_some() {
            Self::authorize(uid, key)?;
        }
        let mut changed = Vec::from_iter((old != annotations).then_some(process));
        self.entries.insert(key, Entry { uid, annotations });
        let heirs = self.heirs.values().filter(|it| {
            is_handed_down && it.ancestors.contains(&key) && may_annotate(uid, it.uids)
        });
        changed.extend(heirs.map(|it| it.process.clone()));
        Ok(changed)
    }

    /// Its own, over the phase and the labels of its ancestors.
    pub(super) fn of(&self, process: &Process) -> Annotations {
        let own = self
            .entries
            .get(&process.key())
            .map(|it| it.annotations.clone());
        let mut all = own.unwrap_or_default();
        let heir = self
            .heirs
            .get(&process.pid)
            .filter(|it| it.process.key() == process.key());
        for (heir, key) in heir
            .iter()
            .flat_map(|heir| heir.ancestors.iter().rev().map(move |it| (heir, it)))
        {
            let Some(entry) = self
                .entries
                .get(key)
                .filter(|it| may_annotate(it.uid, heir.uids))
            else {
                continue;
            };
            all.phase = all.phase.or(entry.annotations.phase.clone());
            for (name, value) in entry.annotations.labels.iter() {
                if !all.labels.contains_key(name) && all.labels.len() < Request::MOST_LABELS {
                    Arc::make_mut(&mut all.labels).insert(name.clone(), value.clone());
                }
            }
        }
        all
    }

    /// Gives those of the CUDA processes that are new, and inherit something.
    pub(super) fn follow(&mut self, pids: &[Pid]) -> Vec<Process> {
        const DEEPEST: usize = 64;
        self.heirs.retain(|pid, _| pids.binary_search(pid).is_ok());
        let mut found = Vec::new();
        for &pid in pids {
            if self.heirs.contains_key(&pid) {
                continue;
            }
            let with_parent = |pid| Stat::of_process(pid).map(|it| (it.process(pid), it.parent));
            let mut line =
                std::iter::successors(with_parent(pid), |it| with_parent(it.1)).map(|it| it.0);
            let Some(process) = line.next() else { continue };
            let mut ancestors = Vec::from_iter(line.take(DEEPEST).map(|it| it.key()));
            ancestors.reverse();
            found.extend(
                ancestors
                    .iter()
                    .any(|it| self.entries.contains_key(it))
                    .then(|| process.clone()),
            );
            let uids = procfs::uids(pid);
            self.heirs.insert(
                pid,
                Heir {
                    process,
                    ancestors,
                    uids,
                },
            );
        }
        found.retain(|it| !self.of(it).is_empty());
        found
    }

    /// A launcher's labels outlive it for as long as its job does.
    pub(super) fn forget_the_dead(&mut self) {
        let is_inherited = |key: &_| self.heirs.values().any(|it| it.ancestors.contains(key));
        self.entries.retain(|key, _| {
            process(key.pid).is_some_and(|it| it.key() == *key) || is_inherited(key)
        });
    }
}
