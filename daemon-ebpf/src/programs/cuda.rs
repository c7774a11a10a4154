//! Hooks: the way in and the ways out of every probed CUDA function, told apart by the cookie.
//! Writes: `CALLERS`, `HISTOGRAMS`, the work in `THREADS`, and the `ALARMS` ring.
//!
//! A thread has one call in flight in the runtime and one in the driver. A call is counted when it
//! returns and frees its slot, so it counts once however many probes it passes on the way: through
//! a variant that jumps to another, an interposer, or a library attached twice.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::call::{
    Beat, Call, Caller, Cookie, Histogram, HistogramKey, Launch, Traits, is_error,
};
use gpuwhy_ebpf::ledger::{Thread, Work};
use gpuwhy_ebpf::sample::Sample;

use crate::event;
use crate::maps::{
    ALARMS, CALLERS, HISTOGRAMS, NEXT, PROBED_SINCE, SETTINGS, THREADS, add, find, find_or_make,
};
use crate::sampler::send_sample;
use crate::scheduler::{begin_work, now};
use crate::stack;
use crate::task::Task;

/// Probes that are detached stay so for longer than this, so a shorter call was seen whole.
const SURELY_WHOLE_NS: u64 = 10_000_000;

/// Queries that are this close together, with no sleep between, are a loop that waits for the device.
const QUERY_LOOP_NS: u64 = 1_000_000;
const BETWEEN_LOOP_STACKS_NS: u64 = 5_000_000_000;

/// One pass of a thread through a probe.
#[derive(Clone, Copy)]
pub struct Hit {
    pub now: u64,
    /// As it was at the function's first instruction.
    pub stack_pointer: u64,
    pub cookie: Cookie,
    pub pid: u32,
    pub tid: u32,
}

/// The stack pointer, and the register that holds a result.
#[inline(always)]
fn stack_and_result(registers: *const pt_regs) -> (u64, i32) {
    // SAFETY: a uprobe's context is its registers.
    let registers = unsafe { &*registers };
    #[cfg(bpf_target_arch = "x86_64")]
    return (registers.rsp, registers.rax as i32);
    #[cfg(bpf_target_arch = "aarch64")]
    return (registers.sp, registers.regs[0] as i32);
}

#[uprobe]
pub fn cuda_call(context: ProbeContext) {
    // SAFETY: the verifier checks that this is the program's context.
    let cookie: Cookie = bytemuck::cast(unsafe { bpf_get_attach_cookie(context.as_ptr()) });
    let (task, (stack_pointer, result)) = (Task::current(), stack_and_result(context.regs));
    let hit = Hit {
        now: now(),
        stack_pointer: stack_pointer.wrapping_add_signed(i64::from(cookie.depth) * 8),
        cookie,
        pid: task.pid(),
        tid: task.tid(),
    };
    if cookie.traits.has(Traits::NCCL) {
        return crate::nccl::on_hit(&hit, result, &context);
    }
    let Some(caller) = find_or_make(&CALLERS, &hit.tid, Loss::CallerTableFull) else {
        return;
    };
    caller.pid = hit.pid;
    if caller
        .cost
        .add(cookie.cost_ns(), hit.now, SETTINGS.load().alarm_ns)
    {
        // If the ring is full, the daemon has been woken already.
        let _ = ALARMS.output::<u32>(hit.pid, 0);
    }
    if cookie.traits.has(Traits::EXIT) {
        leave(caller, hit, task, result, &context);
    } else {
        enter(caller, hit, &context);
    }
}

#[inline(always)]
fn slot_for(caller: &mut Caller, cookie: Cookie) -> &mut Call {
    if cookie.traits.has(Traits::RUNTIME) {
        &mut caller.runtime
    } else {
        &mut caller.driver
    }
}

#[inline(always)]
fn key(pid: u32, cookie: Cookie) -> HistogramKey {
    HistogramKey {
        pid,
        function: cookie.function.into(),
    }
}

/// Whether the call is still in flight, as far as can be known. If its probes have been detached
/// since it began, it is forgotten.
#[inline(always)]
fn is_in_flight(call: &mut Call, pid: u32) -> bool {
    if call.started != 0
        && find(&PROBED_SINCE, &key(pid, call.cookie)).is_some_and(|since| call.started < *since)
    {
        call.started = 0;
    }
    call.started != 0
}

