//! The functions of one process that are sampled, and the account of what went unseen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuwhy_ebpf::call::Histogram;
use gpuwhy_model::{Api, CallClass, Mono, Tally};

use super::estimate::{Gap, Method, Window};
use super::reading::{Clock, Reading, Span};
use crate::sources::cuda::functions::Row;

/// The calls of one function in a gap that has ended.
pub(in crate::sources::cuda) struct Unseen {
    pub row: Row,
    pub calls: f64,
    pub until: Mono,
    /// What the probes had counted by then.
    pub seen: Histogram,
}

#[derive(Default)]
pub(in crate::sources::cuda) struct Reckoning {
    pub unseen: Vec<Unseen>,
    pub launches: Option<Tally>,
    pub waits: Option<Tally>,
}

#[derive(Clone, Default)]
pub(super) struct Sampled {
    /// Each with the last window in which it was probed.
    functions: BTreeMap<Row, Window>,
    /// The library by which progress is counted.
    layer: Option<Api>,
    /// Up to where launches and waits have been counted or estimated, while they are sampled.
    launches_until: Option<Arc<Reading>>,
    waits_until: Option<Arc<Reading>>,
}

impl Sampled {
    pub(super) fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Row> {
        self.functions.keys().copied()
    }

    /// Those that the job has called by `now`. The others cost nothing, and stay attached.
    pub(super) fn variants(&self, now: &Reading) -> BTreeMap<Row, u64> {
        let used = |row| Some((row, now.functions.get(&row)?.variants));
        self.rows().filter_map(used).collect()
    }

    /// A runtime call that goes unseen is still seen in the driver.
    pub(super) fn classes(&self) -> impl Iterator<Item = CallClass> {
        self.rows()
            .map(Row::function)
            .filter(|it| Some(it.api()) == self.layer || it.class.is_memory())
            .map(|it| it.class)
    }

    pub(super) fn clock(&self) -> Clock {
        let waits = |class: CallClass| {
            class.is_wait() || matches!(class, CallClass::Copy | CallClass::Poll)
        };
        if self.classes().any(waits) {
            Clock::OnCpu
        } else {
            Clock::Working
        }
    }

    pub(super) fn gap<'a>(
        &'a self,
        row: Row,
        end: &'a Reading,
        after: Option<&'a Window>,
    ) -> Option<Gap<'a>> {
        Some(Gap {
            before: self.functions.get(&row)?,
            end,
            after,
            clock: self.clock(),
        })
    }

    pub(super) fn unseen(
        &self,
        rows: impl IntoIterator<Item = Row>,
        end: &Reading,
        after: Option<&Window>,
    ) -> Vec<Unseen> {
        let unseen = |row| {
            Some(Unseen {
                row,
                calls: self.gap(row, end, after)?.unseen(row, Method::CALLS),
                until: end.at,
                seen: *end.functions.get(&row)?,
            })
        };
        rows.into_iter().filter_map(unseen).collect()
    }

    fn progress(
        &self,
        from: Option<&Reading>,
        window: &Window,
        counts: fn(CallClass) -> bool,
    ) -> Option<Tally> {
        let (span, method) = (
            Span {
                from: from?,
                to: &window.closing,
            },
            Method::PROGRESS,
        );
        let rows = || {
            let rows = window.closing.functions.keys().copied();
            rows.filter(|it| Some(it.function().api()) == self.layer && counts(it.function().class))
        };
        let calls = |row| {
            let gap = self.gap(row, &window.opened, Some(window));
            span.count(row, method.count) + gap.map_or(0.0, |gap| gap.unseen(row, method))
        };
        let went_on = rows().any(|row| window.whole().count(row, method.count) > 0.0);
        Some(Tally {
            count: rows().map(calls).sum::<f64>().round() as u64,
            last: if went_on {
                window.closing.at
            } else {
                window.opened.last_ran()
            },
        })
    }

    /// Goes over to sampling `rows` after a look, in which those of the sampled ones were `probed`.
    pub(super) fn advance(
        &mut self,
        window: &Window,
        probed: &BTreeSet<Row>,
        rows: &BTreeSet<Row>,
        layer: Api,
    ) -> Reckoning {
        let mut reckoning = Reckoning {
            unseen: self.unseen(probed.iter().copied(), &window.opened, Some(window)),
            ..Reckoning::default()
        };
        if probed
            .iter()
            .any(|it| it.function().class != CallClass::Poll)
        {
            let (launches, waits) = (self.launches_until.take(), self.waits_until.take());
            reckoning.launches = self.progress(launches.as_deref(), window, CallClass::is_launch);
            reckoning.waits = self.progress(waits.as_deref(), window, CallClass::is_wait);
        }
        self.functions.retain(|row, _| !probed.contains(row));
        self.layer = Some(layer);
        for &row in rows {
            self.functions.entry(row).or_insert_with(|| window.clone());
        }
        if self.classes().any(CallClass::is_launch) {
            self.launches_until
                .get_or_insert_with(|| window.closing.clone());
        }
        if self.classes().any(CallClass::is_wait) {
            self.waits_until
                .get_or_insert_with(|| window.closing.clone());
        }
        reckoning
    }
}
