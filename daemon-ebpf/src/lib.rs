//! The one definition of what the kernel programs and the daemon share.
//!
//! The programs themselves are in `programs/`. After any change under this crate, run `make ebpf`.

#![no_std]

pub mod call;
pub mod cpu_log;
pub mod layout;
pub mod ledger;
pub mod lifecycle;
pub mod nccl;
pub mod python;
pub mod sample;
pub mod stack;
pub mod syscall;

/// A task's name, padded with NULs.
pub type Comm = [u8; 16];

/// What the programs could not record. Indexes the `LOSSES` map.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Loss {
    CallRingFull,
    LifecycleRingFull,
    ProcessTableFull,
    ThreadTableFull,
    CallerTableFull,
    HistogramTableFull,
    PeerTableFull,
    SampleRingFull,
    StackRingFull,
    CommunicatorTableFull,
    CommunicatorRingFull,
}

impl Loss {
    pub const COUNT: u32 = Self::CommunicatorRingFull as u32 + 1;
}
