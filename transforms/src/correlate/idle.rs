//! How long the device has nothing to do after a wait, until the next launch.

use gpuwhy_model::CudaActivity;

use super::evidence::seconds;

#[derive(Default)]
pub(super) struct Idle {
    /// The sum in the present interval, and for how many waits it is known.
    sum_ns: (u64, u64),
    mean: f64,
}

impl Idle {
    pub(super) fn add(&mut self, activity: &CudaActivity) {
        let (sum, count) = &mut self.sum_ns;
        for (ns, waits) in activity.callers.iter().filter_map(|it| it.idle_ns) {
            (*sum, *count) = (sum.saturating_add(ns), count.saturating_add(waits));
        }
    }

    /// Begins a new interval, without the last one counting.
    pub(super) fn skip(&mut self) {
        self.sum_ns = (0, 0);
    }

    /// Begins a new interval, and gives the mean of the latest that had any, in seconds. While launches are
    /// sampled, few waits show it.
    pub(super) fn take_mean(&mut self) -> f64 {
        if let (ns, waits @ 1..) = std::mem::take(&mut self.sum_ns) {
            self.mean = seconds(ns / waits);
        }
        self.mean
    }
}
