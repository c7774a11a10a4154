//! The log, on standard error.

mod journal;
mod limit;

use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::fmt::format::{Format, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use self::limit::Limit;

/// Each place in the code has an allowance of its own, so that a flood of one message hides no other.
static LIMIT: LazyLock<Mutex<Limit<Identifier>>> = LazyLock::new(Mutex::default);

/// A thread of its own writes the log, so that a reader who has stalled costs lines and stops
/// nothing. Dropping the result flushes it, for a second at most.
pub(crate) fn start(level: LevelFilter) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(4096)
        .thread_name("log")
        .finish(Stderr);
    let style = Style {
        plain: (!journal::is_stderr()).then(|| Format::default().with_target(false)),
        is_limited: level < LevelFilter::DEBUG,
    };
    tracing_subscriber::fmt()
        .with_writer(writer)
        .with_max_level(level)
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .log_internal_errors(false)
        .event_format(style)
        .init();
    guard
}

/// Says how many lines the limit has kept out since the last call.
pub(crate) fn report_left_out() {
    let left_out = LIMIT.lock().take_left_out();
    for (count, last) in left_out {
        tracing::warn!("left {count} lines out of the log; the last was: {last}");
    }
}

/// The reason for a failing exit status, whatever the level.
pub(crate) fn last_words(text: &str) {
    let text = match journal::is_stderr() {
        true => journal::lines(Level::ERROR, text),
        false => format!("{text}\n"),
    };
    // If standard error is closed, the exit status is all that can be said.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

struct Style {
    /// `None` for the journal.
    plain: Option<Format>,
    is_limited: bool,
}

impl<S, N> FormatEvent<S, N> for Style
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let (about, mut text) = (event.metadata(), String::new());
        context.format_fields(Writer::new(&mut text), event)?;
        if self.is_limited && !LIMIT.lock().admit(about.callsite(), Instant::now(), &text) {
            return Ok(());
        }
        match &self.plain {
            Some(format) => format.format_event(context, writer, event),
            None => writer.write_str(&journal::lines(*about.level(), &text)),
        }
    }
}

/// Takes no lock, which a stalled write would keep from everyone else.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Ok(rustix::io::write(std::io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
