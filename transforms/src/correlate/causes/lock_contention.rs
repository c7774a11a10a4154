//! `lock_contention`: another thread of the process was busy while the job waited for it, or they wait for each other.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule, device, is_in_job, whole};
use crate::correlate::evidence::Evidence;
use crate::correlate::walk::End;
use crate::frames;

pub(super) const RULE: Rule = Rule {
    cause: Cause::LockContention,
    claims,
    describe,
};

fn claims(evidence: &Evidence<'_>, end: &End, _: &[End]) -> f64 {
    let is_busy = matches!(end.state, State::Running | State::CudaOther)
        && device::polls(evidence, end).is_some();
    let is_other = !end.way.is_empty() && !evidence.feeders.contains(&end.tid);
    whole(end.deadlocked_with.is_some() || is_busy && is_other && is_in_job(evidence, end))
}

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let end = claim.main();
    if let Some(tid) = end.deadlocked_with {
        let cycle = finding.links.iter().skip_while(|it| it.tid != tid);
        let names: Vec<_> = cycle
            .map(|it| format!("{} ({})", it.comm, it.tid))
            .collect();
        let first = names.first().cloned().unwrap_or_default();
        finding.account = format!(
            "a deadlock, in which {} waits for {first}",
            names.join(" waits for ")
        );
        finding.advice = "It will not end by itself: restart the job. Take locks in one order, and have no two ends of a pipe both wait to read or to write.".to_owned();
        return;
    }
    let waiter = finding.links.iter().rev().nth(1);
    let is_gil = waiter.is_some_and(|it| frames::takes_gil(&it.stack));
    let is_driver = end.way.last().is_some_and(|it| !it.state.is_blocked());
    let (name, place) = (finding.who(), finding.place());
    let (lock, advice) = if is_gil {
        (
            "the GIL",
            format!(
                "Move the work of {name}{place} to another process, or into code that releases the GIL."
            ),
        )
    } else if is_driver {
        (
            "a lock in the CUDA driver",
            format!("Have {name} make its calls{place} less often, or before the steps begin."),
        )
    } else {
        (
            "a lock or condition",
            format!(
                "Have {name} do its work{place} outside the lock, or do it sooner or on more threads."
            ),
        )
    };
    let waiter = waiter.map_or(evidence.scene.process.comm.to_string(), |it| {
        it.comm.to_string()
    });
    finding.account = format!(
        "{waiter} waited {} for {lock}, while thread {name} ({}) was busy{place}",
        super::show(claim.seconds),
        end.tid
    );
    finding.advice = advice;
}
