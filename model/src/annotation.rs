//! What a job says about itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Mono, Process};

/// The `annotation` record: all that holds for a process from the record's time on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Annotation {
    pub process: Process,
    /// When it came, on the host's monotonic clock.
    #[serde(default, rename = "mono_ns", skip_serializing_if = "Option::is_none")]
    pub received: Option<Mono>,
    pub annotations: Annotations,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Annotations {
    /// The latest that it has finished.
    pub step: Option<u64>,
    pub phase: Option<Arc<str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Arc<BTreeMap<String, String>>,
}

impl Annotations {
    /// The phase in which a job does its usual work, as it does in none.
    pub const USUAL_PHASE: &str = "train";

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The phase, if it is one in which the job's pace says nothing.
    pub fn excuse(&self) -> Option<&Arc<str>> {
        self.phase.as_ref().filter(|it| ***it != *Self::USUAL_PHASE)
    }
}
