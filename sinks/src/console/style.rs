//! Colour, and whether to use it.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::IsTerminal;

use gpuwhy_config::Color;
use gpuwhy_model::Timestamp;

/// Each is its ANSI code.
#[derive(Clone, Copy)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Palette {
    Plain,
    Ansi,
}

impl Palette {
    pub fn of(output: &impl IsTerminal, color: Color) -> Self {
        Self::choose(color, output.is_terminal(), |name| std::env::var_os(name))
    }

    fn choose(color: Color, is_terminal: bool, env: impl Fn(&str) -> Option<OsString>) -> Self {
        let declined = env("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env("TERM").is_some_and(|value| value == "dumb");
        match color {
            Color::Always => Self::Ansi,
            Color::Auto if is_terminal && !declined => Self::Ansi,
            Color::Auto | Color::Never => Self::Plain,
        }
    }

    pub fn paint(self, style: Style, text: impl Display) -> String {
        match self {
            Self::Plain => text.to_string(),
            Self::Ansi => format!("\x1b[{}m{text}\x1b[0m", style as u8),
        }
    }

    /// The time with which every record starts.
    pub(super) fn time(self, time: Timestamp) -> String {
        self.paint(Style::Dim, format_args!("{time:.3}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_colour_unless_it_or_the_user_declines() {
        for (color, (name, value), expected) in [
            (Color::Auto, ("TERM", "xterm"), Palette::Ansi),
            (Color::Auto, ("TERM", "dumb"), Palette::Plain),
            (Color::Auto, ("NO_COLOR", "1"), Palette::Plain),
            (Color::Auto, ("NO_COLOR", ""), Palette::Ansi),
            (Color::Always, ("NO_COLOR", "1"), Palette::Ansi),
            (Color::Never, ("TERM", "xterm"), Palette::Plain),
        ] {
            let env = |asked: &str| (asked == name).then(|| value.into());
            assert_eq!(
                Palette::choose(color, true, env),
                expected,
                "{color:?} {name}={value}"
            );
        }
    }
}
