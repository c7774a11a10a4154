//! One measure of a job's progress over time, and whether it has slowed against its own past.
//!
//! A unit is a completed wait, or a launch. Times are in seconds.

use std::ops::Range;
use std::time::Duration;

use gpuwhy_model::{Mono, Tally};

/// The moment at which a unit was completed, and how many had been by then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Point {
    pub at: Mono,
    pub done: u64,
}

/// From the last unit of one tick to the last unit of a later one. Both ends are exact, so a step
/// that is longer than a tick is measured as well as a short one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub from: Point,
    pub to: Point,
}

impl Stretch {
    fn ns(&self) -> u64 {
        self.to.at.0.saturating_sub(self.from.at.0)
    }

    fn count(&self) -> u64 {
        self.to.done.saturating_sub(self.from.done)
    }

    pub(super) fn seconds(&self) -> f64 {
        self.ns() as f64 * 1e-9
    }

    pub(super) fn units(&self) -> f64 {
        self.count() as f64
    }

    /// How much longer it took than it would have at `unit` seconds a unit.
    pub(super) fn excess(&self, unit: f64) -> f64 {
        self.seconds() - unit * self.units()
    }

    /// How many times as long.
    pub(super) fn slowness(&self, unit: f64) -> f64 {
        self.seconds() / (unit * self.units())
    }

    fn unit(&self) -> f64 {
        self.seconds() / self.units()
    }

    fn spanning(stretches: &[Self]) -> Option<Self> {
        Some(Self {
            from: stretches.first()?.from,
            to: stretches.last()?.to,
        })
    }
}

/// How a job ran while it was well.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Baseline {
    /// The usual time of a unit.
    pub unit: f64,
    /// The mean, which is higher if the job has pauses.
    mean_unit: f64,
    /// The variance that one unit adds to a stretch's time.
    variance: f64,
    pub when: Range<Mono>,
}

/// An amount of running: at least this long, and at least this many units.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub time: Duration,
    pub units: u64,
}

impl Extent {
    /// Where the shortest tail of `stretches` that is this large begins.
    fn tail(self, stretches: &[Stretch]) -> Option<usize> {
        let to = stretches.last()?.to;
        let latest = Point {
            at: Mono(to.at.0.checked_sub(self.time.as_nanos() as u64)?),
            done: to.done.checked_sub(self.units)?,
        };
        stretches
            .partition_point(|it| it.from.at <= latest.at && it.from.done <= latest.done)
            .checked_sub(1)
    }
}

pub(super) struct Rule<'a> {
    pub ratio: f64,
    /// The least that a slowdown must last.
    pub lasting: Extent,
    /// The least that makes a baseline, and the most that is looked at for one.
    pub least_baseline: Extent,
    pub most_baseline: Extent,
    /// Serves until there is enough for a new one.
    pub earlier_baseline: Option<&'a Baseline>,
}

impl Rule<'_> {
    /// The part of `stretches` that makes a baseline, if there is enough for one.
    fn reach<'a>(&self, stretches: &'a [Stretch]) -> Option<&'a [Stretch]> {
        self.least_baseline
            .tail(stretches)
            .map(|_| &stretches[self.most_baseline.tail(stretches).unwrap_or(0)..])
    }

    /// Halfway to a slowdown: what divides slow stretches from normal ones.
    pub(super) fn divide(ratio: f64) -> f64 {
        (1.0 + ratio) / 2.0
    }
}

pub(super) struct Slowdown {
    pub stretch: Stretch,
    pub baseline: Baseline,
    /// The slowness without the worst moments, so that a pause or two is no slowdown.
    steady_slowness: f64,
}

#[derive(Default)]
pub(super) struct Pace {
    stretches: Vec<Stretch>,
    latest: Option<Point>,
    /// Stretches from before this are only the job's past, and make no baseline.
    fresh_since: Mono,
    /// No stretch has a shorter unit than this, so no baseline made from them has either.
    fastest: Option<f64>,
}

impl Pace {
    /// Five minutes of ticks.
    const KEPT: usize = 3000;
    /// A leading stretch that is this much slower than usual is warm-up.
    const WARMING: f64 = 1.3;

