//! `cuda_activity` events, from each thread's counts and its calls in flight.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::call as wire;
use gpuwhy_model::{
    Beat, Body, CallClass, CallInFlight, Caller, CudaActivity, Mono, Pid, Sampling, Tally, Tid,
};

use super::Probed;
use super::functions::Row;
use crate::kernel::{self, Kernel, Roster};
use crate::tracer::{Output, Processes, Tick};

pub(super) struct Rhythm {
    table: Roster<u32, wire::Caller>,
    /// The launches, waits, idle time and lost events reported so far. Bounded by the table.
    reported: HashMap<Tid, [u64; 5]>,
    /// The processes that have made a call. They have an event at every tick, since silence is evidence.
    calling: BTreeMap<Pid, Vec<Caller>>,
}

impl Rhythm {
    /// A thread's last kernels are named when it has not launched for this long.
    const SILENCE: Duration = Duration::from_secs(1);

    pub(super) fn new(kernel: &Kernel) -> Result<Self, kernel::Error> {
        Ok(Self {
            table: Roster::new(kernel, "CALLERS", Loss::CallerTableFull)?,
            reported: HashMap::new(),
            calling: BTreeMap::new(),
        })
    }

    pub(super) fn has_called(&self, pid: Pid) -> bool {
        self.calling.contains_key(&pid)
    }

    /// Each calling thread, in order.
    pub(super) fn entries(&mut self) -> Vec<(Tid, wire::Caller)> {
        let entries = self.table.entries().into_iter();
        // A pid of zero is an entry that the probe has only just made.
        let mut entries: Vec<_> = entries
            .filter(|(_, entry)| entry.pid != 0)
            .map(|(tid, entry)| (Tid(tid), entry))
            .collect();
        entries.sort_unstable_by_key(|&(tid, _)| tid);
        entries
    }

    /// Gives the threads that have ended.
    pub(super) fn read(
        &mut self,
        tick: Tick,
        entries: &[(Tid, wire::Caller)],
        processes: &Processes,
        probed: &BTreeMap<Pid, Probed>,
        mut sampling: BTreeMap<Pid, Sampling>,
        output: &mut Output,
    ) -> Vec<(Pid, Tid)> {
        let mut ended = Vec::new();
        for &(tid, ref entry) in entries {
            let pid = Pid(entry.pid);
            let counts = [
                entry.launches.count,
                entry.waits.count,
                entry.idle_ns,
                entry.idle_spells,
                entry.lost_events,
            ];
            let [launches, waits, idle_ns, spells, lost] =
                self.reported.insert(tid, counts).unwrap_or_default();
            if entry.lost_events > lost {
                let hidden = &mut sampling.entry(pid).or_default().classes;
                hidden.extend((!hidden.contains(&CallClass::Alloc)).then_some(CallClass::Alloc));
            }
            let probed = probed.get(&pid);
            let is_seen = |row, since| {
                probed.is_none_or(|it| it.governor.shared().has_probed_since(row, since))
            };
            let mut caller = caller(tid, entry, (launches, waits), is_seen);
            caller.idle_ns = (entry.idle_spells > spells).then(|| {
                (
                    entry.idle_ns.saturating_sub(idle_ns),
                    entry.idle_spells - spells,
                )
            });
            let silent_at = Mono(entry.launches.last) + Self::SILENCE;
            if let Some(probed) = probed.filter(|_| (tick.previous..tick.now).contains(&silent_at))
            {
                caller.last_kernels = last_kernels(entry, probed);
            }
            let callers = self.calling.entry(pid).or_default();
            if caller.launches.is_some()
                || caller.waits.is_some()
                || caller.in_flight.is_some()
                || !caller.last_kernels.is_empty()
            {
                callers.push(caller);
            }
            if entry.exited != 0 || processes.get(pid).is_none_or(|watched| watched.is_ending()) {
                self.table.remove(&tid.0);
                self.reported.remove(&tid);
                ended.push((pid, tid));
            }
        }
        self.calling.retain(|&pid, callers| {
            let Some(watched) = processes.get(pid) else {
                return false;
            };
            let activity = CudaActivity {
                process: watched.process.clone(),
                interval: tick.now - tick.previous,
                callers: std::mem::take(callers),
                sampling: sampling.remove(&pid).unwrap_or_default(),
                exited: watched.is_ending(),
            };
            output.push((tick.now, Body::CudaActivity(activity)));
            !watched.is_ending()
        });
        ended
    }
}

/// Nothing if its last launches may have gone unseen.
fn last_kernels(entry: &wire::Caller, probed: &Probed) -> Vec<Arc<str>> {
    const KEPT: u64 = wire::Caller::LAUNCHES as u64;
    let name = |number: u64| {
        let launch = entry.latest_launches[(number % KEPT) as usize];
        let row = Row::new(launch.cookie.function.into())?;
        let shared = probed.governor.shared();
        shared
            .has_probed_since(row, Mono(entry.launches.last))
            .then_some(())?;
        Some(match row.function().kernel(launch.arguments) {
            Some(kernel) => probed
                .kernels
                .get(kernel)
                .unwrap_or_else(|| format!("{:#x}", kernel.0).into()),
            None => row.function().name().into(),
        })
    };
    let numbers = entry.driver_launches.saturating_sub(KEPT)..entry.driver_launches;
    numbers.map(name).collect::<Option<_>>().unwrap_or_default()
}

fn caller(
    tid: Tid,
    entry: &wire::Caller,
    (launches, waits): (u64, u64),
    is_seen: impl Fn(Row, Mono) -> bool,
) -> Caller {
    let since = |tally: wire::Tally, reported| {
        Some(Tally {
            count: tally
                .count
                .checked_sub(reported)
                .filter(|&count| count > 0)?,
            last: Mono(tally.last),
        })
    };
    // The first wait has no earlier one to be measured from, and the oldest beat may be half overwritten.
    let first_beat = waits.max(1).max(
        entry
            .waits
            .count
            .saturating_sub(wire::Caller::BEATS as u64 - 1),
    );
    let beats = (first_beat..entry.waits.count)
        .map(|number| entry.beats[number as usize % wire::Caller::BEATS]);
    let in_flight = |call: wire::Call| {
        let (row, since) = (Row::new(call.cookie.function.into())?, Mono(call.started));
        (call.started != 0 && entry.exited == 0 && is_seen(row, since)).then(|| CallInFlight {
            function: row.function().name().into(),
            class: row.function().class,
            since,
        })
    };
    Caller {
        tid,
        launches: since(entry.launches, launches),
        waits: since(entry.waits, waits),
        beats: beats.map(|beat| Beat(beat.micros, beat.launches)).collect(),
        in_flight: in_flight(entry.runtime).or_else(|| in_flight(entry.driver)),
        idle_ns: None,
        last_kernels: Vec::new(),
    }
}
