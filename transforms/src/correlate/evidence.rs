//! A stretch in which time was lost, set against how the job ran before.

use std::ops::Range;

use gpuwhy_model::{CallInFlight, Culprit, Link, Mono, Peer, Pid, Sleep, State, ThreadTime, Tid};

use super::calls::Figure;
use super::scene::{Period, Scene};
use super::timeline::{Profile, ThreadSum};

pub(super) struct Evidence<'a> {
    pub scene: &'a Scene<'a>,
    pub when: Range<Mono>,
    /// In seconds, like every time here.
    pub lost: f64,
    pub feeders: Vec<Tid>,
    /// Whether the job is stalled just now, so that its waits have not ended.
    pub is_stalled: bool,
    /// Whether what was lost is the GPU's idle time, and there is no baseline.
    pub is_starved: bool,
    pub needless_waits: Option<Waits>,
    /// Of culprits that did about equal harm, this one stays.
    pub named: Option<&'a Culprit>,
    pub usual: &'a Period,
    pub during: Period,
}

/// How often a job waits for the device.
#[derive(Clone, Copy)]
pub(super) struct Waits {
    pub per_second: f64,
    pub launches_between: f64,
}

impl Waits {
    /// Whether they come twice as often for the launches as `before`, and no less often in time.
    pub(super) fn are_more_than(self, before: Self) -> bool {
        self.per_second >= (0.9 * before.per_second).max(1.0)
            && (2.0..=before.launches_between / 1.9).contains(&self.launches_between)
    }
}

pub(super) fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

pub(super) fn millis(seconds: f64) -> u64 {
    (seconds * 1e3).round() as u64
}

/// A record lists only the longest peers. This is the most time that a crowd of shorter ones is taken to
/// have had: without a bound, a few brief visitors would be blamed for what nobody was seen to do.
pub(super) fn most_unlisted(peers: &[Peer]) -> f64 {
    const CROWD: f64 = 500.0;
    let shortest = peers.iter().map(|it| it.ns).min();
    shortest
        .filter(|_| peers.len() >= ThreadTime::MAX_PEERS)
        .map_or(0.0, |ns| CROWD * seconds(ns))
}

impl<'a> Evidence<'a> {
    /// `fed_since` says which threads count as feeding the GPU.
    pub(super) fn new(
        scene: &'a Scene<'a>,
        usual: &'a Period,
        fed_since: Mono,
        when: Range<Mono>,
        lost: f64,
    ) -> Self {
        Self {
            scene,
            during: scene.period(&when, usual),
            when,
            lost,
            feeders: scene.rhythm.feeders(fed_since),
            is_stalled: false,
            is_starved: false,
            needless_waits: None,
            named: None,
            usual,
        }
    }

    pub(super) fn pid(&self) -> Pid {
        self.scene.process.pid
    }

    pub(super) fn thread(&self, tid: Tid) -> Option<&ThreadSum> {
        self.during.profile.threads.get(&tid)
    }

    /// The wait that the thread is in, if the job is stalled.
    pub(super) fn sleep(&self, tid: Tid) -> Option<&Sleep> {
        let timeline = self.scene.stage.timelines.get(self.thread(tid)?.pid)?;
        timeline.sleep(tid).filter(|_| self.is_stalled)
    }

    /// The call that the thread is in, if the job is stalled.
    pub(super) fn stuck_in(&self, tid: Tid) -> Option<&CallInFlight> {
        let mut calls = self
            .scene
            .rhythm
            .in_flight()
            .iter()
            .filter(|_| self.is_stalled);
        calls
            .find(|(caller, _)| *caller == tid)
            .map(|(_, call)| call)
    }

    /// What turns a figure of the baseline into the usual one for the same progress.
    pub(super) fn scale(&self) -> f64 {
        let productive = (self.during.profile.seconds - self.lost).max(0.0);
        Some(productive / self.usual.profile.seconds)
            .filter(|it| it.is_finite())
            .unwrap_or(0.0)
    }

    /// How much more of something the thread had than it usually has for the same progress.
    pub(super) fn growth(&self, tid: Tid, of: impl Fn(&ThreadTime) -> u64) -> f64 {
        let total = |profile: &Profile| {
            profile
                .threads
                .get(&tid)
                .map_or(0.0, |thread| seconds(of(&thread.time)))
        };
        total(&self.during.profile) - total(&self.usual.profile) * self.scale()
    }

    pub(super) fn state_growth(&self, tid: Tid, state: State) -> f64 {
        self.growth(tid, |time| time.states_ns[state])
    }

    pub(super) fn call_growth(&self, figure: Figure) -> f64 {
        self.during.calls.get(figure) - self.usual.calls.get(figure) * self.scale()
    }

