//! Where a command's result goes.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

/// Says whether anybody still reads. A reader that has seen enough, such as `head`, is no failure.
pub(super) fn print(text: &[u8]) -> io::Result<bool> {
    match (io::stdout().write_all(text)).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// A file, which appears whole or not at all; or a pipe, a device, or `-` for standard output.
pub(super) struct Output(PathBuf);

/// A slip in the order of arguments must not cost a history.
fn holds_history(path: &Path) -> io::Result<bool> {
    const LOG: &[u8] = b"\x37\x7f\x06";
    let mut start = Vec::new();
    File::open(path)?.take(32).read_to_end(&mut start)?;
    let marks = [gpuwhy_store::MAGIC, LOG, b"{\"schema\":"];
    Ok(marks.iter().any(|it| start.starts_with(it)) || crate::capture::starts(&start))
}

impl Output {
    /// It must come before a store is opened, since closing any descriptor of that drops SQLite's locks.
    pub(super) fn vet(path: &Path, input: &Path) -> anyhow::Result<Self> {
        let output = Self(path.into());
        if let Ok(found) = path.metadata()
            && found.is_file()
        {
            let is_input = (input.metadata())
                .is_ok_and(|it| (it.dev(), it.ino()) == (found.dev(), found.ino()));
            ensure!(!is_input, "{}: it is the input", output.failure());
            let is_precious = holds_history(path).unwrap_or(false);
            ensure!(
                !is_precious,
                "{}: it holds a database, records or a capture",
                output.failure()
            );
        }
        Ok(output)
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.0.display())
    }

    pub(super) fn write(
        &self,
        fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let fill = |out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            fill(&mut out)?;
            anyhow::Ok(out.flush()?)
        };
        // `/dev/stdout` may lead to a file that the shell has open.
        let is_stream = self.0.starts_with("/dev/fd") || self.0.parent() == Some(Path::new("/dev"));
        let outcome = if self.0 == Path::new("-") {
            fill(&mut io::stdout())
        } else if is_stream || self.0.metadata().is_ok_and(|it| !it.is_file()) {
            (File::create(&self.0).map_err(Into::into)).and_then(|mut it| fill(&mut it))
        } else {
            self.replace(fill)
        };
        match outcome
            .as_ref()
            .map_err(|it| it.downcast_ref::<io::Error>())
        {
            Err(Some(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            _ => outcome.with_context(|| self.failure()),
        }
    }

    fn replace(
        &self,
        fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let path = (self.0.canonicalize()).or_else(|_| std::path::absolute(&self.0))?;
        let folder = path.parent().filter(|it| it.is_dir());
        let folder = folder.context("its folder does not exist")?;
        let mut file = tempfile::Builder::new().make_in(folder, |it| File::create_new(it))?;
        if let Ok(old) = fs::metadata(&path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        fill(file.as_file_mut())?;
        Ok(file.persist(path).map(drop)?)
    }
}
