//! Why the kernel cannot be traced: one sentence each, with the fix.

use std::error::Error as StdError;
use std::io;

use aya::programs::ProgramError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "tracing needs root: run gpuwhy with sudo, or give it CAP_BPF, CAP_PERFMON, CAP_SYS_PTRACE, \
         CAP_DAC_READ_SEARCH and CAP_SYS_ADMIN"
    )]
    Privileges,
    #[error(
        "the kernel refused to {0}: run gpuwhy as root on the host itself, outside any container or \
         seccomp filter, with kernel lockdown below `confidentiality`"
    )]
    Refused(String),
    #[error(
        "gpuwhy is inside a pid namespace, where pids differ from the kernel's: run it on the host, \
         or share the host's pids (`--pid=host`, `hostPID: true`)"
    )]
    PidNamespace,
    #[error(
        "the kernel is locked down for confidentiality, which keeps eBPF from reading it: boot with \
         `lockdown=integrity`"
    )]
    Lockdown,
    #[error(
        "this kernel has no BTF (/sys/kernel/btf/vmlinux): boot one built with CONFIG_DEBUG_INFO_BTF=y"
    )]
    NoBtf,
    #[error("this kernel has no uprobes: boot one built with CONFIG_UPROBE_EVENTS=y")]
    NoUprobes,
    #[error("this kernel lacks {0}: use Linux 5.15 or later")]
    TooOld(&'static str),
    #[error(
        "this kernel has no sound uprobe_multi links (Linux 6.10 and later do): set `attach = \"auto\"`"
    )]
    NoMultiLinks,
    #[error("cannot use this kernel's BTF ({0}): report this with the output of `uname -a`")]
    Btf(String),
    #[error("the probe object does not match the daemon at `{0}`: run `make ebpf` and rebuild")]
    Missing(&'static str),
    #[error(
        "this kernel rejects the program {0} ({1}): report this with `uname -a` and the output of `--log-level debug`"
    )]
    Rejected(String, io::Error),
    #[error("cannot read {path}")]
    Read {
        path: &'static str,
        source: io::Error,
    },
    #[error("cannot {action}")]
    Bpf {
        action: String,
        source: Box<dyn StdError + Send + Sync>,
    },
}

impl Error {
    /// The verifier's log runs to thousands of lines, so it is kept out of the message.
    pub(super) fn unloadable(program: &str, error: io::Error, verifier_log: &str) -> Self {
        tracing::debug!("the verifier on {program}:\n{verifier_log}");
        match error.raw_os_error() {
            Some(libc::EPERM) => Self::Refused(format!("load the program {program}")),
            _ => Self::Rejected(program.to_owned(), error),
        }
    }

    pub(super) fn program(name: &str, error: ProgramError) -> Self {
        match error {
            ProgramError::LoadError {
                io_error,
                verifier_log,
            } => Self::unloadable(name, io_error, &verifier_log.to_string()),
            error => Self::bpf(format!("load the program {name}"), error),
        }
    }

    pub(super) fn bpf(
        action: impl Into<String>,
        error: impl StdError + Send + Sync + 'static,
    ) -> Self {
        let first: &(dyn StdError + 'static) = &error;
        let refused = std::iter::successors(Some(first), |&cause| cause.source())
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.raw_os_error() == Some(libc::EPERM));
        if refused {
            Self::Refused(action.into())
        } else {
            Self::Bpf {
                action: action.into(),
                source: error.into(),
            }
        }
    }
}
