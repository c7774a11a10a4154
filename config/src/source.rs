//! `[sources.NAME]`: where events come from.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::Processes;
use crate::kafka::Consumer;
use crate::read::Table;
use crate::value::{self, Budget};

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub name: String,
    pub settings: SourceSettings,
}

impl Source {
    /// Whether a reload that turns this into `next` changes a source, and does not replace it.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.name == next.name && self.settings.type_name() == next.settings.type_name()
    }

    pub(crate) fn read(name: &str, table: &mut Table<'_>) -> Option<Self> {
        Some(Self {
            name: name.to_owned(),
            settings: table.settings()?,
        })
    }
}

/// A source's `type`, with the keys of that type.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceSettings {
    Cuda(Cuda),
    Scheduler(Scheduler),
    Proc(Proc),
    Nvml(Nvml),
    Internal(Internal),
    Nccl(Nccl),
    Annotations(Annotations),
    Kafka(Box<Consumer>),
}

impl SourceSettings {
    /// Its `type`, as a config spells it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Cuda(_) => "cuda",
            Self::Scheduler(_) => "scheduler",
            Self::Proc(_) => "proc",
            Self::Nvml(_) => "nvml",
            Self::Internal(_) => "internal",
            Self::Nccl(_) => "nccl",
            Self::Annotations(_) => "annotations",
            Self::Kafka(_) => "kafka",
        }
    }

    /// Whether it is served by the kernel programs, of which there is one set.
    pub fn is_exclusive(&self) -> bool {
        matches!(self, Self::Cuda(_) | Self::Scheduler(_) | Self::Nccl(_))
    }
}

/// Calls into the CUDA driver and runtime.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Cuda {
    /// How much of a job's busiest traced thread the probes may take.
    pub overhead_budget: Budget,
    /// The time that one `cuda_calls` record covers.
    #[serde(deserialize_with = "value::at_least_ms::<100, _>")]
    pub interval: Duration,
    /// A call that takes this long gets a `cuda_call` record.
    #[serde(deserialize_with = "value::positive_duration")]
    pub slow_call: Duration,
    /// How probes are attached.
    pub attach: Attach,
    /// Whether a function whose ways out cannot all be found may be timed with a uretprobe.
    pub uretprobes: bool,
    /// Only these processes are traced.
    pub include: Option<Processes>,
    /// These are not.
    pub exclude: Option<Processes>,
}

impl Default for Cuda {
    fn default() -> Self {
        Self {
            overhead_budget: Budget::default(),
            interval: Duration::from_secs(1),
            slow_call: Duration::from_millis(10),
            attach: Attach::default(),
            uretprobes: true,
            include: None,
            exclude: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attach {
    /// `Multi` where the kernel's links are sound, else `Single`.
    #[default]
    Auto,
    /// `uprobe_multi` links.
    Multi,
    /// Single probes, on a smaller set of functions.
    Single,
}

/// Where the time of each watched thread goes.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Scheduler {
    /// The time that one `thread_time` record covers.
    #[serde(deserialize_with = "value::at_least_ms::<100, _>")]
    pub interval: Duration,
    /// Whether to count page allocations. That needs a hook on every page allocation of the host.
    pub page_allocations: bool,
    /// Only these processes are traced.
    pub include: Option<Processes>,
    /// These are not.
    pub exclude: Option<Processes>,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
            page_allocations: false,
            include: None,
            exclude: None,
        }
    }
}

/// NCCL's communicators and collectives.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Nccl {
    /// How much of a job's time these probes may take. It counts towards the `cuda` source's.
    pub overhead_budget: Budget,
    /// The time that one `collectives` record covers.
    #[serde(deserialize_with = "value::at_least_ms::<100, _>")]
    pub interval: Duration,
}

impl Default for Nccl {
    fn default() -> Self {
        Self {
            overhead_budget: Budget::Share(0.0025),
            interval: Duration::from_secs(1),
        }
    }
}

/// Steps, phases and labels that jobs send to a Unix socket.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(deserialize_with = "socket_path")]
    pub path: Option<PathBuf>,
}

