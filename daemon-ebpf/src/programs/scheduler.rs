//! Hooks: `sched_switch`, `sched_waking`. Writes: the modes in `THREADS`, `PEERS`, `CPUS`.
//!
//! Both fire for every task on the host. An unwatched one costs a look at `UNWATCHED` and a line in `CPUS`.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::cpu_log::Turn;
use gpuwhy_ebpf::ledger::{Mode, PeerKey, PeerTime, Relation, Thread, WaitSite, Work};

use crate::cuda::{forget_unseen_calls, function_in_flight, is_detached};
use crate::maps::{
    CHECKPOINT, CPUS, EDITION, PEERS, SETTINGS, THREADS, UNWATCHED, UNWATCHED_SLOTS, find,
    find_or_make, slot,
};
use crate::task::{Task, fresh};

/// A shorter wait for a CPU is the cost of any wakeup, and nobody's fault.
const BLAMELESS_NS: u64 = 20_000;
/// A thread that goes to sleep within this time of a timeout, or of a query, is still in the same wait.
const GLANCE_NS: u64 = 200_000;

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
fn this_cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

/// The task's ledger, if it is watched and alive.
#[inline(always)]
pub fn ledger_of(task: Task) -> Option<&'static mut Thread> {
    let tid = task.tid();
    let unwatched = slot(&UNWATCHED, tid % UNWATCHED_SLOTS)?;
    // It is read before the table, so that a ledger that is opened in between voids the note.
    let note = u64::from(!fresh(EDITION.get(0)?)) << 32 | u64::from(tid);
    if *unwatched == note {
        return None;
    }
    let Some(thread) = find(&THREADS, &tid) else {
        *unwatched = note;
        return None;
    };
    Some(thread).filter(|thread| thread.pid == task.pid() && thread.mode != Mode::EXITED)
}

/// Has the current thread, whose ledger this is, go over to other work.
#[inline(always)]
pub fn begin_work(thread: &mut Thread, work: Work, now: u64) {
    // A switch between the reads changes both figures, and shows in `since`. Two in a row are too
    // rare to matter, and cost only accuracy.
    let read = || {
        (
            fresh(&thread.since),
            fresh(&thread.mode_ns[Mode::ON_CPU.0 as usize]),
        )
    };
    let (mut since, mut on_cpu) = read();
    if fresh(&thread.since) != since {
        (since, on_cpu) = read();
    }
    if thread.mode == Mode::ON_CPU {
        on_cpu += now.saturating_sub(since);
    }
    thread.begin(work, on_cpu);
}

#[inline(always)]
fn charge(
    waiter: u32,
    relation: Relation,
    peer: &Turn,
    cpu: u32,
    ns: u64,
) -> Option<&'static mut PeerTime> {
    let key = PeerKey {
        waiter,
        peer: peer.tid,
        relation,
    };
    let time = find_or_make(&PEERS, &key, Loss::PeerTableFull)?;
    time.ns += ns;
    time.comm = peer.comm;
    time.pid = peer.pid;
    time.cpu = cpu;
    Some(time)
}

#[inline(always)]
fn turn_of(task: Task, start: u64) -> Turn {
    Turn {
        start,
        comm: task.comm(),
        pid: task.pid(),
        tid: task.tid(),
    }
}

#[inline(always)]
fn ready(task: Task) -> Mode {
    if task.is_throttled() {
        Mode::THROTTLED
    } else {
        Mode::RUNNABLE
    }
}

#[inline(always)]
fn wait_site(thread: &mut Thread, stack_pointer: u64) -> &mut WaitSite {
    let hash = stack_pointer.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    &mut thread.wait_sites[hash as usize % Thread::WAIT_SITES]
}

/// Notes where the current thread sleeps inside a wait that is probed.
#[inline(always)]
fn note_wait_site(thread: &mut Thread, task: Task) {
    let stack_pointer = task.stack_pointer();
    let site = wait_site(thread, stack_pointer);
    if site.stack_pointer != stack_pointer
        && let Some(function) = function_in_flight(task.tid())
    {
        *site = WaitSite {
            stack_pointer,
            function: function.into(),
        };
    }
}

/// Whether a sleep outside any probed call is for the device all the same: between queries, or where the
/// thread has slept before in a function whose probes are now detached.
#[inline(always)]
fn awaits_device(thread: &mut Thread, task: Task, mode: Mode, now: u64) -> bool {
    let (pid, function, stack_pointer) = (thread.pid, thread.poll_function, task.stack_pointer());
    let has_polled = now.wrapping_sub(core::mem::take(&mut thread.polled_at)) < GLANCE_NS;
    let site = wait_site(thread, stack_pointer);
    if has_polled && mode == Mode::SLEEP {
        *site = WaitSite {
            stack_pointer,
            function: function.into(),
        };
        return true;
    }
    site.stack_pointer == stack_pointer && is_detached(pid, site.function as u32)
}

