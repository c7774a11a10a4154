//! Transform `straggler`: compares the ranks of each job, and names the one that the others wait for.
//!
//! A [`world`] gathers its [`member`]s' `job_health` records into rounds. In each, [`late`] looks for a rank that
//! waits less than the rest, or [`hang`] for one that has stopped them. [`case`] keeps the incident.

mod case;
mod finding;
mod hang;
mod late;
mod member;
#[cfg(test)]
mod tests;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::{Straggler as Settings, TransformSettings};
use gpuwhy_model::{Body, Event, Handover, JobHealth, Mono, Process, Timestamp};

use self::case::{Note, Now};
use self::world::World;
use crate::{MemoChange, Transform};

pub(crate) struct Straggler {
    settings: Settings,
    /// A Slurm job has a world for each of its steps.
    jobs: BTreeMap<Arc<str>, Vec<World>>,
    members: usize,
    /// Whether it reads a fleet's records, so that a rank of which none come is not just on another host.
    is_fleet: bool,
    /// The jobs whose memo has changed.
    changed: BTreeSet<Arc<str>>,
    /// The latest event's time on both clocks.
    clock: Option<(Mono, Timestamp)>,
    next_sweep: Mono,
    evicted: u64,
}

impl Straggler {
    const MOST_MEMBERS: usize = 1 << 18;
    const MOST_STEPS: usize = 256;
    const SWEEP_EVERY: Duration = Duration::from_secs(10);
    /// A job that has sent nothing for this long has ended unseen.
    const EXPIRY: Duration = Duration::from_secs(60);

    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            jobs: BTreeMap::new(),
            members: 0,
            is_fleet: false,
            changed: BTreeSet::new(),
            clock: None,
            next_sweep: Mono::default(),
            evicted: 0,
        }
    }

    fn world(&mut self, process: &Process, host: &Arc<str>) -> Option<&mut World> {
        let worlds = self.jobs.get_mut(JobHealth::job(process, host))?;
        worlds
            .iter_mut()
            .find(|it| it.step == process.identity.step)
    }

    fn health(&mut self, event: &Event, health: &JobHealth, output: &mut Vec<Arc<Event>>) {
        if member::rank(health).is_none() && health.end.is_none() {
            return;
        }
        let (job, step) = (
            JobHealth::job(&health.process, &event.host),
            &health.process.identity.step,
        );
        let has_room = self.members < Self::MOST_MEMBERS;
        let worlds = self.jobs.entry(job.clone()).or_default();
        let is_new = worlds.iter().all(|it| it.step != *step);
        if is_new && has_room && worlds.len() < Self::MOST_STEPS {
            worlds.push(World::new(step.clone(), event.at));
        }
        let Some(world) = worlds.iter_mut().find(|it| it.step == *step) else {
            self.evicted += 1;
            return;
        };
        self.members -= world.len();
        self.evicted += u64::from(!world.record(event, health, has_room));
        if world.is_round_over(event.at) {
            let now = Now::of(event, &self.settings);
            if world.judge(&now, self.is_fleet, output) {
                self.changed.insert(job.clone());
            }
        }
        self.members += world.len();
    }

    fn hand_over(&mut self, handover: &Handover, at: Mono) {
        self.is_fleet = true;
        for job in &handover.released {
            let worlds = self.jobs.remove(job).unwrap_or_default();
            self.members -= worlds.iter().map(World::len).sum::<usize>();
            self.changed.insert(job.clone());
        }
        for (job, memo) in &handover.resumed {
            let notes: Vec<Note> = serde_json::from_str(memo).unwrap_or_default();
            let worlds = self.jobs.entry(job.clone()).or_default();
            if worlds.is_empty() {
                worlds.extend(notes.into_iter().map(|note| World::resume(note, job, at)));
            }
            self.changed.insert(job.clone());
        }
    }

    /// At fixed times, so that it does not matter when the watermarks came.
    fn sweep_until(&mut self, until: Mono, output: &mut Vec<Arc<Event>>) {
        while let Some((then, wall)) = self.clock.filter(|_| !self.jobs.is_empty())
            && self.next_sweep < until
        {
            let at = self.next_sweep;
            self.next_sweep = at + Self::SWEEP_EVERY;
            let now = Now {
                at,
                time: wall.checked_add(at - then).unwrap_or(wall),
                settings: &self.settings,
            };
            self.jobs.retain(|job, worlds| {
                for mut world in worlds.extract_if(.., |it| at - it.heard() > Self::EXPIRY) {
                    self.members -= world.len();
                    if let Some(case) = world.case.take() {
                        output.extend(case.close(&now, " Nothing more is heard of the job."));
                        self.changed.insert(job.clone());
                    }
                }
                !worlds.is_empty()
            });
        }
        if self.jobs.is_empty() {
            self.next_sweep = until + Self::SWEEP_EVERY;
        }
    }
}

impl Transform for Straggler {
    fn reads(&self) -> fn(&Event) -> bool {
        |event| match &event.body {
            Body::JobHealth(_) | Body::Handover(_) => true,
            Body::Chain(chain) => member::may_explain(chain),
            _ => false,
        }
    }

    fn process(&mut self, event: &Arc<Event>, output: &mut Vec<Arc<Event>>) {
        self.sweep_until(event.at, output);
        self.clock = Some((event.at, event.time));
        match &event.body {
            Body::JobHealth(health) => self.health(event, health, output),
            Body::Chain(chain) if member::may_explain(chain) => {
                if let Some(world) = self.world(&chain.process, &event.host) {
                    world.record_chain(event, chain);
                }
            }
            Body::Handover(handover) => self.hand_over(handover, event.at),
            _ => {}
        }
    }

    fn advance(&mut self, watermark: Mono, output: &mut Vec<Arc<Event>>) {
        self.sweep_until(watermark, output);
    }

    fn reconfigure(&mut self, settings: &TransformSettings) {
        if let TransformSettings::Straggler(settings) = settings {
            self.settings = settings.clone();
        }
    }

    fn take_memos(&mut self) -> Vec<MemoChange> {
        let memo = |job: &Arc<str>| {
            let notes = Vec::from_iter(self.jobs.get(job)?.iter().filter_map(World::note));
            let text = serde_json::to_string(&notes).ok();
            text.filter(|_| !notes.is_empty())
                .map(|it| (it.into(), notes.iter().any(Note::is_open)))
        };
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|job| (job.clone(), memo(&job))).collect()
    }

    fn finish(&mut self, output: &mut Vec<Arc<Event>>) {
        let Some((at, time)) = self.clock else { return };
        let settings = &self.settings;
        let cases = self
            .jobs
            .values_mut()
            .flatten()
            .filter_map(|it| it.case.take());
        output.extend(cases.filter_map(|case| case.close(&Now { at, time, settings }, "")));
    }

    fn evicted(&self) -> u64 {
        self.evicted
    }
}