impl Annotations {
    pub const DEFAULT_PATH: &str = "/run/gpuwhy/annotations.sock";
}

fn socket_path<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    value::SocketPath::deserialize(input).map(|path| Some(path.0))
}

/// Host-wide readings from `/proc` and the cgroup file system.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Proc {
    /// The time between `host` records.
    #[serde(deserialize_with = "value::at_least_ms::<100, _>")]
    pub interval: Duration,
}

impl Default for Proc {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
        }
    }
}

/// The GPUs and their processes, from NVIDIA's management library.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Nvml {
    /// The time between a GPU's `gpu` records.
    #[serde(deserialize_with = "value::at_least_ms::<100, _>")]
    pub interval: Duration,
    /// Without it, the dynamic loader looks for `libnvidia-ml.so.1`.
    #[serde(deserialize_with = "some_path")]
    pub library: Option<PathBuf>,
    /// Once no GPU has been in use for this long, NVML is closed, and read only this often.
    #[serde(deserialize_with = "value::at_least_ms::<100, _>")]
    pub release_after: Duration,
    /// Only these processes are reported.
    pub include: Option<Processes>,
    /// These are not.
    pub exclude: Option<Processes>,
}

impl Default for Nvml {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
            library: None,
            release_after: Duration::from_secs(60),
            include: None,
            exclude: None,
        }
    }
}

fn some_path<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    value::file_path(input).map(Some)
}

/// The daemon's figures about itself.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Internal {
    /// The time between `internal` records.
    #[serde(deserialize_with = "value::at_least_ms::<100, _>")]
    pub interval: Duration,
}

impl Default for Internal {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{mistakes, with};

    #[test]
    fn every_cuda_key_is_read() {
        let text = "[sources.c]\ntype = 'cuda'\noverhead_budget = 'off'\ninterval = '100ms'\nslow_call = '50us'\nattach = 'single'\nuretprobes = false";
        assert_eq!(
            with(text).unwrap().sources[0].settings,
            SourceSettings::Cuda(Cuda {
                overhead_budget: Budget::Off,
                interval: Duration::from_millis(100),
                slow_call: Duration::from_micros(50),
                attach: Attach::Single,
                uretprobes: false,
                include: None,
                exclude: None,
            })
        );
    }

    #[test]
    fn every_mistake_in_a_source_is_reported() {
        let text = "[sources.c]\ntype = 'cuda'\noverhead_budget = 1\ninterval = '99ms'\nslow_call = 5\natach = 'auto'\nattach = true";
        assert_eq!(
            mistakes(text),
            r#"a.toml:3: sources.c.overhead_budget: `1` is not a budget; write a percentage such as "1%" or "0.5%", or "off"
a.toml:4: sources.c.interval: `99ms` is too short; the least is 100ms
a.toml:5: sources.c.slow_call: `5` has no unit; write, for example, "5s" or "5ms"
a.toml:6: sources.c.atach: unknown key; did you mean `attach`?
a.toml:7: sources.c.attach: expected `auto`, `multi` or `single`, found a boolean"#
        );
    }

    #[test]
    fn a_quoted_boolean_is_refused() {
        assert_eq!(
            mistakes("[sources.s]\ntype = 'scheduler'\npage_allocations = 'true'"),
            "a.toml:3: sources.s.page_allocations: expected true or false, found a quoted string"
        );
    }

    #[test]
    fn a_wrong_missing_or_misspelt_type_is_one_mistake() {
        for (line, message) in [
            (
                "type = 'sched'",
                "a.toml:2: sources.s.type: unknown type `sched`; did you mean `scheduler`?",
            ),
            (
                "tpye = 'proc'",
                "a.toml:2: sources.s.tpye: unknown key; did you mean `type`?",
            ),
            (
                "",
                "a.toml:1: sources.s.type: this key is required; expected `cuda`",
            ),
        ] {
            let found = mistakes(&format!("[sources.s]\n{line}\ninterval = '1s'"));
            assert!(
                found.starts_with(message) && found.lines().count() == 1,
                "{found}"
            );
        }
    }
}
