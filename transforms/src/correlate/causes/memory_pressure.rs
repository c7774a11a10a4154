//! `memory_pressure`: a thread that the job depends on had to free memory, or to wait for pages that were taken from it.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule, disk_io};
use crate::correlate::evidence::Evidence;
use crate::correlate::walk::End;

pub(super) const RULE: Rule = Rule {
    cause: Cause::MemoryPressure,
    claims,
    describe,
};

fn claims(evidence: &Evidence<'_>, end: &End, ends: &[End]) -> f64 {
    match end.state {
        State::Reclaim | State::Compaction => 1.0,
        _ if thrashes(evidence, end) => disk_io::waits(evidence, end, ends),
        _ => 0.0,
    }
}

/// Whether the thread has come to reclaim pages and to fault them in again. One that reads new data into a
/// full cache does both too, but has no refaults.
fn thrashes(evidence: &Evidence<'_>, end: &End) -> bool {
    let faults = evidence.growth(end.tid, |it| it.major_faults.saturating_mul(1_000_000_000));
    let refaults = evidence
        .during
        .refault_rate
        .map(|it| it * evidence.during.profile.seconds);
    evidence.state_growth(end.tid, State::Reclaim) >= evidence.lost / 100.0
        && faults >= 1.0
        && refaults.is_none_or(|it| it >= faults)
}

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    if claim.main().state == State::Compaction {
        finding.account = finding.spent("compacting memory");
        finding.advice =
            "Huge pages are scarce: set `/sys/kernel/mm/transparent_hugepage/defrag` to `defer`."
                .to_owned();
        return;
    }
    let (shortage, advice) = evidence
        .scene
        .stage
        .surroundings
        .memory_shortage(evidence.pid());
    finding.account = finding.spent("reclaiming memory or waiting for reclaimed pages") + &shortage;
    finding.advice = advice.to_owned();
}
