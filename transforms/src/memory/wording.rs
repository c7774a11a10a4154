//! How chains name pools and stacks.

use gpuwhy_model::{MemoryKind, Stack};

use super::ledger::Pool;
use super::sites::is_placeholder;

pub(super) fn pool(pool: &Pool) -> String {
    match (pool.memory, pool.device) {
        (MemoryKind::Host, _) => "pinned host memory".to_owned(),
        (MemoryKind::Device, Some(device)) => format!("GPU {device}"),
        (MemoryKind::Device, None) => "the GPU".to_owned(),
    }
}

/// As in ` from forward (model.py:12)`. Empty if there is no stack.
pub(super) fn from(stack: &Stack) -> String {
    let place = crate::frames::place(stack).filter(|_| !is_placeholder(stack));
    place.map_or(String::new(), |place| format!(" from {place}"))
}
