//! Whose work a process is, and which site a record comes from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::text::printable;

/// The fields of `process` that say where it belongs. What comes from its environment is its own claim.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// As in `slurm:8812`. The ranks of one job have the same on every host.
    pub job: Option<Arc<str>>,
    /// Slurm's: a number, or a word such as `batch`.
    pub step: Option<Arc<str>>,
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    /// The name of its real user, or the number if that has none.
    pub user: Option<Arc<str>>,
    /// Its name in a pod, and otherwise its id.
    pub container: Option<Arc<str>>,
    pub container_id: Option<Arc<str>>,
    pub pod: Option<Arc<str>>,
    pub namespace: Option<Arc<str>>,
    /// systemd's.
    pub unit: Option<Arc<str>>,
    /// The UUIDs of the GPUs on which NVML has listed it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Arc<str>>,
}

impl Identity {
    /// For people, as in `slurm:8812, rank 3 of 8, user alice`. `None` if it is in no job.
    pub fn brief(&self) -> Option<String> {
        let rank = self.rank.map(|rank| match self.world_size {
            Some(size) => format!("rank {rank} of {size}"),
            None => format!("rank {rank}"),
        });
        let job = self.job.as_deref().map(str::to_owned);
        let user = self.user.as_ref().map(|user| format!("user {user}"));
        let parts: Vec<_> = [Some(job?), rank, user].into_iter().flatten().collect();
        Some(printable(&parts.join(", ")).into_owned())
    }
}

/// What a site's config adds to every record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels(pub Arc<BTreeMap<String, String>>);

impl Labels {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_brief_form_needs_a_job_and_is_safe_for_a_terminal() {
        let mut identity = Identity {
            rank: Some(3),
            world_size: Some(8),
            user: Some("alice".into()),
            ..Identity::default()
        };
        assert_eq!(identity.brief(), None);
        identity.job = Some("torchrun:\x1b[2J".into());
        assert_eq!(
            identity.brief().unwrap(),
            r"torchrun:\u{1b}[2J, rank 3 of 8, user alice"
        );
    }
}