    /// The growth of a figure of one of the thread's peers.
    pub(super) fn peer_growth(
        &self,
        tid: Tid,
        peers: fn(&ThreadTime) -> &[Peer],
        peer: &Peer,
        of: impl Fn(&Peer) -> u64,
    ) -> f64 {
        self.growth(tid, |time| {
            peers(time)
                .iter()
                .find(|it| it.is_like(peer))
                .map_or(0, &of)
        })
    }

    /// The peers whose time grew, by how much, most first.
    pub(super) fn grown_peers(
        &self,
        tid: Tid,
        peers: fn(&ThreadTime) -> &[Peer],
    ) -> Vec<(&Peer, f64)> {
        let listed = self
            .thread(tid)
            .map_or(&[][..], |thread| peers(&thread.time));
        let mut grown: Vec<_> = listed
            .iter()
            .map(|peer| (peer, self.peer_growth(tid, peers, peer, |it| it.ns)))
            .filter(|&(_, growth)| growth > 0.0)
            .collect();
        grown.sort_by(|a, b| b.1.total_cmp(&a.1));
        grown
    }

    pub(super) fn link(&self, tid: Tid, state: State, seconds: f64) -> Option<Link> {
        let ThreadSum { pid, time } = self.thread(tid)?;
        let call = self
            .stuck_in(tid)
            .filter(|_| !state.is_blocked() && state != State::Running);
        Some(Link {
            pid: *pid,
            tid,
            comm: time.comm.clone(),
            state: state.into(),
            ms: millis(seconds),
            detail: call
                .map(|it| format!("in {}", it.function))
                .or(detail(state).map(str::to_owned)),
            stack: self.scene.stack(*pid, tid, state, &self.when),
        })
    }

    /// A thread of the job's own process, or else the whole process that it is in.
    pub(super) fn culprit(&self, tid: Tid) -> Option<Culprit> {
        let ThreadSum { pid, time } = self.thread(tid)?;
        Some(if *pid == self.pid() {
            Culprit {
                pid: *pid,
                tid: Some(tid),
                comm: time.comm.clone(),
            }
        } else {
            let comm = self.scene.stage.timelines.get(*pid)?.process.comm.clone();
            Culprit {
                pid: *pid,
                tid: None,
                comm,
            }
        })
    }

    /// Whether the feeding threads wait for a request or a message, and nothing in the job is busy.
    pub(super) fn is_idle(&self) -> bool {
        use State::{
            BlockedDisk, BlockedFutex, BlockedOther, BlockedPipe, BlockedPoll, BlockedSocket,
            Stopped,
        };
        let waits_for_work = |state| {
            matches!(
                state,
                BlockedPoll | BlockedSocket | BlockedPipe | BlockedFutex | BlockedOther
            )
        };
        let is_busy = |state: State| !state.is_blocked() || matches!(state, BlockedDisk | Stopped);
        // The first and last tick also hold some of the work before and after.
        let length = self.during.profile.seconds;
        let allowance = 0.1 + 0.1 * length + (length - self.lost).max(0.0);
        let mut feeders = self
            .feeders
            .iter()
            .filter_map(|&tid| self.thread(tid))
            .peekable();
        let mut family = self
            .during
            .profile
            .threads
            .values()
            .filter(|it| self.scene.is_family(it.pid));
        feeders.peek().is_some()
            && feeders.all(|thread| thread.seconds_in(|state| !waits_for_work(state)) <= allowance)
            && family.all(|thread| thread.seconds_in(is_busy) <= allowance)
    }
}

impl ThreadSum {
    pub(super) fn seconds_in(&self, filter: impl Fn(State) -> bool) -> f64 {
        let states = self.time.states_ns.iter();
        states
            .filter(|&(state, _)| filter(state))
            .map(|(_, ns)| seconds(ns))
            .sum()
    }

    pub(super) fn leading_state(&self) -> Option<State> {
        self.time
            .states_ns
            .iter()
            .max_by_key(|&(_, ns)| ns)
            .map(|(state, _)| state)
    }
}

/// What a link says about a state beyond its [`gpuwhy_model::LinkState`].
fn detail(state: State) -> Option<&'static str> {
    Some(match state {
        State::CudaWait => "in a wait or copy",
        State::CudaLaunch => "in a launch",
        State::CudaOther => "in an allocation, module load or graph call",
        State::Throttled => "by its cgroup's CPU quota",
        State::BlockedFutex => "on a lock or condition",
        State::BlockedPoll => "in poll",
        State::BlockedSocket => "on a socket",
        State::BlockedPipe => "on a pipe",
        State::BlockedSleep => "in a sleep",
        State::BlockedChild => "on a child process",
        State::BlockedDisk => "on a disk",
        State::Stopped => "by a stop signal or a debugger",
        State::Compaction => "in compaction",
        State::Running | State::Runnable | State::BlockedOther | State::Reclaim => return None,
    })
}
