//! The time axis that all charts share, and the chart of memory.

use gpuwhy_model::{Timestamp, size_text};
use maud::{Markup, html};

use super::jobs::Member;

pub(super) const WIDTH: f64 = 1100.0;
/// Under a chart, for the axis.
pub(super) const FOOT: f64 = 18.0;
pub(super) const COLUMNS: usize = 275;
const COLOURS: usize = 8;

/// In milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub start: i64,
    pub end: i64,
}

impl Axis {
    pub(super) fn new(start: i64, end: i64) -> Self {
        let end = end.max(start + 1000);
        Self { start, end }
    }

    pub(super) fn x(self, ms: i64) -> f64 {
        let share = (ms - self.start) as f64 / (self.end - self.start) as f64;
        (share.clamp(0.0, 1.0) * WIDTH).round()
    }

    pub(super) fn column(self, ms: i64) -> usize {
        ((self.x(ms) / WIDTH * COLUMNS as f64) as usize).min(COLUMNS - 1)
    }

    /// Round times, along the line `y`.
    pub(super) fn ticks(self, y: f64) -> Markup {
        const STEPS: [i64; 15] = [
            1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400,
        ];
        let least = (self.end - self.start) / 9000;
        let step = STEPS.into_iter().find(|&it| it > least);
        let step = step.unwrap_or((least / 86_400 + 1) * 86_400);
        let format = if step < 3600 { "%T" } else { "%b %d %R" };
        let seconds = (self.start / 1000 / step + 1..=self.end / 1000 / step).map(|it| it * step);
        html! {
            @for time in seconds.filter_map(|it| Timestamp::from_second(it).ok()) {
                @let x = self.x(time.as_millisecond());
                line.tick x1=(x) x2=(x) y1=(y) y2=(y + 4.0) {}
                text.time x=(x.clamp(40.0, WIDTH - 40.0)) y=(y + FOOT - 3.0) { (time.strftime(format)) }
            }
        }
    }
}

/// The live bytes of each process, at their highest in each column.
pub(super) fn memory(axis: Axis, members: &[&Member]) -> Markup {
    const HEIGHT: f64 = 130.0;
    let series = Vec::from_iter(members.iter().flat_map(|member| {
        // A runtime call is also a driver call, so one API says it all.
        let lowest = member.memory.keys().next().map(|&(api, _)| api);
        let chosen = (member.memory.iter()).filter(move |((api, _), _)| Some(*api) == lowest);
        chosen.map(|((_, place), points)| (format!("{}, {place}", member.name()), points))
    }));
    let peak = |points: &[(i64, u64)]| points.iter().map(|it| it.1).max().unwrap_or(0);
    let Some(top) = series
        .iter()
        .map(|(_, it)| peak(it))
        .max()
        .filter(|&it| it > 0)
    else {
        return html! {};
    };
    let y = |bytes: u64| (HEIGHT - bytes as f64 / top as f64 * (HEIGHT - 18.0)).round();
    let path = |points: &[(i64, u64)]| {
        let columns = points.chunk_by(|a, b| axis.column(a.0) == axis.column(b.0));
        let mut path = String::new();
        for (x, y) in columns.map(|it| (axis.x(it[0].0), y(peak(it)))) {
            path += &if path.is_empty() {
                format!("M{x} {y}h2")
            } else {
                format!("H{x}V{y}")
            };
        }
        path
    };
    html! {
        h4 { "Memory held" }
        svg.memory viewBox={ "0 0 " (WIDTH) " " (HEIGHT + FOOT) } role="img" {
            rect.ground width=(WIDTH) height=(HEIGHT) {}
            @for bytes in [top, top / 2] {
                line.rule x2=(WIDTH) y1=(y(bytes)) y2=(y(bytes)) {}
                text x="4" y=(y(bytes) - 4.0) { (size_text(bytes)) }
            }
            @for (place, (name, points)) in series.iter().enumerate() {
                path class={ "series s" (place % COLOURS) } d=(path(points)) { title { (name) } }
            }
            (axis.ticks(HEIGHT))
        }
        p.legend {
            @for (place, (name, points)) in series.iter().enumerate() {
                span { i class={ "s" (place % COLOURS) } {} (name) ": up to " (size_text(peak(points))) }
            }
        }
    }
}
