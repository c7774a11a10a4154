//! What launchers put in a process's environment. All else there may be a secret, and is never kept.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use gpuwhy_model::Pid;
use gpuwhy_model::text::clip;

/// The variables of a rank and of its world's size. An inner launcher comes before the one that started it.
const RANKS: [(&str, &[&str]); 4] = [
    ("RANK", &["WORLD_SIZE"]),
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"]),
    ("PMI_RANK", &["PMI_SIZE"]),
    (SLURM_RANK, &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
];
const SLURM_RANK: &str = "SLURM_PROCID";
const OTHERS: [&str; 7] = [
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "TORCHELASTIC_RUN_ID",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
];

fn allowed() -> impl Iterator<Item = &'static str> {
    let ranks = RANKS
        .into_iter()
        .flat_map(|(rank, sizes)| sizes.iter().copied().chain([rank]));
    ranks.chain(OTHERS)
}

#[derive(Default)]
pub(super) struct Variables(BTreeMap<&'static str, String>);

impl Variables {
    const MOST_READ: u64 = 4 << 20;
    const LONGEST_VALUE: usize = 128;

    /// Blocks for as long as the process holds the lock on its memory.
    pub(super) fn read(root: &Path, pid: Pid) -> Self {
        let file = File::open(root.join(format!("proc/{pid}/environ")));
        file.map(|it| Self::parse(it.take(Self::MOST_READ)))
            .unwrap_or_default()
    }

    fn parse(environment: impl Read) -> Self {
        let mut kept = BTreeMap::new();
        for entry in BufReader::new(environment).split(0).map_while(Result::ok) {
            let entry = String::from_utf8_lossy(&entry);
            if let Some((name, value)) = entry.split_once('=')
                && let Some(name) = allowed().find(|it| *it == name)
                && !value.is_empty()
            {
                kept.entry(name).or_insert(clip(value, Self::LONGEST_VALUE));
            }
        }
        Self(kept)
    }

    fn get(&self, name: &str) -> Option<&str> {
        debug_assert!(allowed().any(|it| it == name), "{name}");
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn slurm(&self) -> Option<(&str, Option<&str>)> {
        Some((self.get("SLURM_JOB_ID")?, self.get("SLURM_STEP_ID")))
    }

    /// With the world's size. Slurm also numbers a batch script, which `is_task` is false for.
    pub(super) fn rank(&self, is_task: bool) -> Option<(u32, Option<u32>)> {
        let number = |name: &str| self.get(name)?.parse::<u32>().ok();
        let mut launchers = RANKS
            .into_iter()
            .filter(|(name, _)| is_task || *name != SLURM_RANK);
        launchers.find_map(|(rank, sizes)| {
            let (rank, size) = (number(rank)?, sizes.iter().find_map(|it| number(it)));
            Some((rank, size.filter(|&size| rank < size)))
        })
    }

    /// The launcher's name for the job, and what that is called by it. `here` stands for the loopback
    /// address, which jobs on other hosts have too.
    pub(super) fn launch(&self, here: &str) -> Option<(&'static str, String)> {
        let rendezvous = || {
            let address = match self.get("RANK").and(self.get("MASTER_ADDR"))? {
                "localhost" | "127.0.0.1" | "::1" => here,
                other => other,
            };
            Some(format!("{address}:{}", self.get("MASTER_PORT")?))
        };
        // torchrun's default is this word.
        let run = self.get("TORCHELASTIC_RUN_ID").filter(|&id| id != "none");
        let torch = run.map(str::to_owned).or_else(rendezvous);
        let mpi = self
            .get("PMIX_NAMESPACE")
            .or(self.get("OMPI_MCA_ess_base_jobid"));
        (torch.map(|id| ("torchrun", id))).or(mpi.map(|id| ("mpi", id.to_owned())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(words: &str) -> Variables {
        Variables::parse(words.replace(' ', "\0").as_bytes())
    }

    #[test]
    fn only_listed_variables_are_kept_and_the_docs_list_them() {
        let variables = of("HF_TOKEN=secret RANK=1 RANK=2 XRANK=3 WORLD_SIZE= MASTER_ADDR");
        assert_eq!(variables.0, [("RANK", "1".to_owned())].into());
        let docs = include_str!("../../../docs/identity.md");
        assert_eq!(
            allowed().find(|it| !docs.contains(&format!("`{it}`"))),
            None
        );
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        const SLURM: &str = "SLURM_PROCID=1 SLURM_NTASKS=2";
        for (more, is_task, rank) in [
            ("", true, Some((1, Some(2)))),
            ("", false, None),
            ("RANK=9 WORLD_SIZE=16", false, Some((9, Some(16)))),
            ("RANK=9", true, Some((9, None))),
            ("RANK=9 WORLD_SIZE=9", true, Some((9, None))),
            (
                "RANK=-1 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4",
                true,
                Some((3, Some(4))),
            ),
        ] {
            assert_eq!(of(&format!("{SLURM} {more}")).rank(is_task), rank, "{more}");
        }
    }

    #[test]
    fn a_launch_without_an_id_goes_by_its_rendezvous() {
        const TORCH: &str = "RANK=0 MASTER_PORT=29500";
        for (more, name) in [
            ("TORCHELASTIC_RUN_ID=run7 MASTER_ADDR=n1", "torchrun:run7"),
            (
                "TORCHELASTIC_RUN_ID=none MASTER_ADDR=n1",
                "torchrun:n1:29500",
            ),
            ("MASTER_ADDR=127.0.0.1", "torchrun:gpu-17:29500"),
            ("PMIX_NAMESPACE=prterun-n1-5@1", "mpi:prterun-n1-5@1"),
        ] {
            let (launcher, id) = of(&format!("{TORCH} {more}")).launch("gpu-17").unwrap();
            assert_eq!(format!("{launcher}:{id}"), name);
        }
        assert_eq!(of("MASTER_ADDR=n1 MASTER_PORT=1").launch("gpu-17"), None);
    }
}