    /// `lead` is how long the tally's last few units took, and how many those are. The first
    /// tally has nothing else to be measured from.
    pub(super) fn record(&mut self, tally: Tally, lead: Option<(Duration, u64)>) {
        let to = Point {
            at: self.latest.map_or(tally.last, |latest| {
                tally.last.max(Mono(latest.at.0.saturating_add(1)))
            }),
            done: self.done().saturating_add(tally.count),
        };
        let lead = lead.map(|(time, units)| Point {
            at: to.at - time,
            done: to.done.saturating_sub(units),
        });
        if let Some(from) = self
            .latest
            .replace(to)
            .or(lead)
            .filter(|from| from.at < to.at && from.done < to.done)
        {
            if self.stretches.len() >= Self::KEPT + Self::KEPT / 8 {
                self.stretches.drain(..Self::KEPT / 8);
                self.fastest = self.stretches.iter().map(Stretch::unit).reduce(f64::min);
            }
            let stretch = Stretch { from, to };
            self.fastest = Some(stretch.unit().min(self.fastest.unwrap_or(f64::MAX)));
            self.stretches.push(stretch);
        }
    }

    pub(super) fn latest(&self) -> Option<Point> {
        self.latest
    }

    pub(super) fn done(&self) -> u64 {
        self.latest.map_or(0, |latest| latest.done)
    }

    /// Goes on from `at` after ticks were lost, in which there may have been any progress.
    pub(super) fn skip_to(&mut self, at: Mono) {
        self.latest = self.latest.map(|latest| Point {
            at: at.max(latest.at),
            ..latest
        });
        self.restart_at(at);
    }

    pub(super) fn restart_at(&mut self, at: Mono) {
        self.fresh_since = self.fresh_since.max(at);
    }

    /// Leaves a time out of the job's past, so that the same fault is noticed again.
    pub(super) fn forget(&mut self, when: &Range<Mono>) {
        self.stretches
            .retain(|it| it.to.at <= when.start || it.from.at >= when.end);
    }

    pub(super) fn since(&self, at: Mono) -> &[Stretch] {
        &self.stretches[self.stretches.partition_point(|it| it.from.at < at)..]
    }

    /// The latest progress that is at least `extent`, if there has been that much since `at`.
    pub(super) fn recent(&self, extent: Extent, at: Mono) -> Option<Stretch> {
        let stretches = self.since(at);
        Stretch::spanning(&stretches[extent.tail(stretches)?..])
    }

    /// Units a second, over the stretches that overlap `when`.
    pub(super) fn rate(&self, when: &Range<Mono>) -> Option<f64> {
        // Most questions are about the last seconds, and a search of them alone stays in the cache.
        let (old, new) = (self.stretches).split_at(self.stretches.len().saturating_sub(128));
        let is_before = |it: &Stretch| it.to.at <= when.start;
        let all = match old.last().is_none_or(is_before) {
            true => new,
            false => &self.stretches,
        };
        let later = &all[all.partition_point(is_before)..];
        let overlapping = later.iter().take_while(|it| it.from.at < when.end);
        let (units, ns) =
            overlapping.fold((0, 0), |(units, ns), it| (units + it.count(), ns + it.ns()));
        (ns > 0).then(|| units as f64 / (ns as f64 * 1e-9))
    }

    pub(super) fn baseline(&self, rule: &Rule<'_>) -> Option<Baseline> {
        baseline(self.since(self.fresh_since), rule)
    }

    fn within(&self, when: &Range<Mono>) -> &[Stretch] {
        let stretches = self.since(when.start);
        &stretches[..stretches.partition_point(|it| it.to.at <= when.end)]
    }

    /// From all of a time that is known to be calm.
    pub(super) fn baseline_in(&self, when: &Range<Mono>) -> Option<Baseline> {
        let stretches = self.within(&(when.start.max(self.fresh_since)..when.end));
        Baseline::of(stretches).filter(|_| stretches.len() >= 2)
    }