#[inline(always)]
pub fn is_detached(pid: u32, function: u32) -> bool {
    find(&PROBED_SINCE, &HistogramKey { pid, function }).is_some_and(|since| *since == u64::MAX)
}

/// The innermost of the calls that the thread is in.
#[inline(always)]
pub fn function_in_flight(tid: u32) -> Option<u32> {
    let caller = find(&CALLERS, &tid)?;
    let call = if caller.driver.started != 0 {
        &caller.driver
    } else {
        &caller.runtime
    };
    (call.started != 0).then_some(call.cookie.function.into())
}

/// Has the current thread count as in its own code again if it can no longer be seen to return from
/// the call that it was in, and says whether it did. Never call it in the middle of `cuda_call`.
#[inline(always)]
pub fn forget_unseen_calls(thread: &mut Thread, tid: u32, now: u64) -> bool {
    let is_unseen = thread.work.0 < Work::RECLAIM.0
        && find(&CALLERS, &tid).is_some_and(|caller| {
            !is_in_flight(&mut caller.runtime, thread.pid)
                && !is_in_flight(&mut caller.driver, thread.pid)
        });
    if is_unseen {
        begin_work(thread, Work::HOST, now);
    }
    is_unseen
}

#[inline(always)]
fn histogram(pid: u32, cookie: Cookie) -> Option<&'static mut Histogram> {
    let histogram = find_or_make(&HISTOGRAMS, &key(pid, cookie), Loss::HistogramTableFull)?;
    // A bit that another CPU overwrites is set again at the next call.
    if histogram.variants & cookie.variant_bit() == 0 {
        histogram.variants |= cookie.variant_bit();
    }
    Some(histogram)
}

#[inline(always)]
fn enter(caller: &mut Caller, hit: Hit, context: &ProbeContext) {
    let Hit { cookie, pid, .. } = hit;
    // A call whose frame is gone was left by an exception or a `longjmp`.
    if caller.runtime.stack_pointer < hit.stack_pointer {
        caller.runtime.started = 0;
    }
    let is_outermost =
        cookie.traits.has(Traits::RUNTIME) || !is_in_flight(&mut caller.runtime, pid);
    let call = slot_for(caller, cookie);
    let is_inner = hit.stack_pointer < call.stack_pointer && is_in_flight(call, pid);
    if is_inner || cookie.traits.has(Traits::UNTIMED) {
        let Some(histogram) = histogram(pid, cookie) else {
            return;
        };
        if is_inner {
            return add(&mut histogram.inner, 1);
        }
        add(&mut histogram.untimed, 1);
        // The driver calls of an untimed runtime call cannot be told to be part of it, and stand for it.
        if is_outermost && !cookie.traits.has(Traits::RUNTIME) {
            add_to_rhythm(caller, cookie, hit.now);
        }
        return;
    }
    let argument = |index| context.arg(index).unwrap_or(0);
    call.arguments = [
        argument(0),
        argument(1),
        argument(2),
        argument(3),
        argument(4),
        argument(5),
    ];
    call.stack_pointer = hit.stack_pointer;
    call.cookie = cookie;
    call.started = hit.now;
    if is_outermost && let Some(thread) = find(&THREADS, &hit.tid) {
        begin_work(thread, cookie.work(), hit.now);
    }
}

