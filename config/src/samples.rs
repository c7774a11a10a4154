//! Configs for the tests.

use std::ffi::OsString;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Config, read};

pub(crate) const MINIMAL: &str = "\
[sources.host]
type = 'proc'
[sinks.out]
type = 'console'
inputs = ['host']
";

pub(crate) fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("a.toml")).map_err(|error| error.to_string())
}

/// Puts `text` in front of [`MINIMAL`], so that it keeps its line numbers.
pub(crate) fn with(text: &str) -> Result<Config, String> {
    parse(&format!("{text}\n{MINIMAL}"))
}

pub(crate) fn mistakes(text: &str) -> String {
    with(text).err().unwrap_or_default()
}

fn lookup(variables: &[(&str, &str)], name: &str) -> Option<OsString> {
    let found = variables.iter().find(|(known, _)| *known == name);
    found.map(|(_, value)| value.into())
}

/// Like [`with`], in an environment that has only these variables.
pub(crate) fn with_variables(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    let text = format!("{text}\n{MINIMAL}");
    Config::parse_in(&text, Path::new("a.toml"), &|name| lookup(variables, name))
        .map_err(|error| error.to_string())
}

/// Reads `keys`, which start on line 2, as the table `it`.
pub(crate) fn settings<T: DeserializeOwned>(
    keys: &str,
    variables: &[(&str, &str)],
) -> Result<T, String> {
    let text = format!("[it]\n{keys}");
    let file = Path::new("a.toml");
    read::document(
        &[(file, &text)],
        file,
        &|name| lookup(variables, name),
        |mut root| root.required("it"),
    )
    .map(Option::unwrap)
    .map_err(|error| error.to_string())
}
