//! Each process's time and memory, and the jobs that they make up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuwhy_model::{Api, Kind, Process};
use gpuwhy_sinks::who;
use gpuwhy_store::figures::{Health, Held};
use gpuwhy_store::{Entry, Error, Filter, Incident, Reader};

use super::chart::Axis;
use super::quoted;
use super::states::Stretch;
use crate::gather::{Key, about};

pub(super) struct Member {
    pub key: Key,
    pub process: Process,
    pub times: Vec<Stretch>,
    /// Milliseconds and bytes, by API and place.
    pub memory: BTreeMap<(Api, String), Vec<(i64, u64)>>,
}

impl Member {
    pub(super) fn name(&self) -> String {
        let name = who(&self.process.comm, self.process.pid, None);
        match self.process.identity.rank {
            Some(rank) => format!("rank {rank}, {name}"),
            None => name,
        }
    }

    pub(super) fn had(&self, incident: &Incident) -> bool {
        self.key.0 == incident.host && self.key.1 == incident.chain.process.key()
    }

    fn moments(&self) -> impl Iterator<Item = i64> {
        let held = self.memory.values().flatten().map(|&(ms, _)| ms);
        (self.times.iter().flat_map(|it| [it.start, it.end])).chain(held)
    }
}

pub(super) struct Job<'a> {
    pub name: String,
    pub members: Vec<&'a Member>,
}

impl Job<'_> {
    pub(super) fn axis(&self) -> Axis {
        let moments = || self.members.iter().flat_map(|it| it.moments());
        Axis::new(moments().min().unwrap_or(0), moments().max().unwrap_or(0))
    }
}

#[derive(Default)]
pub(super) struct Records(BTreeMap<Key, Member>);

impl Records {
    pub(super) fn read(reader: &Reader, filter: &Filter) -> Result<Self, Error> {
        let mut records = Self::default();
        reader.each::<Health>(Kind::JobHealth, filter, |entry| {
            if let Some((stretch, member)) =
                Stretch::of(&entry).and_then(|it| Some((it, records.member(&entry)?)))
            {
                member.times.push(stretch);
            }
        })?;
        reader.each::<Held>(Kind::GpuMemory, filter, |entry| {
            if let Some(member) = records.member(&entry) {
                let series = member.memory.entry((entry.body.api, entry.body.place()));
                (series.or_default()).push((entry.time.as_millisecond(), entry.body.live_bytes));
            }
        })?;
        Ok(records)
    }

    fn member<T>(&mut self, entry: &Entry<T>) -> Option<&mut Member> {
        let (key, process) = about(entry)?;
        let member = self.0.entry(key.clone()).or_insert_with(|| Member {
            key,
            process: process.clone(),
            times: Vec::new(),
            memory: BTreeMap::new(),
        });
        // Its first records can come before its job is known.
        if member.process.identity.job.is_none() {
            member.process = process.clone();
        }
        Some(member)
    }

    pub(super) fn of(&self, incident: &Incident) -> Option<&Member> {
        (self.0).get(&(incident.host.clone(), incident.chain.process.key()))
    }

    /// In the order of their first incident among these, and then the latest first. A process in no job is one.
    pub(super) fn jobs(&self, incidents: &[Incident]) -> Vec<Job<'_>> {
        let mut jobs = BTreeMap::<_, Job<'_>>::new();
        for member in self.0.values() {
            let (job, host) = (
                member.process.identity.job.as_deref(),
                quoted(&member.key.0),
            );
            let name = job.map_or_else(|| format!("{} on {host}", member.name()), quoted);
            let (key, members) = (job.ok_or(&member.key), Vec::new());
            jobs.entry(key)
                .or_insert(Job { name, members })
                .members
                .push(member);
        }
        let rank = |member: &Member| incidents.iter().position(|it| member.had(it));
        let mut jobs = Vec::from_iter(jobs.into_values());
        for job in &mut jobs {
            job.members
                .sort_by_cached_key(|it| (rank(it).is_none(), it.process.identity.rank));
        }
        jobs.sort_by_cached_key(|job| {
            let first = job.members.iter().filter_map(|it| rank(it)).min();
            (first.unwrap_or(usize::MAX), Reverse(job.axis().end))
        });
        jobs
    }
}
