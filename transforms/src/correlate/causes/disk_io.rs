//! `disk_io`: a thread that the job depends on was blocked on storage.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule};
use crate::correlate::evidence::Evidence;
use crate::correlate::walk::End;

pub(super) const RULE: Rule = Rule {
    cause: Cause::DiskIo,
    claims: waits,
    describe,
};

/// The share of the end that goes into waiting for storage. On a fast disk the kernel's work for a major
/// fault, and waking an idle CPU afterwards, take longer than the wait itself.
pub(super) fn waits(evidence: &Evidence<'_>, end: &End, ends: &[End]) -> f64 {
    const FAULT_NS: u64 = 50_000;
    let blocked = || {
        let same = ends
            .iter()
            .filter(|it| (it.tid, it.state) == (end.tid, State::BlockedDisk));
        same.map(|it| it.seconds).sum::<f64>()
    };
    let most = match end.state {
        State::BlockedDisk => return 1.0,
        State::Running => evidence.growth(end.tid, |it| it.major_faults.saturating_mul(FAULT_NS)),
        // What others held of it has been claimed already.
        State::Runnable => 2.0 * blocked(),
        _ => 0.0,
    };
    most.min(8.0 * blocked()) / end.seconds
}

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let end = claim.main();
    let faults = evidence
        .thread(end.tid)
        .map_or(0, |it| it.time.major_faults);
    finding.account = finding.spent("waiting for storage");
    let advice = if faults >= 20 {
        finding.account += &format!(", with {faults} major page faults");
        "It touches mapped pages that are not in the page cache: read the file ahead or in order, or keep it on faster storage."
    } else if end.way.is_empty() {
        "Move that I/O off the thread that feeds the GPU, or onto faster storage."
    } else {
        "Read further ahead, with more workers or in larger pieces, or put the data on faster storage."
    };
    finding.advice = format!("{advice} `pidstat -d 1` shows who else uses the disk.");
}
