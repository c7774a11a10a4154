//! Tries a sink without running it. Nothing here makes a file or sends a record, and all of it can block.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use gpuwhy_config::{File, Pprof, Sink, SinkSettings, Store, Top};
use rustix::fs::{Access, access};

use crate::{Error, OpenError, file, kafka, on_own_runtime, otlp, webhook};

/// What came of asking a sink's destination. Its texts hold no secret.
pub enum Reach {
    Answers(String),
    /// It answers, and may not take records.
    Doubtful(String),
    /// It does not answer, or refuses.
    Silent(String),
}

/// Whether the sink could start. It waits for no peer.
pub fn vet(sink: &Sink) -> Result<(), OpenError> {
    on_own_runtime(async {
        match &sink.settings {
            SinkSettings::Kafka(settings) => drop(kafka::open(settings)?),
            SinkSettings::Otlp(settings) => drop(otlp::open(settings)?),
            SinkSettings::Webhook(settings) => drop(webhook::open(settings)?),
            SinkSettings::File(settings) if file::is_stdout(&settings.path) => {}
            SinkSettings::File(settings) => writable(&settings.path, false)?,
            SinkSettings::Pprof(settings) => writable(&settings.directory, true)?,
            SinkSettings::Store(settings) => {
                writable(&settings.path, false)?;
                gpuwhy_store::vet(&settings.path).map_err(OpenError::new)?;
            }
            SinkSettings::Console(_) | SinkSettings::Top(_) => {}
            SinkSettings::Prometheus(settings) => {
                TcpListener::bind(settings.listen).map_err(|reason| {
                    OpenError::new(format!("cannot listen on {}: {reason}", settings.listen))
                })?;
            }
        }
        Ok(())
    })
}

/// Whether its records would arrive. An error says why it could not even start.
pub fn reach(sink: &Sink) -> Result<Reach, OpenError> {
    let local = |detail| vet(sink).map(|()| Reach::Answers(detail));
    match &sink.settings {
        SinkSettings::Kafka(it) => on_own_runtime(async { Ok(kafka::open(it)?.reach()) }),
        SinkSettings::Otlp(it) => on_own_runtime(async { Ok(otlp::open(it)?.reach().await) }),
        SinkSettings::Webhook(it) => on_own_runtime(async { Ok(webhook::open(it)?.reach().await) }),
        SinkSettings::File(File { path, .. })
        | SinkSettings::Store(Store { path, .. })
        | SinkSettings::Top(Top { path })
        | SinkSettings::Pprof(Pprof {
            directory: path, ..
        }) => local(format!("{} can be written", path.display())),
        SinkSettings::Console(_) => local("standard output".into()),
        SinkSettings::Prometheus(it) => local(format!("{} is free", it.listen)).or_else(|error| {
            let detail = format!("a running gpuwhy serves metrics on {}", it.listen);
            match serves_our_metrics(it.listen) {
                Ok(true) => Ok(Reach::Answers(detail)),
                _ => Err(error),
            }
        }),
    }
}

/// The path itself, or else the folder in which it would be made.
fn writable(path: &Path, is_folder: bool) -> Result<(), Error> {
    let refuse = |reason: io::Error| Error::new("write to", path, reason);
    let absolute = std::path::absolute(path).map_err(refuse)?;
    for (height, place) in absolute.ancestors().enumerate() {
        let found = match place.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            found => found.map_err(refuse)?,
        };
        return match (found.is_dir(), is_folder || height > 0) {
            (true, false) => Err(refuse(ErrorKind::IsADirectory.into())),
            (false, true) => Err(refuse(ErrorKind::NotADirectory.into())),
            _ => access(place, Access::WRITE_OK).map_err(|reason| refuse(reason.into())),
        };
    }
    Ok(())
}

fn serves_our_metrics(address: SocketAddr) -> io::Result<bool> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    let mut page = Vec::new();
    stream.take(64 << 20).read_to_end(&mut page)?;
    Ok(memchr::memmem::find(&page, b"gpuwhy_metrics_series").is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_judged_without_being_made() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        std::fs::write(path("file"), "").unwrap();
        let refusal = |name, is_folder| writable(&path(name), is_folder).err().map(|it| it.kind());
        assert_eq!(refusal("new/deep/out", false), None);
        assert!(!path("new").exists());
        assert_eq!(refusal("file", false), None);
        assert_eq!(refusal("", false), Some(ErrorKind::IsADirectory));
        assert_eq!(refusal("file", true), Some(ErrorKind::NotADirectory));
        assert_eq!(refusal("file/out", false), Some(ErrorKind::NotADirectory));
    }
}
