//! Where in a function its probes go.
//!
//! The kernel emulates a few instructions and single-steps the rest, at several times the cost. And a
//! probe on each way out of a function, unlike a uretprobe, leaves the return address alone.

#[cfg(any(test, target_arch = "x86_64"))]
mod x86;

/// How the kernel gets past a probe, which decides what it costs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    not(any(test, target_arch = "x86_64")),
    expect(dead_code, reason = "only x86-64 is decoded")
)]
pub(crate) enum Passage {
    Emulated,
    Stepped,
}

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spot {
    /// From the start of the function.
    pub offset: u64,
    /// How many words the stack pointer is below where the function found it.
    pub depth: i8,
    pub passage: Passage,
}

impl Spot {
    pub(crate) const SYMBOL: Self = Self {
        offset: 0,
        depth: 0,
        passage: Passage::Stepped,
    };
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(
    not(any(test, target_arch = "x86_64")),
    expect(dead_code, reason = "only x86-64 is decoded")
)]
pub(crate) enum Placement {
    /// Each call passes one of the entries with its arguments intact, and if it returns, one of the
    /// exits with its result in place.
    Proven {
        entries: Vec<Spot>,
        exits: Vec<Spot>,
    },
    /// The ways out are not all known. The stack is untouched at the entries, as a uretprobe needs.
    Open { entries: Vec<Spot> },
    /// It does nothing but jump this far from its start.
    Forwards(i64),
}

impl Placement {
    /// For code of which nothing is known.
    fn at_symbol() -> Self {
        Self::Open {
            entries: vec![Spot::SYMBOL],
        }
    }
}

/// What the probes need of a function.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(any(test, target_arch = "x86_64")),
    expect(dead_code, reason = "only x86-64 is decoded")
)]
pub(crate) struct Needs {
    /// How many leading arguments they read.
    pub arguments: usize,
    /// How many leading bytes another library may overwrite.
    pub keep_clear: u64,
}

#[cfg(target_arch = "x86_64")]
pub(crate) use self::x86::place;

/// The arm64 kernel emulates no part of a usual prologue, so there is no better place than the symbol.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn place(_: &[u8], _: Needs) -> Placement {
    Placement::at_symbol()
}
