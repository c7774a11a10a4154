//! The `file` sink: JSON Lines, appended.

mod append;
mod rotate;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use append::Appender;
use gpuwhy_config::{Console, File, Format, Rotate};
use gpuwhy_model::Event;
use gpuwhy_model::text::printable;

use crate::lines::Lines;
use crate::{Error, Sink, console, json};

const STDOUT: [&str; 3] = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];

pub(crate) fn open(settings: &File) -> Result<Box<dyn Sink>, Error> {
    let path = settings.path.clone();
    if settings.rotate.is_some() && is_special(&path) {
        let path = path.to_string_lossy();
        tracing::warn!(
            "{} is not a regular file, so it is not rotated",
            printable(&path)
        );
    }
    // Opening it by name fails when it is a socket, as it is under systemd.
    if is_stdout(&path) {
        return console::open(&Console {
            format: Format::Json,
            ..Console::default()
        });
    }
    let lines = match append::open(&path) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => None,
        opened => Some(opened?),
    };
    Ok(Box::new(FileSink {
        path,
        rotate: settings.rotate,
        lines,
        is_stale: false,
        trouble: None,
    }))
}

pub(crate) fn is_stdout(path: &Path) -> bool {
    STDOUT.iter().any(|name| path == Path::new(name))
}

/// A link counts too: renaming one such as `/dev/stderr` would take it from everyone.
fn is_special(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| !found.is_file())
}

struct FileSink {
    path: PathBuf,
    rotate: Option<Rotate>,
    /// `None` until a FIFO has its first reader.
    lines: Option<Lines<Appender>>,
    /// Whether `path` is yet to be opened anew. Until it can be, records go to the old file.
    is_stale: bool,
    /// The failure that was logged last, so that one which lasts is logged once.
    trouble: Option<String>,
}

impl FileSink {
    fn is_at_path(&self) -> bool {
        let lines = self.lines.as_ref();
        lines.is_some_and(|lines| lines.output().is_at(&self.path))
    }

    fn open_anew(&mut self) -> Result<(), Error> {
        self.is_stale = true;
        if self.lines.is_some() && !self.is_at_path() {
            self.lines = Some(append::open(&self.path)?);
        }
        self.is_stale = false;
        Ok(())
    }

    fn start_next(&mut self, keep: u32) -> Result<(), Error> {
        if self.is_at_path() {
            rotate::shift(&self.path)?;
        }
        self.open_anew()?;
        rotate::prune(&self.path, keep)
    }

    /// Logs a failure that costs no record. Says whether all went well.
    fn note(&mut self, outcome: Result<(), Error>) -> bool {
        let trouble = outcome.err().map(|error| error.to_string());
        if let Some(new) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            tracing::warn!("{new}; writing on to the file that is open, and trying again");
        }
        self.trouble = trouble;
        self.trouble.is_none()
    }

    /// Gives back the events that do not fit.
    fn append<'a>(
        &mut self,
        events: &'a [Arc<Event>],
        max_size: Option<u64>,
    ) -> Result<&'a [Arc<Event>], Error> {
        let lines = match &mut self.lines {
            Some(lines) => lines,
            none => {
                none.insert(append::open(&self.path).map_err(|error| error.losing(events.len()))?)
            }
        };
        let (size, max_size) = max_size.map_or((0, u64::MAX), |max| (lines.output().size(), max));
        let rest = lines.write_up_to(events, json::line, size, max_size);
        rest.map_err(|failure| {
            Error::new("write to", &self.path, failure.reason).losing(failure.unwritten)
        })
    }
}

impl Sink for FileSink {
    fn write(&mut self, mut events: &[Arc<Event>]) -> Result<(), Error> {
        if self.is_stale {
            self.reopen();
        }
        let mut rotate = self
            .rotate
            .filter(|_| !self.is_stale && !is_special(&self.path));
        while !events.is_empty() {
            events = self.append(events, rotate.map(|it| it.max_size))?;
            if let Some(Rotate { keep, .. }) = rotate.filter(|_| !events.is_empty()) {
                let outcome = self.start_next(keep);
                if !self.note(outcome) || is_special(&self.path) {
                    rotate = None;
                }
            }
        }
        Ok(())
    }

    fn reopen(&mut self) {
        let outcome = self.open_anew();
        self.note(outcome);
    }
}
