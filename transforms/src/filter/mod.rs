//! Transform `filter`: passes events on, or does not.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use gpuwhy_config::{AnyOf, Conditions, Filter as Settings, Glob, TransformSettings};
use gpuwhy_model::{Body, Event, Mono};

use crate::{Transform, correlate};

pub(crate) struct Filter(pub(crate) Settings);

impl Filter {
    /// A condition that says nothing about an event never drops it.
    fn passes(&self, event: &Event) -> bool {
        let Settings { include, exclude } = &self.0;
        let is_left_out = |it| verdicts(it, event).any(|met| met == Some(false));
        let is_excluded = |it| verdicts(it, event).all(|met| met == Some(true));
        !include.as_ref().is_some_and(is_left_out) && !exclude.as_ref().is_some_and(is_excluded)
    }
}

/// For each condition that is set: whether `event` meets it, or `None` if its kind has no such field.
fn verdicts(conditions: &Conditions, event: &Event) -> impl Iterator<Item = Option<bool>> {
    let Conditions {
        kinds,
        comm,
        pid,
        job,
        api,
        function,
        symptom,
        cause,
        min_severity,
    } = conditions;
    let process = event.process();
    let call = match &event.body {
        Body::CudaCalls(calls) => Some((calls.api, &*calls.function)),
        Body::CudaCall(call) => Some((call.api, &*call.function)),
        _ => None,
    };
    let layer = match &event.body {
        Body::GpuMemory(totals) => Some(totals.api),
        Body::Profile(profile) => Some(profile.api),
        _ => call.map(|(api, _)| api),
    };
    let chain = match &event.body {
        Body::Chain(chain) => Some(chain),
        _ => None,
    };
    [
        listed(kinds, event.kind()),
        named(comm, process.map(|it| Some(it.comm.as_str()))),
        listed(pid, process.map(|it| it.pid)),
        named(job, process.map(|it| it.identity.job.as_deref())),
        listed(api, layer),
        named(function, call.map(|(_, function)| Some(function))),
        listed(symptom, chain.map(|it| it.symptom)),
        listed(cause, chain.map(|it| it.cause)),
        min_severity.map(|least| chain.map(|it| it.severity >= least)),
    ]
    .into_iter()
    .flatten()
}

fn listed<T: PartialEq>(condition: &Option<AnyOf<T>>, field: Option<T>) -> Option<Option<bool>> {
    let values = condition.as_ref()?;
    Some(field.map(|value| values.contains(&value)))
}

/// A field that is there but has no value matches no pattern.
fn named(condition: &Option<AnyOf<Glob>>, field: Option<Option<&str>>) -> Option<Option<bool>> {
    let patterns = condition.as_ref()?;
    let matches = |name| patterns.iter().any(|pattern| pattern.matches(name));
    Some(field.map(|name| name.is_some_and(matches)))
}

impl Transform for Filter {
    fn needs_order(&self) -> bool {
        false
    }

    fn process(&mut self, event: &Arc<Event>, output: &mut Vec<Arc<Event>>) {
        if self.passes(event) {
            output.push(event.clone());
        } else {
            // Without it, `correlate` would take the silence after an exec or a teardown for a stall.
            let notice = correlate::end_notice(event).filter(|notice| self.passes(notice));
            output.extend(notice.map(Arc::new));
        }
    }

    fn advance(&mut self, _watermark: Mono, _output: &mut Vec<Arc<Event>>) {}

    fn reconfigure(&mut self, settings: &TransformSettings) {
        if let TransformSettings::Filter(settings) = settings {
            self.0 = (**settings).clone();
        }
    }

    fn finish(&mut self, _output: &mut Vec<Arc<Event>>) {}

    fn evicted(&self) -> u64 {
        0
    }
}
