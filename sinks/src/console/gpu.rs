//! The lines of the records about GPUs and their memory.

use gpuwhy_model::{Frame, Gpu, GpuMemory, GpuProcess, Profile};

use super::chain::who;

pub(super) fn gpu(gpu: &Gpu) -> String {
    let memory = gpu.memory_used_bytes.zip(gpu.memory_total_bytes);
    let reasons = gpu.throttle_reasons.iter().flatten();
    let figures = [
        gpu.lost.then(|| "lost".to_owned()),
        gpu.utilization.map(busy),
        memory.map(|(used, total)| format!("memory {} of {}", size(used), size(total))),
        gpu.power_watts.map(|watts| format!("{watts:.0} W")),
        gpu.temperature_celsius.map(|it| format!("{it} °C")),
        gpu.sm_clock_mhz.map(|mhz| format!("{mhz} MHz")),
        (gpu.ecc_uncorrected.filter(|&count| count > 0))
            .map(|count| format!("{count} uncorrected ECC errors")),
    ];
    let parts: Vec<_> = (figures.into_iter().flatten())
        .chain(reasons.map(|reason| format!("throttled ({reason})")))
        .chain(gpu.xids.iter().map(|xid| format!("Xid {xid}")))
        .collect();
    format!("{} ({}): {}", gpu.index, gpu.uuid, parts.join(", "))
}

pub(super) fn process(usage: &GpuProcess) -> String {
    let figures = [
        usage.memory_used_bytes.map(size),
        usage.utilization.map(busy),
    ];
    let figures: Vec<_> = figures.into_iter().flatten().collect();
    let who = who(&usage.process.comm, usage.process.pid, None);
    format!("{who} on {}: {}", usage.uuid, figures.join(", "))
}

pub(super) fn memory(totals: &GpuMemory) -> String {
    let mut text = format!(
        "{}: {} {} memory",
        who(&totals.process.comm, totals.process.pid, None),
        totals.api,
        totals.memory
    );
    if let Some(device) = totals.device {
        text += &format!(" on GPU {device}");
    }
    text += &format!(", {} live", size(totals.live_bytes));
    for (what, bytes, calls) in [
        ("allocated", totals.alloc_bytes, totals.alloc_calls),
        ("freed", totals.free_bytes, totals.free_calls),
        (
            "freed implicitly",
            totals.implicit_free_bytes,
            totals.implicit_free_calls,
        ),
    ] {
        if calls > 0 {
            text += &format!(", {} {what} x{calls}", size(bytes));
        }
    }
    for reason in &totals.partial {
        text += &format!(", partial ({reason})");
    }
    text
}

/// The total and the largest stack.
pub(super) fn profile(profile: &Profile) -> String {
    let values = profile.samples.iter().map(|sample| sample.value);
    let mut text = format!(
        "{}: {} {} {}, {} in all",
        who(&profile.process.comm, profile.process.pid, None),
        profile.api,
        profile.memory,
        profile.measure,
        size(values.fold(0, u64::saturating_add))
    );
    if let Some(most) = profile.samples.iter().max_by_key(|sample| sample.value) {
        text += &format!(", {}{}", size(most.value), origin(&most.stack));
    }
    text
}

/// A few frames, from the innermost Python one if there is any: that is the user's side of the call.
pub(super) fn origin(stack: &[Frame]) -> String {
    const SHOWN: usize = 4;
    let has_python = stack.iter().any(Frame::is_python);
    let mut frames = stack.iter().filter(|it| it.is_python() || !has_python);
    let mut shown: Vec<_> = frames.by_ref().take(SHOWN).map(frame).collect();
    shown.extend(frames.next().map(|_| "…".to_owned()));
    if shown.is_empty() {
        return String::new();
    }
    format!(" at {}", shown.join(" < "))
}

fn frame(frame: &Frame) -> String {
    let function = gpuwhy_model::text::clip(&frame.function, 80);
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => format!("{function} ({file}:{line})"),
        (Some(place), ..) | (None, _, Some(place)) => format!("{function} ({place})"),
        (None, _, None) => function,
    }
}

fn busy(share: f64) -> String {
    format!("{:.0}% busy", share * 100.0)
}

fn size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|(_, shift)| bytes >> shift > 0) {
        Some((unit, shift)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << shift) as f64),
        None => format!("{bytes} B"),
    }
}
