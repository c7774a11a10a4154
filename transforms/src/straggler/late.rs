//! The rank that the others wait for: in lockstep all have the same step time, and it is the one that waits least.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuwhy_config::Straggler as Settings;
use gpuwhy_model::{Cause, IncidentState, JobHealth, Link, State, Status, Symptom, Tid, text};

use super::finding::Finding;
use super::member::{Key, Member, median};

pub(super) enum Verdict {
    /// The ranks cannot be compared just now.
    Unknown,
    /// With the job's steps a second.
    Calm(Option<f64>),
    /// With the share of the time that it cost the job.
    Late(Box<Finding>, f64),
}

/// How the typical rank spent the round.
struct Norm {
    /// Whether a wait for a message counts as one for a peer, as in a barrier on the host.
    messages_are_waits: bool,
    busy: f64,
    threshold: f64,
    idle: f64,
    step_rate: Option<f64>,
    launch_rate: Option<f64>,
    has_collectives: bool,
}

fn busy(member: &Member, messages_are_waits: bool) -> f64 {
    let blocked = member.health.blocked_outside_ns * u64::from(messages_are_waits);
    member.busy() - member.share(blocked)
}

impl Norm {
    /// The standard deviation of a normal distribution, in its median absolute deviations.
    const SIGMA: f64 = 1.4826;
    /// A rank that waits for less of its time than this holds its GPU up.
    const HOST_BOUND: f64 = 1.0 / 3.0;
    const SAME_RATE: f64 = 0.85;

    fn of(ranks: &[&Member], messages_are_waits: bool, settings: &Settings) -> Self {
        let middle =
            |of: &dyn Fn(&Member) -> Option<f64>| median(ranks.iter().filter_map(|it| of(it)));
        let typical = middle(&|it| Some(busy(it, messages_are_waits))).unwrap_or(0.0);
        let deviation = middle(&|it| Some((busy(it, messages_are_waits) - typical).abs()));
        let spread = settings.deviations * Self::SIGMA * deviation.unwrap_or(0.0);
        let with_collectives = ranks.iter().filter(|it| !it.health.collectives.is_empty());
        Self {
            messages_are_waits,
            busy: typical,
            threshold: spread.max(settings.min_late.as_secs_f64()),
            idle: middle(&|it| Some(it.share(it.health.device_idle_ns))).unwrap_or(0.0),
            step_rate: middle(&|it| it.health.step_rate),
            launch_rate: middle(&|it| it.health.launch_rate),
            has_collectives: 2 * with_collectives.count() > ranks.len(),
        }
    }

    /// How much more of its time than its peers it did not wait, if that can have made them wait.
    fn excess(&self, member: &Member, peer: &Member) -> f64 {
        let excess = busy(member, self.messages_are_waits) - self.busy;
        if excess <= 0.0 || self.is_in_step(&member.health, &peer.health) && self.holds_up(member) {
            excess
        } else {
            0.0
        }
    }

    /// Tasks of one job that never meet have paces of their own. A median may be this rank's own figure, so the
    /// rank that waited most stands for those that wait.
    fn is_in_step(&self, own: &JobHealth, peer: &JobHealth) -> bool {
        let is_same = |of: fn(&JobHealth) -> Option<f64>, typical: Option<f64>| {
            let close = |a: f64, b: f64| a.min(b) >= Self::SAME_RATE * a.max(b);
            of(own).is_some_and(|own| {
                [of(peer), typical].iter().all(|it| it.is_some_and(|it| close(own, it)))
                    // A server's idle ranks also agree, and wait for messages.
                    && (own > 0.0 || !self.messages_are_waits)
            })
        };
        is_same(|it| it.step_rate, self.step_rate)
            || own.step_rate.is_none_or(|it| it > 0.0)
                && is_same(|it| it.launch_rate, self.launch_rate)
            || self.has_collectives && !own.collectives.is_empty()
    }

    /// More work on the host costs nothing while the GPU has a queue to get on with.
    fn holds_up(&self, member: &Member) -> bool {
        let health = &member.health;
        let has_slowed = matches!(health.symptom, Some(Symptom::Slowdown | Symptom::Stall))
            && !matches!(health.cause, Cause::Device | Cause::Unknown);
        has_slowed
            || 1.0 - busy(member, self.messages_are_waits) < Self::HOST_BOUND
            || member.share(health.device_idle_ns) - self.idle >= self.threshold / 2.0
    }
}

