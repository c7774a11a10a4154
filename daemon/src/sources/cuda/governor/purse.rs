//! One process's budget, as credit that time fills and its busiest thread's probes drain.

use std::collections::BTreeMap;

use gpuwhy_model::{Mono, Tid};

/// Amounts are in seconds.
pub(in crate::sources::cuda) struct Purse {
    budget: f64,
    credit: f64,
    /// The most credit since the governor last looked.
    high: f64,
    spent: f64,
    filled: Mono,
    /// What each calling thread's probes have cost, in nanoseconds. Bounded by the kernel's table.
    threads: BTreeMap<Tid, u64>,
}

impl Purse {
    /// The rest of the budget is left for the scheduler's hooks, the sampling timer, and the caches
    /// that a probe disturbs.
    const FOR_PROBES: f64 = 0.8;
    /// These three are in seconds of budget. A burst within the first costs no coverage.
    const CAPACITY: f64 = 1.0;
    const SLACK: f64 = 0.2;
    /// Once allocations have gone unseen, the account of memory stays incomplete.
    const OVERDRAFT_FOR_MEMORY: f64 = 4.0;

    pub(super) fn new(budget: f64, now: Mono) -> Self {
        let credit = budget * Self::CAPACITY;
        Self {
            budget,
            credit,
            high: credit,
            spent: 0.0,
            filled: now,
            threads: BTreeMap::new(),
        }
    }

    /// Debts stay. Credit is cut to what the new budget can hold.
    pub(super) fn set_budget(&mut self, budget: f64) {
        self.budget = budget;
        self.credit = self.credit.min(budget * Self::CAPACITY);
        self.high = self.high.min(budget * Self::CAPACITY);
    }

    /// `costs` are running totals. An older reading than the last changes nothing.
    pub(super) fn charge(&mut self, now: Mono, costs: impl IntoIterator<Item = (Tid, u64)>) {
        let rise = |(tid, ns): (Tid, u64)| {
            let known = self.threads.entry(tid).or_default();
            ns.saturating_sub(std::mem::replace(known, ns.max(*known)))
        };
        let cost = costs.into_iter().map(rise).max().unwrap_or(0) as f64 * 1e-9;
        let income = (now - self.filled).as_secs_f64() * self.budget * Self::FOR_PROBES;
        self.filled = self.filled.max(now);
        self.spent += cost;
        self.credit = (self.credit + income - cost).min(self.budget * Self::CAPACITY);
        self.high = self.high.max(self.credit);
    }

    pub(super) fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    pub(super) fn threads(&self) -> Vec<Tid> {
        self.threads.keys().copied().collect()
    }

    pub(super) fn spent(&self) -> f64 {
        self.spent
    }

    /// How long it will be until the debt is paid, if nothing more is spent.
    pub(super) fn time_to_repay(&self) -> f64 {
        (-self.credit).max(0.0) / (self.budget * Self::FOR_PROBES)
    }

    /// Whether it is in debt, and further than the governor has seen.
    pub(super) fn is_sinking(&self) -> bool {
        self.credit < (self.high - self.budget * Self::SLACK).min(0.0)
    }

    pub(super) fn can_carry_memory(&self) -> bool {
        self.credit > -self.budget * Self::OVERDRAFT_FOR_MEMORY
    }

    pub(super) fn note_look(&mut self) {
        self.high = self.credit;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first tick of 100 ms at which the purse sinks, if each thread's probes take this share.
    fn sinks_at(threads: u32, share: f64) -> Option<u64> {
        let mut purse = Purse::new(0.01, Mono(0));
        (1..1000).find(|tick| {
            let now = tick * 100_000_000;
            let cost = (now as f64 * share) as u64;
            purse.charge(Mono(now), (0..threads).map(|tid| (Tid(tid), cost)));
            purse.is_sinking()
        })
    }

    #[test]
    fn only_the_busiest_thread_counts() {
        assert_eq!(sinks_at(50, 0.007), None);
        assert_eq!(sinks_at(1, 0.3), Some(1));
        assert_eq!(sinks_at(1, 0.011), Some(34));
    }

    #[test]
    fn a_debt_that_has_been_seen_is_no_news_until_it_grows() {
        let mut purse = Purse::new(0.01, Mono(0));
        purse.charge(Mono(0), [(Tid(1), 18_000_000)]);
        assert!(purse.is_sinking());
        purse.note_look();
        assert!((purse.time_to_repay() - 1.0).abs() < 1e-6);
        purse.charge(Mono(1000), [(Tid(1), 17_000_000)]);
        purse.charge(Mono(2000), [(Tid(1), 18_000_000)]);
        assert!(!purse.is_sinking());
        purse.charge(Mono(3000), [(Tid(1), 21_000_000)]);
        assert!(purse.is_sinking());
    }
}
