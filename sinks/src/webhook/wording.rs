//! The parts of a chain as the presets show them to people.

use std::time::Duration;

use gpuwhy_model::text::duration;
use gpuwhy_model::{Chain, Link, Process};

pub(super) fn process(chain: &Chain) -> String {
    let Process {
        comm,
        pid,
        identity,
        ..
    } = &chain.process;
    match identity.brief() {
        Some(job) => format!("{comm} ({pid}, {job})"),
        None => format!("{comm} ({pid})"),
    }
}

pub(super) fn culprit(chain: &Chain) -> Option<String> {
    let culprit = chain.culprit.as_ref()?;
    Some(match culprit.tid {
        Some(tid) => format!("{} (thread {tid})", culprit.comm),
        None => format!("{} ({})", culprit.comm, culprit.pid),
    })
}

pub(super) fn lost(chain: &Chain) -> String {
    duration(Duration::from_millis(chain.lost_ms))
}

pub(super) fn links(chain: &Chain) -> String {
    let describe = |link: &Link| {
        let detail = link.detail.as_ref().map(|detail| format!(" ({detail})"));
        let detail = detail.unwrap_or_default();
        format!("{} ({}) {}{detail}", link.comm, link.tid, link.doing())
    };
    chain
        .links
        .iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(" → ")
}