/// `named` is the rank that is suspected already, and `seconds` the length of the round.
pub(super) fn compare(
    members: &mut BTreeMap<Key, Member>,
    named: Option<&Key>,
    usual_rate: Option<f64>,
    seconds: f64,
    settings: &Settings,
) -> Verdict {
    // One rank's warm-up or checkpoint makes all wait.
    let excuses = |it: &Member| {
        it.is_present() && matches!(it.health.status, Status::WarmingUp | Status::Excused)
    };
    let ranks = Vec::from_iter(members.values().filter(|it| it.is_running()));
    let is_unheard = |key| {
        members
            .get(key)
            .is_some_and(|it| !it.is_running() && it.health.end.is_none())
    };
    if ranks.len() < 2 || members.values().any(excuses) || named.is_some_and(is_unheard) {
        return Verdict::Unknown;
    }
    let excesses = |norm: &Norm| {
        let of = |it: &Member| busy(it, norm.messages_are_waits);
        let peer = ranks.iter().min_by(|a, b| of(a).total_cmp(&of(b)));
        Vec::from_iter(
            ranks
                .iter()
                .map(|it| peer.map_or(0.0, |peer| norm.excess(it, peer))),
        )
    };
    let mut norm = Norm::of(&ranks, false, settings);
    let mut excess = excesses(&norm);
    if excess.iter().all(|&it| it < norm.threshold / 2.0)
        && ranks.iter().any(|it| it.health.blocked_outside_ns > 0)
    {
        norm = Norm::of(&ranks, true, settings);
        excess = excesses(&norm);
    }

    // A sum, so that a rank which is late now and then counts, and one whose records only lead or trail does not.
    let running = members.values_mut().filter(|it| it.is_running());
    for (member, &excess) in running.zip(&excess) {
        member.credit = (member.credit + (excess - norm.threshold) * seconds).clamp(0.0, 2.0);
        member.late_for = match member.credit {
            0.0 => 0.0,
            _ if excess > norm.threshold => member.late_for + seconds,
            _ => member.late_for,
        };
    }
    let ranks = Vec::from_iter(members.values().filter(|it| it.is_running()));
    let is_named =
        |it: &Member| named.is_some_and(|key| it.health.process.key() == key.1 && it.host == key.0);
    let least = |it| norm.threshold / if is_named(it) { 2.0 } else { 1.0 };
    let mut late = Vec::from_iter(
        ranks
            .iter()
            .zip(excess)
            .filter(|(it, excess)| *excess > least(it)),
    );
    late.sort_by(|a, b| {
        let merit = |(it, excess): &(&&Member, f64)| it.credit + excess + f64::from(is_named(it));
        merit(b).total_cmp(&merit(a))
    });
    let Some(&(member, excess)) = late.first() else {
        return Verdict::Calm(norm.step_rate);
    };
    // Its peers' own work overlaps with their GPUs', so the job's pace tells better what it costs.
    let slowed = usual_rate
        .zip(norm.step_rate)
        .map(|(usual, now)| 1.0 - now / usual);
    let cost = slowed
        .filter(|it| *it >= excess / 4.0)
        .map_or(excess, |it| it.min(excess));
    let mut finding = explain(member, excess, &ranks, &norm);
    finding.is_due = member.late_for >= settings.late_after.as_secs_f64() - 0.4;
    finding.also = late
        .iter()
        .skip(1)
        .take(Finding::MOST_ALSO)
        .map(|it| it.0.rank)
        .collect();
    Verdict::Late(finding.into(), cost)
}

fn explain(member: &Member, excess: f64, ranks: &[&Member], norm: &Norm) -> Finding {
    let peers = || ranks.iter().filter(|it| !std::ptr::eq(**it, member));
    let beyond =
        |of: &dyn Fn(&Member) -> f64| of(member) - median(peers().map(|it| of(it))).unwrap_or(0.0);
    let health = &member.health;
    let shares = health
        .causes
        .iter()
        .map(|share| (share, beyond(&|it| it.share_of(share.cause))));
    let largest = shares.max_by(|a, b| a.1.total_cmp(&b.1));
    let each_second = |share: f64| text::duration(Duration::from_millis((share * 1e3) as u64));
    let step = norm
        .step_rate
        .and_then(|it| Duration::try_from_secs_f64(1.0 / it).ok());
    let mut finding = Finding::of(member, Symptom::Straggler);
    finding.summary = format!(
        "The job waits for {}, which is busy for {} more in each second than its peers{}.",
        member.name(),
        each_second(excess),
        step.map_or(String::new(), |it| format!(
            ", at {} a step",
            text::duration(it)
        )),
    );
    let open = member
        .chain_for(health.cause)
        .filter(|it| it.state == IncidentState::Open);
    let measured = largest.filter(|it| it.1 >= excess / 2.0);
    let closed = || {
        member
            .chain_for(measured?.0.cause)
            .filter(|it| it.culprit == measured.and_then(|it| it.0.culprit.clone()))
    };
    if let Some(chain) = open.filter(|it| it.cause != Cause::Unknown).or_else(closed) {
        finding.adopt(chain);
        return finding;
    }
    // It has no past of its own that was better, so its peers stand for one.
    let states = State::ALL.into_iter().filter(|&it| it != State::CudaWait);
    let states = states.map(|state| (state, beyond(&|it| it.share(it.health.states_ns[state]))));
    finding.links.extend(
        states
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(state, share)| Link {
                pid: health.process.pid,
                tid: health.tid.unwrap_or(Tid(health.process.pid.0)),
                comm: health.process.comm.clone(),
                state: state.into(),
                ms: (share * 1e3) as u64,
                detail: Some("more in each second than its peers".into()),
                stack: Default::default(),
            }),
    );
    finding.advice = format!(
        "Compare that host and that rank's work with its peers': `py-spy dump --pid {}`, or `perf top -p {0}`.",
        health.process.pid
    );
    if let Some((share, grown)) = measured {
        (finding.cause, finding.culprit) = (share.cause, share.culprit.clone());
        finding.explained = (grown / excess).min(1.0);
        let by = share
            .culprit
            .as_ref()
            .map(|it| format!(", by {} ({})", it.comm, it.tid.map_or(it.pid.0, |it| it.0)));
        finding.summary += &format!(
            " {} of that is {}{}.",
            each_second(grown.min(excess)),
            share.cause,
            by.unwrap_or_default()
        );
    }
    finding
}
