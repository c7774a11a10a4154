//! `input_starvation`: another process was busy producing what the job waited for.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule, and_others, is_in_job, whole};
use crate::correlate::evidence::Evidence;

pub(super) const RULE: Rule = Rule {
    cause: Cause::InputStarvation,
    claims: |evidence, end, _| whole(end.state == State::Running && !is_in_job(evidence, end)),
    describe,
};

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let notable = claim
        .ends
        .iter()
        .filter(|it| it.seconds >= claim.main().seconds / 4.0);
    let producers: std::collections::BTreeSet<_> = notable
        .filter_map(|it| Some(evidence.thread(it.tid)?.pid))
        .collect();
    let waiter = finding
        .links
        .first()
        .map_or("the job".to_owned(), |it| it.comm.to_string());
    let producer = finding.culprit.as_ref().map_or(finding.who(), super::named);
    finding.account = format!(
        "{waiter} waited {} for {producer}{}, busy{}",
        super::show(claim.seconds),
        and_others(producers.len().saturating_sub(1)),
        finding.place()
    );
    let idle = evidence
        .scene
        .stage
        .surroundings
        .host()
        .and_then(|it| it.cpu)
        .map(|it| it.idle * f64::from(it.count));
    finding.advice = match idle {
        Some(idle) if idle < 1.0 => format!(
            "Make its work{} cheaper, or do it ahead of time. The host has no idle CPU for more workers.",
            finding.place()
        ),
        _ => format!(
            "Add workers (`num_workers` in PyTorch), or make its work{} cheaper.",
            finding.place()
        ),
    };
}
