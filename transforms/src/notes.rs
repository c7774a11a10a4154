//! What each process has last said of itself, for the chains about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuwhy_model::{Annotations, Body, Event, Mono, ProcessKey};

pub(crate) struct Note {
    pub annotations: Annotations,
    /// When its step was finished, and when its phase began.
    pub step_at: Mono,
    pub phase_at: Mono,
    used: Mono,
}

#[derive(Default)]
pub(crate) struct Notes(BTreeMap<ProcessKey, Note>);

impl Notes {
    /// Any process can be annotated, and the end of most is never seen. So the least recently used go.
    const MOST: usize = 8192;

    /// Takes in an annotation. Any other event keeps its process's note from going.
    pub(crate) fn record(&mut self, event: &Event) {
        let Body::Annotation(new) = &event.body else {
            if let Some(note) = event.process().and_then(|it| self.0.get_mut(&it.key())) {
                note.used = event.at;
            }
            return;
        };
        if self.0.len() >= Self::MOST {
            let mut times = Vec::from_iter(self.0.values().map(|it| it.used));
            let oldest = *times.select_nth_unstable(Self::MOST / 4).1;
            self.0.retain(|_, it| it.used > oldest);
        }
        let at = new.received.unwrap_or(event.at).min(event.at);
        let note = self.0.entry(new.process.key()).or_insert(Note {
            annotations: Annotations::default(),
            step_at: at,
            phase_at: at,
            used: at,
        });
        let old = std::mem::replace(&mut note.annotations, new.annotations.clone());
        if old.step != new.annotations.step {
            note.step_at = at;
        }
        if old.phase != new.annotations.phase {
            note.phase_at = at;
        }
        note.used = event.at;
    }

    pub(crate) fn get(&self, key: ProcessKey) -> Option<&Note> {
        self.0.get(&key)
    }

    /// Gives the chains among these their processes' annotations.
    pub(crate) fn stamp(&self, events: &mut [Arc<Event>]) {
        for event in events {
            if let Body::Chain(chain) = &event.body
                && let Some(note) = self.get(chain.process.key())
                && let Body::Chain(chain) = &mut Arc::make_mut(event).body
            {
                chain.annotations = note.annotations.clone();
            }
        }
    }
}
