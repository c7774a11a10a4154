//! The history of a host, in SQLite.
//!
//! A [`Writer`] adds records and keeps the file within its limits. Any number of [`Reader`]s, in any
//! process, can look on meanwhile.

mod error;
pub mod figures;
mod filter;
mod header;
mod read;
mod schema;
pub mod sql;
#[cfg(test)]
mod tests;
mod tier;
mod write;

pub use error::{Error, Problem};
pub use filter::Filter;
pub use header::MAGIC;
pub use read::{Entry, Incident, Reader, Subject, Tally};
pub use write::{Writer, vet};
