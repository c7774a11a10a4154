//! The series, grouped by what they are about, so that a process's series end together.

use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_model::{Event, Identity, Pid, Process, Timestamp};

use super::table::{
    CGROUP, CONTAINER, GPU, JOB, NAMESPACE, POD, PROCESS_NAME, PROCESS_PID, RANK, USER,
};
use super::{Attribute, BOUNDS, Instrument, Metric, Point, Value};

/// Long enough for a scrape every minute to see a process's final values.
const AFTER_EXIT: Duration = Duration::from_secs(90);
const MAX_TEXT_BYTES: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// As Prometheus counts them: a histogram is one for each bucket, its sum and its count.
    pub(crate) max_series: usize,
    /// How long the series of a process or cgroup outlast the last record about it.
    pub(crate) expire_after: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_series: 50_000,
            expire_after: Duration::from_secs(15 * 60),
        }
    }
}

/// What a series is about.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Host,
    Cgroup(&'a str),
    /// By its UUID.
    Gpu(&'a str),
    Process(&'a Process),
}

/// A process goes by its pid alone, since labels could not tell two with the same pid apart.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Host,
    Cgroup(Box<str>),
    Gpu(Box<str>),
    Process(Pid),
}

#[derive(Default)]
struct Group {
    /// As first seen: a job that keeps renaming itself must not keep making series.
    process: Option<Process>,
    seen: Duration,
    exited: bool,
    series: BTreeMap<(&'static str, Vec<Box<str>>), Point>,
}

pub(super) enum Update {
    /// What accrued since the given time.
    Add(Value, Timestamp),
    /// A reading, or a total that someone else keeps.
    Set(Value),
}

pub(super) struct Store {
    limits: Limits,
    groups: BTreeMap<(Arc<str>, Key), Group>,
    /// The reading of the clock that expiry goes by.
    pub(super) now: Duration,
    pub(super) size: usize,
    pub(super) refused: u64,
    next_series: u64,
}

impl Store {
    /// Series numbers below this are left for the caller.
    pub(super) const FIRST_SERIES: u64 = 2;

    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            groups: BTreeMap::new(),
            now: Duration::ZERO,
            size: 0,
            refused: 0,
            next_series: Self::FIRST_SERIES,
        }
    }

    pub(super) fn points(&self) -> impl Iterator<Item = &Point> {
        self.groups.values().flat_map(|group| group.series.values())
    }

    /// Gives the series as it now stands, unless there is no room for it.
    pub(super) fn update(
        &mut self,
        event: &Event,
        subject: Subject<'_>,
        metric: &'static Metric,
        values: &[&str],
        update: Update,
    ) -> Option<&Point> {
        debug_assert_eq!(values.len(), metric.attributes.len(), "{}", metric.name);
        // However many processes there are, the host, its GPUs and the daemon keep room for their own.
        let room = match subject {
            Subject::Host | Subject::Gpu(_) => self.limits.max_series,
            _ => self.limits.max_series - self.limits.max_series / 5,
        };
        let fits = self.size + weight(metric) <= room;
        let group = match self.groups.entry((event.host.clone(), subject.key())) {
            btree_map::Entry::Occupied(group) => group.into_mut(),
            btree_map::Entry::Vacant(place) if fits => place.insert(Group::new(subject)),
            btree_map::Entry::Vacant(_) => {
                self.refused += 1;
                return None;
            }
        };
        if let Subject::Process(process) = subject
            && !group.is(process)
        {
            return None;
        }
        group.seen = self.now;
        let key = (metric.name, values.iter().map(|text| clip(text)).collect());
        match group.series.entry(key) {
            btree_map::Entry::Occupied(series) => {
                let point = series.into_mut();
                apply(point, update, event.time);
                Some(point)
            }
            btree_map::Entry::Vacant(place) if fits => {
                let subject = group.process.as_ref().map_or(subject, Subject::Process);
                let own = place.key().1.iter().cloned().map(Attribute::Text);
                let mut attributes = subject.attributes();
                attributes.extend(metric.attributes.iter().copied().zip(own));
                let (value, start) = match update {
                    Update::Add(value, since) => (value, since.min(event.time)),
                    Update::Set(value) => (value, event.time),
                };
                let series = self.next_series;
                self.next_series += 1;
                self.size += weight(metric);
                Some(place.insert(Point {
                    series,
                    metric,
                    host: event.host.clone(),
                    attributes: attributes.into(),
                    start,
                    time: event.time,
                    value,
                }))
            }
            btree_map::Entry::Vacant(_) => {
                self.refused += 1;
                None
            }
        }
    }

    /// Notes a record about `process`. Its series start again if it has taken over an earlier
    /// one's pid, if `new_program` changes its name, or if more is known of it.
    pub(super) fn meet(&mut self, host: &Arc<str>, process: &Process, new_program: bool) {
        let key = (host.clone(), Key::Process(process.pid));
        let Some(group) = self.groups.get_mut(&key) else {
            return;
        };
        let Some(known) = &group.process else { return };
        let renamed =
            (new_program && known.comm != process.comm) || is_better_known(process, known);
        // No two boots share a clock, so a pid is also new once its known holder is long gone.
        let succeeded = process.start_ticks > known.start_ticks
            || (!group.is(process) && self.now.abs_diff(group.seen) > AFTER_EXIT);
        if succeeded || (group.is(process) && renamed) {
            self.size -= group.size();
            self.groups.remove(&key);
        } else if group.is(process) {
            group.seen = self.now;
        }
    }

    /// Notes that a process is alive, though it may have been quiet.
    pub(super) fn keep(&mut self, host: &Arc<str>, pid: Pid) {
        if let Some(group) = self.groups.get_mut(&(host.clone(), Key::Process(pid)))
            && !group.exited
        {
            group.seen = self.now;
        }
    }

    /// Remembered even for a process without series, since its last records may still follow.
    pub(super) fn exit(&mut self, host: &Arc<str>, process: &Process) {
        let key = (host.clone(), Key::Process(process.pid));
        if self.groups.len() < self.limits.max_series || self.groups.contains_key(&key) {
            let new = || Group::new(Subject::Process(process));
            let group = self.groups.entry(key).or_insert_with(new);
            if group.is(process) {
                (group.exited, group.seen) = (true, self.now);
            }
        }
    }

    pub(super) fn expire(&mut self) {
        let stale = self.limits.expire_after;
        self.groups.retain(|(_, key), group| {
            let life = if group.exited {
                stale.min(AFTER_EXIT)
            } else {
                stale
            };
            let keep = *key == Key::Host || self.now.saturating_sub(group.seen) < life;
            if !keep {
                self.size -= group.size();
            }
            keep
        });
    }
}

