//! `host_code`: a thread that feeds the GPU ran outside CUDA.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule, device, whole};
use crate::correlate::evidence::Evidence;
use crate::correlate::walk::End;

pub(super) const RULE: Rule = Rule {
    cause: Cause::HostCode,
    claims,
    describe,
};

fn claims(evidence: &Evidence<'_>, end: &End, _: &[End]) -> f64 {
    whole(
        end.state == State::Running
            && evidence.feeders.contains(&end.tid)
            && device::polls(evidence, end).is_some(),
    )
}

fn describe(evidence: &Evidence<'_>, _: &Claim, finding: &mut Finding) {
    /// Launches this close together are eager mode's own cost.
    const DENSE: f64 = 5000.0;
    let launch_rate = evidence.scene.rhythm.rates(&evidence.when).1;
    let (doing, advice) = if finding.collects_garbage() {
        ("in Python's garbage collector,", "Call `gc.freeze()` after set-up, or `gc.disable()` and collect on all ranks at the same step.".to_owned())
    } else if evidence.is_starved && launch_rate >= DENSE {
        let advice = format!(
            "The host takes {} for each kernel, and the GPU less: replay them as CUDA graphs, fuse them, or use larger batches.",
            super::show(1.0 / launch_rate)
        );
        ("running its own code", advice)
    } else {
        (
            "running its own code",
            format!(
                "Make the work{} cheaper, or move it to where it overlaps with the GPU's.",
                finding.place()
            ),
        )
    };
    finding.account = finding.spent(doing).trim_end_matches(',').to_owned();
    finding.advice = advice;
}
