//! `device`: the job waited longer for the GPU: in a wait, at a full launch queue, or by polling.

use gpuwhy_model::text::{clip, printable};
use gpuwhy_model::{CallClass, Cause, State};

use super::{Claim, Finding, Rule, is_in_job, show, whole};
use crate::correlate::evidence::Evidence;
use crate::correlate::scene::Period;
use crate::correlate::walk::End;

pub(super) const RULE: Rule = Rule {
    cause: Cause::Device,
    claims: |evidence, end, _| waits(evidence, end),
    describe,
};

/// The share of the end that is a wait for the device.
pub(super) fn waits(evidence: &Evidence<'_>, end: &End) -> f64 {
    match end.state {
        State::CudaWait | State::CudaLaunch => 1.0,
        // A free first waits for all work.
        State::CudaOther => whole(
            evidence
                .stuck_in(end.tid)
                .is_some_and(|it| it.class == CallClass::Free),
        ),
        State::Running => polls(evidence, end).unwrap_or(0.0),
        _ => 0.0,
    }
}

/// How much of the growth of a thread's own code is in a loop around a query. `None` if the job has such a
/// loop, and there are no stacks to tell by.
pub(super) fn polls(evidence: &Evidence<'_>, end: &End) -> Option<f64> {
    let Some(&share) = evidence.during.polling.get(&end.tid) else {
        let may_poll = evidence.scene.rhythm.are_queries_sampled() && is_in_job(evidence, end);
        return (!may_poll).then_some(0.0);
    };
    let running = |period: &Period| {
        let thread = period.profile.threads.get(&end.tid);
        thread.map_or(0.0, |it| it.seconds_in(|state| state == State::Running))
    };
    let usual = running(evidence.usual) * evidence.scale();
    let usual_share = evidence
        .usual
        .polling
        .get(&end.tid)
        .copied()
        .unwrap_or(share);
    let now = running(&evidence.during);
    Some(
        ((share * now - usual_share * usual) / (now - usual).max(f64::MIN_POSITIVE))
            .clamp(0.0, 1.0),
    )
}

/// As in `trainer waited 2 s longer for the GPU, in a launch`.
pub(super) fn account(claim: &Claim, finding: &Finding) -> String {
    let how = match finding.links.last().and_then(|it| it.detail.as_deref()) {
        Some(detail) if claim.main().state != State::Running => detail,
        _ => "by polling",
    };
    format!(
        "{} waited {} longer for the GPU, {how}",
        finding.subject(),
        show(claim.seconds)
    )
}

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let Evidence { scene, when, .. } = evidence;
    finding.culprit = None;
    finding.is_forming = scene
        .stage
        .surroundings
        .is_awaited(evidence.pid(), when.start);
    finding.account = account(claim, finding);
    let kernels: Vec<_> = scene
        .rhythm
        .last_kernels()
        .iter()
        .map(|it| printable(&clip(it, 120)).into_owned())
        .collect();
    let advice = if evidence.is_stalled {
        if !kernels.is_empty() {
            finding.account += &format!("; its last kernels were {}", kernels.join(", "));
        }
        "Look for a kernel that does not end (`cuda-gdb -p PID`), for a peer that is late to a collective, or for Xid errors in `dmesg`."
    } else if evidence.during.gpus.is_empty() {
        "Look for throttling and other users of the GPU (`nvidia-smi -q -d PERFORMANCE,PIDS`), for heavier work in the job, or for a peer that is late to a collective."
    } else {
        "NVML shows no new throttling. Look for other users of the GPU (`nvidia-smi -q -d PIDS`), for heavier work in the job, or for a peer that is late to a collective."
    };
    finding.advice = format!(
        "The host is not to blame. {}",
        advice.replace("PID`", &format!("{}`", evidence.pid()))
    );
}
