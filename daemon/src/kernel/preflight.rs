//! What can be known to be missing before anything is loaded.

use std::os::unix::fs::MetadataExt;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::Error;

fn held() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

pub(crate) fn privileges() -> Result<(), Error> {
    let held = held();
    let may_load = held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    if !may_load || !held.contains(CapabilitySet::SYS_PTRACE) {
        return Err(Error::Privileges);
    }
    Ok(())
}

/// Those that it can start without, each with what then fails.
pub(crate) fn missing_capabilities() -> Vec<(&'static str, &'static str)> {
    let readers = CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE;
    let wanted = [
        (readers, ("CAP_DAC_READ_SEARCH", "other users' libraries")),
        (
            CapabilitySet::SYS_ADMIN,
            ("CAP_SYS_ADMIN", "deleted libraries and single probes"),
        ),
    ];
    let missing = wanted
        .into_iter()
        .filter(|(any, _)| !held().intersects(*any));
    missing.map(|(_, what)| what).collect()
}

pub(crate) fn pid_namespace() -> Result<(), Error> {
    // The kernel gives its first pid namespace a fixed inode number.
    const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
    match std::fs::metadata("/proc/self/ns/pid") {
        Ok(namespace) if namespace.ino() != HOST_PID_NAMESPACE => Err(Error::PidNamespace),
        _ => Ok(()),
    }
}

/// The mode, if the kernel has the feature and shows it.
pub(crate) fn lockdown() -> Result<Option<String>, Error> {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => Err(Error::Lockdown),
        mode => Ok(mode.map(str::to_owned)),
    }
}

/// Whether the kernel describes its types, and has all that the programs read.
pub(crate) fn types() -> Result<(), Error> {
    super::btf::layout(&super::btf::read()?).map(drop)
}

/// The type of perf event that a uprobe is.
pub(crate) fn uprobe_event_type() -> Result<u32, Error> {
    std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")
        .ok()
        .and_then(|text| text.trim().parse().ok())
        .ok_or(Error::NoUprobes)
}

pub(super) fn check() -> Result<(), Error> {
    privileges()?;
    pid_namespace()?;
    lockdown()?;
    // Every link is a descriptor. If the limit stays low, attaching says so when it fails.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
    Ok(())
}
