//! The kernel programs. Each module's header lists its hooks and what it writes.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "this is the kernel boundary")]
#![expect(unreachable_pub, reason = "aya's macros make every program public")]

mod cuda;
mod event;
mod lifecycle;
mod maps;
mod memory;
mod nccl;
mod sampler;
mod scheduler;
mod stack;
mod task;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses an endless loop, so a program that could panic does not load.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
