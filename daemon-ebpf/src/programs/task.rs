//! Reading the kernel's own structs, at the offsets in `LAYOUT`.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_task_pt_regs};
use bytemuck::Pod;
use gpuwhy_ebpf::Comm;
use gpuwhy_ebpf::layout::Layout;
use gpuwhy_ebpf::ledger::Mode;
use gpuwhy_ebpf::python::Memory;
use gpuwhy_ebpf::sample::Registers;
use gpuwhy_ebpf::syscall;

use crate::stack::UserMemory;

/// One field of `LAYOUT`. The read is volatile, since the daemon patches it after compilation.
macro_rules! layout {
    ($field:ident) => {
        $crate::task::fresh(&$crate::maps::LAYOUT.$field)
    };
}
pub(crate) use layout;

/// Reads a value that may have changed behind the compiler's back.
#[inline(always)]
pub fn fresh<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

/// Reads kernel memory, or gives zeros if it cannot be read.
#[inline(always)]
fn read<T: Pod>(base: u64, offset: u32) -> T {
    let (mut value, address) = (MaybeUninit::<T>::uninit(), base + u64::from(offset));
    // SAFETY: the helper checks the address and always writes the whole value, and any bytes are a valid `T`.
    unsafe {
        bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as *const _,
        );
        value.assume_init()
    }
}

/// A `task_struct` that the verifier knows as one: a tracepoint's argument, or the current task.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }

    /// A plain load, for what every context switch on the host pays for.
    #[inline(always)]
    fn load<T: Pod>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the offset against the kernel's BTF.
        unsafe { core::ptr::read_volatile((self.0 + u64::from(offset)) as *const T) }
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.load(layout!(task_pid))
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.load(layout!(task_tgid))
    }

    #[inline(always)]
    pub fn comm(self) -> Comm {
        let offset = layout!(task_comm);
        bytemuck::cast([self.load::<u64>(offset), self.load(offset + 8)])
    }

    #[inline(always)]
    pub fn process_comm(self) -> Comm {
        read(read(self.0, layout!(task_leader)), layout!(task_comm))
    }

    #[inline(always)]
    pub fn process_start_ns(self) -> u64 {
        read(
            read(self.0, layout!(task_leader)),
            layout!(task_start_boottime),
        )
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        self.load(layout!(task_state))
    }

    /// Minor and major.
    #[inline(always)]
    pub fn faults(self) -> (u64, u64) {
        (
            self.load(layout!(task_min_flt)),
            self.load(layout!(task_maj_flt)),
        )
    }

    #[inline(always)]
    pub fn exit_code(self) -> u32 {
        self.load(layout!(task_exit_code))
    }

    #[inline(always)]
    pub fn live_threads(self) -> u32 {
        read(read(self.0, layout!(task_signal)), layout!(signal_live))
    }

    #[inline(always)]
    pub fn waits_for_disk(self) -> bool {
        u32::from(read::<u8>(self.0, layout!(task_iowait))) & layout!(task_iowait_mask) != 0
    }

    /// As when it swaps in, reads back what was just evicted, or is slowed by `memory.high`.
    #[inline(always)]
    pub fn waits_for_memory(self) -> bool {
        u32::from(read::<u8>(self.0, layout!(task_memstall))) & layout!(task_memstall_mask) != 0
    }

    #[inline(always)]
    pub fn cpus_allowed(self) -> u32 {
        self.load(layout!(task_cpus_allowed))
    }

    #[inline(always)]
    pub fn is_throttled(self) -> bool {
        if layout!(task_throttled) != Layout::ABSENT {
            read::<u8>(self.0, layout!(task_throttled)) != 0
        } else if layout!(task_cfs_rq) != Layout::ABSENT {
            read::<u32>(
                read(self.0, layout!(task_cfs_rq)),
                layout!(cfs_rq_throttle_count),
            ) != 0
        } else {
            false
        }
    }

    #[inline(always)]
    fn registers(self) -> u64 {
        // SAFETY: the verifier checks that this is a task.
        unsafe { bpf_task_pt_regs(self.0 as *mut _) as u64 }
    }

    /// Where its own code stands.
    #[inline(always)]
    pub fn user_registers(self) -> Registers {
        let registers = self.registers();
        Registers {
            instruction: read(registers, layout!(regs_instruction_pointer)),
            stack: read(registers, layout!(regs_stack_pointer)),
            frame: read(registers, layout!(regs_frame_pointer)),
            link: if layout!(regs_link) == Layout::ABSENT {
                0
            } else {
                read(registers, layout!(regs_link))
            },
            thread: read(self.0, layout!(task_thread_pointer)),
        }
    }

    /// Negative if it entered the kernel by an interrupt or a fault.
    #[inline(always)]
    fn system_call(self) -> i32 {
        read(self.registers(), layout!(regs_syscall))
    }

    #[inline(always)]
    pub fn stack_pointer(self) -> u64 {
        read(self.registers(), layout!(regs_stack_pointer))
    }

    #[inline(always)]
    fn first_argument(self) -> u64 {
        read(self.registers(), layout!(regs_first_argument))
    }

    #[inline(always)]
    fn file_mode(self, descriptor: u32) -> u32 {
        let table = read(read(self.0, layout!(task_files)), layout!(files_table));
        let file = read(
            read(table, layout!(table_files)),
            descriptor.wrapping_mul(8),
        );
        read::<u16>(read(file, layout!(file_inode)), layout!(inode_mode)).into()
    }

    /// What the current task waits for, going by the system call that it is in.
    #[inline(always)]
    pub fn waiting_in(self) -> Mode {
        let (number, argument) = (self.system_call(), self.first_argument());
        if syscall::may_poll_nothing(number) && argument == 0 {
            return Mode::SLEEP;
        }
        // This is how a read with a timeout waits.
        if syscall::polls_list(number)
            && read::<u32>(self.registers(), layout!(regs_second_argument)) == 1
            && self.file_mode(UserMemory.word(argument) as u32) & syscall::S_IFMT
                == syscall::S_IFSOCK
        {
            return Mode::SOCKET;
        }
        syscall::waiting_in(number, || self.file_mode(argument as u32))
    }

    /// Who has the futex that the current task waits on, if that looks like a contended mutex of glibc's.
    #[inline(always)]
    pub fn lock_owner(self) -> u32 {
        let mutex = self.first_argument();
        if UserMemory.word(mutex) as u32 != 2 {
            return 0;
        }
        let owner_and_users = UserMemory.word(mutex.wrapping_add(8));
        owner_and_users as u32 * u32::from((1..1 << 16).contains(&(owner_and_users >> 32)))
    }

    /// Whether the current task is itself running the hook whose arguments are at `context`,
    /// and is not merely the task that an interrupt happened to land on.
    #[inline(always)]
    pub fn is_acting(self, context: *const core::ffi::c_void) -> bool {
        const PF_KTHREAD: u32 = 0x0020_0000;
        // The verifier allows no sums on a pointer, but does on a copy that a helper made.
        let context: u64 = read(core::ptr::from_ref(&context) as u64, 0);
        let on_own_stack =
            context.wrapping_sub(read(self.0, layout!(task_stack))) < layout!(stack_size).into();
        // An interrupt of user code stays on the task's own stack on x86-64.
        let in_kernel =
            self.load::<u32>(layout!(task_flags)) & PF_KTHREAD != 0 || self.system_call() >= 0;
        self.tid() != 0 && on_own_stack && in_kernel
    }
}