fn apply(point: &mut Point, update: Update, time: Timestamp) {
    match update {
        Update::Add(more, _) => point.value.add(more),
        Update::Set(value) => {
            if point.metric.instrument == Instrument::Counter && value.is_below(&point.value) {
                point.start = time;
            }
            point.value = value;
        }
    }
    // The wall clock can step back.
    point.start = point.start.min(time);
    point.time = time;
}

impl Group {
    fn new(subject: Subject<'_>) -> Self {
        let process = match subject {
            Subject::Process(process) => Some(process.clone()),
            _ => None,
        };
        Self {
            process,
            ..Self::default()
        }
    }

    fn is(&self, process: &Process) -> bool {
        self.process.as_ref().map(Process::key) == Some(process.key())
    }

    fn size(&self) -> usize {
        self.series.values().map(|point| weight(point.metric)).sum()
    }
}

impl Subject<'_> {
    fn key(self) -> Key {
        match self {
            Self::Host => Key::Host,
            Self::Cgroup(path) => Key::Cgroup(clip(path)),
            Self::Gpu(uuid) => Key::Gpu(clip(uuid)),
            Self::Process(process) => Key::Process(process.pid),
        }
    }

    fn attributes(self) -> Vec<(&'static str, Attribute)> {
        match self {
            Self::Host => Vec::new(),
            Self::Cgroup(path) => vec![text(CGROUP, path)],
            Self::Gpu(uuid) => vec![text(GPU, uuid)],
            Self::Process(process) => process_attributes(process),
        }
    }
}

/// The one definition of a process's labels, for metrics and profiles.
pub(crate) fn process_attributes(process: &Process) -> Vec<(&'static str, Attribute)> {
    let pid = (PROCESS_PID, Attribute::Int(process.pid.0.into()));
    let mut attributes = vec![pid, text(PROCESS_NAME, process.comm.as_str())];
    attributes.extend(identity_attributes(&process.identity));
    attributes
}

fn identity_attributes(identity: &Identity) -> Vec<(&'static str, Attribute)> {
    let named = |key, name: &Option<Arc<str>>| name.as_deref().map(|name| text(key, name));
    let attributes = [
        named(JOB, &identity.job),
        identity
            .rank
            .map(|rank| (RANK, Attribute::Int(rank.into()))),
        named(USER, &identity.user),
        named(CONTAINER, &identity.container),
        named(POD, &identity.pod),
        named(NAMESPACE, &identity.namespace),
    ];
    attributes.into_iter().flatten().collect()
}

/// A record from before its identity was looked up can come after one that has it.
fn is_better_known(process: &Process, known: &Process) -> bool {
    process.identity != known.identity && {
        let [new, old] = [process, known].map(|it| identity_attributes(&it.identity));
        new != old && new.len() >= old.len()
    }
}

fn text(key: &'static str, text: &str) -> (&'static str, Attribute) {
    (key, Attribute::Text(clip(text)))
}

fn weight(metric: &Metric) -> usize {
    match metric.instrument {
        Instrument::Histogram => BOUNDS.len() + 3,
        _ => 1,
    }
}

fn clip(text: &str) -> Box<str> {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}
