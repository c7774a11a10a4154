//! Why a config was refused, in the words that the user sees.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use gpuwhy_model::text::printable;

/// Its `Display` is complete, so it has no `source` to print as well.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: cannot read the config: {reason}", shown_path(file))]
    Unreadable { file: PathBuf, reason: io::Error },
    #[error(
        "{}: this directory has no config; put files whose names end in .toml in it",
        shown_path(file)
    )]
    EmptyDirectory { file: PathBuf },
    #[error(
        "{}: a config may be 1 MiB at most; is this the right file?",
        shown_path(file)
    )]
    TooLarge { file: PathBuf },
    /// One line for each mistake, in the file's order.
    #[error("{}", list(file, mistakes, *more))]
    Invalid {
        file: PathBuf,
        mistakes: Vec<Mistake>,
        /// Whether there were too many to list.
        more: bool,
    },
}

/// One thing to correct. Its text is safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub file: PathBuf,
    pub line: usize,
    /// The dotted key. Empty if the mistake is not under one.
    pub key: String,
    pub problem: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}: ", shown_path(&self.file), self.line)?;
        match self.key.as_str() {
            "" => write!(out, "{}", self.problem),
            key => write!(out, "{key}: {}", self.problem),
        }
    }
}

fn list(file: &Path, mistakes: &[Mistake], more: bool) -> String {
    let file = shown_path(file);
    let mut lines: Vec<_> = mistakes.iter().map(Mistake::to_string).collect();
    if more {
        lines.push(format!("{file}: there are more mistakes than these"));
    }
    lines.join("\n")
}

fn shown_path(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// Text from the file, cut to a length that suits a message.
pub(crate) fn clipped(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}
