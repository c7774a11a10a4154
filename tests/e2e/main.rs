//! The real daemon, probes and scheduler, around a simulated GPU. Run them with `make test`.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod annotations;
mod budget;
mod calls;
mod causes;
mod chains;
mod check;
mod commands;
mod dashboard;
mod discovery;
mod fleet;
mod full_disk;
mod harmless;
mod healthy;
mod history;
mod identity;
mod ledger;
mod memory;
mod nccl;
mod nvml;
mod probe_objects;
mod python;
mod real_libraries;
mod reload;
mod replay;
mod service;
mod stacks;
