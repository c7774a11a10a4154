//! `cpu_quota`: a thread that the job depends on was held back by its cgroup's CPU limit.

use gpuwhy_model::{Cause, Culprit, State};

use super::{Claim, Finding, Rule, and_others, cpu_contention, named, show, whole};
use crate::correlate::evidence::Evidence;
use crate::correlate::timeline::ThreadSum;
use crate::correlate::walk::End;
use gpuwhy_model::text::printable;

pub(super) const RULE: Rule = Rule {
    cause: Cause::CpuQuota,
    claims,
    describe,
};

/// Under a quota, threads also queue behind those that spend it. And before Linux 6.18 it shows only on
/// the threads that it takes off a CPU, while the others look runnable.
fn claims(evidence: &Evidence<'_>, end: &End, _: &[End]) -> f64 {
    let is_under_quota = || {
        let pid = evidence.thread(end.tid).map(|it| it.pid);
        let threads = evidence
            .during
            .profile
            .threads
            .iter()
            .filter(|(_, it)| Some(it.pid) == pid);
        let throttled: f64 = threads
            .map(|(&tid, _)| evidence.state_growth(tid, State::Throttled).max(0.0))
            .sum();
        throttled >= evidence.lost / 2.0
            || evidence.state_growth(end.tid, State::Throttled) >= evidence.lost / 4.0
    };
    whole(end.state == State::Throttled || end.state == State::Runnable && is_under_quota())
}

fn on_cpu(thread: &ThreadSum) -> f64 {
    thread.seconds_in(|state| {
        !state.is_blocked() && !matches!(state, State::Runnable | State::Throttled)
    })
}

/// Who spent the quota, with how many others of that name, and their time.
fn spender(
    evidence: &Evidence<'_>,
    claim: &Claim,
    limit: Option<f64>,
) -> Option<(Culprit, usize, f64)> {
    let threads = evidence.during.profile.threads.values();
    let throttled: Vec<_> = threads
        .filter(|it| it.time.states_ns[State::Throttled] > 0)
        .collect();
    let used: f64 = throttled.iter().map(|it| on_cpu(it)).sum();
    if limit.is_some_and(|it| used < it * evidence.during.profile.seconds / 2.0) {
        // Something in the cgroup that is not watched.
        let holder = cpu_contention::holders(evidence, &claim.ends)
            .into_iter()
            .find(|it| !evidence.scene.is_family(it.culprit.pid))?;
        return Some((holder.culprit, 0, 0.0));
    }
    let namesakes = |of: &ThreadSum| {
        throttled
            .iter()
            .filter(move |it| it.time.comm == of.time.comm)
            .map(|it| on_cpu(it))
            .collect::<Vec<_>>()
    };
    let is_named = |it: &ThreadSum| {
        evidence.named.is_some() && evidence.culprit(it.time.tid).as_ref() == evidence.named
    };
    let merit = |it: &ThreadSum| {
        namesakes(it).iter().sum::<f64>() * 100.0
            + on_cpu(it) * if is_named(it) { 4.0 } else { 1.0 }
    };
    let most = throttled
        .iter()
        .max_by(|a, b| merit(a).total_cmp(&merit(b)))?;
    let times = namesakes(most);
    Some((
        evidence.culprit(most.time.tid)?,
        times.len() - 1,
        times.iter().sum::<f64>() / used,
    ))
}

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let cgroup = evidence.scene.stage.surroundings.cgroup(evidence.pid());
    let limit = cgroup.and_then(|it| it.cpu_limit);
    let spender = spender(evidence, claim, limit);
    if let Some(link) = finding.links.last_mut() {
        *link = evidence
            .link(link.tid, State::Throttled, claim.seconds)
            .unwrap_or(link.clone());
    }
    let of = limit.map_or(String::new(), |cpus| format!(" of {cpus:.2} CPUs"));
    let spent_by = match &spender {
        Some((who, others, share)) if *share > 0.0 => format!(
            ", {:.0}% of it spent by {}{}",
            100.0 * share,
            named(who),
            and_others(*others)
        ),
        Some((who, ..)) => format!(", which it shares with {}", named(who)),
        None => String::new(),
    };
    finding.account = format!(
        "{} was held back for {} by a CPU quota{of}{spent_by}",
        finding.subject(),
        show(claim.seconds)
    );
    let path = cgroup
        .filter(|_| limit.is_some())
        .map_or("its cgroup".to_owned(), |it| {
            format!("cgroup {}", printable(&it.path))
        });
    finding.advice = match &spender {
        Some((_, 1.., _)) => format!(
            "Size the job's thread pools to the quota and not to the host (`OMP_NUM_THREADS`), or raise the CPU limit of {path}."
        ),
        _ => format!(
            "Raise the CPU limit of {path}: a thread that feeds a GPU needs a whole CPU, since it spins while it waits."
        ),
    };
    finding.culprit = spender.map(|(who, ..)| who);
}
