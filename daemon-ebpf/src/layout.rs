//! The constants that the daemon patches into the programs before it loads them.

use bytemuck::{Pod, Zeroable};

/// Byte offsets in the running kernel's structs, from its BTF. Rust has no CO-RE.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_comm: u32,
    pub task_state: u32,
    pub task_flags: u32,
    pub task_stack: u32,
    pub task_leader: u32,
    pub task_signal: u32,
    pub task_files: u32,
    pub task_exit_code: u32,
    pub task_start_boottime: u32,
    pub task_thread_pointer: u32,
    pub task_min_flt: u32,
    pub task_maj_flt: u32,
    /// The byte that holds the bit `in_iowait`, and that bit's mask.
    pub task_iowait: u32,
    pub task_iowait_mask: u32,
    /// The same for `in_memstall`. The mask is zero in a kernel without pressure stall information.
    pub task_memstall: u32,
    pub task_memstall_mask: u32,
    pub task_cpus_allowed: u32,
    /// Absent before Linux 6.18, where a quota stops the whole run queue instead of each task.
    pub task_throttled: u32,
    /// Absent without CPU quotas in the kernel, like `cfs_rq_throttle_count`.
    pub task_cfs_rq: u32,
    pub cfs_rq_throttle_count: u32,
    pub signal_live: u32,
    pub files_table: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub inode_mode: u32,
    pub regs_syscall: u32,
    pub regs_first_argument: u32,
    pub regs_second_argument: u32,
    pub regs_instruction_pointer: u32,
    pub regs_stack_pointer: u32,
    pub regs_frame_pointer: u32,
    /// Absent on x86-64.
    pub regs_link: u32,
    /// No kernel stack is larger than this.
    pub stack_size: u32,
    /// Whether the tracepoint `mark_victim` passes a task (1) or its id (0).
    pub victim_is_task: u32,
}

impl Layout {
    /// The offset of a field that this kernel does not have.
    pub const ABSENT: u32 = u32::MAX;
}

/// What the config asks of the programs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// A call this long gets an event.
    pub slow_call_ns: u64,
    /// The daemon is woken when the probes cost a thread this much in a short time.
    pub alarm_ns: u64,
    /// Whether new threads get a ledger (1) or not (0).
    pub keep_ledger: u64,
    /// Whether stacks are taken (1) or not (0).
    pub take_stacks: u64,
}
