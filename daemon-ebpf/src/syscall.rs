//! What a thread that sleeps in a system call is waiting for.

use crate::ledger::Mode;

pub const S_IFMT: u32 = 0o170_000;
const S_IFIFO: u32 = 0o010_000;
pub const S_IFSOCK: u32 = 0o140_000;

#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
mod numbers {
    /// futex, futex_waitv, futex_wait
    pub(super) const FUTEX: [i32; 3] = [202, 449, 455];
    /// poll, select, epoll_wait, pselect6, ppoll, epoll_pwait, epoll_pwait2
    pub(super) const POLL: [i32; 7] = [7, 23, 232, 270, 271, 281, 441];
    /// connect, accept, sendto, recvfrom, sendmsg, recvmsg, accept4, recvmmsg, sendmmsg
    pub(super) const SOCKET: [i32; 9] = [42, 43, 44, 45, 46, 47, 288, 299, 307];
    /// poll, ppoll
    pub(super) const POLL_LIST: [i32; 2] = [7, 271];
    /// select, pselect6
    pub(super) const SELECT: [i32; 2] = [23, 270];
    /// nanosleep, clock_nanosleep
    pub(super) const SLEEP: [i32; 2] = [35, 230];
    /// wait4, waitid
    pub(super) const CHILD: [i32; 2] = [61, 247];
    /// read, write, readv, writev
    pub(super) const ON_FILE: [i32; 4] = [0, 1, 19, 20];
}

/// The same calls, less those that arm64 does not have.
#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
mod numbers {
    pub(super) const FUTEX: [i32; 3] = [98, 449, 455];
    pub(super) const POLL: [i32; 4] = [72, 73, 22, 441];
    pub(super) const SOCKET: [i32; 9] = [203, 202, 206, 207, 211, 212, 242, 243, 269];
    pub(super) const POLL_LIST: [i32; 1] = [73];
    pub(super) const SELECT: [i32; 1] = [72];
    pub(super) const SLEEP: [i32; 2] = [101, 115];
    pub(super) const CHILD: [i32; 2] = [260, 95];
    pub(super) const ON_FILE: [i32; 4] = [63, 64, 65, 66];
}

/// Whether its first argument points to a list of descriptors, and the second says how many.
#[inline(always)]
pub fn polls_list(number: i32) -> bool {
    numbers::POLL_LIST.contains(&number)
}

/// poll, select, pselect6 and ppoll: with a first argument of zero, they only sleep.
#[inline(always)]
pub fn may_poll_nothing(number: i32) -> bool {
    polls_list(number) || numbers::SELECT.contains(&number)
}

/// `file_mode` gives the `st_mode` of the descriptor in the call's first argument.
#[inline(always)]
pub fn waiting_in(number: i32, file_mode: impl FnOnce() -> u32) -> Mode {
    if numbers::FUTEX.contains(&number) {
        Mode::FUTEX
    } else if numbers::POLL.contains(&number) {
        Mode::POLL
    } else if numbers::SOCKET.contains(&number) {
        Mode::SOCKET
    } else if numbers::SLEEP.contains(&number) {
        Mode::SLEEP
    } else if numbers::CHILD.contains(&number) {
        Mode::CHILD
    } else if numbers::ON_FILE.contains(&number) {
        match file_mode() & S_IFMT {
            S_IFIFO => Mode::PIPE,
            S_IFSOCK => Mode::SOCKET,
            _ => Mode::OTHER,
        }
    } else {
        Mode::OTHER
    }
}
