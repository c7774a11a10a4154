//! NVIDIA's kernel driver and its management library. Tracing needs neither.

use gpuwhy_config::{Config, Nvml, SourceSettings};
use nvml_wrapper::error::NvmlError;

use super::{Errand, Finding};
use crate::sources::nvml;

const NVML: &str = "nvml";

pub(super) fn driver() -> Finding {
    match std::fs::read_to_string("/proc/driver/nvidia/version") {
        Ok(text) => {
            let words = text.lines().next().unwrap_or_default().split_whitespace();
            Finding::ok("driver", &Vec::from_iter(words).join(" "))
        }
        Err(_) => Finding::warning(
            "driver",
            "NVIDIA's kernel module is not loaded",
            "on a host with GPUs, install the driver and run `modprobe nvidia`",
        ),
    }
}

/// One for each `nvml` source.
pub(super) fn ask_nvml(config: &Config) -> Vec<Errand<Finding>> {
    let ask = |settings: Nvml| {
        let hung = Finding::warning(
            NVML,
            "it does not answer",
            "look for Xid errors in `dmesg`, and reset the GPU",
        );
        Errand::start(hung, move || read(&settings).unwrap_or_else(explain))
    };
    let sources = config.sources.iter();
    sources
        .filter_map(|source| match &source.settings {
            SourceSettings::Nvml(settings) => Some(ask(settings.clone())),
            _ => None,
        })
        .collect()
}

fn read(settings: &Nvml) -> Result<Finding, NvmlError> {
    let library = nvml::open(settings)?;
    let uuid = |index| library.device_by_index(index)?.uuid();
    let uuids = (0..library.device_count()?)
        .map(uuid)
        .collect::<Result<Vec<_>, _>>()?;
    Ok(match uuids.is_empty() {
        true => Finding::warning(
            NVML,
            "it reports no GPU",
            "see whether `nvidia-smi -L` does",
        ),
        false => Finding::ok(NVML, &format!("it reports {}", uuids.join(", "))),
    })
}

fn explain(error: NvmlError) -> Finding {
    let fix = match error {
        NvmlError::LibloadingError(_) => {
            "install the driver's libnvidia-ml.so.1, or give its path as the `nvml` source's `library`"
        }
        NvmlError::DriverNotLoaded => "run `modprobe nvidia`",
        NvmlError::LibRmVersionMismatch => {
            "reboot, to load the module of the driver that is installed"
        }
        NvmlError::NoPermission => "let gpuwhy's user read and write /dev/nvidia*",
        _ => "see what `nvidia-smi` and `dmesg` say",
    };
    Finding::warning(
        NVML,
        &format!("`gpu` records will be missing: {error}"),
        fix,
    )
}
