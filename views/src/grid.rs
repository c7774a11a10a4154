//! Text in columns.

use std::fmt;

use gpuwhy_model::text::printable;
use unicode_width::UnicodeWidthStr;

/// A longer cell pushes its own row aside, and no other.
const WIDEST: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Left,
    Right,
}

/// Its first row is its heading. Every cell is made safe for a terminal.
pub(crate) struct Grid {
    sides: Vec<Side>,
    rows: Vec<Vec<String>>,
}

impl Grid {
    pub(crate) fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Side)>) -> Self {
        let (names, sides): (Vec<_>, _) = columns.into_iter().unzip();
        let rows = Vec::new();
        let mut grid = Self { sides, rows };
        grid.push(names);
        grid
    }

    pub(crate) fn push(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells = cells.into_iter().map(|it| printable(it.as_ref()).into());
        self.rows.push(cells.collect());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let mut widths = vec![0; self.sides.len()];
        for (width, cell) in (self.rows.iter()).flat_map(|row| row.iter().enumerate()) {
            widths[width] = cell.width().min(WIDEST).max(widths[width]);
        }
        self.rows.iter().map(move |row| {
            let mut line = String::new();
            for ((cell, width), side) in row.iter().zip(&widths).zip(&self.sides) {
                let room = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(match side {
                    Side::Left => [cell, &room, "  "],
                    Side::Right => [&room, cell, "  "],
                });
            }
            line.truncate(line.trim_end().len());
            line
        })
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines().try_for_each(|line| writeln!(out, "{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_around_wide_characters_and_escapes() {
        let mut grid = Grid::new([("NAME", Side::Left), ("N", Side::Right)]);
        grid.push(["学習", "1"]);
        grid.push(["a\nb c", "100"]);
        assert_eq!(grid.to_string(), "NAME      N\n学習      1\na\\nb c  100\n");
    }
}
