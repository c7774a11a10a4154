//! The table of probed NCCL functions, and the places to probe in a library.
//!
//! A row also stands for the function's `p` alias and its `Config` variant, whose leading arguments are the same.

use std::fs::File;

use anyhow::ensure;
use bytemuck::Zeroable;
use gpuwhy_ebpf::call::{Cookie, Traits};
use gpuwhy_ebpf::nccl::{Totals, action, places};
use gpuwhy_model::Operation;

use crate::discovery::Elf;
use crate::kernel::Site;
use crate::placement::Needs;
use crate::sources::prober::{self, Prober};

/// By their numbers in the kernel programs.
pub(super) const OPERATIONS: [Operation; Totals::OPERATIONS] = {
    use Operation::*;
    [
        AllReduce,
        AllGather,
        ReduceScatter,
        Broadcast,
        Reduce,
        AllToAll,
        Gather,
        Scatter,
        Send,
        Recv,
    ]
};

/// Each with its action, and for a collective the places of its count and its communicator.
const FUNCTIONS: &[(&str, u8, u8)] = &[
    ("ncclAllReduce", 0, places(2, 5)),
    ("ncclAllGather", 1, places(2, 4)),
    ("ncclReduceScatter", 2, places(2, 5)),
    ("ncclBroadcast", action::BROADCAST, places(2, 5)),
    ("ncclBcast", action::BCAST, places(1, 4)),
    ("ncclReduce", 4, places(2, 6)),
    ("ncclAlltoAll", 5, places(2, 4)),
    ("ncclGather", 6, places(2, 5)),
    ("ncclScatter", 7, places(2, 5)),
    ("ncclSend", action::SEND, places(1, 4)),
    ("ncclRecv", action::RECV, places(1, 4)),
    ("ncclCommDestroy", action::DESTROY, 0),
    ("ncclCommAbort", action::DESTROY, 0),
    ("ncclCommInitRank", action::INIT_RANK, 0),
    ("ncclCommInitRankScalable", action::INIT_SCALABLE, 0),
    ("ncclCommInitAll", action::INIT_ALL, 0),
    ("ncclCommSplit", action::SPLIT, 0),
    ("ncclCommShrink", action::SHRINK, 0),
    ("ncclCommGrow", action::GROW, 0),
];

fn find(symbol: &str) -> Option<&'static (&'static str, u8, u8)> {
    let name = symbol.strip_prefix('p').unwrap_or(symbol);
    let name = name.strip_suffix("Config").unwrap_or(name);
    FUNCTIONS.iter().find(|it| it.0 == name)
}

#[derive(Default)]
pub(super) struct Sites {
    pub collectives: Vec<Site>,
    /// Of what makes and ends communicators. These are rare, and stay on.
    pub lifecycle: Vec<Site>,
    pub symbols: usize,
}

pub(super) fn sites(file: &File, prober: &Prober) -> anyhow::Result<Sites> {
    const MOST_SYMBOLS: usize = 128;
    let elf = Elf::parse(file)?;
    let mut exports = elf.exports(&["nccl", "pnccl"])?;
    exports.retain(|it| find(&it.name).is_some());
    exports.sort_by_key(|it| it.offset);
    exports.dedup_by_key(|it| it.offset);
    exports.truncate(MOST_SYMBOLS);
    ensure!(!exports.is_empty(), "it exports no NCCL function");

    let mut sites = Sites {
        symbols: exports.len(),
        ..Sites::default()
    };
    for export in &exports {
        let Some(&(_, function, variant)) = find(&export.name) else {
            continue;
        };
        let cookie = Cookie {
            function,
            variant,
            traits: Traits::NCCL,
            ..Cookie::zeroed()
        };
        let needs = Needs {
            arguments: 6,
            keep_clear: 0,
        };
        let is_probed = |offset| exports.iter().any(|it| it.offset == offset);
        let Some((entries, exits)) = prober::spots(&elf, export, needs, is_probed) else {
            continue;
        };
        let (entries, exits) =
            prober
                .placer()
                .sites(export.offset, cookie, &entries, exits.as_deref());
        match function {
            ..action::DESTROY => sites.collectives.extend(entries),
            action::DESTROY => sites.lifecycle.extend(entries),
            // Without its way out, the handle is not known.
            _ if exits.is_empty() => {}
            _ => sites.lifecycle.extend([entries, exits].concat()),
        }
    }
    Ok(sites)
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    fn real(file: &str) -> PathBuf {
        let folder = std::env::var_os("GPUWHY_NVIDIA").expect("run this through `make test`");
        PathBuf::from(folder).join("nccl").join(file)
    }

    /// Each function's name and parameters.
    fn declarations() -> Vec<(String, Vec<String>)> {
        let header = std::fs::read_to_string(real("include/nccl.h")).unwrap();
        let declaration = |text: &str| {
            let (name, rest) = text.trim_start().split_once('(')?;
            let parameters = rest.split_once(')')?.0.split(',');
            Some((
                name.to_owned(),
                parameters.map(|it| it.trim().to_owned()).collect(),
            ))
        };
        header
            .split("\nncclResult_t")
            .skip(1)
            .filter_map(declaration)
            .collect()
    }

    #[test]
    fn every_row_is_exported_by_the_real_library() {
        let file = File::open(real("lib/libnccl.so.2")).unwrap();
        let exports = Elf::parse(&file).unwrap().exports(&["nccl"]).unwrap();
        let is_missing = |name: &&str| exports.iter().all(|it| it.name != *name);
        let missing = Vec::from_iter(FUNCTIONS.iter().map(|it| it.0).filter(is_missing));
        assert_eq!(missing, [""; 0]);
    }

    #[test]
    fn every_collective_and_creation_of_the_real_header_has_a_row_with_its_arguments() {
        let mut checked = 0;
        for (name, parameters) in declarations() {
            let place = |text: &str| parameters.iter().position(|it| it.starts_with(text));
            let makes_one = parameters
                .iter()
                .any(|it| it.replace(' ', "").starts_with("ncclComm_t*"));
            let is_collective = place("cudaStream_t").and(place("ncclDataType_t")).is_some();
            // One-sided writes meet no peer's call.
            if !(makes_one || is_collective) || name.contains("Signal") {
                continue;
            }
            let &(_, function, variant) =
                find(&name).unwrap_or_else(|| panic!("{name} has no row"));
            assert_eq!(function > action::DESTROY, makes_one, "{name}");
            if is_collective {
                let [count, datatype, comm] =
                    ["size_t", "ncclDataType_t", "ncclComm_t"].map(|it| place(it).unwrap() as u8);
                assert_eq!(
                    (variant, datatype),
                    (places(count, comm), count + 1),
                    "{name}"
                );
            }
            checked += 1;
        }
        assert!(checked >= 2 * 26, "{checked}");
    }
}
