//! `sleep`: a thread that the job depends on slept on a timer.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule, whole};
use crate::correlate::evidence::Evidence;

pub(super) const RULE: Rule = Rule {
    cause: Cause::Sleep,
    claims: |_, end, _| whole(end.state == State::BlockedSleep),
    describe,
};

fn describe(_: &Evidence<'_>, _: &Claim, finding: &mut Finding) {
    finding.account = finding.spent("asleep on a timer");
    finding.advice = format!(
        "Find out why {} sleeps{}: a retry's back-off, a rate limit or a polling loop. Have it wait for the event itself.",
        finding.who(),
        finding.place()
    );
}
