//! `make accuracy`: how often the daemon names planted faults rightly, and how often it blames a healthy job.
//! docs/accuracy.md has the method.

mod score;

use std::process::ExitCode;

use clap::Parser;
use gpuwhy_tests::scenario::{FAULTS, HEALTHY, Outcome, Scenario, long_healthy_run};

use self::score::Score;

#[derive(Parser)]
struct Options {
    /// Each run's seed is this plus its number, from 0.
    #[arg(long, default_value_t = 6_000_000)]
    seed: u64,
    /// How many runs have a fault. The scenarios take turns.
    #[arg(long, default_value_t = 6 * FAULTS.len())]
    faulty: usize,
    /// How many short runs have none.
    #[arg(long, default_value_t = 100)]
    healthy: usize,
    /// The length of the long healthy run.
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// Only the scenarios of these names.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Keep the files of every run, and not only of those that went wrong.
    #[arg(long)]
    keep: bool,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let is_known = |name: &&String| FAULTS.iter().chain(&HEALTHY).any(|it| it.name == *name);
    if let Some(name) = options.only.iter().find(|it| !is_known(it)) {
        eprintln!("there is no scenario `{name}`");
        return ExitCode::from(2);
    }
    let (_alone, mut score) = (gpuwhy_tests::alone(), Score::default());
    let turns = |scenarios: &'static [Scenario], count| {
        let is_wanted = |it: &&Scenario| {
            options.only.is_empty() || options.only.iter().any(|name| name == it.name)
        };
        scenarios.iter().filter(is_wanted).cycle().take(count)
    };
    let show = |name: &str, seed: u64, mut outcome: Outcome, (line, is_right): (String, bool)| {
        println!("{name:<27} {seed:>8}  {line}");
        if !is_right || options.keep {
            let folder = outcome.run.keep().to_owned();
            println!("    {}\n    {}", outcome.script, folder.display());
        }
    };
    let runs = turns(&FAULTS, options.faulty).chain(turns(&HEALTHY, options.healthy));
    for (seed, scenario) in (options.seed..).zip(runs) {
        let outcome = scenario.run(seed);
        let marks = score.add(&outcome);
        show(scenario.name, seed, outcome, marks);
    }
    if options.minutes > 0 && options.only.is_empty() {
        let outcome = long_healthy_run(options.seed, options.minutes);
        let marks = score.add_long(&outcome, options.minutes);
        show("long healthy run", options.seed, outcome, marks);
    }
    u8::from(!score.print()).into()
}
