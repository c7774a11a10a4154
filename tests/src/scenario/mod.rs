//! Jobs with planted faults, and healthy ones, whose details are drawn from a seed.

mod faults;
mod healthy;
mod layout;
mod outcome;
mod stage;

pub use self::faults::{FAULTS, SOONER};
pub use self::healthy::{HEALTHY, long_healthy_run};
pub use self::outcome::{Outcome, Truth};
use self::stage::Stage;

pub struct Scenario {
    pub name: &'static str,
    /// Starts the job, plants the fault, and gives the right answer.
    play: fn(&mut Stage) -> Truth,
}

impl Scenario {
    pub fn named(name: &str) -> &'static Self {
        let mut all = FAULTS.iter().chain(&HEALTHY);
        all.find(|it| it.name == name).expect("no such scenario")
    }

    /// With a daemon of its own. The caller has the machine to itself.
    pub fn run(&self, seed: u64) -> Outcome {
        Stage::run(seed, self.play)
    }
}
