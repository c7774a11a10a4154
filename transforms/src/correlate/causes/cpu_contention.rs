//! `cpu_contention`: a thread that the job depends on was runnable, and others had its CPU.

use std::collections::BTreeMap;

use gpuwhy_model::{Cause, Culprit, Link, LinkState, Peer, State};

use super::{Claim, Finding, Rule, and_others, named, show};
use crate::correlate::evidence::{Evidence, millis, most_unlisted, seconds};
use crate::correlate::walk::End;

pub(super) const RULE: Rule = Rule {
    cause: Cause::CpuContention,
    claims,
    describe,
};

/// Another process, or a thread of the job's own.
pub(super) struct Holder<'a> {
    pub culprit: Culprit,
    seconds: f64,
    /// Its thread that held the CPU longest, and for how long.
    leading: (&'a Peer, f64),
}

/// As far as another task was seen on the CPU.
fn claims(evidence: &Evidence<'_>, end: &End, _: &[End]) -> f64 {
    let Some(time) = evidence
        .thread(end.tid)
        .map(|it| &it.time)
        .filter(|_| end.state == State::Runnable)
    else {
        return 0.0;
    };
    let held: f64 = time.cpu_held_by.iter().map(|peer| seconds(peer.ns)).sum();
    (held + most_unlisted(&time.cpu_held_by)) / seconds(time.states_ns[State::Runnable].max(1))
}

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let holders = holders(evidence, &claim.ends);
    let most = holders.first().map_or(0.0, |it| it.seconds);
    let is_named = |it: &&Holder<'_>| {
        evidence
            .named
            .is_some_and(|named| (named.pid, named.tid) == (it.culprit.pid, it.culprit.tid))
    };
    let holder = holders
        .iter()
        .filter(|it| it.seconds >= most / 2.0)
        .find(is_named)
        .or(holders.first());
    let cpu = holder
        .and_then(|it| it.leading.0.cpu)
        .map_or("a CPU".to_owned(), |cpu| format!("CPU {cpu}"));
    if let Some(link) = finding.links.last_mut() {
        link.detail = Some(format!("waiting for {cpu}"));
    }
    finding.account = format!(
        "{} waited {} for {cpu}",
        finding.subject(),
        show(claim.seconds)
    );
    finding.culprit = holder.map(|it| it.culprit.clone());
    let Some(Holder {
        culprit,
        seconds,
        leading: (peer, _),
    }) = holder
    else {
        finding.advice = "Give the job CPUs of its own.".to_owned();
        return;
    };
    let others = holders
        .iter()
        .filter(|it| it.seconds >= most / 10.0)
        .count()
        .saturating_sub(1);
    finding.account += &format!(", held by {}{}", named(culprit), and_others(others));
    finding.advice = advice(evidence, claim.main(), culprit, &cpu);
    finding.links.push(Link {
        pid: peer.pid,
        tid: peer.tid,
        comm: peer.comm.clone(),
        state: LinkState::Running,
        ms: millis(*seconds),
        detail: Some(format!("on {cpu}")),
        stack: evidence
            .scene
            .stack(peer.pid, peer.tid, State::Running, &evidence.when),
    });
}

fn advice(
    evidence: &Evidence<'_>,
    victim: &End,
    Culprit { comm, pid, .. }: &Culprit,
    cpu: &str,
) -> String {
    if !evidence.scene.is_family(*pid) {
        return format!(
            "Move {comm} off {cpu} (`taskset -acp CPUS {pid}`) or lower its priority, or give the job CPUs of its own."
        );
    }
    let host = evidence
        .scene
        .stage
        .surroundings
        .host()
        .and_then(|it| it.cpu);
    match evidence.thread(victim.tid).and_then(|it| Some((it, it.time.cpus_allowed?))) {
        Some((thread, allowed)) if host.is_none_or(|it| allowed < it.count) => {
            let of_host = host.map_or(String::new(), |it| format!(" of the host's {} CPUs, which were {:.0}% idle", it.count, 100.0 * it.idle));
            format!(
                "The job competes with itself: the affinity of {} allows {allowed}{of_host}. Widen it (`taskset -acp CPUS {}`), or run fewer busy threads there.",
                thread.time.comm, thread.pid
            )
        }
        _ => "The job competes with itself, with more busy threads than it has CPUs: lower `OMP_NUM_THREADS` or the number of workers.".to_owned(),
    }
}

/// Shares out each victim's part among those whose time on its CPU grew. The most comes first.
pub(super) fn holders<'a>(evidence: &'a Evidence<'_>, victims: &[End]) -> Vec<Holder<'a>> {
    let mut holders = BTreeMap::new();
    for &End {
        tid: victim,
        seconds: part,
        ..
    } in victims
    {
        let grown = evidence.grown_peers(victim, |time| &time.cpu_held_by);
        let total: f64 = grown.iter().map(|(_, growth)| growth).sum();
        for (peer, growth) in grown {
            let tid = (peer.pid == evidence.pid()).then_some(peer.tid);
            let comm = peer
                .process_comm
                .as_ref()
                .filter(|_| tid.is_none())
                .unwrap_or(&peer.comm)
                .clone();
            let seconds = part * growth / total;
            let new = Holder {
                culprit: Culprit {
                    pid: peer.pid,
                    tid,
                    comm,
                },
                seconds: 0.0,
                leading: (peer, seconds),
            };
            let holder = holders.entry((peer.pid, tid)).or_insert(new);
            holder.seconds += seconds;
            if seconds > holder.leading.1 {
                holder.leading = (peer, seconds);
            }
        }
    }
    let mut holders: Vec<_> = holders.into_values().collect();
    holders.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    holders
}
