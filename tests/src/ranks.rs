//! Simulated ranks in lockstep.

use std::path::Path;
use std::process::Command;

use crate::sim;

/// One job's, which meet in the file `world`.
pub struct Ranks<'a> {
    pub job: u32,
    pub count: u32,
    pub world: &'a Path,
}

impl Ranks<'_> {
    /// Gives a `job` or a `stepper.py` its place, and the variables that Slurm and torchrun would.
    pub fn enrol(&self, rank: u32, command: &mut Command) {
        let (rank, count) = (rank.to_string(), self.count.to_string());
        command.arg("--world").arg(self.world);
        command.args(["--rank", &rank, "--ranks", &count]);
        command.env("SLURM_JOB_ID", self.job.to_string());
        command.env("RANK", rank).env("WORLD_SIZE", count);
    }

    /// A paused `job` that is named as in `rank0`.
    pub fn command(&self, rank: u32, options: &str) -> Command {
        let mut command = Command::new(sim("job"));
        command.args(
            format!("--name rank{rank} --paused --blocking-sync {options}").split_whitespace(),
        );
        self.enrol(rank, &mut command);
        command
    }
}
