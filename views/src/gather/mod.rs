//! Figures from a store, for more than one view.

mod calls;
mod stacks;
mod survey;

use std::sync::Arc;

use gpuwhy_model::{Process, ProcessKey};
use gpuwhy_store::Entry;

pub(crate) use self::calls::call_totals;
pub use self::stacks::{Profiles, Stacks};
pub use self::survey::Survey;
pub(crate) use self::survey::interruption;

/// Tells one process from every other, on any host.
pub(crate) type Key = (Arc<str>, ProcessKey);

/// The process that a record is about.
pub(crate) fn about<T>(entry: &Entry<T>) -> Option<(Key, &Process)> {
    let process = entry.subject.process.as_ref()?;
    Some(((entry.subject.host.clone(), process.key()), process))
}
