//! `make bench`: what tracing costs, each figure beside its baseline from the same run.
//!
//! The machine's speed drifts, so traced and untraced runs take turns, and each is compared with its
//! neighbour. docs/performance.md has the method.

#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod daemon;
mod jobs;
mod probe;
mod scale;
mod switch;

use std::process::ExitCode;

/// Prints figures, and remembers whether any missed its target.
#[derive(Default)]
struct Report {
    missed: bool,
}

impl Report {
    fn at_most(&mut self, name: &str, value: f64, target: f64, unit: &str, beside: &str) {
        let verdict = if value <= target { "ok" } else { "MISSED" };
        self.missed |= value > target;
        let (value, target) = (format!("{value:.2}{unit}"), format!("{target}{unit}"));
        println!("{name:<52} {value:>11}  at most {target:<8} {verdict:<7} {beside}");
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

type Part = (&'static str, fn(&mut Report));

const PARTS: [Part; 6] = [
    ("probe", probe::run),
    ("jobs", jobs::run),
    ("idle", daemon::idle),
    ("switch", switch::run),
    ("scale", scale::run),
    ("lifecycle", daemon::lifecycle),
];

fn main() -> ExitCode {
    let only = std::env::args().skip(1).find(|it| !it.starts_with('-'));
    let wanted = |(name, _): &Part| only.as_ref().is_none_or(|only| only == name);
    if !PARTS.iter().any(wanted) {
        eprintln!("the parts are {:?}", PARTS.map(|(name, _)| name));
        return ExitCode::from(2);
    }
    let (_alone, mut report) = (gpuwhy_tests::alone(), Report::default());
    for (_, run) in PARTS.into_iter().filter(wanted) {
        run(&mut report);
    }
    u8::from(report.missed).into()
}
