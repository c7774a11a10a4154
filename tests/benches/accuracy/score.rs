//! Sums up the runs, and sets the figures against their targets.

use std::collections::BTreeMap;

use gpuwhy_tests::scenario::Outcome;

/// How many were right, and of how many.
#[derive(Default)]
struct Tally(u32, u32);

impl Tally {
    fn add(&mut self, is_right: Option<bool>) {
        self.0 += u32::from(is_right == Some(true));
        self.1 += u32::from(is_right.is_some());
    }

    /// Says whether the share is at least `least` percent.
    fn print(&self, name: &str, least: Option<u32>) -> bool {
        let Self(right, all) = *self;
        let is_met = least.is_none_or(|it| 100 * right >= it * all);
        if all > 0 {
            let percent = 100.0 * f64::from(right) / f64::from(all);
            let target = least.map_or(String::new(), |it| {
                format!("at least {it}%: {}", word(is_met))
            });
            println!("{name:<44} {right:>4} of {all:<4} {percent:>5.1}%  {target}");
        }
        is_met
    }
}

fn word(is_met: bool) -> &'static str {
    if is_met { "ok" } else { "MISSED" }
}

#[derive(Default)]
pub(crate) struct Score {
    /// By the cause that was planted, and then by the one that was given.
    confusion: BTreeMap<&'static str, BTreeMap<String, u32>>,
    cause: Tally,
    first_cause: Tally,
    not_misnamed: Tally,
    culprit: Tally,
    evidence: Tally,
    loss: Tally,
    loss_errors: Vec<f64>,
    /// Infinite for a fault that was missed.
    delays: Vec<f64>,
    quiet: Tally,
    silent: Tally,
    long_run: Option<(u32, usize)>,
}

fn incidents(outcome: &Outcome) -> usize {
    outcome
        .alarms()
        .filter(|it| it["state"] == "closed")
        .count()
}

fn first_alarm(outcome: &Outcome) -> (String, bool) {
    let summary = outcome
        .alarms()
        .next()
        .map(|it| format!("ALARM {}", it["summary"]));
    let is_quiet = summary.is_none();
    (summary.unwrap_or("quiet".to_owned()), is_quiet)
}

fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied()
}

impl Score {
    /// Gives a line about the run, and whether all of it was right.
    pub(crate) fn add(&mut self, outcome: &Outcome) -> (String, bool) {
        let (truth, given) = (&outcome.truth, outcome.cause());
        if !truth.is_fault() {
            self.quiet.add(Some(incidents(outcome) == 0));
            self.silent
                .add(Some(outcome.run.of("chain", outcome.pid).is_empty()));
            return first_alarm(outcome);
        }
        *self
            .confusion
            .entry(truth.cause)
            .or_default()
            .entry(given.to_owned())
            .or_default() += 1;
        self.not_misnamed
            .add(Some([truth.cause, "unknown", "none"].contains(&given)));
        let (delay, ratio) = (outcome.seconds_to_detect(), outcome.loss_ratio());
        self.delays
            .extend(truth.is_timed().then_some(delay.unwrap_or(f64::INFINITY)));
        self.loss_errors.extend(ratio.map(|it| (it - 1.0).abs()));
        let mut line = format!("{given:<17}");
        line += &delay.map_or(" ".repeat(14), |it| format!(" after {it:>4.1} s,"));
        line += &ratio.map_or(String::new(), |it| format!(" loss x{it:.2}"));
        let marks = [
            ("cause", &mut self.cause, Some(outcome.has_right_cause())),
            (
                "first alarm",
                &mut self.first_cause,
                Some(outcome.was_right_at_once()),
            ),
            ("culprit", &mut self.culprit, outcome.has_right_culprit()),
            ("evidence", &mut self.evidence, outcome.has_evidence()),
            (
                "loss",
                &mut self.loss,
                ratio.map(|it| (0.8..=1.2).contains(&it)),
            ),
        ];
        let mut is_all_right = true;
        for (name, tally, is_right) in marks {
            tally.add(is_right);
            if is_right == Some(false) {
                line += &format!("  WRONG {name}");
                is_all_right = false;
            }
        }
        (line, is_all_right)
    }

    pub(crate) fn add_long(&mut self, outcome: &Outcome, minutes: u32) -> (String, bool) {
        self.long_run = Some((minutes, incidents(outcome)));
        first_alarm(outcome)
    }

    fn print_confusion(&self) {
        let mut columns: Vec<&str> = self.confusion.keys().copied().collect();
        for given in self.confusion.values().flat_map(BTreeMap::keys) {
            if !columns.contains(&given.as_str()) {
                columns.push(given);
            }
        }
        let numbers: String = (1..=columns.len()).map(|it| format!("{it:>4}")).collect();
        println!("\n{:<22}{numbers}", "planted \\ given");
        for (number, name) in (1..).zip(&columns) {
            let cell = |row: &BTreeMap<String, u32>, given: &str| {
                format!(
                    "{:>4}",
                    row.get(given).map_or(".".to_owned(), u32::to_string)
                )
            };
            let row = self.confusion.get(name);
            let cells: String = row
                .iter()
                .flat_map(|row| columns.iter().map(|it| cell(row, it)))
                .collect();
            println!("{number:>2} {name:<19}{cells}");
        }
        println!();
    }

    /// Says whether all targets were met.
    pub(crate) fn print(mut self) -> bool {
        if !self.confusion.is_empty() {
            self.print_confusion();
        }
        let mut met = vec![
            self.cause.print("right symptom and cause", Some(95)),
            self.first_cause
                .print("right cause in the first alarm", None),
            self.not_misnamed
                .print("right, `unknown` or unreported", None),
            self.culprit.print("right culprit", Some(90)),
            self.evidence.print("expected stack or advice", None),
            self.loss.print("lost_ms within 20%", None),
            self.quiet.print("healthy runs without an alarm", Some(99)),
            self.silent
                .print("healthy runs without even an `info`", None),
        ];
        let figures = [
            (
                "seconds to detect a slowdown or stall",
                &mut self.delays,
                2.0,
            ),
            ("error of lost_ms", &mut self.loss_errors, 0.2),
        ];
        for (name, values, most) in figures {
            if let Some((median, high)) = quantile(values, 0.5).zip(quantile(values, 0.9)) {
                met.push(median <= most);
                println!(
                    "{name:<44} median {median:.2}, 90th percentile {high:.2}; median at most {most}: {}",
                    word(median <= most)
                );
            }
        }
        if let Some((minutes, alarms)) = self.long_run {
            met.push(alarms == 0);
            println!(
                "alarms in a healthy run of {minutes} minutes: {alarms}; none: {}",
                word(alarms == 0)
            );
        }
        met.into_iter().all(|it| it)
    }
}
