//! systemd's journal stamps each line itself, and takes the line's priority from a prefix.

use tracing::Level;

/// The variable is inherited, so it must name the very stream.
pub(super) fn is_stderr() -> bool {
    let (stream, own) = (
        std::env::var("JOURNAL_STREAM"),
        rustix::fs::fstat(std::io::stderr()),
    );
    own.is_ok_and(|own| stream == Ok(format!("{}:{}", own.st_dev, own.st_ino)))
}

pub(super) fn lines(level: Level, text: &str) -> String {
    let priority = match level {
        Level::ERROR => 3,
        Level::WARN => 4,
        Level::INFO => 6,
        _ => 7,
    };
    text.lines()
        .map(|line| format!("<{priority}>{line}\n"))
        .collect()
}
