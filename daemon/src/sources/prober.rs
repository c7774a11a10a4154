//! What the `cuda` and `nccl` sources both need to put probes on a function.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::Cuda;
use gpuwhy_ebpf::call::{Cookie, Traits};

use crate::discovery::{Elf, Export};
use crate::kernel::{self, Costs, Gauge, Kernel, Site, Uprobes};
use crate::placement::{self, Needs, Placement, Spot};

pub(crate) struct Prober {
    pub uprobes: Arc<Uprobes>,
    pub gauge: Arc<Gauge>,
    uretprobes: bool,
}

/// Turns places in a function into probes, each with its cost.
#[derive(Clone, Copy)]
pub(crate) struct Placer {
    pub costs: Costs,
    pub uretprobes: bool,
}

impl Prober {
    /// Call it before any ring is taken.
    pub(crate) fn new(settings: &Cuda, kernel: &Kernel) -> Result<Self, kernel::Error> {
        let uprobes = kernel.uprobes(settings.attach)?;
        if !uprobes.are_multi() {
            tracing::info!("using single probes, on the essential CUDA functions only");
        }
        // A process can confine itself at any time, so none is safe.
        let uretprobes = settings.uretprobes && uprobes.are_safe_under_seccomp();
        if settings.uretprobes && !uretprobes {
            tracing::warn!(
                "this kernel's uretprobes can kill a process that has a seccomp filter, so none are used (update the kernel)"
            );
        }
        let gauge = Gauge::new(kernel, &uprobes, uretprobes);
        tracing::info!("{}", gauge.costs);
        Ok(Self {
            uprobes: uprobes.into(),
            gauge: gauge.into(),
            uretprobes,
        })
    }

    pub(crate) fn placer(&self) -> Placer {
        Placer {
            costs: self.gauge.costs,
            uretprobes: self.uretprobes,
        }
    }
}

/// The ways into a function, and its ways out if all are known. `None` if it only jumps to an offset that `is_probed`.
pub(crate) fn spots(
    elf: &Elf<'_>,
    export: &Export,
    needs: Needs,
    is_probed: impl Fn(u64) -> bool,
) -> Option<(Vec<Spot>, Option<Vec<Spot>>)> {
    const MOST_CODE_BYTES: u64 = 16 << 10;
    let code = (export.size <= MOST_CODE_BYTES).then(|| elf.code(export));
    match placement::place(code.flatten().unwrap_or_default(), needs) {
        Placement::Proven { entries, exits } => Some((entries, Some(exits))),
        Placement::Open { entries } => Some((entries, None)),
        Placement::Forwards(by) if is_probed(export.offset.wrapping_add_signed(by)) => None,
        Placement::Forwards(_) => Some((vec![Spot::SYMBOL], None)),
    }
}

impl Placer {
    /// The ways in and the ways out of the function at `start`. It has none of those if they cannot be probed.
    pub(crate) fn sites(
        self,
        start: u64,
        cookie: Cookie,
        entries: &[Spot],
        exits: Option<&[Spot]>,
    ) -> (Vec<Site>, Vec<Site>) {
        let site = |spot: &Spot, traits, cost: Duration| Site {
            offset: start + spot.offset,
            cookie: Cookie {
                traits: cookie.traits.and(traits),
                depth: spot.depth,
                cost: (cost.as_nanos() / u128::from(Cookie::COST_UNIT_NS))
                    .try_into()
                    .unwrap_or(u16::MAX),
                ..cookie
            },
            uretprobe: false,
        };
        let plain = |spots: &[Spot], traits| -> Vec<_> {
            let cost = |spot: &Spot| self.costs.of(spot.passage);
            spots.iter().map(|it| site(it, traits, cost(it))).collect()
        };
        let uretprobe = |entry: &Spot| {
            let spot = Spot {
                depth: Site::UNWOUND,
                ..*entry
            };
            Site {
                uretprobe: true,
                ..site(&spot, Traits::EXIT, self.costs.uretprobe)
            }
        };
        let exits = match exits {
            Some(exits) => plain(exits, Traits::EXIT),
            None if self.uretprobes => entries.iter().map(uretprobe).collect(),
            None => Vec::new(),
        };
        let untimed = if exits.is_empty() {
            Traits::UNTIMED
        } else {
            Traits::NONE
        };
        let entries = plain(entries, untimed);
        (entries, exits)
    }
}

pub(crate) fn explain(error: io::Error) -> anyhow::Error {
    let fix = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => " (give gpuwhy CAP_SYS_ADMIN)",
        Some(libc::EMFILE) => " (raise gpuwhy's limit on open files)",
        _ => "",
    };
    anyhow::Error::new(error).context(format!("the kernel refused the probes{fix}"))
}
