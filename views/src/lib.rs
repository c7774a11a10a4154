//! What gpuwhy shows of a history, or of a running daemon.
//!
//! `gather` reads figures from a store. Each other module is one way of showing them.

mod choose;
pub mod explain;
pub mod flame;
mod gather;
mod grid;
pub mod mcp;
pub mod perfetto;
pub mod query;
pub mod report;
pub mod top;

pub use choose::{find_incident, parse_time};
pub use gather::{Profiles, Stacks, Survey};
