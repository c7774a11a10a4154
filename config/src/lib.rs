//! The schema of gpuwhy's TOML file, and its validation.
//!
//! A component type is a variant of [`SourceSettings`], [`TransformSettings`] or [`SinkSettings`]
//! and a struct that derives `Deserialize`. Unknown keys, line numbers and suggestions come with that.

mod config;
mod error;
mod graph;
mod labels;
mod load;
mod read;
#[cfg(test)]
mod samples;
mod selection;
mod sink;
mod source;
mod suggest;
mod transform;
mod value;

pub use config::Config;
pub use error::{Error, Mistake};
pub use selection::Processes;
pub use sink::{
    Backoff, Batching, Buffer, Color, Console, Delivery, File, Format, Medium, Pprof, Rotate, Sink,
    SinkSettings, Store, Tls, Top, WhenFull, kafka, otlp, prometheus, webhook,
};
pub use source::{
    Annotations, Attach, Cuda, Internal, Nccl, Nvml, Proc, Scheduler, Source, SourceSettings,
};
pub use transform::{
    Conditions, Correlate, Filter, Memory, Straggler, Symbolize, Transform, TransformSettings,
};
pub use value::{AnyOf, Budget, Glob, Secret, SecretError, ValueError, parse_age, parse_duration};
