//! The events that flow through the pipeline, and their form as records. No I/O.
//!
//! The serialized names are public: sites script against records, and captures store events.
//! A field may be added if it has a default. None may be renamed or removed.

mod annotation;
mod chain;
mod cuda;
mod event;
mod gpu;
mod health;
mod host;
mod id;
mod identity;
mod internal;
mod lenient;
pub mod live;
mod memory;
mod meter;
mod names;
mod nccl;
mod process;
mod stack;
pub mod text;
mod thread;
mod time;

pub use annotation::{Annotation, Annotations};
pub use chain::{
    Cause, Chain, Culprit, IncidentState, Link, LinkState, Ranks, Severity, Share, Symptom,
};
pub use cuda::{
    Api, Arguments, Beat, Bucket, CallClass, CallInFlight, CallReason, Caller, CudaActivity,
    CudaCall, CudaCalls, Handle, Histogram, Place, Sampling, Tally, estimate_calls,
};
pub use event::{Batch, Body, Event, Kind, Published, Record, SCHEMA};
pub use gpu::*;
pub use health::{End, Handover, JobHealth, Memo, Status};
pub use host::{Cgroup, Cpu, Host, Load, Memory, Paging, Pressure, Stall, Swap, Tcp};
pub use id::Id;
pub use identity::{Identity, Labels};
pub use internal::{Component, Internal, Loss, Lost};
pub use memory::*;
pub use meter::{Level, Meter};
pub use nccl::{Collective, Collectives, Communicator, Milestone, Operation, Volume};
pub use process::{Change, Comm, Pid, Process, ProcessEvent, ProcessKey, Tid};
pub use stack::{Frame, Names, Promise, Stack, ThreadStack};
pub use thread::{Ledger, Peer, Sleep, State, StateTimes, ThreadRecord, ThreadTime};
pub use time::{Mono, Timestamp};
