//! The state machines that turn events into causal chains.
//!
//! A transform has no clock and does no I/O. So a capture replays to the same chains, and the logic
//! is tested without a kernel.

mod correlate;
mod filter;
mod frames;
mod memory;
mod notes;
mod straggler;
mod symbolize;

use std::sync::Arc;

use gpuwhy_config::TransformSettings;
use gpuwhy_model::{Event, Memo, Mono};

/// A job, with its new memo and whether that is of an open incident.
pub type MemoChange = (Arc<str>, Option<(Memo, bool)>);

/// Its output must depend on the events alone, not on when or how often `advance` is called.
pub trait Transform: Send {
    /// Which events it has a use for. Others stay out of its queue, and so cannot crowd these out.
    fn reads(&self) -> fn(&Event) -> bool {
        |_| true
    }

    /// Whether an event must wait until no input can still send an earlier one.
    fn needs_order(&self) -> bool {
        true
    }

    /// With `needs_order`, events come in order of time, unless a source was stuck.
    fn process(&mut self, event: &Arc<Event>, output: &mut Vec<Arc<Event>>);

    /// Every event up to `watermark` has been given.
    fn advance(&mut self, watermark: Mono, output: &mut Vec<Arc<Event>>);

    /// Takes other settings, and keeps all that it has learnt. Those of another type change nothing.
    fn reconfigure(&mut self, _settings: &TransformSettings) {}

    /// The jobs whose memo has changed since the last call.
    fn take_memos(&mut self) -> Vec<MemoChange> {
        Vec::new()
    }

    /// No more events will come.
    fn finish(&mut self, output: &mut Vec<Arc<Event>>);

    /// How many entries its tables have had no room for.
    fn evicted(&self) -> u64;
}

pub fn build(settings: &TransformSettings) -> Box<dyn Transform> {
    match settings {
        TransformSettings::Correlate(settings) => {
            Box::new(correlate::Correlate::new(settings.clone()))
        }
        TransformSettings::Filter(settings) => Box::new(filter::Filter((**settings).clone())),
        TransformSettings::Memory(settings) => Box::new(memory::Memory::new(settings.clone())),
        TransformSettings::Straggler(settings) => {
            Box::new(straggler::Straggler::new(settings.clone()))
        }
        TransformSettings::Symbolize(_) => Box::new(symbolize::Symbolize::default()),
    }
}
