//! Who held each thread's CPU, and who woke it, in one tick.

use std::collections::HashMap;

use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::cpu_log::CpuLog;
use gpuwhy_ebpf::ledger::{Mode, PeerKey, PeerTime, Relation, Thread};
use gpuwhy_model::{Comm, Peer, Pid, ThreadTime, Tid};

use super::off_cpu;
use crate::kernel::{self, Kernel, Roster, Table};
use crate::procfs;
use crate::tracer::Tick;

pub(super) struct Peers {
    table: Roster<PeerKey, PeerTime>,
    cpus: Table<u32, CpuLog>,
    checkpoint: Table<u32, u64>,
}

#[derive(Default)]
pub(super) struct TickPeers {
    by_waiter: HashMap<Tid, Vec<(PeerKey, PeerTime)>>,
    process_names: HashMap<Pid, Option<Comm>>,
}

impl Peers {
    pub(super) fn new(kernel: &Kernel) -> Result<Self, kernel::Error> {
        Ok(Self {
            table: Roster::new(kernel, "PEERS", Loss::PeerTableFull)?,
            cpus: kernel.table("CPUS")?,
            checkpoint: kernel.table("CHECKPOINT")?,
        })
    }

    pub(super) fn read(&mut self, tick: Tick, threads: &[(u32, Thread)]) -> TickPeers {
        // An array always has room.
        let _ = self.checkpoint.set(&0, tick.now.0);
        let mut entries = self.table.drain();
        // The kernel charges a wait for a CPU when it ends, and a starved thread's does not.
        for &(waiter, Thread { cpu, since, .. }) in threads
            .iter()
            .filter(|(_, thread)| thread.mode == Mode::RUNNABLE)
        {
            if let Some(log) = self.cpus.get(&cpu) {
                log.holders(since.max(tick.previous.0), tick.now.0, |turn, ns| {
                    let key = PeerKey {
                        waiter,
                        peer: turn.tid,
                        relation: Relation::HELD_CPU,
                    };
                    entries.push((
                        key,
                        PeerTime {
                            ns,
                            mode_ns: Default::default(),
                            comm: turn.comm,
                            pid: turn.pid,
                            cpu,
                        },
                    ));
                });
            }
        }
        let mut peers = TickPeers::default();
        for (key, time) in entries
            .into_iter()
            .filter(|(key, time)| key.peer != key.waiter && time.ns > 0)
        {
            peers
                .by_waiter
                .entry(Tid(key.waiter))
                .or_default()
                .push((key, time));
        }
        peers
    }
}

impl TickPeers {
    /// Reading `/proc` for the name of a peer's process is worth it from this much time on.
    const WORTH_NAMING_NS: u64 = 2_000_000;

    pub(super) fn fill(&mut self, thread: &mut ThreadTime) {
        let (mut holders, mut wakers) = (Vec::new(), Vec::new());
        for (key, time) in self.by_waiter.remove(&thread.tid).unwrap_or_default() {
            let (pid, comm, held_cpu) = (
                Pid(time.pid),
                Comm::from_bytes(&time.comm),
                key.relation == Relation::HELD_CPU,
            );
            let process_comm = (key.peer != time.pid && time.ns >= Self::WORTH_NAMING_NS)
                .then(|| {
                    self.process_names
                        .entry(pid)
                        .or_insert_with(|| procfs::comm(pid))
                        .clone()
                })
                .flatten()
                .filter(|name| *name != comm);
            let peer = Peer {
                pid,
                tid: Tid(key.peer),
                comm,
                process_comm,
                cpu: held_cpu.then_some(time.cpu),
                from: (!held_cpu).then(|| off_cpu(key.relation.sleep())),
                ns: time.ns,
                states_ns: time.mode_ns.iter().any(|&ns| ns > 0).then(|| {
                    let modes = (0..).map(Mode).map(off_cpu);
                    Box::new(modes.zip(time.mode_ns).collect())
                }),
            };
            if held_cpu { &mut holders } else { &mut wakers }.push(peer);
        }
        Peer::merge(&mut thread.cpu_held_by, &holders);
        Peer::merge(&mut thread.woken_by, &wakers);
    }
}
