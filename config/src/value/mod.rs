//! The values that keys take, each with its limits.

mod any_of;
mod budget;
mod duration;
mod glob;
mod number;
mod path;
mod secret;
mod size;

use std::fmt;

pub use any_of::AnyOf;
pub use budget::Budget;
pub(crate) use duration::{age, at_least_ms, positive_duration};
pub use duration::{parse_age, parse_duration};
pub use glob::Glob;
use gpuwhy_model::text::printable;
pub(crate) use number::{count_from, ratio};
pub(crate) use path::{ConfigPath, SocketPath, file_path};
pub use secret::{Secret, SecretError};
use serde::Deserializer;
use serde::de::{Error, Visitor};
pub(crate) use size::Size;

use crate::error::clipped;

/// What is wrong with a value, and how to write it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{value}` {problem}")]
pub struct ValueError {
    value: String,
    problem: String,
}

impl ValueError {
    fn new(value: &str, problem: impl Into<String>) -> Self {
        Self {
            value: printable(&clipped(value)).into_owned(),
            problem: problem.into(),
        }
    }
}

/// Reads an amount and its unit. A bare number goes to `parse` too, which knows the unit to suggest.
fn quantity<'de, D: Deserializer<'de>, T>(
    input: D,
    expected: &'static str,
    parse: impl FnOnce(&str) -> Result<T, ValueError>,
) -> Result<T, D::Error> {
    parse(&input.deserialize_any(AsText(expected))?).map_err(D::Error::custom)
}

struct AsText(&'static str);

impl Visitor<'_> for AsText {
    type Value = String;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}
