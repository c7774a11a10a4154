//! Whether a process passes the `include` and `exclude` of a source.

use std::path::Path;

use anyhow::Context;
use gpuwhy_config::{Glob, Processes};
use gpuwhy_model::Process;

use super::cgroups::Paths;
use super::lookup;

#[derive(PartialEq)]
struct Rule {
    conditions: Processes,
    uids: Option<Vec<u32>>,
}

impl Rule {
    fn new(conditions: &Processes) -> anyhow::Result<Self> {
        let uid = |user: &String| {
            let known = || uzers::get_user_by_name(user).map(|it| it.uid());
            user.parse().ok().or_else(known).with_context(|| {
                format!("this host has no user {user:?}: correct the source's `include` or `exclude`, or give the user's number")
            })
        };
        let uids = conditions
            .user
            .as_ref()
            .map(|it| it.iter().map(uid).collect());
        Ok(Self {
            conditions: conditions.clone(),
            uids: uids.transpose()?,
        })
    }

    fn is_met(&self, process: &Process) -> bool {
        let (root, pid) = (Path::new("/"), process.pid);
        let matches = |patterns: &[Glob], name: &str| patterns.iter().any(|it| it.matches(name));
        let Processes { comm, cgroup, .. } = &self.conditions;
        (comm.as_ref()).is_none_or(|it| matches(it, process.comm.as_str()))
            && (self.uids.as_ref())
                .is_none_or(|it| lookup::uid(root, pid).is_some_and(|uid| it.contains(&uid)))
            && (cgroup.as_ref()).is_none_or(|it| {
                Paths::read(root, pid)
                    .lineage()
                    .any(|path| matches(it, path))
            })
    }
}

/// Its tests never wait for a process or for the user database.
#[derive(Default, PartialEq)]
pub(crate) struct Selection {
    include: Vec<Rule>,
    exclude: Vec<Rule>,
}

impl Selection {
    /// Narrows it by one source's keys.
    pub(crate) fn add(
        &mut self,
        include: &Option<Processes>,
        exclude: &Option<Processes>,
    ) -> anyhow::Result<()> {
        self.include
            .extend(include.as_ref().map(Rule::new).transpose()?);
        self.exclude
            .extend(exclude.as_ref().map(Rule::new).transpose()?);
        Ok(())
    }

    pub(crate) fn takes(&self, process: &Process) -> bool {
        self.include.iter().all(|it| it.is_met(process)) && !self.excludes(process)
    }

    pub(crate) fn excludes(&self, process: &Process) -> bool {
        self.exclude.iter().any(|it| it.is_met(process))
    }
}