#[inline(always)]
fn leave(caller: &mut Caller, hit: Hit, task: Task, result: i32, context: &ProbeContext) {
    let Hit { now, pid, tid, .. } = hit;
    let slot = slot_for(caller, hit.cookie);
    if slot.started == 0 || hit.stack_pointer < slot.stack_pointer {
        return;
    }
    // From higher up the stack, this is the end of a call whose beginning was missed.
    let is_whole = hit.stack_pointer == slot.stack_pointer
        && (now - slot.started < SURELY_WHOLE_NS || is_in_flight(slot, pid));
    let (started, cookie) = (core::mem::take(&mut slot.started), slot.cookie);
    let nested = caller.runtime.started != 0;
    let mut is_in_loop = false;
    if !nested && let Some(thread) = find(&THREADS, &tid) {
        if thread.held_in_wait_ns != 0 {
            thread.settle_wait(now);
        }
        begin_work(thread, Work::HOST, now);
        if cookie.traits.has(Traits::POLL) && result != 0 {
            is_in_loop = now - thread.polled_at < QUERY_LOOP_NS;
            (thread.polled_at, thread.poll_function) = (now, cookie.function.into());
        } else {
            thread.polled_at = 0;
        }
        // The scheduler's hook never sees a thread that has a CPU to itself.
        (thread.minor_faults, thread.major_faults) = task.faults();
    }
    if !is_whole {
        return;
    }
    let ns = now - started;
    add_to_histogram(pid, cookie, ns, result);
    if cookie.traits.has(Traits::LAUNCH) && !cookie.traits.has(Traits::RUNTIME) && result == 0 {
        let arguments = [caller.driver.arguments[0], caller.driver.arguments[1]];
        caller.latest_launches[caller.driver_launches as usize % Caller::LAUNCHES] =
            Launch { cookie, arguments };
        caller.driver_launches += 1;
    }
    if !nested && result == 0 {
        add_to_rhythm(caller, cookie, now);
    }
    let wants_stack = if event::is_due(caller, cookie.traits, now, ns, result) {
        let call = Call {
            started,
            ..*slot_for(caller, cookie)
        };
        event::report(caller, &call, task, now, result, nested)
    } else if is_in_loop
        && now - caller.loop_seen_at >= BETWEEN_LOOP_STACKS_NS
        && stack::may_take(false)
    {
        caller.loop_seen_at = now;
        send_sample(task, now, Work::CUDA_WAIT, Sample::IN_QUERY_LOOP);
        true
    } else {
        false
    };
    if wants_stack {
        (caller.stack_of, caller.stack_at) = (cookie, now);
        // SAFETY: nothing here needs to run afterwards.
        unsafe { NEXT.tail_call(context, 0) };
    }
}

/// Takes the stack of the call that has just returned, and charges for that.
#[uprobe]
pub fn call_stack(_: ProbeContext) {
    let task = Task::current();
    let Some(caller) = find(&CALLERS, &task.tid()).filter(|_| stack::may_take(true)) else {
        return;
    };
    stack::take(caller.stack_at);
    let ns = now() - caller.stack_at;
    caller.cost.ns += ns;
    if let Some(histogram) = find(&HISTOGRAMS, &key(task.pid(), caller.stack_of)) {
        add(&mut histogram.stack_ns, ns);
    }
}

#[inline(always)]
fn add_to_histogram(pid: u32, cookie: Cookie, ns: u64, result: i32) {
    let Some(histogram) = histogram(pid, cookie) else {
        return;
    };
    add(&mut histogram.buckets[Histogram::bucket(ns)], 1);
    add(&mut histogram.sum_ns, ns);
    if is_error(cookie.traits, result) {
        add(&mut histogram.errors, 1);
    }
}

#[inline(always)]
fn end_idle_spell(caller: &mut Caller, launch: Cookie, at: u64) {
    let began = caller.waits.last;
    if began > caller.launches.last
        && find(&PROBED_SINCE, &key(caller.pid, launch)).is_none_or(|since| *since <= began)
    {
        caller.idle_ns += at.saturating_sub(began);
        caller.idle_spells += 1;
    }
}

#[inline(always)]
fn add_to_rhythm(caller: &mut Caller, cookie: Cookie, now: u64) {
    let traits = cookie.traits;
    if traits.has(Traits::LAUNCH) {
        end_idle_spell(caller, cookie, now);
        caller.launches.last = now;
        caller.launches.count += 1;
    } else if traits.has(Traits::WAIT) {
        // Another thread may have launched what this wait was for, so it adds no time.
        let latest = caller.driver_launches.wrapping_sub(1) as usize % Caller::LAUNCHES;
        end_idle_spell(caller, caller.latest_launches[latest].cookie, 0);
        caller.beats[caller.waits.count as usize % Caller::BEATS] = Beat {
            micros: ((now - caller.waits.last) / 1000).min(u32::MAX.into()) as u32,
            launches: (caller.launches.count - caller.launches_at_last_wait) as u32,
        };
        caller.launches_at_last_wait = caller.launches.count;
        caller.waits.last = now;
        caller.waits.count += 1;
    }
}
