//! Paths, checked as far as is possible without touching the file system.

use std::path::PathBuf;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::ValueError;

pub(crate) struct ConfigPath(pub(crate) PathBuf);

impl<'de> Deserialize<'de> for ConfigPath {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let problem = match &text {
            _ if text.trim().is_empty() => return Err(D::Error::custom("a path cannot be empty")),
            _ if text.contains(char::is_control) => "holds a control character",
            _ if text.split('/').next() == Some("~") => {
                "starts with `~`, which is not expanded; write the full path"
            }
            _ => return Ok(Self(text.into())),
        };
        Err(D::Error::custom(ValueError::new(&text, problem)))
    }
}

/// A path that could name a file.
pub(crate) fn file_path<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
    let ConfigPath(path) = ConfigPath::deserialize(input)?;
    let text = path.to_string_lossy();
    if matches!(text.rsplit('/').next(), Some("" | "." | "..")) {
        return Err(D::Error::custom(ValueError::new(
            &text,
            "is a directory; add the name of a file",
        )));
    }
    Ok(path)
}

pub(crate) struct SocketPath(pub(crate) PathBuf);

impl<'de> Deserialize<'de> for SocketPath {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let path = file_path(input)?;
        if path.as_os_str().len() > 107 {
            let problem = "the path of a socket can have at most 107 bytes";
            return Err(D::Error::custom(problem));
        }
        Ok(Self(path))
    }
}
