//! Call stacks.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::nanos;
use crate::{Process, State, Tid};

/// One frame of a stack. A Python frame has a `file` and no `module`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Where no symbol covers it, this is its address in the module, as `0x1a2b`.
    pub function: Arc<str>,
    /// The name of the library's or program's file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

impl Frame {
    /// Ends a stack that does not reach its thread's entry.
    pub const TRUNCATED: &str = "[truncated]";
    /// In a profile, the whole stack of what has none.
    pub const NOT_SAMPLED: &str = "[not sampled]";

    pub fn named(function: &str) -> Self {
        Self {
            function: function.into(),
            module: None,
            file: None,
            line: None,
        }
    }

    pub fn is_python(&self) -> bool {
        self.module.is_none() && self.file.is_some()
    }
}

/// As in `main (train.py:88)`, and safe for a terminal.
impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = &self.function;
        let text = match (&self.file, self.line, &self.module) {
            (Some(file), Some(line), _) => format!("{function} ({file}:{line})"),
            (Some(place), None, _) | (None, _, Some(place)) => format!("{function} ({place})"),
            (None, _, None) => function.to_string(),
        };
        out.pad(&crate::text::printable(&text))
    }
}

/// What a stack that has been taken turns out to be.
#[derive(Debug, Default)]
pub struct Names {
    pub stack: Stack,
    pub kernel: Option<Arc<str>>,
}

/// Kept once, by the thread that names stacks.
pub type Promise = Arc<OnceLock<Names>>;

/// Frames, innermost first. Cheap to clone.
///
/// From a source it is empty and holds a promise, until the `symbolize` transform has redeemed that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Stack {
    frames: Arc<[Frame]>,
    #[serde(skip)]
    promise: Option<Promise>,
}

impl Stack {
    pub fn promised(promise: Promise) -> Self {
        Self {
            promise: Some(promise),
            ..Self::default()
        }
    }

    pub fn promise(&self) -> Option<&Promise> {
        self.promise.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }
}

impl Deref for Stack {
    type Target = [Frame];

    fn deref(&self) -> &[Frame] {
        &self.frames
    }
}

impl FromIterator<Frame> for Stack {
    fn from_iter<T: IntoIterator<Item = Frame>>(frames: T) -> Self {
        Self {
            frames: frames.into_iter().collect(),
            promise: None,
        }
    }
}

impl From<Vec<Frame>> for Stack {
    fn from(frames: Vec<Frame>) -> Self {
        frames.into_iter().collect()
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.frames, &other.frames) || self.frames == other.frames
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.frames.hash(state);
    }
}

/// Where a thread was, in a long wait or when it was sampled on a CPU. For transforms; never a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadStack {
    pub process: Process,
    pub tid: Tid,
    pub state: State,
    /// How long it had been waiting. Zero for a sample.
    #[serde(rename = "waited_ns", with = "nanos")]
    pub waited: Duration,
    /// It was in one of a loop of queries that wait for the device.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_query_loop: bool,
    #[serde(default, skip_serializing_if = "Stack::is_empty")]
    pub stack: Stack,
}
