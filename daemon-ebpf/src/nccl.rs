//! NCCL's communicators, and the collectives on each.

use bytemuck::{Pod, Zeroable};

/// What a probed function does. It takes the place of a row in the cookie.
pub mod action {
    /// Those below this are collectives, in the daemon's order.
    pub const SEND: u8 = 8;
    pub const RECV: u8 = 9;
    pub const BROADCAST: u8 = 3;
    /// The old name of a broadcast in place, which may call the new one.
    pub const BCAST: u8 = 10;
    pub const DESTROY: u8 = 11;
    /// This and all above it make a communicator.
    pub const INIT_RANK: u8 = 12;
    pub const INIT_SCALABLE: u8 = 13;
    pub const INIT_ALL: u8 = 14;
    pub const SPLIT: u8 = 15;
    pub const SHRINK: u8 = 16;
    pub const GROW: u8 = 17;
}

/// The cookie's `variant` for a collective: the places of its count and its communicator. The type follows the count.
pub const fn places(count: u8, communicator: u8) -> u8 {
    count << 4 | communicator
}

/// The size of an `ncclDataType_t`. One that is not known counts as a byte.
#[inline(always)]
pub const fn type_bytes(datatype: u32) -> u64 {
    // Two bits of logarithm for each, from `ncclInt8` up.
    const SIZES: u32 = 0b01_11_10_01_11_11_10_10_00_00;
    if datatype < 16 {
        1 << (SIZES >> (2 * datatype) & 3)
    } else {
        1
    }
}

/// The key in `COMMUNICATORS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub pid: u64,
    pub handle: u64,
}

/// Running totals for one communicator. NCCL lets only one thread at a time use it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    /// When it was made, or zero if that was not seen.
    pub created: u64,
    pub sequence: u64,
    pub digest: u64,
    /// Collective number `n`, from zero, is at `n % LATEST`: its bytes, and its action in the lowest eight bits.
    pub latest: [u64; Totals::LATEST],
    pub calls: [u64; Totals::OPERATIONS],
    pub bytes: [u64; Totals::OPERATIONS],
    pub cost_ns: u64,
    /// The stack pointer of the last call, if that was a `BCAST`.
    pub bcast_at: u64,
}

impl Totals {
    pub const LATEST: usize = 16;
    pub const OPERATIONS: usize = action::RECV as usize + 1;

    #[inline(always)]
    pub fn add(&mut self, operation: u8, bytes: u64) {
        // So that the register whose bound is tested is the one that is used.
        let index = core::hint::black_box(usize::from(operation));
        if let Some((calls, sum)) = self.calls.get_mut(index).zip(self.bytes.get_mut(index)) {
            (*calls, *sum) = (*calls + 1, sum.wrapping_add(bytes));
        }
        if operation < action::SEND {
            let word = bytes << 8 | u64::from(operation);
            self.latest[self.sequence as usize % Self::LATEST] = word;
            self.digest = (self.digest.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            self.sequence += 1;
        }
    }
}

/// A call that makes a communicator: the value in `CREATIONS`, which is keyed by tid, while it is in flight.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Creation {
    /// Where it puts the handle.
    pub output: u64,
    pub parent: u64,
    /// The start of the `ncclUniqueId`.
    pub unique_id: [u64; 4],
    /// Below zero where the call has none.
    pub rank: i32,
    pub size: i32,
    pub color: i32,
    pub action: u32,
}

/// An entry of the `NCCL_EVENTS` ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Created {
    pub at: u64,
    /// Its handle is zero for a split that leaves this rank out.
    pub key: Key,
    pub call: Creation,
}

/// Another entry of that ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Destroyed {
    pub at: u64,
    pub key: Key,
    pub totals: Totals,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_have_the_sizes_of_nccls_header() {
        let sizes = core::array::from_fn(|it| type_bytes(it as u32));
        assert_eq!(sizes, [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1]);
    }

    #[test]
    fn the_digest_depends_on_the_order_of_collectives_and_not_on_sends() {
        let digest = |calls: &[(u8, u64)]| {
            let mut totals = Totals::zeroed();
            calls.iter().for_each(|it| totals.add(it.0, it.1));
            totals.digest >> 32
        };
        assert_ne!(digest(&[(0, 4), (0, 8)]), digest(&[(0, 8), (0, 4)]));
        assert_eq!(digest(&[(0, 4)]), digest(&[(action::SEND, 8), (0, 4)]));
    }
}
