//! `gpuwhy annotate`

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use gpuwhy_config::Annotations;
use gpuwhy_model::Pid;
use gpuwhy_model::text::printable;

use crate::sources::annotations::request::{Answer, Request, Target};

#[derive(Clone)]
pub(crate) enum Setting {
    Step(u64),
    Phase(String),
    Label(String, Option<String>),
}

impl Setting {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let setting = match text.split_once('=').ok_or("write it as KEY=VALUE")? {
            ("step", number) => Self::Step(number.parse().map_err(|_| "a step is a whole number")?),
            ("phase", name) => Self::Phase(name.into()),
            (name, value) => Self::Label(name.into(), (!value.is_empty()).then(|| value.into())),
        };
        request(vec![setting.clone()]).apply(&Default::default())?;
        Ok(setting)
    }
}

fn request(settings: Vec<Setting>) -> Request {
    let mut request = Request::default();
    for setting in settings {
        match setting {
            Setting::Step(number) => request.step = Some(number),
            Setting::Phase(name) => request.phase = Some(name),
            Setting::Label(name, value) => drop(request.labels.insert(name, value.into())),
        }
    }
    request
}

pub(crate) fn annotate(
    pid: Option<u32>,
    socket: Option<PathBuf>,
    settings: Vec<Setting>,
) -> anyhow::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let request = Request {
        pid: Some(pid.map_or(Target::Parent, |it| Target::Process(Pid(it)))),
        ack: true,
        ..request(settings)
    };
    let from_environment = || std::env::var_os("GPUWHY_SOCKET").filter(|it| !it.is_empty());
    let path = socket.or_else(|| from_environment().map(Into::into));
    let path = path.unwrap_or_else(|| Annotations::DEFAULT_PATH.into());
    let mut stream = UnixStream::connect(&path).with_context(|| {
        format!(
            "no gpuwhy with an `annotations` source answers at {}",
            path.display()
        )
    })?;
    stream.set_read_timeout(Some(PATIENCE))?;
    // A daemon that refuses the connection has answered already.
    let _ = stream.write_all((serde_json::to_string(&request)? + "\n").as_bytes());
    let mut line = String::new();
    let _ = BufReader::new(stream).read_line(&mut line);
    let answer: Answer = serde_json::from_str(&line)
        .map_err(|_| anyhow!("the daemon at {} gave no answer", path.display()))?;
    answer
        .error
        .map_or(Ok(()), |it| Err(anyhow!("refused: {}", printable(&it))))
}
