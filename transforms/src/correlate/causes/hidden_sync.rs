//! `hidden_sync`: the job waits for the device so often that the two no longer overlap.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule, show, whole};
use crate::correlate::evidence::Evidence;

pub(super) const RULE: Rule = Rule {
    cause: Cause::HiddenSync,
    claims: |evidence, end, _| {
        whole(evidence.needless_waits.is_some() && end.state == State::CudaWait)
    },
    describe,
};

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let how_often = evidence.needless_waits.map_or(String::new(), |it| {
        format!(
            " {:.0} times a second, once in {:.0} launches",
            it.per_second, it.launches_between
        )
    });
    finding.account = format!(
        "{} lost {} by waiting for the GPU{how_often}{}",
        finding.subject(),
        show(claim.seconds),
        match finding.place() {
            place if place.is_empty() => place,
            place => format!(",{place}"),
        }
    );
    finding.advice = format!(
        "Take the wait{} out of the loop: `.item()`, `.cpu()` and printing a tensor all wait. Keep values on the device, and read them once a step.",
        finding.place()
    );
}
