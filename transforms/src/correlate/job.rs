//! One CUDA process: takes in its ticks, and has each sort of symptom looked for.

use std::sync::Arc;
use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{CudaActivity, End, Event, Mono, Process, Severity, State, Status, Symptom};

use super::calls::Calls;
use super::communicators::Communicators;
use super::hang::StuckCall;
use super::health::{Condition, Health};
use super::incident::Ending;
use super::rhythm::Rhythm;
use super::scene::{Scene, Stage};
use super::starved::Starved;
use super::vigil::Vigil;

/// What the symptoms are read from.
struct Past {
    process: Process,
    last_tick: Arc<Event>,
    rhythm: Rhythm,
    calls: Calls,
}

impl Past {
    fn scene<'a>(&'a self, stage: &'a Stage, settings: &'a Settings) -> Scene<'a> {
        Scene {
            event: &self.last_tick,
            process: &self.process,
            rhythm: &self.rhythm,
            calls: &self.calls,
            stage,
            settings,
        }
    }
}

pub(super) struct Job {
    past: Past,
    vigil: Vigil,
    stuck_call: StuckCall,
    starved: Starved,
    health: Health,
    /// When the phase began that excuses it.
    excused_since: Option<Mono>,
}

impl Job {
    pub(super) fn new(event: &Arc<Event>, activity: &CudaActivity) -> Self {
        Self {
            past: Past {
                process: activity.process.clone(),
                last_tick: event.clone(),
                rhythm: Rhythm::default(),
                calls: Calls::default(),
            },
            vigil: Vigil::new(event.at),
            stuck_call: StuckCall::default(),
            starved: Starved::default(),
            health: Health::new(event, activity),
            excused_since: None,
        }
    }

    pub(super) fn last_seen(&self) -> Mono {
        self.past.last_tick.at
    }

    pub(super) fn record_calls(&mut self, event: &Event) {
        let tick = &self.past.last_tick;
        let before = Duration::try_from(tick.time.duration_since(event.time));
        self.past.calls.record(
            before.map_or(event.at, |it| tick.at - it).min(event.at),
            event,
        );
    }

    /// Says whether its `job_health` record is due.
    pub(super) fn tick(
        &mut self,
        event: &Arc<Event>,
        activity: &CudaActivity,
        stage: &Stage,
        settings: &Settings,
        output: &mut Vec<Arc<Event>>,
    ) -> bool {
        let note = stage.notes.get(activity.process.key());
        let phase = note.filter(|it| {
            it.annotations.excuse().is_some() && event.at - it.phase_at < settings.longest_phase
        });
        if let Some(phase) = phase.filter(|_| self.excused_since.is_none()) {
            self.excused_since = Some(phase.phase_at);
            let scene = self.past.scene(stage, settings);
            self.vigil.remember(&scene);
            self.close(stage, settings, output);
            self.starved = Starved::default();
        }
        let (past, start) = (&mut self.past, event.at - activity.interval);
        if start > past.last_tick.at {
            past.rhythm
                .paces_mut()
                .into_iter()
                .for_each(|pace| pace.skip_to(start));
        }
        (past.process, past.last_tick) = (activity.process.clone(), event.clone());
        past.rhythm.record(activity, settings);
        let step = note.and_then(|it| Some((it.annotations.step?, it.step_at)));
        past.rhythm.record_step(step, event.at, settings);
        past.rhythm.record_work(event.at, |tid| {
            let timeline = stage.timelines.get(activity.process.pid);
            timeline.map_or(Duration::ZERO, |it| {
                it.in_last_tick(event.at, tid, State::Running)
            })
        });

        let is_due = self.health.tick(event, activity);
        if phase.is_some() {
            return is_due;
        }
        if let Some(since) = self.excused_since.take() {
            for pace in past.rhythm.paces_mut() {
                pace.skip_to(event.at);
                pace.forget(&(since..event.at));
            }
            self.vigil.resume(event.at);
        }
        let scene = past.scene(stage, settings);
        let ended = if self.stuck_call.is_open() {
            None
        } else {
            self.vigil.tick(&scene, output)
        };
        if !self.vigil.is_open() {
            output.extend(self.stuck_call.tick(&scene));
        }
        output.extend(self.starved.tick(&scene, activity, self.vigil.is_open()));
        if let Some((when, ending)) = ended {
            for pace in past.rhythm.paces_mut() {
                pace.restart_at(when.end);
                if ending == Ending::Recovered {
                    pace.forget(&when);
                }
            }
        }
        is_due
    }

    pub(super) fn health(
        &mut self,
        stage: &Stage,
        settings: &Settings,
        communicators: Option<&mut Communicators>,
        end: Option<End>,
    ) -> Arc<Event> {
        let scene = self.past.scene(stage, settings);
        let sent = self.vigil.sent().or(self.stuck_call.sent());
        let sent = sent.or(self.starved.sent());
        let status = match sent {
            _ if self.excused_since.is_some() => Status::Excused,
            Some(it) if (it.symptom, it.severity) == (Symptom::Stall, Severity::Info) => {
                Status::Idle
            }
            None if !scene.rhythm.has_settled(scene.event.at, settings) => Status::WarmingUp,
            _ => Status::Running,
        };
        let condition = Condition {
            status,
            incident: sent.map(|it| (it.symptom, it.cause)),
            throttled: self.vigil.lost_to_throttling(),
            annotations: (stage.notes.get(scene.process.key())).map(|it| &it.annotations),
            communicators,
            end,
        };
        self.health.record(&scene, condition)
    }

    pub(super) fn close(
        &mut self,
        stage: &Stage,
        settings: &Settings,
        output: &mut Vec<Arc<Event>>,
    ) {
        let scene = self.past.scene(stage, settings);
        output.extend(
            [
                self.vigil.end(&scene),
                self.stuck_call.end(&scene),
                self.starved.close(&scene, ""),
            ]
            .into_iter()
            .flatten(),
        );
    }
}
