//! From a library's file to the places to probe in it, and what each costs.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use gpuwhy_ebpf::call::Cookie;
use gpuwhy_model::{Api, CallClass};
use parking_lot::Mutex;

use super::functions::{self, Row};
use crate::discovery::{Elf, Export};
use crate::kernel::Site;
use crate::placement::{Needs, Spot};
use crate::sources::prober::{self, Placer};

/// One variant of a function.
pub(super) struct Symbol {
    pub row: Row,
    /// As in the histogram's `variants`.
    pub bit: u64,
    pub sites: Vec<Site>,
    /// Of a call that goes the usual way.
    pub cost: Duration,
    pub is_timed: bool,
}

/// A file's device, inode and size, when it was last changed, and what it was taken for.
type Version = ((u64, u64, u64, i64, i64), Api);

pub(super) struct Planner {
    placer: Placer,
    /// Whether to probe the functions that are not essential too.
    all_functions: bool,
    /// Jobs start by the hundred from the same few files. Emptied when full.
    known: Mutex<HashMap<Version, Arc<[Symbol]>>>,
}

impl Planner {
    const MOST_KNOWN: usize = 64;
    /// Several times what any real library has.
    const MOST_SYMBOLS: usize = 1024;
    /// UCX, which is under MPI and NIXL, writes a jump of 5 or 12 bytes over the start of the
    /// functions that allocate and free.
    const PATCHED_BYTES: u64 = 12;

    pub(super) fn new(placer: Placer, all_functions: bool) -> Self {
        Self {
            placer,
            all_functions,
            known: Mutex::default(),
        }
    }

    pub(super) fn plan(&self, file: &File, api: Api) -> anyhow::Result<Arc<[Symbol]>> {
        let it = file.metadata()?;
        let key = (
            (it.dev(), it.ino(), it.size(), it.ctime(), it.ctime_nsec()),
            api,
        );
        if let Some(symbols) = self.known.lock().get(&key) {
            return Ok(symbols.clone());
        }
        let symbols: Arc<[Symbol]> = self.read(&Elf::parse(file)?, api)?.into();
        ensure!(!symbols.is_empty(), "it exports no CUDA function");
        let mut known = self.known.lock();
        if known.len() >= Self::MOST_KNOWN {
            known.clear();
        }
        known.insert(key, symbols.clone());
        Ok(symbols)
    }

    fn read(&self, elf: &Elf<'_>, api: Api) -> anyhow::Result<Vec<Symbol>> {
        let is_wanted = |row: &Row| {
            row.function().api() == api && (self.all_functions || row.function().essential)
        };
        let mut exports: Vec<(Export, Row)> = elf
            .exports(&["cu", "__cuda"])?
            .into_iter()
            .filter_map(|export| functions::find(&export.name).map(|row| (export, row)))
            .filter(|(_, row)| is_wanted(row))
            .collect();
        // Two names for one address get one probe.
        exports.sort_by_key(|(export, _)| export.offset);
        exports.dedup_by_key(|(export, _)| export.offset);
        exports.truncate(Self::MOST_SYMBOLS);

        let (mut symbols, mut variants) = (Vec::new(), HashMap::<Row, u8>::new());
        for &(ref export, row) in &exports {
            let function = row.function();
            let is_patched = matches!(function.class, CallClass::Alloc | CallClass::Free);
            let needs = Needs {
                arguments: function.arguments.len(),
                keep_clear: if is_patched { Self::PATCHED_BYTES } else { 0 },
            };
            let is_probed = |offset| {
                exports
                    .iter()
                    .any(|(it, of)| (it.offset, *of) == (offset, row))
            };
            let Some((entries, exits)) = prober::spots(elf, export, needs, is_probed) else {
                continue;
            };
            let variant = variants.entry(row).or_default();
            let cookie = function.cookie(row.number(), *variant);
            *variant = (*variant + 1) % Cookie::VARIANTS;
            symbols.push(self.symbol(row, export.offset, cookie, &entries, exits.as_deref()));
        }
        Ok(symbols)
    }

    fn symbol(
        &self,
        row: Row,
        start: u64,
        cookie: Cookie,
        entries: &[Spot],
        exits: Option<&[Spot]>,
    ) -> Symbol {
        let (entries, exits) = self.placer.sites(start, cookie, entries, exits);
        let is_timed = !exits.is_empty();
        let usual_way = entries.first().into_iter().chain(exits.first());
        Symbol {
            row,
            bit: cookie.variant_bit(),
            cost: Duration::from_nanos(usual_way.map(|site| site.cookie.cost_ns()).sum()),
            sites: [entries, exits].concat(),
            is_timed,
        }
    }
}

#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::kernel::Costs;

    /// Each symbol's name and plan, and how far into it the first probe is.
    fn plan(library: &str, api: Api) -> Vec<(String, Symbol, u64)> {
        let folder = std::env::var_os("GPUWHY_NVIDIA").expect("run this through `make test`");
        let file = File::open(PathBuf::from(folder).join(library)).unwrap();
        let elf = Elf::parse(&file).unwrap();
        let exports = elf.exports(&["cu", "__cuda"]).unwrap();
        let symbols = Planner::new(
            Placer {
                costs: Costs::ASSUMED,
                uretprobes: false,
            },
            true,
        )
        .read(&elf, api);
        let named = |symbol: Symbol| {
            let first = symbol.sites.iter().map(|site| site.offset).min().unwrap();
            let holds = |it: &&Export| (it.offset..it.offset + it.size).contains(&first);
            let export = exports.iter().find(holds).unwrap();
            (export.name.clone(), symbol, first - export.offset)
        };
        symbols.unwrap().into_iter().map(named).collect()
    }

    fn names(plan: &[(String, Symbol, u64)], test: impl Fn(&Symbol, u64) -> bool) -> Vec<&str> {
        let failing = plan
            .iter()
            .filter(|(_, symbol, first)| test(symbol, *first));
        failing.map(|(name, ..)| name.as_str()).collect()
    }

    #[test]
    fn real_drivers_need_no_uretprobe_and_keep_clear_of_ucx() {
        for driver in ["575/libcuda.so.1", "595/libcuda.so.1"] {
            let plan = plan(driver, Api::Driver);
            assert!(plan.len() > 120);
            assert_eq!(names(&plan, |it, _| !it.is_timed), [""; 0], "{driver}");
            let is_in_the_way = |it: &Symbol, first| {
                matches!(it.row.function().class, CallClass::Alloc | CallClass::Free) && first < 12
            };
            assert_eq!(names(&plan, is_in_the_way), [""; 0], "{driver}");
            let emulated = 2 * Costs::ASSUMED.of(crate::placement::Passage::Emulated);
            let is_dear = |it: &Symbol, _| {
                let class = it.row.function().class;
                (class.is_launch() || class.is_wait()) && it.cost > emulated
            };
            assert_eq!(names(&plan, is_dear), [""; 0], "{driver}");
        }
    }

    #[test]
    fn real_runtimes_need_no_uretprobe() {
        for runtime in ["12/libcudart.so.12", "13/libcudart.so.13"] {
            let plan = plan(runtime, Api::Runtime);
            assert!(plan.len() > 80);
            assert_eq!(names(&plan, |it, _| !it.is_timed), [""; 0], "{runtime}");
        }
    }
}
