//! The kernel, and our rights in it.

use gpuwhy_config::Config;

use super::{Finding, Status};
use crate::identity::Identities;
use crate::kernel::{self, MmapFeed, preflight};
use crate::sources::cuda::Trial;
use crate::tracer::{Loaded, Orders};

const REPORT_IT: &str = "report this with `uname -a` and the output of `--log-level debug`";

/// The kernel's errors are worded "problem: fix".
fn failure(name: &str, error: impl Into<anyhow::Error>) -> Finding {
    let error = error.into();
    let text = format!("{error:#}");
    let has_fix = !matches!(
        error.downcast_ref(),
        Some(kernel::Error::Read { .. } | kernel::Error::Bpf { .. })
    );
    match text.split_once(": ").filter(|_| has_fix) {
        Some((problem, fix)) => Finding::failed(name, problem, fix),
        None => Finding::failed(name, &text, REPORT_IT),
    }
}

fn judge<T>(
    name: &str,
    result: Result<T, kernel::Error>,
    detail: impl FnOnce(T) -> String,
) -> Finding {
    result.map_or_else(
        |error| failure(name, error),
        |found| Finding::ok(name, &detail(found)),
    )
}

fn privileges() -> Finding {
    const NAME: &str = "privileges";
    let (names, costs): (Vec<_>, Vec<_>) = preflight::missing_capabilities().into_iter().unzip();
    match preflight::privileges() {
        Err(error) => failure(NAME, error),
        Ok(()) if names.is_empty() => Finding::ok(NAME, "it has every capability that it needs"),
        Ok(()) => Finding::warning(
            NAME,
            &format!("it cannot use {}", costs.join(", nor ")),
            &format!("run gpuwhy with sudo, or give it {}", names.join(" and ")),
        ),
    }
}

/// Also gives the means to try a library, if the config has a `cuda` source and that works.
pub(super) fn check(config: &Config) -> (Vec<Finding>, Option<Trial>) {
    let system = rustix::system::uname();
    let (release, machine) = (
        system.release().to_string_lossy(),
        system.machine().to_string_lossy(),
    );
    let mut findings = vec![Finding::ok(
        "kernel",
        &format!("Linux {release} on {machine}"),
    )];
    let orders = match Orders::of(config).transpose() {
        Some(Ok(orders)) => orders,
        Some(Err(error)) => {
            findings.push(failure("config", error));
            return (findings, None);
        }
        None => {
            findings.push(Finding::ok("programs", "this config needs none"));
            return (findings, None);
        }
    };
    findings.extend([
        privileges(),
        judge("pid_namespace", preflight::pid_namespace(), |()| {
            "the host's".into()
        }),
        judge("lockdown", preflight::lockdown(), |mode| {
            mode.unwrap_or("none is shown".into())
        }),
        judge("btf", preflight::types(), |()| {
            "it has every type and feature that is needed".into()
        }),
    ]);
    if orders.cuda.is_some() || orders.nccl.is_some() {
        findings.push(judge("uprobes", preflight::uprobe_event_type(), |_| {
            "present".into()
        }));
    }
    if findings.iter().any(|it| it.status == Status::Failed) {
        return (findings, None);
    }
    let loaded = match Loaded::new(orders, config.stacks(), Identities::new()) {
        Ok(loaded) => loaded,
        Err(error) => {
            findings.push(failure("programs", error));
            return (findings, None);
        }
    };
    findings.push(Finding::ok("programs", "the kernel has accepted them all"));
    findings.push(judge("discovery", MmapFeed::open(), |_| {
        "the kernel reports new libraries".into()
    }));
    let trial = loaded.cuda().map(|cuda| cuda.trial());
    findings.extend(trial.iter().flat_map(probes));
    (findings, trial)
}

fn probes(trial: &Trial) -> [Finding; 2] {
    let links = match trial.uprobes.are_multi() {
        true => Finding::ok("links", "uprobe_multi, on every function"),
        false => Finding::warning(
            "links",
            "single probes, which cover only the essential functions and are slow to detach",
            "use Linux 6.10 or later, with `attach = \"auto\"`",
        ),
    };
    let uretprobes = match trial.uprobes.are_safe_under_seccomp() {
        true => Finding::ok("uretprobes", "safe in a process that has a seccomp filter"),
        false => Finding::warning(
            "uretprobes",
            "they could kill a process that has a seccomp filter, so functions that need one are not timed",
            "update the kernel",
        ),
    };
    [links, uretprobes]
}
