//! Hooks: `sched_process_fork`, `sched_process_exec`, `sched_process_exit`, `mark_victim`.
//! Writes: `WATCHED`, the first and last entry of each ledger, and the `LIFECYCLE` ring.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Zeroable;
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::ledger::{Mode, Thread};
use gpuwhy_ebpf::lifecycle::{Change, LifecycleEvent, Scope};

use crate::maps::{
    CALLERS, LIFECYCLE, SETTINGS, THREADS, UNWATCHED, UNWATCHED_SLOTS, WATCHED, announce, find,
    lose, send, slot, zeros,
};
use crate::scheduler::{ledger_of, now};
use crate::task::{Task, layout};

#[inline(always)]
fn report(task: Task, change: Change, detail: u32) {
    let event = LifecycleEvent {
        at: now(),
        start_ns: task.process_start_ns(),
        comm: task.process_comm(),
        pid: task.pid(),
        change,
        detail,
        _padding: 0,
    };
    send(&LIFECYCLE, &event, Loss::LifecycleRingFull);
}

#[inline(always)]
fn open_ledger(task: Task, mode: Mode) {
    if SETTINGS.load().keep_ledger == 0 {
        return;
    }
    let (tid, now) = (task.tid(), now());
    let is_made = zeros::<Thread>().is_some_and(|zeros| THREADS.insert(tid, zeros, 0).is_ok());
    match find(&THREADS, &tid).filter(|_| is_made) {
        Some(thread) => {
            (thread.born, thread.since, thread.mode) = (now, now, mode);
            (thread.comm, thread.pid) = (task.comm(), task.pid());
        }
        None => lose(Loss::ThreadTableFull),
    }
    announce(Loss::ThreadTableFull);
    if let Some(unwatched) = slot(&UNWATCHED, task.tid() % UNWATCHED_SLOTS) {
        *unwatched = 0;
    }
}

/// The daemon removes the entry, once it has read the last figures.
#[inline(always)]
fn retire_caller(tid: u32) {
    if let Some(caller) = find(&CALLERS, &tid) {
        caller.exited = 1;
    }
}

#[btf_tracepoint]
pub fn sched_process_fork(context: BtfTracePointContext) {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    let Some(&mut scope) = find(&WATCHED, &parent.pid()) else {
        return;
    };
    if child.pid() != parent.pid() {
        if scope != Scope::FAMILY {
            return;
        }
        if WATCHED.insert(child.pid(), Scope::FAMILY, 0).is_err() {
            return lose(Loss::ProcessTableFull);
        }
        report(child, Change::FORK, parent.pid());
    }
    open_ledger(child, Mode::RUNNABLE);
}

#[btf_tracepoint]
pub fn sched_process_exec(context: BtfTracePointContext) {
    let (task, old_tid) = (Task(context.arg(0)), context.arg::<u32>(1));
    if find(&WATCHED, &task.pid()).is_none() {
        return;
    }
    // A thread that is not the leader takes over the leader's tid.
    if old_tid != task.tid() {
        if let Some(old) = find(&THREADS, &old_tid) {
            old.enter(Mode::EXITED, now());
        }
        retire_caller(old_tid);
        open_ledger(task, Mode::ON_CPU);
    }
    report(task, Change::EXEC, old_tid);
}

#[btf_tracepoint]
pub fn sched_process_exit(context: BtfTracePointContext) {
    let task = Task(context.arg(0));
    if let Some(thread) = ledger_of(task) {
        (thread.minor_faults, thread.major_faults) = task.faults();
        thread.enter(Mode::EXITED, now());
    }
    retire_caller(task.tid());
    // Several last threads can see none left alive. The one that removes the entry reports.
    if find(&WATCHED, &task.pid()).is_some()
        && task.live_threads() == 0
        && WATCHED.remove(task.pid()).is_ok()
    {
        report(task, Change::EXIT, task.exit_code());
    }
}

#[btf_tracepoint]
pub fn mark_victim(context: BtfTracePointContext) {
    let tid = if layout!(victim_is_task) != 0 {
        Task(context.arg(0)).tid()
    } else {
        context.arg(0)
    };
    if let Some(thread) = find(&THREADS, &tid) {
        let event = LifecycleEvent {
            at: now(),
            pid: thread.pid,
            change: Change::OOM_KILL,
            ..Zeroable::zeroed()
        };
        send(&LIFECYCLE, &event, Loss::LifecycleRingFull);
    }
}