#[inline(always)]
fn leave_cpu(thread: &mut Thread, task: Task, preempted: bool, now: u64) {
    const TASK_STOPPED_OR_TRACED: u32 = 0x4 | 0x8;
    const TASK_WAKING: u32 = 0x200;
    let state = task.state();
    let mode = if preempted || state == 0 || state == TASK_WAKING {
        ready(task)
    } else if state & TASK_STOPPED_OR_TRACED != 0 {
        Mode::STOPPED
    } else if thread.work.0 < Work::RECLAIM.0 && task.waits_for_memory() {
        Mode::asleep_in(Work::RECLAIM)
    } else if thread.work.0 < Work::RECLAIM.0 && task.waits_for_disk() {
        Mode::DISK
    } else if thread.work != Work::HOST && !forget_unseen_calls(thread, task.tid(), now) {
        if thread.work == Work::CUDA_WAIT {
            note_wait_site(thread, task);
        }
        Mode::asleep_in(thread.work)
    } else {
        match Task::current().waiting_in() {
            mode if awaits_device(thread, task, mode, now) => Mode::asleep_in(Work::CUDA_WAIT),
            mode => mode,
        }
    };
    if mode.is_asleep() && SETTINGS.load().take_stacks != 0 {
        thread.registers = task.user_registers();
    }
    thread.settle_wait(now);
    thread.enter(mode, now);
    if mode.is_asleep() {
        let timed_out_at = core::mem::take(&mut thread.timed_out_at);
        let on_cpu_since = thread.mode_ns[Mode::ON_CPU.0 as usize] - timed_out_at;
        if mode != Mode::FUTEX || timed_out_at == 0 || on_cpu_since >= GLANCE_NS {
            thread.wait_began = now;
        }
        thread.lock_owner = if mode == Mode::FUTEX {
            task.lock_owner()
        } else {
            0
        };
    }
    thread.cpus_allowed = task.cpus_allowed().into();
    thread.preempted = 1;
    thread.cpu = this_cpu();
    thread.comm = task.comm();
    (thread.minor_faults, thread.major_faults) = task.faults();
}

#[inline(always)]
fn get_cpu(thread: &mut Thread, tid: u32, now: u64) {
    let from = thread
        .since
        .max(CHECKPOINT.get(0).copied().unwrap_or(0))
        .min(now);
    if thread.mode.is_asleep() {
        // Its wakeup came while it was still leaving the CPU, and so was not seen as one.
        thread.enter(Mode::RUNNABLE, from);
    }
    if thread.mode == Mode::RUNNABLE {
        // A launch at a full queue waits for the device too.
        if matches!(thread.work, Work::CUDA_WAIT | Work::CUDA_LAUNCH) && thread.preempted != 0 {
            thread.held_in_wait_ns = now.saturating_sub(thread.since);
        }
        // A preempted thread that is pulled to an idle CPU waited on the one that it came from.
        let cpu = if thread.preempted != 0 {
            thread.cpu
        } else {
            this_cpu()
        };
        if now - from >= BLAMELESS_NS
            && let Some(log) = slot(&CPUS, cpu)
        {
            log.holders(from, now, |turn, ns| {
                charge(tid, Relation::HELD_CPU, turn, cpu, ns);
            });
        }
    }
    thread.enter(Mode::ON_CPU, now);
}

#[btf_tracepoint]
pub fn sched_switch(context: BtfTracePointContext) {
    let (previous, next) = (Task(context.arg(1)), Task(context.arg(2)));
    let now = now();
    if let Some(thread) = ledger_of(previous) {
        leave_cpu(thread, previous, context.arg::<u64>(0) != 0, now);
    }
    if let Some(thread) = ledger_of(next) {
        get_cpu(thread, next.tid(), now);
    }
    if let Some(log) = slot(&CPUS, this_cpu()) {
        log.push(turn_of(next, now));
    }
}

/// Notes that a wait of this sort was for `peer`, and what that did meanwhile.
#[inline(always)]
fn credit(
    (task, thread): (Task, &Thread),
    sleep: Mode,
    (peer, ledger): (Task, Option<&Thread>),
    now: u64,
) {
    let began = thread.wait_began.max(thread.born);
    let (ns, relation) = (now.saturating_sub(began), Relation::woke_from(sleep));
    if let Some(time) = charge(task.tid(), relation, &turn_of(peer, now), this_cpu(), ns)
        && ns >= BLAMELESS_NS
        && let Some(ledger) = ledger
    {
        ledger.recall(began, now, &mut time.mode_ns);
    }
}

#[btf_tracepoint]
pub fn sched_waking(context: BtfTracePointContext) {
    let task = Task(context.arg(0));
    let Some(thread) = ledger_of(task).filter(|thread| thread.mode.is_asleep()) else {
        return;
    };
    let now = now();
    let waker = Task::current();
    if waker.is_acting(context.as_ptr()) {
        // A child wakes its parent after its ledger has ended.
        let mut ledger = find(&THREADS, &waker.tid());
        credit((task, thread), thread.mode, (waker, ledger.as_deref()), now);
        // A thread that has timed out on a lock can find it free, and then wakes whoever had it.
        if let Some(ledger) = &mut ledger
            && thread.mode == Mode::FUTEX
            && ledger.pid == thread.pid
            && ledger.timed_out_at != 0
            && now.saturating_sub(ledger.since) < GLANCE_NS
        {
            ledger.timed_out_at = 0;
            credit((waker, ledger), Mode::FUTEX, (task, Some(thread)), now);
        }
    } else if thread.mode == Mode::FUTEX {
        thread.timed_out_at = thread.mode_ns[Mode::ON_CPU.0 as usize];
    }
    thread.enter(ready(task), now);
    thread.preempted = 0;
}
