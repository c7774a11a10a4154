//! Where a thread was when the sampling timer fired.

use bytemuck::{Pod, Zeroable};

use crate::ledger::Work;

/// The user registers that unwinding needs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    pub frame: u64,
    /// Zero on x86-64.
    pub link: u64,
    /// It points at or just past the C library's record of the thread.
    pub thread: u64,
}

/// An entry of the `SAMPLES` ring: a thread that has called CUDA, or whose stack is wanted.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub pid: u32,
    pub tid: u32,
    pub at: u64,
    pub work: Work,
    /// Unless it is [`Sample::PLAIN`], the `STACKS` ring has its whole stack.
    pub sort: u32,
    pub registers: Registers,
    /// From the stack pointer up, and enough to get out of libc. Zeros if it could not be read.
    pub stack: [u64; 64],
}

impl Sample {
    pub const PLAIN: u32 = 0;
    pub const WITH_STACK: u32 = 1;
    /// Not from the timer: it has just been told again that the device is busy.
    pub const IN_QUERY_LOOP: u32 = 2;
}