    /// Of the latest stretches, however much of the time a few slow ones take.
    pub(super) fn median_unit(&self) -> Option<f64> {
        let latest = self.since(self.fresh_since).iter().rev().take(100);
        let mut units: Vec<_> = latest.map(Stretch::unit).collect();
        units.sort_unstable_by(f64::total_cmp);
        // Spikes may hold up to half of them.
        units
            .get(units.len() * 2 / 5)
            .copied()
            .filter(|_| units.len() >= 5)
    }

    /// The longest time without progress, as far as ticks can tell.
    pub(super) fn longest_gap(&self, when: &Range<Mono>, unit: f64) -> Duration {
        longest_gap(self.within(when), unit)
    }

    /// Whether the latest stretch ends a lasting slowdown.
    pub(super) fn slowdown(&self, rule: &Rule<'_>) -> Option<Slowdown> {
        // Most ticks of a healthy job end here.
        let earlier = rule.earlier_baseline.map_or(f64::MAX, |it| it.unit);
        if self.stretches.last()?.unit() <= self.fastest?.min(earlier) * Rule::divide(rule.ratio) {
            return None;
        }
        let stretches = self.since(self.fresh_since);
        let shortest = rule
            .lasting
            .tail(stretches)?
            .min(stretches.len().checked_sub(2)?);
        // This much is done at every tick, so it stops short of a whole baseline.
        let unit = rule
            .reach(&stretches[..shortest])
            .map_or(rule.earlier_baseline.map(|it| it.unit), usual_unit)?;
        let divide = unit * Rule::divide(rule.ratio);
        if stretches.last()?.excess(divide) <= 0.0
            || Stretch::spanning(&stretches[shortest..])?.excess(divide) <= 0.0
        {
            return None;
        }
        // The onset is where the job has fallen furthest behind since, within three times the least length.
        let earliest = shortest.saturating_sub(2 * (stretches.len() - shortest));
        let behind = |index: &usize| {
            Stretch::spanning(&stretches[*index..]).map_or(0.0, |it| it.excess(divide))
        };
        let onset = (earliest..stretches.len()).max_by(|a, b| behind(a).total_cmp(&behind(b)))?;
        if onset > shortest {
            return None;
        }
        // If the baseline is then too short, it takes in a little of the slowdown.
        let (onset, baseline) = (onset..=shortest)
            .find_map(|onset| Some((onset, baseline(&stretches[..onset], rule)?)))?;
        let slow = &stretches[onset..];
        let is_lasting = slowness_without(1, slow, baseline.unit) >= rule.ratio;
        let steady_slowness = steady_slowness(slow, baseline.unit);
        let stretch = Stretch::spanning(slow)?;
        is_lasting.then_some(Slowdown {
            stretch,
            baseline,
            steady_slowness,
        })
    }

    /// The job's past before `at`, without its warm-up, which is taken to end within `warmup` units.
    fn past(&self, at: Mono, baseline: &Baseline, warmup: u64) -> &[Stretch] {
        let past = &self.stretches[..self.stretches.partition_point(|it| it.to.at <= at)];
        let is_warming = |it: &&Stretch| {
            it.from.done < warmup / 5
                || it.from.done < warmup && it.slowness(baseline.unit) > Self::WARMING
        };
        &past[past.iter().take_while(is_warming).count()..]
    }

    /// Whether the slowdown is well beyond the job's own scatter, pauses and slower phases.
    pub(super) fn is_unusual(&self, slowdown: &Slowdown, ratio: f64, warmup: u64) -> bool {
        let Slowdown {
            stretch,
            baseline,
            steady_slowness: slowness,
        } = slowdown;
        let past = self.past(stretch.from.at, baseline, warmup);
        let length = Extent {
            time: stretch.to.at - stretch.from.at,
            units: 2,
        };
        let mut seen: Vec<_> = (1..=past.len())
            .filter_map(|end| {
                let start = length.tail(&past[..end])?.min(end.checked_sub(2)?);
                Some(steady_slowness(&past[start..end], baseline.unit))
            })
            .collect();
        seen.sort_by(f64::total_cmp);
        let slow_phase = seen.get(seen.len() * 95 / 100).copied().unwrap_or(1.0);
        // A baseline of few uneven steps can be fast by chance.
        let unit = usual_unit(past).unwrap_or(0.0).max(baseline.unit);
        baseline.rules_out(stretch, unit)
            && slowness * baseline.unit >= ratio * baseline.mean_unit.max(baseline.unit)
            && *slowness >= slow_phase * Rule::divide(ratio)
    }

