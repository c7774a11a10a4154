//! In a job that has stopped: the rank that died, disagrees on a collective, is stuck on its host, or is missing.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuwhy_model::{
    Cause, Collective, Communicator, End, Identity, Link, LinkState, Pid, Process, Status, Symptom,
    Tid, text,
};

use super::case::Now;
use super::finding::Finding;
use super::member::Member;

pub(super) struct Roll<'a> {
    pub members: &'a [&'a Member],
    /// How many there should be.
    pub count: u32,
    /// Whether a rank that has never sent a record would have.
    pub may_lack: bool,
    pub now: &'a Now<'a>,
}

impl Roll<'_> {
    fn present(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().copied().filter(|it| it.is_present())
    }
}

/// Until the job `is_hung`, only a death is looked for, since its record does not come again.
pub(super) fn find(roll: &Roll<'_>, is_hung: bool) -> Option<Finding> {
    let died = ended(roll, End::is_untimely);
    if died.is_some() || !is_hung {
        return died;
    }
    // One rank's checkpoint makes the others wait for as long as it takes.
    if roll.present().any(|it| it.health.status == Status::Excused) {
        return None;
    }
    let gone = || ended(roll, |_| true).or_else(|| missing(roll));
    match (disagreeing(roll), stuck(roll)) {
        (Some((behind, _)), Some(stuck)) if behind.key() == stuck.key() => Some(Finding {
            summary: format!("{} {}", behind.summary, stuck.summary),
            ..stuck
        }),
        (Some((found, Quarrel::Content)), _) => Some(found),
        // A rank that goes in the middle of a collective leaves some of the others further on than the rest.
        (Some((found, Quarrel::Count)), _) => gone().or(Some(found)),
        (None, stuck) => stuck.or_else(gone),
    }
}

/// What ranks disagree on.
enum Quarrel {
    Count,
    Content,
}

fn ended(roll: &Roll<'_>, counts: fn(End) -> bool) -> Option<Finding> {
    let is_replaced = |rank| roll.present().any(|it| it.rank == rank);
    let ends = roll
        .members
        .iter()
        .filter_map(|it| Some((*it, it.health.end.filter(|&it| counts(it))?)));
    let mut ends = Vec::from_iter(ends);
    // The launcher ends the others once the first has gone.
    ends.sort_by_key(|(it, end)| (!end.oom_killed, it.record.2));
    let &(member, end) = ends.iter().take(16).find(|it| !is_replaced(it.0.rank))?;
    let mut finding = Finding::of(member, Symptom::Hang);
    finding.also = ends
        .iter()
        .map(|it| it.0.rank)
        .filter(|&it| it != member.rank)
        .take(Finding::MOST_ALSO)
        .collect();
    Some(finding.with_end(end))
}

impl Finding {
    pub(super) fn with_end(mut self, end: End) -> Self {
        let how = match (end.signal, end.exit_code) {
            _ if end.oom_killed => "was taken by the OOM killer".to_owned(),
            (Some(signal), _) => format!("died of {}", text::signal(signal)),
            (_, Some(code)) => format!("exited with code {code}"),
            _ => "has ended its use of the GPU".to_owned(),
        };
        if end.oom_killed {
            (self.cause, self.explained) = (Cause::MemoryPressure, 1.0);
        }
        self.summary = format!("The job waits for {}, which {how}.", self.name());
        self.advice = "The others will wait for ever, or until NCCL times out: find out why that rank ended, and restart the job.".into();
        self.links = vec![Link {
            pid: self.process.pid,
            tid: Tid(self.process.pid.0),
            comm: self.process.comm.clone(),
            state: LinkState::Dead {
                signal: end.signal,
                exit_code: end.exit_code,
            },
            ms: 0,
            detail: None,
            stack: Default::default(),
        }];
        self.end = Some(end);
        self
    }
}

/// One of at most half of the ranks, which does not wait for the device while the others do.
fn stuck(roll: &Roll<'_>) -> Option<Finding> {
    let silent = roll
        .present()
        .filter(|it| it.health.silent_ns > 0 && it.health.status != Status::Unknown);
    let (stuck, waiting): (Vec<_>, Vec<_>) = silent.partition(|it| it.busy() > 0.5);
    let member = stuck.first().filter(|_| stuck.len() <= waiting.len())?;
    let mut finding = Finding::of(member, Symptom::Hang);
    finding.summary = format!(
        "The job waits for {}, which is stuck on its host.",
        member.name()
    );
    finding.advice = format!(
        "Look at its own chain, or at its stacks: `py-spy dump --pid {}`.",
        member.health.process.pid
    );
    finding.also = stuck
        .iter()
        .skip(1)
        .take(Finding::MOST_ALSO)
        .map(|it| it.rank)
        .collect();
    match member.chain_for(member.health.cause) {
        Some(chain) => finding.adopt(chain),
        None if member.health.cause != Cause::Unknown => {
            (finding.cause, finding.explained) = (member.health.cause, 1.0)
        }
        None => {}
    }
    Some(finding)
}

