//! `gpuwhy export`

use std::path::PathBuf;

use anyhow::ensure;
use clap::ValueEnum;
use gpuwhy_model::{Api, MemoryKind, ProfileType};
use gpuwhy_store::{Filter, Reader};
use gpuwhy_views::{Profiles, Stacks, flame, perfetto};

use super::output::Output;
use super::scope::{Misuse, Scope};
use crate::history::Need;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A timeline, for ui.perfetto.dev
    Perfetto,
    /// A profile, for `go tool pprof`
    Pprof,
    /// A flame graph
    Svg,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Weight {
    /// Memory held, at each process's peak
    LiveBytes,
    /// All memory allocated
    AllocBytes,
    /// Time lost in incidents
    LostTime,
}

#[derive(Clone, Copy, ValueEnum)]
enum Layer {
    Driver,
    Runtime,
}

#[derive(clap::Args)]
pub(crate) struct Export {
    #[arg(long)]
    format: Format,
    /// - is standard output
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// What pprof and svg weigh stacks by [default: live_bytes, or lost_time if there are none]
    #[arg(long)]
    profile: Option<Weight>,
    /// Whose allocations to show [default: driver, where it was traced]
    #[arg(long)]
    api: Option<Layer>,
    /// Show pinned host memory, and not the device's
    #[arg(long)]
    pinned: bool,
    #[command(flatten)]
    scope: Scope,
}

impl Export {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let is_of_memory = self.api.is_some() || self.pinned;
        if self.format == Format::Perfetto && (is_of_memory || self.profile.is_some()) {
            return Err(
                Misuse("--profile, --api and --pinned are for pprof and svg".into()).into(),
            );
        } else if self.profile == Some(Weight::LostTime) && is_of_memory {
            return Err(Misuse("--api and --pinned are not for lost_time".into()).into());
        }
        let output = Output::vet(&self.output, self.scope.input())?;
        let (history, filter) = self.scope.open(Need::Everything)?;
        let (name, reader) = (history.name.clone(), history.into_reader()?);
        if self.format == Format::Perfetto {
            return output.write(|out| {
                let events = perfetto::write(&reader, &filter, out)?;
                ensure!(
                    events > 0,
                    "{name} has no record of a job or a GPU that was asked for"
                );
                Ok(())
            });
        }
        let mut stacks =
            self.stacks(self.profile.unwrap_or(Weight::LiveBytes), &reader, &filter)?;
        let mut lacking = match self.profile {
            Some(Weight::LostTime) => "incident that lost time",
            _ => "memory profile",
        };
        if stacks.is_empty() && self.profile.is_none() && !is_of_memory {
            stacks = self.stacks(Weight::LostTime, &reader, &filter)?;
            lacking = "memory profile, and no incident that lost time,";
            if !stacks.is_empty() {
                tracing::info!("there is no memory profile, so this shows lost time");
            }
        }
        ensure!(
            !stacks.is_empty(),
            "{name} has no {lacking} of those that were asked for"
        );
        output.write(|mut out| match self.format {
            Format::Pprof => Ok(stacks.write_pprof(&mut out)?),
            _ => Ok(flame::write(&stacks, &mut out)?),
        })
    }

    fn stacks(&self, weight: Weight, reader: &Reader, filter: &Filter) -> anyhow::Result<Stacks> {
        let measure = match weight {
            Weight::LiveBytes => ProfileType::LiveBytes,
            Weight::AllocBytes => ProfileType::AllocBytes,
            Weight::LostTime => return Ok(Stacks::of_lost_time(&reader.incidents(filter, None)?)),
        };
        let memory = if self.pinned {
            MemoryKind::Host
        } else {
            MemoryKind::Device
        };
        let api = self.api.map(|it| match it {
            Layer::Driver => Api::Driver,
            Layer::Runtime => Api::Runtime,
        });
        Ok(Profiles::read(reader, filter, measure)?.stacks(reader, (memory, api), |_| true)?)
    }
}
