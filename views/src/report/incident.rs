//! One incident: the job's time around it, its links and its advice.

use gpuwhy_model::Link;
use gpuwhy_model::text::millis;
use gpuwhy_sinks::{Layout, Palette, who};
use gpuwhy_store::Incident;
use maud::{Markup, html};

use super::chart::Axis;
use super::jobs::Records;
use super::{quoted, states};
use crate::Survey;

const FRAMES_AT_A_GLANCE: usize = 4;
const LEAST_MARGIN_MS: i64 = 10_000;

fn link(link: &Link, depth: usize) -> Markup {
    let glance = Layout::telling_frames(&link.stack, FRAMES_AT_A_GLANCE);
    html! {
        li style={ "margin-left:" (depth * 24) "px" } {
            @if depth > 0 { "└─ " }
            (Layout::link(link))
            @for frame in &glance { code { "at " (frame) } }
            @if glance.len() < link.stack.len() {
                details {
                    summary { "all " (link.stack.len()) " frames" }
                    @for frame in link.stack.iter() { code { "at " (frame) } }
                }
            }
        }
    }
}

fn close_up(incident: &Incident, place: u32, records: &Records) -> Option<Markup> {
    let (start, end) = (
        incident.chain.started.as_millisecond(),
        incident.end().as_millisecond(),
    );
    let margin = ((end - start) / 2).max(LEAST_MARGIN_MS);
    let times = &records.of(incident)?.times;
    let near = || (times.iter()).filter(|it| it.end > start - margin && it.start < end + margin);
    let axis = Axis::new(
        near().map(|it| it.start).min()?,
        near().map(|it| it.end).max()?,
    );
    Some(html! {
        (states::strip(axis, times, [(incident, place)].into_iter()))
        (states::legend(near()))
    })
}

pub(super) fn card(incident: &Incident, place: u32, survey: &Survey, records: &Records) -> Markup {
    let chain = &incident.chain;
    let layout = Layout::brief(Palette::Plain);
    html! {
        section.incident id={ "incident-" (place) } {
            h3 {
                "#" (place) " " span class={ "badge " (chain.severity) } { (chain.symptom) }
                " in " (who(&chain.process.comm, chain.process.pid, None))
                @if chain.lost_ms > 0 { ": " (millis(chain.lost_ms)) " lost" }
            }
            p.faint {
                (chain.severity) ", " (chain.state) ", from " (chain.started.strftime("%F %T")) " on " (quoted(&incident.host))
                @if let Some(job) = chain.process.identity.brief() { ", " (job) }
                ". Incident " (chain.incident) ". "
                @if let Some(note) = survey.remark(incident) { (note) }
            }
            p { (quoted(&chain.summary)) }
            @if let Some(chart) = close_up(incident, place, records) { (chart) }
            @for (place, share) in chain.shares().enumerate() {
                p { b { @if place == 0 { "Cause: " } @else { "Also: " } } (layout.cause(&share, chain.lost_ms)) }
            }
            ul.links { @for (depth, it) in chain.tree() { (link(it, depth)) } }
            @if !chain.threads.is_empty() {
                details {
                    summary { "Every thread" }
                    ul.links { @for it in &chain.threads { (link(it, 0)) } }
                }
            }
            @if !chain.advice.is_empty() { p.advice { b { "Advice: " } (quoted(&chain.advice)) } }
        }
    }
}
