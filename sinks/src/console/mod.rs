//! The `console` sink: text for people, or JSON Lines, on standard output.

mod chain;
mod fields;
mod gpu;
mod line;
mod style;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use gpuwhy_config::{Console, Format};
use gpuwhy_model::{Body, Event};

pub use self::chain::{Layout, who};
pub use self::style::{Palette, Style};
use crate::lines::{Lines, Output};
use crate::{Error, Sink, json};

const NAME: &str = "standard output";

/// Held for each write, so that the records of two sinks do not interleave.
static TURN: Mutex<()> = Mutex::new(());

pub(crate) fn open(settings: &Console) -> Result<Box<dyn Sink>, Error> {
    // `Stdout` itself buffers, which would hide how much of a failed write got out.
    let stdout = io::stdout().as_fd().try_clone_to_owned();
    let stdout = stdout.map_err(|reason| Error::new("open", Path::new(NAME), reason))?;
    Ok(Box::new(ConsoleSink::new(settings, stdout)))
}

struct ConsoleSink {
    lines: Lines<File>,
    format: Format,
    palette: Palette,
}

impl Output for File {}

impl ConsoleSink {
    fn new(settings: &Console, output: OwnedFd) -> Self {
        Self {
            format: settings.format,
            palette: Palette::of(&output, settings.color),
            lines: Lines::new(output.into(), false),
        }
    }
}

impl Sink for ConsoleSink {
    fn write(&mut self, events: &[Arc<Event>]) -> Result<(), Error> {
        let _turn = TURN.lock();
        let written = match self.format {
            Format::Json => self.lines.write(events, json::line),
            Format::Text => self.lines.write(events, |event, out| match &event.body {
                Body::Chain(found) => Layout::brief(self.palette).write(event.time, found, out),
                _ => line::write(event, self.palette, out),
            }),
        };
        written.map_err(|failure| {
            Error::new("write to", Path::new(NAME), failure.reason).losing(failure.unwritten)
        })
    }
}

#[cfg(test)]
mod tests {
    use gpuwhy_config::Color;

    use super::*;
    use crate::samples;

    fn piped(format: Format, color: Color) -> String {
        let (reader, writer) = io::pipe().unwrap();
        let mut sink = ConsoleSink::new(&Console { format, color }, writer.into());
        sink.write(&[samples::exec("job"), samples::chain_event()])
            .unwrap();
        drop(sink);
        io::read_to_string(reader).unwrap()
    }

    #[test]
    fn a_pipe_gets_colour_only_when_forced() {
        assert!(!piped(Format::Text, Color::Auto).contains('\x1b'));
        assert!(piped(Format::Text, Color::Always).contains('\x1b'));
    }

    #[test]
    fn json_is_one_record_a_line_and_never_coloured() {
        let kinds: Vec<_> = piped(Format::Json, Color::Always)
            .lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["kind"].clone())
            .collect();
        assert_eq!(kinds, ["process_event", "chain"]);
    }

    #[test]
    fn a_closed_output_is_an_error() {
        // A shutdown, unlike a close, also holds while another test's child has a copy of the descriptor.
        let (reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
        reader.shutdown(std::net::Shutdown::Both).unwrap();
        let mut sink = ConsoleSink::new(&Console::default(), writer.into());
        let error = sink.write(&[samples::exec("job")]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "cannot write to standard output: Broken pipe (os error 32)"
        );
        assert_eq!(error.unwritten(), 1);
    }
}
