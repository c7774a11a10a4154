//! Short spells of slowness between stretches at the usual pace, and their period.

use std::collections::VecDeque;
use std::time::Duration;

use gpuwhy_config::Correlate as Settings;
use gpuwhy_model::Mono;

use super::pace::{Pace, Rule, Stretch};

#[derive(Clone, Default)]
pub(super) struct Spikes {
    /// How far the pace has been read.
    until: Mono,
    /// The spell that has not ended, and how many usual stretches have come since its last slow one.
    rising: Option<(Stretch, u32)>,
    /// The latest, oldest first.
    pub recent: VecDeque<Stretch>,
    pub count: u32,
    /// In all of them, in seconds.
    pub lost: f64,
}

impl Spikes {
    const KEPT: usize = 9;
    const CALM: u32 = 2;

    pub(super) fn since(until: Mono) -> Self {
        Self {
            until,
            ..Self::default()
        }
    }

    pub(super) fn is_rising(&self) -> bool {
        self.rising.is_some()
    }

    /// Reads on, and says whether a spike has ended. `step` is the usual time of one.
    pub(super) fn read(&mut self, pace: &Pace, unit: f64, step: f64, settings: &Settings) -> bool {
        let before = self.count;
        for &stretch in pace.since(self.until) {
            self.until = stretch.to.at;
            if stretch.slowness(unit) > Rule::divide(settings.slowdown_ratio) {
                let from = self.rising.map_or(stretch.from, |(spell, _)| spell.from);
                self.rising = Some((Stretch { from, ..stretch }, 0));
            } else if let Some((_, calm)) = &mut self.rising {
                *calm += 1;
            }
            let Some((spell, _)) = self.rising.take_if(|(_, calm)| *calm >= Self::CALM) else {
                continue;
            };
            // Uneven steps make no spikes, and nor does the noise between large ones.
            let (lost, typical) = (spell.excess(unit), self.lost / f64::from(self.count.max(1)));
            if lost
                >= settings
                    .min_lost
                    .as_secs_f64()
                    .max(2.0 * step)
                    .max(typical / 4.0)
                && spell.slowness(unit) >= settings.slowdown_ratio
            {
                if self.recent.back().is_some_and(|last| {
                    spell.from.at - last.from.at > settings.repeat_within || lost > 4.0 * typical
                }) {
                    *self = Self::since(self.until);
                }
                self.recent
                    .drain(..self.recent.len().saturating_sub(Self::KEPT - 1));
                self.recent.push_back(spell);
                (self.count, self.lost) = (self.count.saturating_add(1), self.lost + lost);
            }
        }
        self.count != before
    }

    /// The usual time between the starts of the latest, if there are three or more and most keep to it.
    pub(super) fn period(&self) -> Option<Duration> {
        let starts = || self.recent.iter().map(|it| it.from.at);
        let mut gaps: Vec<_> = starts().zip(starts().skip(1)).map(|(a, b)| b - a).collect();
        gaps.sort_unstable();
        let median = *gaps.get(gaps.len() / 2).filter(|_| gaps.len() >= 2)?;
        let regular: Vec<_> = gaps
            .iter()
            .filter(|it| (0.7..1.3).contains(&it.div_duration_f64(median)))
            .collect();
        (3 * regular.len() >= 2 * gaps.len())
            .then(|| regular.iter().copied().sum::<Duration>() / regular.len() as u32)
    }
}
