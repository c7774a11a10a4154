//! What the tools take. The comments on fields are what a client sees.

use anyhow::{Context, ensure};
use gpuwhy_model::{Api, MemoryKind, Pid, ProfileType};
use gpuwhy_store::Filter;
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

const USUAL_ROWS: u32 = 20;
const MOST_ROWS: u32 = 500;

fn rows(limit: Option<u32>, usual: u32) -> u32 {
    limit.unwrap_or(usual).clamp(1, MOST_ROWS)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Scope {
    /// How long ago, such as 30m or 2d, or an RFC 3339 time. Without it, all of the history.
    since: Option<String>,
    /// The same, for the end.
    until: Option<String>,
    pid: Option<u32>,
    /// Such as slurm:8812, or 8812.
    job: Option<Job>,
    /// For a history that has several.
    host: Option<String>,
    /// The most results: 20 unless given, and at most 500.
    limit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum Job {
    Name(String),
    Number(u64),
}

impl Scope {
    pub(super) fn filter(&self) -> anyhow::Result<Filter> {
        let time = |name: &str, text: &Option<String>| {
            let time = text.as_deref().map(crate::parse_time).transpose();
            time.with_context(|| format!("`{name}` is not understood"))
        };
        let filter = Filter {
            since: time("since", &self.since)?,
            until: time("until", &self.until)?,
            pid: self.pid.map(Pid),
            job: self.job.as_ref().map(|it| match it {
                Job::Name(name) => name.clone(),
                Job::Number(number) => number.to_string(),
            }),
            host: self.host.clone(),
        };
        ensure!(!filter.is_backwards(), "`since` is later than `until`");
        Ok(filter)
    }

    pub(super) fn rows(&self) -> u32 {
        rows(self.limit, USUAL_ROWS)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OneIncident {
    /// Its id, or the start of it.
    #[serde(alias = "id")]
    pub incident: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Memory {
    #[serde(flatten)]
    pub scope: Scope,
    /// live_bytes (the default) or alloc_bytes.
    #[schemars(with = "Option<String>")]
    pub profile: Option<ProfileType>,
    /// device (the default), or host for pinned memory.
    #[schemars(with = "Option<String>")]
    pub memory: Option<MemoryKind>,
    /// driver (the default, where it was traced) or runtime.
    #[schemars(with = "Option<String>")]
    pub api: Option<Api>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Sql {
    /// One SELECT.
    pub sql: String,
    /// The most rows: 100 unless given, and at most 500.
    limit: Option<u32>,
}

impl Sql {
    pub(super) fn rows(&self) -> u32 {
        rows(self.limit, 100)
    }
}
