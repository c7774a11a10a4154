//! Tries a library as the source would probe it, for `gpuwhy check`.

use std::sync::Arc;

use anyhow::Context;
use gpuwhy_model::CallClass;

use super::CudaSource;
use super::symbols::Planner;
use crate::discovery::{self, Sighting};
use crate::kernel::Uprobes;
use crate::sources::prober::explain;

pub(crate) struct Trial {
    pub uprobes: Arc<Uprobes>,
    planner: Arc<Planner>,
}

impl CudaSource {
    pub(crate) fn trial(&self) -> Trial {
        Trial {
            uprobes: self.uprobes.clone(),
            planner: self.planner.clone(),
        }
    }
}

impl Trial {
    /// Gives how many symbols would be probed, and how many of those not timed. No budget holds here,
    /// so only one probe is really attached, for a moment, on a function that jobs seldom call.
    pub(crate) fn run(&self, sighting: &Sighting) -> anyhow::Result<(usize, usize)> {
        let file = discovery::open(sighting.pid, &sighting.mapping).context("cannot open it")?;
        let symbols = self.planner.plan(&file, sighting.api)?;
        let rarest = symbols
            .iter()
            .min_by_key(|it| match it.row.function().class {
                CallClass::Teardown => 0,
                CallClass::ModuleLoad | CallClass::Graph => 1,
                _ => 2,
            });
        if let Some(&site) = rarest.and_then(|it| it.sites.iter().find(|it| !it.uretprobe)) {
            let links = self.uprobes.attach(&file, &[site], sighting.pid);
            links.map_err(explain)?.close();
        }
        Ok((
            symbols.len(),
            symbols.iter().filter(|it| !it.is_timed).count(),
        ))
    }
}
