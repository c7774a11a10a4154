//! What `explain`, `export`, `query` and `mcp` read. Records and captures are loaded into a store that lasts as
//! long as the command, so that every view knows only stores.

mod records;

use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::{Context, bail};
use flate2::read::MultiGzDecoder;
use gpuwhy_config::{Config, Store};
use gpuwhy_model::text::printable;
use gpuwhy_store::Reader;
use tempfile::TempDir;

use crate::capture;
use crate::signals::Signals;

const GZIP: &[u8] = b"\x1f\x8b";

type Input = Box<dyn BufRead + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Chains,
    Everything,
}

pub(crate) struct History {
    store: PathBuf,
    /// For messages.
    pub name: String,
    _folder: Option<TempDir>,
}

/// Gives the first bytes, and the input from its start.
fn peek(mut input: impl Read + Send + 'static) -> io::Result<(Vec<u8>, Input)> {
    let mut start = Vec::new();
    input.by_ref().take(32).read_to_end(&mut start)?;
    let again = Cursor::new(start.clone()).chain(input);
    Ok((start, Box::new(BufReader::new(again))))
}

/// Ends where its gzip does, so that a truncated file gives what it has.
struct Unzipped(MultiGzDecoder<Input>, String);

impl Read for Unzipped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                if !self.1.is_empty() {
                    tracing::warn!(
                        "{} is truncated inside its gzip",
                        std::mem::take(&mut self.1)
                    );
                }
                Ok(0)
            }
            other => other,
        }
    }
}

fn open(path: &Path, name: &str) -> anyhow::Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    match File::open(path).and_then(|file| Ok((file.metadata()?.is_dir(), file))) {
        Ok((false, file)) => Ok(Box::new(file)),
        Ok((true, _)) => {
            bail!("{name} is a directory: give a store, a file of records or a capture")
        }
        Err(error)
            if error.kind() == ErrorKind::NotFound && path == Path::new(Store::DEFAULT_PATH) =>
        {
            bail!(
                "{name} does not exist: the packaged service makes it, as does any sink of type `store`. Or name another file"
            )
        }
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("{name} does not exist"),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("cannot open {name}: permission denied; use sudo, or join the group that owns it")
        }
        Err(error) => bail!("cannot open {name}: {error}"),
    }
}

/// It goes when it is dropped, and at a signal.
fn scratch() -> io::Result<TempDir> {
    let (sender, made) = mpsc::channel();
    Signals::on_first(move || {
        let _ = made.recv().map(std::fs::remove_dir_all::<PathBuf>);
        std::process::exit(1)
    })?;
    let mut folder = tempfile::Builder::new();
    let folder = folder
        .prefix("gpuwhy-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    let _ = sender.send(folder.path().into());
    Ok(folder)
}

impl History {
    /// Without a path, the packaged service's.
    pub(crate) fn open(path: Option<&Path>, need: Need) -> anyhow::Result<Self> {
        let path = path.unwrap_or(Path::new(Store::DEFAULT_PATH));
        let name = match path == Path::new("-") {
            true => "standard input".into(),
            false => printable(&path.to_string_lossy()).into_owned(),
        };
        let unreadable = || format!("cannot read {name}");
        let (mut start, mut input) = peek(open(path, &name)?).with_context(unreadable)?;
        let is_zipped = start.starts_with(GZIP);
        if is_zipped {
            let unzipped = Unzipped(MultiGzDecoder::new(input), name.clone());
            (start, input) = peek(unzipped).with_context(unreadable)?;
        }
        if start.is_empty() {
            bail!("{name} is empty");
        }
        let begins =
            |with: &[u8]| start.starts_with(with) || start.len() > 3 && with.starts_with(&start);
        let is_store = begins(gpuwhy_store::MAGIC);
        if is_store && !is_zipped && path.is_file() {
            let (store, _folder) = (path.into(), None);
            return Ok(Self {
                store,
                name,
                _folder,
            });
        }

        let folder = scratch().context("cannot make a temporary folder; set TMPDIR")?;
        let store = folder.path().join("history.db");
        if is_store {
            io::copy(&mut input, &mut File::create(&store)?).with_context(unreadable)?;
        } else if capture::starts(&start) {
            let reader = capture::Reader::new(input, Path::new(&name))?;
            if reader.sources().iter().any(|it| it.type_name == "kafka") {
                tracing::warn!(
                    "{name} has records from Kafka, which only `gpuwhy replay --config` can use"
                );
            }
            let config = Config::storing_all(&store, need == Need::Chains);
            crate::commands::feed(reader, &config)?;
        } else {
            records::load(input, &name, need, &store)?;
        }
        let _folder = Some(folder);
        Ok(Self {
            store,
            name,
            _folder,
        })
    }

    pub(crate) fn read(&self) -> anyhow::Result<Reader> {
        Reader::open(&self.store).map_err(|mut error| {
            error.path = self.name.clone().into();
            error.into()
        })
    }

    /// A temporary store is deleted at once, and lives on as an open file.
    pub(crate) fn into_reader(self) -> anyhow::Result<Reader> {
        self.read()
    }
}
