//! The metrics of GPUs, and of the memory that processes hold on them.

use gpuwhy_model::{Gpu, GpuMemory, GpuProcess, ThrottleReason};

use super::records::Recorder;
use super::store::Subject;
use super::table::*;

pub(super) fn gpu<'a>(gpu: &'a Gpu, out: &mut Recorder<'a>) {
    out.subject = Subject::Gpu(&gpu.uuid);
    let whole = |number: Option<u32>| number.map(u64::from);
    let hertz = |mhz: Option<u32>| whole(mhz).map(|mhz| mhz * 1_000_000);
    let model = gpu.name.as_deref().unwrap_or_default();
    out.set(
        &GPU_UP,
        &[&gpu.index.to_string(), model],
        u64::from(!gpu.lost),
    );
    out.set_known(&GPU_UTILIZATION, &[], gpu.utilization);
    out.set_known(&GPU_MEMORY_BUSY, &[], gpu.memory_busy);
    out.set_known(&GPU_MEMORY_LIMIT, &[], gpu.memory_total_bytes);
    out.set_known(&GPU_MEMORY_USAGE, &[], gpu.memory_used_bytes);
    let memory = gpu.memory_used_bytes.zip(gpu.memory_total_bytes);
    let share = memory.map(|(used, total)| used as f64 / total.max(1) as f64);
    out.set_known(&GPU_MEMORY_UTILIZATION, &[], share);
    out.set_known(&GPU_PCIE, &["transmit"], gpu.pcie_tx_bytes_per_second);
    out.set_known(&GPU_PCIE, &["receive"], gpu.pcie_rx_bytes_per_second);
    out.set_known(&GPU_PCIE_GENERATION, &[], whole(gpu.pcie_generation));
    out.set_known(&GPU_PCIE_WIDTH, &[], whole(gpu.pcie_width));
    out.set_known(&GPU_PCIE_REPLAYS, &[], gpu.pcie_replays);
    out.set_known(&GPU_POWER, &[], gpu.power_watts);
    out.set_known(&GPU_POWER_LIMIT, &[], gpu.power_limit_watts);
    out.set_known(&GPU_TEMPERATURE, &[], whole(gpu.temperature_celsius));
    out.set_known(&GPU_CLOCK, &["sm"], hertz(gpu.sm_clock_mhz));
    out.set_known(&GPU_CLOCK, &["memory"], hertz(gpu.memory_clock_mhz));
    out.set_known(&GPU_CLOCK_LIMIT, &["sm"], hertz(gpu.sm_clock_max_mhz));
    if let Some(reasons) = &gpu.throttle_reasons {
        for reason in ThrottleReason::ALL {
            let applies = u64::from(reasons.contains(&reason));
            out.set(&GPU_THROTTLED, &[&reason.to_string()], applies);
        }
    }
    out.set_known(&GPU_ECC_ERRORS, &["corrected"], gpu.ecc_corrected);
    out.set_known(&GPU_ECC_ERRORS, &["uncorrected"], gpu.ecc_uncorrected);
    for xid in &gpu.xids {
        out.add(&GPU_XIDS, &[&xid.to_string()], 1_u64);
    }
}

pub(super) fn process<'a>(usage: &'a GpuProcess, out: &mut Recorder<'a>) {
    out.subject = Subject::Process(&usage.process);
    out.set_known(&PROCESS_GPU_MEMORY, &[&usage.uuid], usage.memory_used_bytes);
    out.set_known(&PROCESS_GPU_UTILIZATION, &[&usage.uuid], usage.utilization);
}

pub(super) fn memory<'a>(totals: &'a GpuMemory, out: &mut Recorder<'a>) {
    out.subject = Subject::Process(&totals.process);
    let (api, kind) = (totals.api.to_string(), totals.memory.to_string());
    let device = totals.device.map(|it| it.to_string()).unwrap_or_default();
    let held = &[&*api, &*kind, &*device];
    out.set(&MEMORY_LIVE, held, totals.live_bytes);
    out.set(&MEMORY_ACQUIRED, held, totals.alloc_bytes);
    out.set(&BLOCKS_ACQUIRED, held, totals.alloc_calls);
    for (how, bytes, blocks) in [
        ("explicit", totals.free_bytes, totals.free_calls),
        (
            "implicit",
            totals.implicit_free_bytes,
            totals.implicit_free_calls,
        ),
    ] {
        out.set(&MEMORY_RELEASED, &[&api, &kind, &device, how], bytes);
        out.set(&BLOCKS_RELEASED, &[&api, &kind, &device, how], blocks);
    }
    out.set(&MEMORY_PARTIAL, held, u64::from(!totals.partial.is_empty()));
    // The UUID can become known late. As an attribute of the totals, it would then double them.
    if let Some(uuid) = &totals.gpu {
        out.set(&CUDA_DEVICE, &[&device, uuid], 1_u64);
    }
}
