//! `gpuwhy explain`

use std::path::PathBuf;

use gpuwhy_config::Color;
use gpuwhy_sinks::{Palette, write_json};
use gpuwhy_views::{Survey, explain, find_incident, report};

use super::output::{Output, print};
use super::scope::Scope;
use crate::history::Need;

const USUAL_LIMIT: u32 = 20;

#[derive(clap::Args)]
pub(crate) struct Explain {
    #[command(flatten)]
    scope: Scope,
    /// Only the incident whose id starts like this, with every frame and thread
    #[arg(long, value_name = "ID", conflicts_with_all = ["html", "since", "until", "pid", "job", "host", "limit"])]
    incident: Option<String>,
    /// How many of those that lost most time to show [default: 20, and all with --json]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Print each incident's latest chain record, one a line
    #[arg(long)]
    json: bool,
    /// Write a report with timelines and flame graphs, which needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Explain {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let need = self
            .html
            .as_ref()
            .map_or(Need::Chains, |_| Need::Everything);
        let html = self
            .html
            .as_ref()
            .map(|it| Output::vet(it, self.scope.input()))
            .transpose()?;
        let (history, filter) = self.scope.open(need)?;
        let (reader, mut text) = (history.into_reader()?, Vec::new());
        let palette = Palette::of(&std::io::stdout(), Color::Auto);
        let survey = || Survey::read(&reader, &filter, self.limit.unwrap_or(USUAL_LIMIT));
        let chosen = self
            .incident
            .map(|id| find_incident(&reader, &id))
            .transpose()?;
        if let Some(output) = html {
            let page = report::page(&reader, &survey()?)?;
            output.write(|out| Ok(out.write_all(page.as_bytes())?))?;
        }
        match chosen {
            Some(one) if self.json => write_json(&one.event().record(), &mut text)?,
            Some(one) => explain::write_whole(&one, palette, &mut text)?,
            None if self.json => {
                for incident in reader.incidents(&filter, self.limit)? {
                    write_json(&incident.event().record(), &mut text)?;
                }
            }
            None if self.html.is_some() => {}
            None => explain::write(&survey()?, palette, &mut text)?,
        }
        // A pager may take its time.
        drop(reader);
        print(&text)?;
        Ok(())
    }
}
