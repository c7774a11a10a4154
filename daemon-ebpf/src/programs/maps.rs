//! The maps and constants, with the bound on each.

#![expect(
    clippy::mut_from_ref,
    reason = "a map is a handle, and its values are the kernel's"
)]

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, ProgramArray, RingBuf};
use bytemuck::Pod;
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::call::{Caller, Histogram, HistogramKey};
use gpuwhy_ebpf::cpu_log::CpuLog;
use gpuwhy_ebpf::layout::{Layout, Settings};
use gpuwhy_ebpf::ledger::{PeerKey, PeerTime, Thread};
use gpuwhy_ebpf::lifecycle::Scope;
use gpuwhy_ebpf::nccl;
use gpuwhy_ebpf::python::Interpreter;

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = bytemuck::zeroed();

#[unsafe(no_mangle)]
pub static SETTINGS: Global<Settings> = Global::new(bytemuck::zeroed());

#[map]
pub static WATCHED: HashMap<u32, Scope> = HashMap::with_max_entries(8192, 0);

#[map]
pub static THREADS: HashMap<u32, Thread> = HashMap::with_max_entries(32768, 0);

/// Tasks that were found to have no ledger, each at its tid modulo the size, and with the `EDITION` of
/// that time. A look here is a fraction of a look in `THREADS`.
#[map]
pub static UNWATCHED: Array<u64> = Array::with_max_entries(UNWATCHED_SLOTS, 0);
pub const UNWATCHED_SLOTS: u32 = 1 << 14;

/// The daemon raises it whenever it has opened a ledger, which voids all of `UNWATCHED`.
#[map]
pub static EDITION: Array<u32> = Array::with_max_entries(1, 0);

#[map]
pub static PEERS: HashMap<PeerKey, PeerTime> = HashMap::with_max_entries(16384, 0);

/// The daemon sizes it to the number of CPUs.
#[map]
pub static CPUS: Array<CpuLog> = Array::with_max_entries(1, 0);

/// When the daemon last read the ledger. It has accounted for all waits up to then.
#[map]
pub static CHECKPOINT: Array<u64> = Array::with_max_entries(1, 0);

#[map]
pub static CALLERS: HashMap<u32, Caller> = HashMap::with_max_entries(8192, 0);

#[map]
pub static HISTOGRAMS: HashMap<HistogramKey, Histogram> = HashMap::with_max_entries(16384, 0);

/// For functions whose probes have been detached: a call that began before this time has no end
/// that could be seen. It is `u64::MAX` while they are detached.
#[map]
pub static PROBED_SINCE: HashMap<HistogramKey, u64> = HashMap::with_max_entries(4096, 0);

#[map]
pub static COMMUNICATORS: HashMap<nccl::Key, nccl::Totals> = HashMap::with_max_entries(2048, 0);

#[map]
pub static CREATIONS: HashMap<u32, nccl::Creation> = HashMap::with_max_entries(512, 0);

#[map]
pub static NCCL_EVENTS: RingBuf = RingBuf::with_byte_size(256 << 10, 0);

/// Wakes the daemon. What is in it does not matter.
#[map]
pub static ALARMS: RingBuf = RingBuf::with_byte_size(64 << 10, 0);

#[map]
pub static SAMPLES: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

/// Threads whose stack the daemon wants from their next sample (1), or has been sent (0).
#[map]
pub static WANTED: HashMap<u32, u32> = HashMap::with_max_entries(256, 0);

/// The CPython in each process that has one.
#[map]
pub static PYTHONS: HashMap<u32, Interpreter> = HashMap::with_max_entries(8192, 0);

/// The keys of the code objects that the daemon has been sent.
#[map]
pub static KNOWN_CODE: LruHashMap<u64, u8> = LruHashMap::with_max_entries(16384, 0);

/// Holds `call_stack`. As part of `cuda_call`, older verifiers would check its loops once for each way there.
#[map]
pub static NEXT: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[map]
pub static STACKS: RingBuf = RingBuf::with_byte_size(STACKS_BYTES, 0);
pub const STACKS_BYTES: u32 = 8 << 20;

#[map]
pub static CALLS: RingBuf = RingBuf::with_byte_size(CALLS_BYTES, 0);
pub const CALLS_BYTES: u32 = 4 << 20;

/// A ring of its own, so that calls never crowd it out.
#[map]
pub static LIFECYCLE: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

#[map]
pub static LOSSES: Array<u64> = Array::with_max_entries(Loss::COUNT, 0);

/// How many entries the programs have made in each table, by the `Loss` that says that it is full.
#[map]
static BIRTHS: Array<u64> = Array::with_max_entries(Loss::COUNT, 0);

type Zeros = [u64; 128];

/// New entries are copied from here: some are too large for a program's stack.
#[map]
static ZEROS: Array<Zeros> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn zeros<V: Pod>() -> Option<&'static V> {
    const { assert!(size_of::<V>() <= size_of::<Zeros>()) };
    // SAFETY: `V` is plain data, and no larger or more strictly aligned than the zeros.
    Some(unsafe { &*ZEROS.get_ptr(0)?.cast::<V>() })
}

/// Adds to a counter that other CPUs may be adding to.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: the pointer comes from a reference, and the instruction touches nothing else.
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) amount) }
}

#[inline(always)]
pub fn lose(loss: Loss) {
    if let Some(counter) = slot(&LOSSES, loss as u32) {
        add(counter, 1);
    }
}

/// Call it after making an entry. The daemon does not search a table that has no new ones.
#[inline(always)]
pub fn announce(full: Loss) {
    if let Some(counter) = slot(&BIRTHS, full as u32) {
        add(counter, 1);
    }
}

#[inline(always)]
pub fn slot<T>(array: &'static Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps the value valid while the program runs.
    array.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn find<K, V>(map: &'static HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    // SAFETY: as in `slot`. Each value's fields have one writer, or are changed through `add`.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// Finds the entry, or makes one of zeros. Counts `full` if there is no room.
#[inline(always)]
pub fn find_or_make<K, V: Pod>(
    map: &'static HashMap<K, V>,
    key: &K,
    full: Loss,
) -> Option<&'static mut V> {
    if let Some(value) = find(map, key) {
        return Some(value);
    }
    // If another CPU made it first, the lookup finds that one.
    let _ = map.insert(key, zeros::<V>()?, BPF_NOEXIST.into());
    announce(full);
    let value = find(map, key);
    if value.is_none() {
        lose(full);
    }
    value
}

/// Wakes nobody: the daemon empties the rings at every tick, and a wakeup would cost the job.
#[inline(always)]
pub fn send<T>(ring: &RingBuf, event: &T, full: Loss) {
    if ring.output::<T>(event, BPF_RB_NO_WAKEUP.into()).is_err() {
        lose(full);
    }
}
