//! One line of the socket's protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuwhy_model::{Annotations, Pid};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// With its newline.
pub(crate) const LONGEST_LINE: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    /// Without it, the sender itself.
    pub pid: Option<Target>,
    pub step: Option<u64>,
    /// An empty one ends the phase.
    pub phase: Option<String>,
    /// A null takes a label away.
    pub labels: BTreeMap<String, Value>,
    /// Whether success is answered too.
    pub ack: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    /// The sender's, which it need not know the host's number of.
    Parent,
    #[serde(untagged)]
    Process(Pid),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    pub ok: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Request {
    pub(super) const MOST_LABELS: usize = 32;

    pub(super) fn parse(line: &[u8]) -> Result<Self, String> {
        // serde would also take a list for a struct.
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err("a line must be a JSON object".into());
        }
        let request: Self = serde_json::from_slice(line).map_err(|it| it.to_string())?;
        if request.step.is_none() && request.phase.is_none() && request.labels.is_empty() {
            return Err("it has none of `step`, `phase` and `labels`".into());
        }
        Ok(request)
    }

    /// Gives `known` with these changes, if all are within the limits.
    pub(crate) fn apply(&self, known: &Annotations) -> Result<Annotations, String> {
        let mut new = known.clone();
        new.step = self.step.or(known.step);
        match self.phase.as_deref() {
            Some("") => new.phase = None,
            Some(phase) if phase.len() > 32 => return Err("a phase has at most 32 bytes".into()),
            Some(phase) => new.phase = Some(phase.into()),
            None => {}
        }
        for (name, value) in &self.labels {
            let value = match value {
                Value::Null => None,
                Value::String(text) => Some(text.clone()),
                Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
                _ => return Err("a label's value is a string, a number, a boolean or null".into()),
            };
            if !(1..=64).contains(&name.len()) || value.as_ref().is_some_and(|it| it.len() > 256) {
                return Err("a label's name has 1 to 64 bytes, and its value at most 256".into());
            }
            let labels = Arc::make_mut(&mut new.labels);
            match value {
                Some(value) => labels.insert(name.clone(), value),
                None => labels.remove(name),
            };
        }
        if new.labels.len() > Self::MOST_LABELS {
            return Err(format!(
                "a process has at most {} labels",
                Self::MOST_LABELS
            ));
        }
        Ok(new)
    }
}
