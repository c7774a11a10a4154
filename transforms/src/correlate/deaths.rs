//! Symptoms `crash` and `host_oom`, and deaths as the reason why others wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{
    Body, Cause, Change, Culprit, End, Event, Link, LinkState, Mono, Pid, Process, ProcessEvent,
    ProcessKey, Severity, Symptom, Tid, text,
};

use super::causes::Finding;
use super::evidence::Evidence;
use super::report::{Report, Verdict};
use super::scene::Stage;

/// The untimely end of a job, or of one of its workers.
struct Death {
    at: Mono,
    process: Process,
    /// The nearest of it and its ancestors that has called CUDA, and that one's parent.
    job: Process,
    launcher: Option<Pid>,
    state: LinkState,
    is_oom: bool,
}

#[derive(Default)]
pub(super) struct Deaths(VecDeque<Death>);

const KILL: u8 = 9;
const BUS: u8 = 7;
const ABORT: u8 = 6;
/// Those that a program brings on itself: ILL, TRAP, ABRT, BUS, FPE, SEGV and SYS.
const FAULTS: [u8; 7] = [4, 5, ABORT, BUS, 8, 11, 31];

/// Takes in a process event, and gives the chains of the incident that it is, if any.
pub(super) fn record(
    stage: &mut Stage,
    event: &Event,
    ProcessEvent { process, change }: &ProcessEvent,
) -> Option<[Arc<Event>; 2]> {
    const MOST: usize = 256;
    let job = stage
        .timelines
        .lineage(process.pid)
        .find(|it| it.has_called_cuda)?;
    let is_job = job.process.pid == process.pid;
    let (signal, exit_code) = match *change {
        Change::OomKill => (Some(KILL), None),
        Change::Exit {
            signal: signal @ Some(_),
            ..
        } => (signal, None),
        // Helpers fail all the time.
        Change::Exit {
            exit_code: code @ Some(1..),
            ..
        } if is_job => (None, code),
        _ => return None,
    };
    let deaths = &mut stage.deaths.0;
    if deaths.iter().any(|it| it.process.key() == process.key()) {
        return None;
    }
    let death = Death {
        at: event.at,
        process: process.clone(),
        job: job.process.clone(),
        launcher: job.parent,
        state: LinkState::Dead { signal, exit_code },
        is_oom: *change == Change::OomKill,
    };
    let who = if is_job {
        "The job".to_owned()
    } else {
        format!("Its worker {} ({})", process.comm, process.pid)
    };
    let mut finding = Finding {
        culprit: (!is_job).then(|| death.culprit()),
        links: vec![death.link()],
        ..Finding::new(Cause::Unknown)
    };
    let job = death.job.clone();
    deaths.drain(..deaths.len().saturating_sub(MOST - 1));
    deaths.push_back(death);
    let (symptom, lead) = if *change == Change::OomKill {
        let (shortage, advice) = stage.surroundings.memory_shortage(job.pid);
        (finding.cause, finding.advice) = (Cause::MemoryPressure, advice.to_owned());
        finding.account = format!("the OOM killer chose it{shortage}");
        (Symptom::HostOom, format!("{who} was killed"))
    } else {
        let signal = signal.filter(|it| FAULTS.contains(it))?;
        finding.account = format!("it died of {}", text::signal(signal));
        finding.advice = match signal {
            BUS => "It touched a mapping with nothing behind it, most often because `/dev/shm` is full: check `df /dev/shm`, and raise it (`--shm-size`) or prefetch less.",
            ABORT => "It gave up by itself: its standard error has the assertion or the exception.",
            _ => "Look at its core dump (`coredumpctl debug`), or run it with `PYTHONFAULTHANDLER=1`.",
        }
        .to_owned();
        (Symptom::Crash, format!("{who} crashed"))
    };
    let verdict = Verdict::new(symptom, Severity::Critical, 0.0, lead, finding);
    let mut report = Report::new(event, "death", event.at);
    Some([
        report.open(event, &job, verdict.clone()),
        report.close(event, &job, verdict, ""),
    ])
}

impl Death {
    fn culprit(&self) -> Culprit {
        Culprit {
            pid: self.process.pid,
            tid: None,
            comm: self.process.comm.clone(),
        }
    }

    fn link(&self) -> Link {
        Link {
            pid: self.process.pid,
            tid: Tid(self.process.pid.0),
            comm: self.process.comm.clone(),
            state: self.state,
            ms: 0,
            detail: self.is_oom.then(|| "from the OOM killer".to_owned()),
            stack: Default::default(),
        }
    }
}

impl Deaths {
    /// How a process has ended, whose last tick these events are of.
    pub(super) fn end_of(&self, key: ProcessKey, tick: &[Arc<Event>]) -> End {
        let mut end = End {
            oom_killed: self.0.iter().any(|it| it.is_oom && it.process.key() == key),
            ..End::default()
        };
        for event in tick {
            match &event.body {
                Body::ProcessEvent(it) if it.process.key() == key => match it.change {
                    Change::Exit { exit_code, signal } => {
                        (end.exit_code, end.signal) = (exit_code, signal)
                    }
                    change => end.oom_killed |= change == Change::OomKill,
                },
                _ => {}
            }
        }
        end
    }

    /// Points a stall at a worker or a peer that died as it began, within `step` or a few seconds. Says
    /// whether there is one.
    pub(super) fn explain(
        &self,
        evidence: &Evidence<'_>,
        step: Duration,
        finding: &mut Finding,
    ) -> bool {
        let (onset, near) = (
            evidence.when.start,
            step.saturating_mul(3).max(Duration::from_secs(3)),
        );
        let launcher = evidence
            .scene
            .stage
            .timelines
            .get(evidence.pid())
            .and_then(|it| it.parent);
        let is_related = |it: &Death| {
            it.job.pid == evidence.pid()
                || evidence.scene.is_family(it.job.pid)
                || launcher.is_some_and(|launcher| {
                    it.launcher == Some(launcher) || it.process.pid == launcher
                })
                || evidence.usual.profile.pids.contains(&it.process.pid)
        };
        let is_near = |it: &Death| onset - it.at <= near && it.at - onset <= near;
        let mut deaths = self
            .0
            .iter()
            .filter(|it| it.process.pid != evidence.pid() && is_near(it) && is_related(it));
        // Only a wait for something out of sight can be one for the dead.
        let may_wait = matches!(
            finding.cause,
            Cause::Unknown | Cause::Device | Cause::NetworkWait | Cause::Sleep
        );
        let Some(death) = deaths.next().filter(|_| may_wait && evidence.is_stalled) else {
            return false;
        };
        let link = death.link();
        let how = match death.state {
            _ if death.is_oom => "was taken by the OOM killer".to_owned(),
            LinkState::Dead {
                signal: Some(signal),
                ..
            } => format!("died of {}", text::signal(signal)),
            _ => "exited with an error".to_owned(),
        };
        finding.account += &format!("; as that began, {} ({}) {how}", link.comm, link.pid);
        finding.advice = format!(
            "It most likely waits for {} ({}), and will for ever: find out why that ended, and restart the job.",
            link.comm, link.pid
        );
        if death.is_oom {
            (finding.cause, finding.explained) = (Cause::MemoryPressure, evidence.lost);
        }
        finding.culprit = Some(death.culprit());
        finding.links.push(link);
        true
    }
}
