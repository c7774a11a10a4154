//! The steps that a job announces.

use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::{Mono, Tally};

use super::Rhythm;
use crate::correlate::pace::Pace;

#[derive(Default)]
pub(super) struct Announced {
    pub pace: Pace,
    number: Option<u64>,
    /// Whether it is past its warm-up and goes on announcing them.
    pub is_regular: bool,
}

impl Rhythm {
    /// `step` is the latest that the job has announced, and when.
    pub(in crate::correlate) fn record_step(
        &mut self,
        step: Option<(u64, Mono)>,
        now: Mono,
        settings: &Settings,
    ) {
        /// Beyond any job's steps in a tick: it has resumed from a checkpoint.
        const LEAP: u64 = 10_000;
        let Some((number, last)) = step else { return };
        let silence = self.silence(now);
        let Announced {
            pace,
            number: before,
            is_regular,
        } = &mut self.announced;
        match before.replace(number).map(|it| number.wrapping_sub(it)) {
            Some(0) => {}
            Some(count @ ..LEAP) => pace.record(Tally { count, last }, None),
            // Numbers that begin again with each epoch.
            _ if number <= 1 => pace.record(Tally { count: 1, last }, None),
            _ => pace.skip_to(last),
        }
        // A job that has stalled has not stopped announcing. One that goes on without them has.
        let unannounced = pace
            .latest()
            .map(|it| (now - it.at).saturating_sub(silence));
        let step = Duration::try_from_secs_f64(pace.median_unit().unwrap_or(0.0));
        let patience = step.unwrap_or_default().saturating_mul(5);
        *is_regular = pace.done() >= settings.warmup_steps.into()
            && unannounced.is_some_and(|it| it <= patience.max(Duration::from_secs(2)));
    }
}