fn missing(roll: &Roll<'_>) -> Option<Finding> {
    let limit = roll.now.settings.missing_after;
    // Records from one host can be far ahead of another's, so it must be so by both clocks.
    let is_silent =
        |it: &&&Member| it.unheard >= limit.as_secs_f64() && roll.now.at - it.record.2 >= limit;
    let silent = Vec::from_iter(roll.members.iter().filter(is_silent));
    let mut finding = match silent.split_first() {
        Some((first, others)) => Finding {
            summary: format!(
                "The job has stopped, and nothing more comes from {}.",
                first.name()
            ),
            also: others
                .iter()
                .take(Finding::MOST_ALSO)
                .map(|it| it.rank)
                .collect(),
            ..Finding::of(first, Symptom::Hang)
        },
        None => never_seen(roll)?,
    };
    finding.advice = "Its host may be down or cut off, or only its gpuwhy: see whether the host answers, and the rank still runs.".into();
    Some(finding)
}

fn never_seen(roll: &Roll<'_>) -> Option<Finding> {
    let mut seen = Vec::from_iter(roll.members.iter().map(|it| it.rank));
    seen.sort_unstable();
    let is_few = roll.count as usize <= 2 * seen.len();
    let mut absent = (0..roll.count).filter(|it| seen.binary_search(it).is_err());
    let (rank, peer) =
        (roll.may_lack && is_few).then(|| absent.next().zip(roll.present().next()))??;
    let known = &peer.health.process.identity;
    let identity = Identity {
        job: known.job.clone(),
        step: known.step.clone(),
        rank: Some(rank),
        world_size: known.world_size,
        ..Identity::default()
    };
    Some(Finding {
        host: "".into(),
        labels: Default::default(),
        process: Process {
            pid: Pid(0),
            comm: "".into(),
            start_ticks: 0,
            identity: Arc::new(identity),
        },
        summary: format!("The job has stopped, and no record has come from rank {rank}."),
        also: absent.take(Finding::MOST_ALSO).collect(),
        ..Finding::of(peer, Symptom::Hang)
    })
}

/// Collective number `number`, from one, if it is among the latest.
fn numbered(communicator: &Communicator, number: u64) -> Option<Collective> {
    let back = usize::try_from(communicator.sequence.checked_sub(number)?).ok()?;
    communicator.latest.iter().rev().nth(back).copied()
}

fn disagreeing(roll: &Roll<'_>) -> Option<(Finding, Quarrel)> {
    let mut by_id = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for member in roll.present() {
        for it in member.communicators.iter().filter(|it| !it.partial) {
            if let Some(id) = it.id {
                let camp = by_id
                    .entry(id.0)
                    .or_default()
                    .entry((it.sequence, it.digest));
                camp.or_default().push((member, it));
            }
        }
    }
    let split = by_id
        .values()
        .filter(|camps| camps.len() > 1)
        .filter_map(|camps| {
            // Of two that are as large, the one that is behind is named.
            let most = camps.values().max_by_key(|it| it.len())?;
            let fewest = camps.values().min_by_key(|it| it.len())?;
            Some((fewest, most))
        });
    // A rank that has held up one communicator makes its peers late on their others, where each is one of few.
    let is_stuck = |it: &[(&Member, _)]| it.iter().any(|it| it.0.busy() > 0.5);
    let (fewest, most) =
        split.max_by_key(|(fewest, most)| (is_stuck(fewest), most.len() / fewest.len()))?;
    let (&(member, own), &(_, usual)) = fewest.first().zip(most.first())?;

    let both = own.sequence.min(usual.sequence);
    let first = both.saturating_sub(own.latest.len() as u64)..=both;
    let differing = first
        .filter_map(|number| Some((number, numbered(own, number)?, numbered(usual, number)?)))
        .find(|it| it.1 != it.2);
    let next = |of: &Communicator| {
        numbered(of, both.saturating_add(1)).map_or(String::new(), |it| format!(" ({it})"))
    };
    let (peers, number) = (most.len(), both.saturating_add(1));
    let peers = if peers == 1 {
        "its peer".to_owned()
    } else {
        format!("{peers} peers")
    };
    let what = match differing {
        Some((number, own, usual)) => {
            format!("made {own} as collective {number}, and {peers} made {usual}")
        }
        None if own.sequence > both => format!(
            "has made collective {number}{}, and {peers} never did",
            next(own)
        ),
        None if usual.sequence > both => format!(
            "has not made collective {number}{}, and {peers} did",
            next(usual)
        ),
        None => format!("made other collectives than {peers}, among the first {both}"),
    };
    let quarrel = match differing {
        None if own.sequence != usual.sequence => Quarrel::Count,
        _ => Quarrel::Content,
    };
    let finding = Finding {
        cause: Cause::Device,
        explained: 1.0,
        summary: format!("The job has stopped, since {} {what}.", member.name()),
        advice: "Every rank must make the same collectives in the same order. Look for one under a condition that differs by rank, such as logging with `sync_dist`, or for data of uneven length.".into(),
        also: fewest.iter().skip(1).take(Finding::MOST_ALSO).map(|it| it.0.rank).collect(),
        ..Finding::of(member, Symptom::Hang)
    };
    Some((finding, quarrel))
}
