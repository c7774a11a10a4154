//! `allocator_churn`: the time went into allocating and freeing device memory, over and over.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule, share_of_calls};
use crate::correlate::calls::Figure;
use crate::correlate::evidence::Evidence;
use crate::correlate::walk::End;

pub(super) const RULE: Rule = Rule {
    cause: Cause::AllocatorChurn,
    claims,
    describe,
};

fn claims(evidence: &Evidence<'_>, end: &End, ends: &[End]) -> f64 {
    if evidence.call_growth(Figure::Allocations) < 4.0 {
        return 0.0;
    }
    share_of_calls(
        evidence,
        end,
        ends,
        &[State::CudaOther],
        evidence.call_growth(Figure::AllocatorSeconds),
    )
}

fn describe(evidence: &Evidence<'_>, _: &Claim, finding: &mut Finding) {
    finding.account = finding.spent(&format!(
        "in {:.0} allocations and their frees",
        evidence.during.calls.get(Figure::Allocations)
    ));
    finding.advice = "Keep the blocks and use them again: a free waits for the device. In PyTorch, do not call `empty_cache()` in the loop.".to_owned();
}
