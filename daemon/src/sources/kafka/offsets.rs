//! How far each partition has been processed, and the memos that are committed with that.
//!
//! A message is processed once no transform or sink holds its event any more.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use gpuwhy_model::{Event, JobHealth, Memo, Mono};
use serde::{Deserialize, Serialize};

/// The metadata of a committed offset.
#[derive(Serialize, Deserialize)]
struct Metadata {
    gpuwhy: u32,
    memos: Vec<(Arc<str>, Memo)>,
}

impl Metadata {
    const VERSION: u32 = 1;
    /// Under the brokers' default `offset.metadata.max.bytes`.
    const MOST_BYTES: usize = 4000;
}

/// Messages that were sent on together.
#[derive(Default)]
struct Flight {
    events: Vec<Weak<Event>>,
    /// For each partition, the offset after them.
    ends: BTreeMap<i32, i64>,
}

#[derive(Default)]
struct Partition {
    processed: Option<i64>,
    committed: Option<(i64, String)>,
    /// With when each was last seen.
    jobs: HashMap<Arc<str>, Mono>,
}

#[derive(Default)]
pub(super) struct Offsets {
    partitions: BTreeMap<i32, Partition>,
    flights: VecDeque<Flight>,
    boarding: Flight,
}

impl Offsets {
    const MOST_JOBS: usize = 1 << 16;
    /// Longer than any transform keeps a job that has fallen silent.
    const JOB_EXPIRY: Duration = Duration::from_secs(120);

    /// Gives the memos that the partition's last reader left.
    pub(super) fn assign(
        &mut self,
        partition: i32,
        metadata: &str,
        now: Mono,
    ) -> Vec<(Arc<str>, Memo)> {
        let metadata = serde_json::from_str::<Metadata>(metadata).ok();
        let memos = metadata
            .filter(|it| it.gpuwhy == Metadata::VERSION)
            .map_or(Vec::new(), |it| it.memos);
        let jobs = memos.iter().map(|(job, _)| (job.clone(), now)).collect();
        self.partitions.insert(
            partition,
            Partition {
                jobs,
                ..Partition::default()
            },
        );
        memos
    }

    /// Gives its jobs.
    pub(super) fn revoke(&mut self, partition: i32) -> Vec<Arc<str>> {
        for flight in self.flights.iter_mut().chain([&mut self.boarding]) {
            flight.ends.remove(&partition);
        }
        let jobs = self.partitions.remove(&partition).unwrap_or_default().jobs;
        jobs.into_keys().collect()
    }

    pub(super) fn assigned(&self) -> Vec<i32> {
        self.partitions.keys().copied().collect()
    }

    /// A message that is skipped has no event.
    pub(super) fn add(&mut self, partition: i32, offset: i64, event: Option<&Arc<Event>>) {
        self.boarding.ends.insert(partition, offset + 1);
        self.boarding.events.extend(event.map(Arc::downgrade));
        if let Some((event, known)) = event.zip(self.partitions.get_mut(&partition))
            && let Some(process) = event.process()
        {
            let job = JobHealth::job(process, &event.host);
            if let Some(seen) = known.jobs.get_mut(job) {
                *seen = event.at;
            } else if known.jobs.len() < Self::MOST_JOBS {
                known.jobs.insert(job.clone(), event.at);
            }
        }
    }

    /// Call it when what has been added is sent on.
    pub(super) fn depart(&mut self) {
        if !self.boarding.ends.is_empty() {
            self.flights.push_back(std::mem::take(&mut self.boarding));
        }
    }

    /// Says whether everything is processed.
    pub(super) fn settle(&mut self) -> bool {
        for mut flight in std::mem::take(&mut self.flights) {
            flight.events.retain(|it| it.strong_count() > 0);
            match self.flights.back_mut() {
                _ if !flight.events.is_empty() => self.flights.push_back(flight),
                Some(earlier) => earlier.ends.append(&mut flight.ends),
                None => {
                    for (partition, end) in flight.ends {
                        self.partitions
                            .entry(partition)
                            .and_modify(|it| it.processed = Some(end));
                    }
                }
            }
        }
        self.flights.is_empty()
    }

    /// What has changed since it was last given: each partition with its offset and metadata.
    pub(super) fn due(
        &mut self,
        memos: &BTreeMap<Arc<str>, (Memo, bool)>,
        now: Mono,
    ) -> Vec<(i32, i64, String)> {
        let (mut due, mut ranked) = (Vec::new(), Vec::from_iter(memos));
        ranked.sort_by_key(|(_, (_, is_open))| !is_open);
        for (&number, partition) in &mut self.partitions {
            partition
                .jobs
                .retain(|job, seen| now - *seen < Self::JOB_EXPIRY || memos.contains_key(job));
            let mut room = Metadata::MOST_BYTES - 32;
            let own = ranked
                .iter()
                .map(|(job, (memo, _))| (*job, memo))
                .filter(|memo| {
                    partition.jobs.contains_key(memo.0)
                        && room
                            .checked_sub(
                                serde_json::to_vec(memo).map_or(usize::MAX, |it| it.len() + 1),
                            )
                            .inspect(|&left| room = left)
                            .is_some()
                });
            let metadata = Metadata {
                gpuwhy: Metadata::VERSION,
                memos: own.map(|(job, memo)| (job.clone(), memo.clone())).collect(),
            };
            let present = partition
                .processed
                .zip(serde_json::to_string(&metadata).ok());
            if present != partition.committed {
                due.extend(present.clone().map(|(offset, text)| (number, offset, text)));
                partition.committed = present;
            }
        }
        due
    }

    /// After a commit has failed.
    pub(super) fn doubt(&mut self) {
        self.partitions
            .values_mut()
            .for_each(|it| it.committed = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::samples::vital;

    #[test]
    fn an_offset_is_due_only_once_nothing_holds_its_event_or_an_earlier_one() {
        let (mut offsets, held) = (Offsets::default(), vital(0));
        offsets.assign(3, "", Mono(0));
        let due = |offsets: &mut Offsets| {
            offsets.settle();
            Vec::from_iter(offsets.due(&BTreeMap::new(), Mono(0)).iter().map(|it| it.1))
        };
        for (offset, event) in [None, Some(&held), Some(&vital(1))].into_iter().enumerate() {
            offsets.add(3, offset as i64, event);
            offsets.depart();
        }
        assert_eq!((due(&mut offsets), due(&mut offsets)), (vec![1], vec![]));
        drop(held);
        assert_eq!(due(&mut offsets), [3]);
    }

    #[test]
    fn memos_of_version_1_are_read_and_as_many_are_written_as_a_broker_takes() {
        let mut offsets = Offsets::default();
        let memos = Vec::from_iter((0..100).map(|it| (format!("slurm:{it}"), "\"".repeat(100))));
        let stored = serde_json::json!({"gpuwhy": 1, "memos": memos}).to_string();
        let memos = offsets.assign(0, &stored, Mono(0)).into_iter();
        let memos = BTreeMap::from_iter(
            memos.map(|(job, memo)| (job.clone(), (memo, &*job == "slurm:99"))),
        );
        assert_eq!(memos.len(), 100);
        offsets.add(0, 0, None);
        offsets.depart();
        offsets.settle();
        let (_, _, written) = offsets.due(&memos, Mono(0)).remove(0);
        assert!((3700..4096).contains(&written.len()) && written.contains("slurm:99"));
        assert_eq!(offsets.assign(0, &written, Mono(0)).len(), 18);
        assert_eq!(offsets.assign(0, "another program's", Mono(0)), []);
    }
}
