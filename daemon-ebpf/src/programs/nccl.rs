//! Hooks: the way into NCCL's collectives, and the ways in and out of what makes a communicator.
//! Writes: `COMMUNICATORS`, `CREATIONS`, and the `NCCL_EVENTS` ring.
//!
//! A collective returns once it is queued, so its way out says nothing and has no probe.

use core::hint::black_box;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::programs::ProbeContext;
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::call::Traits;
use gpuwhy_ebpf::nccl::{Created, Creation, Destroyed, Key, action, type_bytes};
use gpuwhy_ebpf::python::Memory;

use crate::cuda::Hit;
use crate::maps::{CALLERS, COMMUNICATORS, CREATIONS, NCCL_EVENTS, find, find_or_make, lose, send};
use crate::stack::UserMemory;

const IN_PROGRESS: i32 = 7;
/// For `ncclCommInitAll`.
const MOST_DEVICES: i32 = 16;
/// The most stack that `ncclBcast` takes to pass its call on.
const BCAST_FRAME: u64 = 64;

/// The first seven. All are read before one is chosen, since the verifier takes no computed offset into a context.
#[inline(always)]
fn arguments(context: &ProbeContext, hit: &Hit) -> [u64; 8] {
    let register = |index| context.arg::<u64>(index).unwrap_or(0);
    let seventh = if cfg!(bpf_target_arch = "x86_64") {
        UserMemory.word(hit.stack_pointer + 8)
    } else {
        register(6)
    };
    black_box([
        register(0),
        register(1),
        register(2),
        register(3),
        register(4),
        register(5),
        seventh,
        0,
    ])
}

/// By masks, since older verifiers lose track of the bounds of an index.
#[inline(always)]
fn pick(arguments: &[u64; 8], index: u8) -> u64 {
    let chosen = black_box(1_u64 << (index & 7));
    let masked = |place: usize| arguments[place] & (chosen >> place & 1).wrapping_neg();
    masked(1) | masked(2) | masked(3) | masked(4) | masked(5) | masked(6)
}

#[inline(always)]
pub fn on_hit(hit: &Hit, result: i32, context: &ProbeContext) {
    // The `cuda` source's budget makes room for these probes.
    if let Some(caller) = find(&CALLERS, &hit.tid) {
        caller.cost.ns += hit.cookie.cost_ns();
    }
    match hit.cookie.function {
        _ if hit.cookie.traits.has(Traits::EXIT) => created(hit, result),
        action::DESTROY => destroy(hit, context.arg(0).unwrap_or(0)),
        action::INIT_RANK.. => create(hit, context),
        _ => collective(hit, context),
    }
}

#[inline(always)]
fn key(hit: &Hit, handle: u64) -> Key {
    Key {
        pid: hit.pid.into(),
        handle,
    }
}

#[inline(always)]
fn collective(hit: &Hit, context: &ProbeContext) {
    let (mut operation, count_at) = (hit.cookie.function, hit.cookie.variant >> 4);
    let arguments = arguments(context, hit);
    let handle = pick(&arguments, hit.cookie.variant & 15);
    let Some(totals) = find_or_make(
        &COMMUNICATORS,
        &key(hit, handle),
        Loss::CommunicatorTableFull,
    ) else {
        return;
    };
    totals.cost_ns += hit.cookie.cost_ns();
    let bcast_at = core::mem::take(&mut totals.bcast_at);
    if operation == action::BCAST {
        (operation, totals.bcast_at) = (action::BROADCAST, hit.stack_pointer);
    } else if operation == action::BROADCAST
        && bcast_at.wrapping_sub(hit.stack_pointer) <= BCAST_FRAME
        && arguments[0] == arguments[1]
    {
        return;
    }
    let size = type_bytes(pick(&arguments, count_at + 1) as u32);
    totals.add(operation, pick(&arguments, count_at).wrapping_mul(size));
}

#[inline(always)]
fn create(hit: &Hit, context: &ProbeContext) {
    let Some(call) = find_or_make(&CREATIONS, &hit.tid, Loss::CommunicatorTableFull) else {
        return;
    };
    let [first, second, third, fourth, fifth, ..] = arguments(context, hit);
    let none = u64::MAX;
    let (output, parent, id_at, rank, size) = match hit.cookie.function {
        // The id is passed by value: on x86-64 on the stack, and on arm64 through a pointer to a copy.
        action::INIT_RANK if cfg!(bpf_target_arch = "x86_64") => {
            (first, 0, hit.stack_pointer + 8, third, second)
        }
        action::INIT_RANK => (first, 0, third, fourth, second),
        action::INIT_SCALABLE => (first, 0, fifth, third, second),
        action::INIT_ALL => (first, 0, 0, 0, second),
        action::GROW => (fifth, first, 0, fourth, second),
        _ => (fourth, first, 0, none, none),
    };
    *call = Creation {
        output,
        parent,
        unique_id: [0, 8, 16, 24].map(|at| UserMemory.word(id_at + at)),
        rank: rank as i32,
        size: size as i32,
        color: second as i32,
        action: hit.cookie.function.into(),
    };
}

#[inline(always)]
fn created(hit: &Hit, result: i32) {
    let Some(call) = find(&CREATIONS, &hit.tid) else {
        return;
    };
    let count = match call.action as u8 {
        _ if result != 0 && result != IN_PROGRESS => 0,
        action::INIT_ALL => call.size,
        _ => 1,
    };
    for index in 0..MOST_DEVICES {
        // The verifier must see the constant as the bound.
        if index >= black_box(count) {
            break;
        }
        let event = Created {
            at: hit.now,
            key: key(hit, UserMemory.word(call.output)),
            call: *call,
        };
        // The handle may be that of an earlier one, whose end was not seen.
        let _ = COMMUNICATORS.remove(event.key);
        if event.key.handle != 0
            && let Some(totals) =
                find_or_make(&COMMUNICATORS, &event.key, Loss::CommunicatorTableFull)
        {
            totals.created = hit.now;
        }
        send(&NCCL_EVENTS, &event, Loss::CommunicatorRingFull);
        (call.output, call.rank) = (call.output + 8, call.rank + 1);
    }
    let _ = CREATIONS.remove(hit.tid);
}

#[inline(always)]
fn destroy(hit: &Hit, handle: u64) {
    let key = key(hit, handle);
    let Some(totals) = find(&COMMUNICATORS, &key) else {
        return;
    };
    match NCCL_EVENTS.reserve::<Destroyed>(0) {
        Some(mut entry) => {
            // SAFETY: the ring gave room for a whole entry, and any bytes are a valid one.
            let event = unsafe { entry.assume_init_mut() };
            (event.at, event.key) = (hit.now, key);
            event.totals = *totals;
            entry.submit(BPF_RB_NO_WAKEUP.into());
        }
        None => lose(Loss::CommunicatorRingFull),
    }
    let _ = COMMUNICATORS.remove(key);
}
