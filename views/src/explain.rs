//! Incidents as text.

use std::io::{self, Write};

use gpuwhy_model::text::{count, millis, printable};
use gpuwhy_sinks::{Layout, Palette, Style};
use gpuwhy_store::Incident;

use crate::Survey;
use crate::gather::interruption;
use crate::grid::{Grid, Side};

/// With every frame and thread.
pub fn write_whole(incident: &Incident, palette: Palette, out: &mut Vec<u8>) -> io::Result<()> {
    write_one(
        incident,
        interruption(incident),
        Layout::whole(palette),
        out,
    )
}

fn write_one(
    incident: &Incident,
    remark: Option<String>,
    layout: Layout,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let (id, host) = (incident.chain.incident.short(), printable(&incident.host));
    let started = incident.chain.started;
    writeln!(out, "incident {id} on {host}, from {started:.0}")?;
    if let Some(note) = remark {
        writeln!(out, "{note}")?;
    }
    layout.write(incident.time, &incident.chain, out)
}

pub fn write(survey: &Survey, palette: Palette, out: &mut Vec<u8>) -> io::Result<()> {
    writeln!(out, "{}.", palette.paint(Style::Bold, survey.headline()))?;
    if let Some(caveat) = survey.caveat() {
        writeln!(out, "{caveat}")?;
    }
    if survey.total() > 1 {
        let mut causes = Grid::new([
            ("CAUSE", Side::Left),
            ("INCIDENTS", Side::Right),
            ("LOST", Side::Right),
        ]);
        for it in &survey.tallies {
            let lost = if it.lost_ms > 0 {
                millis(it.lost_ms)
            } else {
                "-".into()
            };
            causes.push([it.cause.to_string(), it.incidents.to_string(), lost]);
        }
        write!(out, "\n{causes}")?;
    }
    if !survey.incidents.is_empty() {
        writeln!(out)?;
    }
    for (incident, place) in survey.incidents.iter().zip(1..) {
        write!(out, "{} ", palette.paint(Style::Bold, format!("#{place}")))?;
        write_one(
            incident,
            survey.remark(incident),
            Layout::brief(palette),
            out,
        )?;
    }
    if survey.left_out() > 0 {
        let rest = count(survey.left_out(), "more incident");
        writeln!(
            out,
            "And {rest}: raise --limit, or choose with --since, --pid or --job."
        )?;
    }
    Ok(())
}
