//! The timeline of a process's time by state.

use gpuwhy_model::State;
use gpuwhy_store::figures::Health;
use gpuwhy_store::{Entry, Incident};
use maud::{Markup, html};

use super::chart::{Axis, COLUMNS, FOOT, WIDTH};

const HEIGHT: f64 = 56.0;
/// Above the strip, for the marks of incidents.
const HEAD: f64 = 16.0;

/// Seventeen colours could not be told apart. These are from the bottom of a strip to its top.
const BANDS: [(&str, &str); 9] = [
    ("gpu", "waiting for the GPU"),
    ("cuda", "in other CUDA calls"),
    ("running", "running host code"),
    ("asleep", "asleep or stopped"),
    ("lock", "waiting for a lock or a thread"),
    ("input", "waiting for a pipe, a socket or a child"),
    ("disk", "waiting for a disk or for memory"),
    ("throttled", "held back by a CPU quota"),
    ("runnable", "waiting for a CPU"),
];

fn band(state: State) -> usize {
    match state {
        State::CudaWait => 0,
        State::CudaLaunch | State::CudaOther => 1,
        State::Running => 2,
        State::BlockedSleep | State::Stopped | State::BlockedOther => 3,
        State::BlockedFutex => 4,
        State::BlockedPoll | State::BlockedSocket | State::BlockedPipe | State::BlockedChild => 5,
        State::BlockedDisk | State::Reclaim | State::Compaction => 6,
        State::Throttled => 7,
        State::Runnable => 8,
    }
}

type Shares = [f32; BANDS.len()];

/// One record's interval, in milliseconds.
pub(super) struct Stretch {
    pub start: i64,
    pub end: i64,
    shares: Shares,
}

impl Stretch {
    pub(super) fn of(entry: &Entry<Health>) -> Option<Self> {
        let (total, mut shares) = (entry.body.states_ns.total().as_nanos(), Shares::default());
        for (state, ns) in entry.body.states_ns.iter() {
            shares[band(state)] += ns as f32 / total as f32;
        }
        let end = entry.time.as_millisecond();
        let start = end - (entry.body.interval_ns / 1_000_000) as i64;
        (total > 0).then_some(Self { start, end, shares })
    }
}

/// Each stretch counts in the columns that it covers, by its length.
fn columns(axis: Axis, times: &[Stretch]) -> Vec<Shares> {
    let mut columns = vec![Shares::default(); COLUMNS];
    for it in times
        .iter()
        .filter(|it| it.end > axis.start && it.start < axis.end)
    {
        let covered = &mut columns[axis.column(it.start)..=axis.column(it.end)];
        let weight = (it.end - it.start) as f32 / covered.len() as f32;
        for (sum, share) in covered
            .iter_mut()
            .flat_map(|sums| sums.iter_mut().zip(it.shares))
        {
            *sum += share * weight;
        }
    }
    columns
}

/// The outline of a band and all below it.
fn outline(columns: &[Shares], band: usize) -> String {
    let (floor, width) = (HEAD + HEIGHT, WIDTH / COLUMNS as f64);
    let (mut path, mut last) = (format!("M0 {floor}"), floor);
    for (place, column) in columns.iter().enumerate() {
        let (below, all) = (
            column[..=band].iter().sum::<f32>(),
            column.iter().sum::<f32>(),
        );
        let y = floor - (HEIGHT * f64::from(below / all.max(f32::MIN_POSITIVE))).round();
        if std::mem::replace(&mut last, y) != y {
            path += &format!("H{}V{y}", place as f64 * width);
        }
    }
    format!("{path}H{WIDTH}V{floor}Z")
}

/// Each incident has its place in the ranking.
pub(super) fn strip<'a>(
    axis: Axis,
    times: &[Stretch],
    incidents: impl Iterator<Item = (&'a Incident, u32)>,
) -> Markup {
    let columns = columns(axis, times);
    let used = (BANDS.iter().enumerate().rev())
        .filter(|&(band, _)| columns.iter().any(|it| it[band] > 0.0));
    html! {
        svg.states viewBox={ "0 0 " (WIDTH) " " (HEAD + HEIGHT + FOOT) } role="img" {
            rect.ground y=(HEAD) width=(WIDTH) height=(HEIGHT) {}
            @for (band, (class, name)) in used {
                path class=(class) d=(outline(&columns, band)) { title { (name) } }
            }
            @for (incident, place) in incidents {
                @let from = axis.x(incident.chain.started.as_millisecond()).min(WIDTH - 3.0);
                @let to = axis.x(incident.end().as_millisecond()).max(from + 3.0);
                a href={ "#incident-" (place) } {
                    title { (incident.chain.symptom) ": " (incident.chain.cause) }
                    rect.mark x=(from) y=(HEAD - 4.0) width=(to - from) height="3" {}
                    text x=(from.min(WIDTH - 24.0)) y=(HEAD - 6.0) { "#" (place) }
                }
            }
            (axis.ticks(HEAD + HEIGHT))
        }
    }
}

/// The bands that had any time to speak of, with their shares of it.
pub(super) fn legend<'a>(times: impl Iterator<Item = &'a Stretch>) -> Markup {
    let mut sums = [0.0; BANDS.len()];
    for it in times {
        for (sum, share) in sums.iter_mut().zip(it.shares) {
            *sum += f64::from(share) * (it.end - it.start) as f64;
        }
    }
    let total: f64 = sums.iter().sum();
    html! {
        p.legend {
            @for ((class, name), sum) in BANDS.iter().zip(sums).filter(|&(_, sum)| sum > total / 10_000.0) {
                span { i class=(class) {} (name) " " (format!("{:.1}%", 100.0 * sum / total)) }
            }
        }
    }
}
