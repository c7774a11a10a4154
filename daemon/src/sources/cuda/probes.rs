//! The probes on one library in one process. Everything here can block, and so runs off the tracer.

use std::fs::File;
use std::io;
use std::sync::Arc;

use anyhow::Context;
use gpuwhy_model::{Api, Pid};

use super::symbols::{Planner, Symbol};
use crate::discovery::{self, Sighting};
use crate::kernel::{Links, Uprobes};
use crate::procfs::Mapping;
use crate::sources::prober::explain;

/// Symbols that can only be detached together, by their place in the library's list.
pub(super) struct Unit {
    symbols: Vec<usize>,
    pub links: Links,
}

pub(super) struct Probes {
    uprobes: Arc<Uprobes>,
    file: File,
    pid: Pid,
    pub api: Api,
    pub mapping: Mapping,
    pub symbols: Arc<[Symbol]>,
    attached: Vec<Unit>,
}

impl Probes {
    pub(super) fn attach(
        uprobes: Arc<Uprobes>,
        planner: &Planner,
        sighting: &Sighting,
    ) -> anyhow::Result<Self> {
        let file = discovery::open(sighting.pid, &sighting.mapping).context("cannot open it")?;
        let mut probes = Self {
            symbols: planner.plan(&file, sighting.api)?,
            uprobes,
            file,
            pid: sighting.pid,
            api: sighting.api,
            mapping: sighting.mapping.clone(),
            attached: Vec::new(),
        };
        probes.attached = probes.link_missing(|_| true).map_err(explain)?;
        Ok(probes)
    }

    /// Attaches those of the wanted symbols that are detached, until the result is closed or dropped.
    pub(super) fn link_missing(&self, wanted: impl Fn(&Symbol) -> bool) -> io::Result<Vec<Unit>> {
        let is_attached = |index| self.attached.iter().any(|it| it.symbols.contains(&index));
        let missing: Vec<_> = (0..self.symbols.len())
            .filter(|&index| wanted(&self.symbols[index]) && !is_attached(index))
            .collect();
        let together = if self.uprobes.are_multi() {
            usize::MAX
        } else {
            1
        };
        let link = |symbols: &[usize]| {
            let sites: Vec<_> = symbols
                .iter()
                .flat_map(|&index| self.symbols[index].sites.iter().copied())
                .collect();
            Ok(Unit {
                symbols: symbols.to_vec(),
                links: self.uprobes.attach(&self.file, &sites, self.pid)?,
            })
        };
        missing.chunks(together).map(link).collect()
    }

    /// Leaves just the wanted symbols attached. Those that stay miss no call, since their new link is
    /// made before their old one is closed.
    pub(super) fn keep(&mut self, wanted: impl Fn(&Symbol) -> bool) -> io::Result<()> {
        let has_unwanted =
            |unit: &mut Unit| unit.symbols.iter().any(|&it| !wanted(&self.symbols[it]));
        let old: Vec<_> = self.attached.extract_if(.., has_unwanted).collect();
        let new = self.link_missing(&wanted);
        old.into_iter().for_each(|unit| unit.links.close());
        self.attached.extend(new?);
        Ok(())
    }
}
