//! One HTML file with all that there is to see. It has no script, and loads nothing.

mod chart;
mod incident;
mod jobs;
mod states;

use gpuwhy_model::text::{count, millis, printable};
use gpuwhy_model::{IncidentState, MemoryKind, ProfileType};
use gpuwhy_sinks::who;
use gpuwhy_store::Reader;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::jobs::{Job, Records};
use crate::{Profiles, Stacks, Survey, flame};

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
const MOST_JOBS: usize = 20;
const MOST_PROCESSES: usize = 16;

/// Text that a job may have chosen. `maud` escapes it, and this spells out what would not show.
fn quoted(text: &str) -> String {
    printable(text).into()
}

pub fn page(reader: &Reader, survey: &Survey) -> anyhow::Result<String> {
    let records = Records::read(reader, &survey.filter)?;
    let profiles = Profiles::read(reader, &survey.filter, ProfileType::LiveBytes)?;
    let jobs = records.jobs(&survey.incidents);
    let sections = (jobs.iter().take(MOST_JOBS)).map(|it| job(it, survey, &profiles, reader));
    let sections = sections.collect::<Result<Vec<_>, _>>()?;
    let lost = flame_graph(&Stacks::of_lost_time(&survey.incidents))?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width";
                title { "gpuwhy: " (survey.headline()) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (survey.headline()) }
                @if let Some(caveat) = survey.caveat() { p { (caveat) } }
                (ranking(survey))
                h2 { "Jobs" }
                @if sections.is_empty() {
                    p.faint { "The input has no job_health or gpu_memory records for this time, so there is no timeline." }
                }
                @for section in sections { (section) }
                @if jobs.len() > MOST_JOBS {
                    p.faint { "And " (count((jobs.len() - MOST_JOBS) as u64, "more job")) ": choose with --job, --pid or --since." }
                }
                @if !survey.incidents.is_empty() { h2 { "Incidents" } }
                @for (it, place) in survey.incidents.iter().zip(1..) {
                    (incident::card(it, place, survey, &records))
                }
                (lost)
                p.faint { "Times are in UTC. Made by gpuwhy " (env!("CARGO_PKG_VERSION")) "." }
            }
        }
    };
    Ok(page.into_string())
}

fn ranking(survey: &Survey) -> Markup {
    let has_many_hosts = survey
        .incidents
        .windows(2)
        .any(|it| it[0].host != it[1].host);
    html! {
        @if !survey.incidents.is_empty() {
            table {
                tr { th {} th.number { "Lost" } th { "Started" } th { "Process" } th { "Symptom" } th { "Cause" } th { "Culprit" } }
                @for (it, place) in survey.incidents.iter().zip(1..) {
                    @let chain = &it.chain;
                    tr {
                        td { a href={ "#incident-" (place) } { "#" (place) } }
                        td.number { @if chain.lost_ms > 0 { (millis(chain.lost_ms)) } }
                        td { (chain.started.strftime("%F %T")) }
                        td {
                            (who(&chain.process.comm, chain.process.pid, None))
                            @if has_many_hosts { " on " (quoted(&it.host)) }
                        }
                        td { span class={ "badge " (chain.severity) } { (chain.symptom) } @if chain.state == IncidentState::Open { " open" } }
                        td { (chain.cause) }
                        td { @if let Some(it) = &chain.culprit { (who(&it.comm, it.pid, it.tid)) } }
                    }
                }
            }
        }
        @if survey.left_out() > 0 {
            p.faint { "And " (count(survey.left_out(), "more incident")) ": raise --limit to see them." }
        }
    }
}

fn flame_graph(stacks: &Stacks) -> std::io::Result<Markup> {
    if stacks.is_empty() {
        return Ok(html! {});
    }
    Ok(html! { h4 { (stacks.title) } (PreEscaped(flame::element(stacks)?)) })
}

fn job(
    job: &Job<'_>,
    survey: &Survey,
    profiles: &Profiles,
    reader: &Reader,
) -> anyhow::Result<Markup> {
    let (shown, axis) = (
        &job.members[..job.members.len().min(MOST_PROCESSES)],
        job.axis(),
    );
    let flames = [MemoryKind::Device, MemoryKind::Host].map(|memory| {
        let is_member = |key: &_| shown.iter().any(|it| it.key == *key);
        anyhow::Ok(flame_graph(&profiles.stacks(
            reader,
            (memory, None),
            is_member,
        )?)?)
    });
    Ok(html! {
        section.job {
            h3 { (job.name) }
            @for member in shown.iter().filter(|it| !it.times.is_empty()) {
                @let incidents = survey.incidents.iter().zip(1..).filter(|(it, _)| member.had(it));
                h4 { (member.name()) ": time by state" }
                (states::strip(axis, &member.times, incidents))
            }
            (states::legend(shown.iter().flat_map(|it| &it.times)))
            (chart::memory(axis, shown))
            @if job.members.len() > shown.len() {
                p.faint { "And " (count((job.members.len() - shown.len()) as u64, "more process")) ": choose one with --pid." }
            }
            @for flame in flames { (flame?) }
        }
    })
}