    /// The longest that the job has gone without progress, as far as ticks can tell.
    pub(super) fn longest_pause(&self, baseline: &Baseline, warmup: u64) -> Duration {
        longest_gap(self.past(Mono::MAX, baseline, warmup), baseline.unit)
    }
}

fn longest_gap(stretches: &[Stretch], unit: f64) -> Duration {
    let longest = stretches
        .iter()
        .map(|it| it.excess(unit) + unit)
        .fold(unit, f64::max);
    Duration::try_from_secs_f64(longest).unwrap_or(Duration::MAX)
}

fn baseline(stretches: &[Stretch], rule: &Rule<'_>) -> Option<Baseline> {
    rule.reach(stretches)
        .map_or(rule.earlier_baseline.cloned(), Baseline::of)
}

impl Baseline {
    /// Whether chance among its uneven steps cannot have made the stretch so slow against `unit`.
    pub(super) fn rules_out(&self, stretch: &Stretch, unit: f64) -> bool {
        const DEVIATIONS: f64 = 6.0;
        stretch.excess(unit) >= DEVIATIONS * (self.variance * stretch.units()).sqrt()
    }

    fn of(stretches: &[Stretch]) -> Option<Self> {
        let unit = usual_unit(stretches)?;
        let settled = &stretches[stretches
            .iter()
            .position(|it| it.slowness(unit) <= Pace::WARMING)?..];
        let whole = Stretch::spanning(settled)?;
        let (sum, worst) = settled
            .iter()
            .map(|it| it.excess(unit).powi(2))
            .fold((0.0, 0.0), |(sum, worst), it| (sum + it, it.max(worst)));
        Some(Self {
            unit,
            mean_unit: whole.unit(),
            variance: (sum - worst) / whole.units(),
            when: whole.from.at..whole.to.at,
        })
    }
}

/// Of seven parts with equal units, the mean of those near the median: uneven steps average out,
/// and warm-up and pauses are outvoted.
fn usual_unit(stretches: &[Stretch]) -> Option<f64> {
    const PARTS: usize = 7;
    let whole = Stretch::spanning(stretches)?;
    let part = whole.units() / PARTS as f64;
    let time_at = |parts: usize| {
        let done = whole.from.done as f64 + part * parts as f64;
        let within = &stretches[stretches
            .partition_point(|it| (it.to.done as f64) < done)
            .min(stretches.len() - 1)];
        Stretch {
            from: whole.from,
            to: within.from,
        }
        .seconds()
            + within.seconds() * (done - within.from.done as f64) / within.units()
    };
    let times: [_; PARTS + 1] = std::array::from_fn(time_at);
    let mut units: [_; PARTS] =
        std::array::from_fn(|index| (times[index + 1] - times[index]) / part);
    units.sort_unstable_by(f64::total_cmp);
    let median = units[PARTS / 2];
    let near = units
        .iter()
        .filter(|&&unit| unit <= median * Pace::WARMING && median <= unit * Pace::WARMING);
    Some(near.clone().sum::<f64>() / near.count() as f64).filter(|&unit| unit > 0.0)
}

/// The slowness without the worst stretch, or the worst two of five or more.
fn steady_slowness(stretches: &[Stretch], unit: f64) -> f64 {
    slowness_without(if stretches.len() >= 5 { 2 } else { 1 }, stretches, unit)
}

fn slowness_without(worst: usize, stretches: &[Stretch], unit: f64) -> f64 {
    let mut kept = stretches.to_vec();
    kept.sort_by(|a, b| a.excess(unit).total_cmp(&b.excess(unit)));
    kept.truncate(kept.len().saturating_sub(worst));
    kept.iter().map(Stretch::seconds).sum::<f64>()
        / (unit * kept.iter().map(Stretch::units).sum::<f64>())
}
