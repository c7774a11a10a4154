//! One file for each cause. Each claims its part of the [`End`]s of the wait chains, and [`judge`] chooses.

mod allocator_churn;
mod compilation;
mod cpu_contention;
mod cpu_quota;
mod device;
mod disk_io;
mod gpu_throttle;
mod hidden_sync;
mod host_code;
mod input_starvation;
mod lock_contention;
mod memory_pressure;
mod network_wait;
mod sleep;
mod unknown;

use std::time::Duration;

use gpuwhy_model::{Cause, Culprit, Link, Share, State, text};

use super::evidence::{Evidence, millis};
use super::walk::{self, End};
use crate::frames;

struct Rule {
    cause: Cause,
    /// The share that it takes of what the rules before it have left of an end, which is one of these.
    claims: fn(&Evidence<'_>, &End, &[End]) -> f64,
    /// Fills in `account` and `advice`, and may change the rest.
    describe: fn(&Evidence<'_>, &Claim, &mut Finding),
}

/// The more specific come first.
const RULES: [Rule; 14] = [
    compilation::RULE,
    allocator_churn::RULE,
    memory_pressure::RULE,
    cpu_quota::RULE,
    cpu_contention::RULE,
    hidden_sync::RULE,
    gpu_throttle::RULE,
    device::RULE,
    disk_io::RULE,
    host_code::RULE,
    lock_contention::RULE,
    input_starvation::RULE,
    network_wait::RULE,
    sleep::RULE,
];

/// The ends that one cause has taken, each cut down to its part. The main one comes first.
struct Claim {
    ends: Vec<End>,
    seconds: f64,
}

#[derive(Clone)]
pub(super) struct Finding {
    pub cause: Cause,
    /// In seconds.
    pub explained: f64,
    pub culprit: Option<Culprit>,
    pub others: Vec<Share>,
    pub links: Vec<Link>,
    /// Where the links end.
    pub end: Option<End>,
    /// Whether a little more time may well change it.
    pub is_forming: bool,
    /// Ends the sentence that the symptom begins.
    pub account: String,
    pub advice: String,
}

impl Finding {
    pub(super) fn new(cause: Cause) -> Self {
        Self {
            cause,
            explained: 0.0,
            culprit: None,
            others: Vec::new(),
            links: Vec::new(),
            end: None,
            is_forming: false,
            account: String::new(),
            advice: String::new(),
        }
    }

    fn into_share(self) -> Share {
        Share {
            cause: self.cause,
            explained_ms: millis(self.explained),
            culprit: self.culprit,
        }
    }

    /// Whether it is done to the job. Any other cause may be a phase of the job's own.
    pub(super) fn is_imposed(&self) -> bool {
        use Cause::{CpuContention, CpuQuota, GpuThrottle, MemoryPressure};
        matches!(
            self.cause,
            CpuContention | CpuQuota | MemoryPressure | GpuThrottle
        )
    }

    pub(super) fn collects_garbage(&self) -> bool {
        self.links
            .last()
            .is_some_and(|link| frames::collects_garbage(&link.stack))
    }

    /// The thread at which the links end.
    fn who(&self) -> String {
        self.links
            .last()
            .map_or("a thread".to_owned(), |link| link.comm.to_string())
    }

    /// As in ` in forward (model.py:12)`, for that thread. Empty if there is no stack.
    fn place(&self) -> String {
        let place = self
            .links
            .last()
            .and_then(|link| frames::place(&link.stack));
        place.map_or(String::new(), |place| format!(" in {place}"))
    }

    /// Begins a clause about that thread: `trainer`, or `trainer waited for loader (7), which`.
    fn subject(&self) -> String {
        match &self.links[..] {
            [first, .., last] => format!(
                "{} waited for {} ({}), which",
                first.comm, last.comm, last.tid
            ),
            _ => self.who(),
        }
    }

    /// The same, with how long it did what, and where.
    fn spent(&self, doing: &str) -> String {
        format!(
            "{} spent {} {doing}{}",
            self.subject(),
            show(self.explained),
            self.place()
        )
    }
}

impl Claim {
    /// The main end is the largest of the culprit with the most, or of the one that is named already.
    fn new(evidence: &Evidence<'_>, mut ends: Vec<End>) -> Self {
        let key = |end: &End| {
            evidence
                .thread(end.tid)
                .map(|it| (it.pid, (it.pid == evidence.pid()).then_some(end.tid)))
        };
        let named = evidence.named.map(|it| (it.pid, it.tid));
        let merit = |end: &End| {
            let all: f64 = ends
                .iter()
                .filter(|it| key(it) == key(end))
                .map(|it| it.seconds)
                .sum();
            (if key(end) == named { 2.0 * all } else { all }, end.seconds)
        };
        let merits: Vec<_> = ends.iter().map(merit).collect();
        let order = |&a: &usize, &b: &usize| {
            merits[a]
                .0
                .total_cmp(&merits[b].0)
                .then(merits[a].1.total_cmp(&merits[b].1))
        };
        if let Some(main) = (0..ends.len()).max_by(order) {
            ends.swap(0, main);
        }
        Self {
            seconds: ends.iter().map(|it| it.seconds).sum(),
            ends,
        }
    }

    fn main(&self) -> &End {
        &self.ends[0]
    }

    fn described(&self, evidence: &Evidence<'_>, rule: &Rule) -> Finding {
        let mut finding = self.finding(evidence, rule.cause);
        (rule.describe)(evidence, self, &mut finding);
        finding
    }

    /// With the links of the main end, and that thread as the culprit.
    fn finding(&self, evidence: &Evidence<'_>, cause: Cause) -> Finding {
        let end = self.main();
        let way = end.way.iter().filter_map(|hop| {
            let mut link = evidence.link(hop.tid, hop.state, hop.seconds)?;
            if hop.is_presumed {
                let on = link.detail.map_or(String::new(), |it| it + ", ");
                link.detail = Some(on + "presumably for the next");
            }
            Some(link)
        });
        let alike = self
            .ends
            .iter()
            .filter(|it| (it.tid, it.state) == (end.tid, end.state));
        let last = evidence.link(end.tid, end.state, alike.map(|it| it.seconds).sum());
        Finding {
            explained: self.seconds,
            culprit: evidence.culprit(end.tid),
            links: way.chain(last).collect(),
            end: Some(end.clone()),
            ..Finding::new(cause)
        }
    }
}

/// How one feeding thread's lost time divides.
struct Account {
    /// Most first.
    claims: Vec<(&'static Rule, Claim)>,
    unclaimed: Vec<End>,
}

impl Account {
    fn new(evidence: &Evidence<'_>, mut ends: Vec<End>) -> Self {
        let mut claims = Vec::new();
        for rule in &RULES {
            let shares: Vec<_> = ends
                .iter()
                .map(|end| (rule.claims)(evidence, end, &ends))
                .collect();
            let mut taken = Vec::new();
            for (end, share) in ends
                .iter_mut()
                .zip(shares)
                .filter(|&(_, share)| share > 0.0)
            {
                let seconds = end.seconds * share.min(1.0);
                end.seconds -= seconds;
                taken.push(End {
                    seconds,
                    ..end.clone()
                });
            }
            ends.retain(|end| end.seconds > 0.0);
            if !taken.is_empty() {
                claims.push((rule, Claim::new(evidence, taken)));
            }
        }
        claims.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
        Self {
            claims,
            unclaimed: ends,
        }
    }

    /// One feeding thread can wait for the device because another was kept from feeding it, and one can
    /// sleep because it has nothing to do. Of two that explain about as much, the direct one is plainer.
    fn merit(&self) -> f64 {
        let Some((rule, claim)) = self.claims.first() else {
            return self.unclaimed.iter().map(|it| it.seconds / 100.0).sum();
        };
        let weight = match rule.cause {
            Cause::Sleep | Cause::NetworkWait => 0.6,
            Cause::Device => 0.75,
            _ => 1.0,
        };
        claim.seconds * weight * (1.0 - 0.02 * claim.main().way.len() as f64)
    }
}

pub(super) fn judge(evidence: &Evidence<'_>) -> Finding {
    let accounts = evidence
        .feeders
        .iter()
        .map(|&tid| Account::new(evidence, walk::ends(evidence, tid)));
    let Some(Account { claims, unclaimed }) =
        accounts.max_by(|a, b| a.merit().total_cmp(&b.merit()))
    else {
        return unknown::describe(evidence, Vec::new(), &[]);
    };
    let notable = claims
        .iter()
        .filter(|(_, claim)| claim.seconds >= evidence.lost / 10.0);
    let mut findings: Vec<_> = notable
        .map(|(rule, claim)| claim.described(evidence, rule))
        .collect();
    let mut finding = match findings.first() {
        Some(first) if first.explained >= evidence.lost / 2.0 => findings.remove(0),
        _ => unknown::describe(evidence, unclaimed, &findings),
    };
    finding.others = findings.into_iter().map(Finding::into_share).collect();
    finding
}

/// What each cause that matters takes of the first feeding thread's time.
pub(super) fn shares(evidence: &Evidence<'_>) -> Vec<Share> {
    let ends = evidence.feeders.first().map(|&it| walk::ends(evidence, it));
    let claims = Account::new(evidence, ends.unwrap_or_default()).claims;
    let notable = claims
        .iter()
        .filter(|it| it.1.seconds >= evidence.lost / 20.0);
    notable
        .map(|(rule, claim)| claim.described(evidence, rule).into_share())
        .collect()
}

fn whole(is_claimed: bool) -> f64 {
    is_claimed.into()
}

fn is_in_job(evidence: &Evidence<'_>, end: &End) -> bool {
    evidence
        .thread(end.tid)
        .is_some_and(|it| it.pid == evidence.pid())
}

/// For time that the job's calls show: the share that `seconds` is of its ends in these states.
fn share_of_calls(
    evidence: &Evidence<'_>,
    end: &End,
    ends: &[End],
    states: &[State],
    seconds: f64,
) -> f64 {
    let counts = |end: &End| states.contains(&end.state) && is_in_job(evidence, end);
    if !counts(end) {
        return 0.0;
    }
    seconds
        / ends
            .iter()
            .filter(|it| counts(it))
            .map(|it| it.seconds)
            .sum::<f64>()
}

pub(super) fn show(seconds: f64) -> String {
    text::duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// As in `backup (977)`.
fn named(culprit: &Culprit) -> String {
    match culprit.tid {
        Some(tid) => format!("the job's own thread {} ({tid})", culprit.comm),
        None => format!("{} ({})", culprit.comm, culprit.pid),
    }
}

/// As in ` and 2 others`.
fn and_others(count: usize) -> String {
    match count {
        0 => String::new(),
        1 => " and one other".to_owned(),
        count => format!(" and {count} others"),
    }
}
