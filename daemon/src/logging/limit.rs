//! How often one kind of line may be logged.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Instant;

struct Allowance {
    lines: f64,
    filled: Instant,
    /// How many, and the last.
    left_out: Option<(u64, String)>,
}

pub(super) struct Limit<K>(HashMap<K, Allowance>);

impl<K> Default for Limit<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> Limit<K> {
    /// Enough for a host's jobs to start together, with a line for each library.
    const BURST: f64 = 250.0;
    const A_SECOND: f64 = 1.0;

    pub(super) fn admit(&mut self, kind: K, now: Instant, text: &str) -> bool {
        let allowance = self.0.entry(kind).or_insert(Allowance {
            lines: Self::BURST,
            filled: now,
            left_out: None,
        });
        let passed = now - std::mem::replace(&mut allowance.filled, now);
        allowance.lines =
            (allowance.lines + passed.as_secs_f64() * Self::A_SECOND).min(Self::BURST);
        if allowance.lines >= 1.0 {
            allowance.lines -= 1.0;
            return true;
        }
        let before = allowance.left_out.take().map_or(0, |(count, _)| count);
        allowance.left_out = Some((before + 1, text.to_owned()));
        false
    }

    pub(super) fn take_left_out(&mut self) -> Vec<(u64, String)> {
        self.0
            .values_mut()
            .filter_map(|it| it.left_out.take())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_flood_is_cut_and_counted_and_hides_no_other_line() {
        let (mut limit, start) = (Limit::default(), Instant::now());
        let mut flood = |now| {
            (0..1000)
                .filter(|it| limit.admit(1, now, &it.to_string()))
                .count()
        };
        assert_eq!(
            [start, start + Duration::from_secs(10)].map(&mut flood),
            [250, 10]
        );
        assert!(limit.admit(2, start, "other"));
        assert_eq!(limit.take_left_out(), [(1740, "999".to_owned())]);
        assert_eq!(limit.take_left_out(), []);
    }
}
