//! The view in a terminal: every process, the calls and memory of the chosen one, and the open incidents.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gpuwhy_model::ProcessKey;
use gpuwhy_model::live::Snapshot;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph};
use ratatui::{DefaultTerminal, Frame};

use super::{fetch, rows};
use crate::grid::Grid;

/// For a signal.
const LOOK_EVERY: Duration = Duration::from_millis(200);
const SCROLL_STEP: u16 = 20;

struct View {
    snapshot: Snapshot,
    /// Why the snapshot is an old one.
    trouble: Option<String>,
    chosen: Option<ProcessKey>,
    /// How far the text is moved to the left.
    scroll: u16,
}

/// Runs until a key or `stop` ends it. After `count` snapshots it gives the last, for the screen that comes back.
pub fn watch(
    socket: &Path,
    interval: Duration,
    count: Option<u64>,
    stop: &AtomicBool,
) -> anyhow::Result<Option<Snapshot>> {
    let mut view = View {
        snapshot: fetch(socket)?,
        trouble: None,
        chosen: None,
        scroll: 0,
    };
    let outcome = ratatui::try_init().and_then(|mut terminal| {
        for _ in 1..count.unwrap_or(u64::MAX) {
            if !view.show_for(interval, &mut terminal, stop)? {
                return Ok(None);
            }
            let fetched = fetch(socket).map(|it| view.snapshot = it);
            view.trouble = fetched.err().map(|it| format!("{it:#}"));
        }
        Ok(Some(view.snapshot))
    });
    ratatui::try_restore()?;
    Ok(outcome?)
}

impl View {
    /// Says whether to go on.
    fn show_for(
        &mut self,
        interval: Duration,
        terminal: &mut DefaultTerminal,
        stop: &AtomicBool,
    ) -> std::io::Result<bool> {
        let start = Instant::now();
        terminal.draw(|frame| self.draw(frame))?;
        while let Some(left) = interval.checked_sub(start.elapsed()) {
            if stop.load(Ordering::Relaxed) {
                return Ok(false);
            } else if !event::poll(left.min(LOOK_EVERY))? {
                continue;
            }
            if let Event::Key(key) = event::read()? {
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(false),
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                        return Ok(false);
                    }
                    KeyCode::Up | KeyCode::Char('k') => self.choose(-1),
                    KeyCode::Down | KeyCode::Char('j') => self.choose(1),
                    KeyCode::Left | KeyCode::Char('h') => {
                        self.scroll = self.scroll.saturating_sub(SCROLL_STEP)
                    }
                    KeyCode::Right | KeyCode::Char('l') => {
                        self.scroll = (self.scroll + SCROLL_STEP).min(1000)
                    }
                    _ => {}
                }
            }
            terminal.draw(|frame| self.draw(frame))?;
        }
        Ok(true)
    }

    /// Until one is chosen, that with the gravest incident.
    fn place(&self) -> usize {
        let troubled = self.snapshot.incidents.iter().map(|it| it.process.key());
        let place = |key| (self.snapshot.processes.iter()).position(|it| it.process.key() == key);
        (self.chosen.into_iter().chain(troubled).find_map(place)).unwrap_or(0)
    }

    fn choose(&mut self, step: isize) {
        let next = (self.snapshot.processes).get(self.place().saturating_add_signed(step));
        self.chosen = next.map(|it| it.process.key()).or(self.chosen);
    }

    fn draw(&self, frame: &mut Frame<'_>) {
        let (snapshot, place) = (&self.snapshot, self.place());
        let chosen = snapshot.processes.get(place..=place).unwrap_or_default();
        let (processes, incidents) = (rows::processes(snapshot), rows::incidents(snapshot));
        let (calls, memory) = (rows::calls(chosen), rows::memory(chosen));
        let height = |grid: &Grid, part: u16| {
            let wanted = if grid.is_empty() {
                0
            } else {
                grid.lines().count() + 1
            };
            Constraint::Length(wanted.min((frame.area().height / part).max(3).into()) as u16)
        };
        let [head, first, second, third, fourth, foot] = Layout::vertical([
            Constraint::Length(1),
            height(&processes, 2),
            height(&incidents, 4),
            height(&memory, 4),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(frame.area());
        frame.render_widget(format!("gpuwhy  {}", rows::headline(snapshot)).bold(), head);
        let name = (chosen.first()).map_or(String::new(), |it| it.process.comm.to_string());
        self.pane(frame, first, "Processes", &processes, Some(place));
        self.pane(frame, second, "Open incidents", &incidents, None);
        self.pane(frame, third, &format!("Memory of {name}"), &memory, None);
        self.pane(frame, fourth, &format!("Calls of {name}"), &calls, None);
        let keys = "↑↓ choose a process   ←→ scroll   q quit".dim();
        frame.render_widget(self.trouble.as_deref().map_or(keys, |it| it.red()), foot);
    }

    fn pane(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        title: &str,
        grid: &Grid,
        chosen: Option<usize>,
    ) {
        if grid.is_empty() {
            return;
        }
        let (mut lines, room) = (grid.lines(), usize::from(area.height.saturating_sub(2)));
        let heading = lines.next().map(|it| Line::from(it).bold());
        let lines =
            Vec::from_iter(
                lines
                    .enumerate()
                    .map(|(place, text)| match Some(place) == chosen {
                        true => Line::from(text).reversed(),
                        false => Line::from(text),
                    }),
            );
        let title = match lines.len() > room {
            true => format!(" {title}: {room} of {} ", lines.len()),
            false => format!(" {title} "),
        };
        let skipped = chosen.map_or(0, |it| (it + 1).saturating_sub(room));
        let shown = Vec::from_iter(
            heading
                .into_iter()
                .chain(lines.into_iter().skip(skipped).take(room)),
        );
        let block = Block::new()
            .borders(Borders::TOP)
            .border_style(Style::new().dim());
        let text = Paragraph::new(shown).scroll((0, self.scroll));
        frame.render_widget(text.block(block.title(title)), area);
    }
}
