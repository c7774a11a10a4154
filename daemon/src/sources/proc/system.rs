//! The host's own figures, from the folder that `/proc` is mounted on.

use std::path::Path;

use gpuwhy_model::{Cpu, Load, Memory, Paging, Swap, Tcp};

use super::fields::{Fields, text};

#[derive(Clone, Copy)]
pub(super) struct CpuTimes {
    /// The first eight columns. The two after them, for guests, are already part of these.
    ticks: [u64; 8],
    cpus: u32,
}

impl CpuTimes {
    pub(super) fn read(proc: &Path) -> Option<Self> {
        let text = text(proc.join("stat"));
        let mut lines = text.lines().filter(|line| line.starts_with("cpu"));
        let columns: Vec<_> = lines
            .next()?
            .split_whitespace()
            .skip(1)
            .map_while(|word| word.parse().ok())
            .collect();
        Some(Self {
            ticks: *columns.first_chunk()?,
            cpus: lines.count() as u32,
        })
    }

    pub(super) fn since(&self, earlier: &Self) -> Option<Cpu> {
        // `iowait` can go down.
        let ticks: [_; 8] = std::array::from_fn(|column| {
            self.ticks[column].saturating_sub(earlier.ticks[column]) as f64
        });
        let total = Some(ticks.iter().sum::<f64>()).filter(|&total| total > 0.0)?;
        let share = |ticks: f64| (ticks / total * 1e4).round() / 1e4;
        let [user, nice, system, idle, iowait, hard, soft, steal] = ticks;
        Some(Cpu {
            count: self.cpus,
            utilization: share(total - idle - iowait),
            user: share(user),
            nice: share(nice),
            system: share(system),
            idle: share(idle),
            iowait: share(iowait),
            interrupt: share(hard + soft),
            steal: share(steal),
        })
    }
}

pub(super) fn load(proc: &Path) -> Option<Load> {
    let text = text(proc.join("loadavg"));
    let mut averages = text.split_whitespace().map(|word| word.parse().ok());
    Some(Load {
        avg1: averages.next()??,
        avg5: averages.next()??,
        avg15: averages.next()??,
    })
}

pub(super) fn memory(proc: &Path) -> (Option<Memory>, Option<Swap>) {
    let fields = Fields::read(proc.join("meminfo"));
    let bytes = |name| fields.get(name).map(|kib| kib.saturating_mul(1024));
    let memory = || {
        Some(Memory {
            total_bytes: bytes("MemTotal")?,
            available_bytes: bytes("MemAvailable")?,
            free_bytes: bytes("MemFree")?,
            cached_bytes: bytes("Cached")?,
        })
    };
    let swap = bytes("SwapTotal").zip(bytes("SwapFree"));
    (
        memory(),
        swap.map(|(total_bytes, free)| Swap {
            total_bytes,
            used_bytes: total_bytes.saturating_sub(free),
        }),
    )
}

pub(super) fn paging(proc: &Path) -> Option<Paging> {
    let fields = Fields::read(proc.join("vmstat"));
    let paging = Paging {
        page_faults: fields.get("pgfault"),
        major_faults: fields.get("pgmajfault"),
        pages_allocated: fields.sum("pgalloc_"),
        pages_swapped_in: fields.get("pswpin"),
        pages_swapped_out: fields.get("pswpout"),
        refaults: fields.sum("workingset_refault"),
        reclaim_stalls: fields.sum("allocstall"),
        compaction_stalls: fields.get("compact_stall"),
        oom_kills: fields.get("oom_kill"),
    };
    (paging != Paging::default()).then_some(paging)
}

pub(super) fn tcp(proc: &Path) -> Option<Tcp> {
    let text = text(proc.join("net/snmp"));
    let mut lines = text.lines().filter(|line| line.starts_with("Tcp:"));
    let (names, values) = (lines.next()?, lines.next()?);
    let get = |wanted| {
        let mut columns = names.split(' ').zip(values.split(' '));
        columns.find(|&(name, _)| name == wanted)?.1.parse().ok()
    };
    Some(Tcp {
        segments_sent: get("OutSegs")?,
        segments_retransmitted: get("RetransSegs")?,
    })
}
