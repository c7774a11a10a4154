//! Hook: a timer on each CPU. Writes: the `SAMPLES` ring, and the work in `THREADS`.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_RB_NO_WAKEUP, pt_regs};
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use gpuwhy_ebpf::Loss;
use gpuwhy_ebpf::ledger::Work;
use gpuwhy_ebpf::sample::Sample;

use crate::cuda::forget_unseen_calls;
use crate::maps::{CALLERS, SAMPLES, WANTED, find, lose};
use crate::scheduler::{ledger_of, now};
use crate::stack;
use crate::task::Task;

/// A whole stack costs a hundred times what a sample does.
const BETWEEN_STACKS_NS: u64 = 480_000_000;

/// Kernel addresses have the top bit set.
#[inline(always)]
fn interrupted_user_code(context: &PerfEventContext) -> bool {
    // SAFETY: the context begins with the interrupted registers.
    let registers = unsafe { &*context.as_ptr().cast::<pt_regs>() };
    #[cfg(bpf_target_arch = "x86_64")]
    return registers.rip.cast_signed() > 0;
    #[cfg(bpf_target_arch = "aarch64")]
    return registers.pc.cast_signed() > 0;
}

#[perf_event]
pub fn cpu_sample(context: PerfEventContext) -> u32 {
    let task = Task::current();
    let Some(thread) = ledger_of(task) else {
        return 0;
    };
    let now = now();
    if thread.work != Work::HOST && interrupted_user_code(&context) {
        forget_unseen_calls(thread, task.tid(), now);
    }
    let mut is_due = find(&WANTED, &task.tid()).is_some_and(|it| core::mem::take(it) != 0);
    let mut is_caller = false;
    if let Some(caller) = find(&CALLERS, &task.tid()) {
        is_caller = true;
        is_due |= now - caller.sampled_at >= BETWEEN_STACKS_NS;
        if is_due {
            caller.sampled_at = now;
        }
    }
    let has_stack = is_due && stack::may_take(false);
    if has_stack || is_caller && thread.work == Work::HOST {
        let sort = if has_stack {
            Sample::WITH_STACK
        } else {
            Sample::PLAIN
        };
        send_sample(task, now, thread.work, sort);
    }
    if has_stack {
        stack::take(now);
    }
    0
}

#[inline(always)]
pub fn send_sample(task: Task, now: u64, work: Work, sort: u32) {
    let Some(mut entry) = SAMPLES.reserve::<Sample>(0) else {
        return lose(Loss::SampleRingFull);
    };
    let (sample, registers) = (entry.as_mut_ptr(), task.user_registers());
    // SAFETY: the ring gave room for a whole sample. The helper checks the address, and writes zeros
    // if it cannot read there.
    unsafe {
        (*sample).pid = task.pid();
        (*sample).tid = task.tid();
        (*sample).at = now;
        (*sample).work = work;
        (*sample).sort = sort;
        (*sample).registers = registers;
        let stack = &raw mut (*sample).stack;
        bpf_probe_read_user(
            stack.cast(),
            size_of_val(&*stack) as u32,
            registers.stack as *const _,
        );
    }
    entry.submit(BPF_RB_NO_WAKEUP.into());
}
