//! `gpu_throttle`: the job waited longer for a GPU that NVML has newly found throttled or faulty.

use gpuwhy_model::{Cause, ThrottleReason};

use super::{Claim, Finding, Rule, device, whole};
use crate::correlate::evidence::Evidence;
use crate::correlate::surroundings::GpuState;

pub(super) const RULE: Rule = Rule {
    cause: Cause::GpuThrottle,
    claims: |evidence, end, _| device::waits(evidence, end) * whole(trouble(evidence).is_some()),
    describe,
};

/// What is wrong, and what to do.
fn trouble(evidence: &Evidence<'_>) -> Option<(String, &'static str)> {
    // Such news can come a little after the last progress.
    let when = evidence.when.start
        ..evidence
            .scene
            .event
            .at
            .min(evidence.when.end + std::time::Duration::from_secs(1));
    let gpus = evidence
        .scene
        .stage
        .surroundings
        .gpus(evidence.pid(), &when);
    gpus.iter().find_map(|now| {
        let before = evidence
            .usual
            .gpus
            .iter()
            .find(|it| it.gpu.uuid == now.gpu.uuid);
        let (what, advice) = error(now, before).or_else(|| throttling(now, before))?;
        Some((format!("GPU {} {what}", now.gpu.index), advice))
    })
}

fn error(now: &GpuState, before: Option<&GpuState>) -> Option<(String, &'static str)> {
    let uncorrected = now
        .gpu
        .ecc_uncorrected
        .zip(before.and_then(|it| it.gpu.ecc_uncorrected));
    let what = match (now.xid, uncorrected) {
        _ if now.gpu.lost => "has fallen off the bus or needs a reset".to_owned(),
        (Some(xid), _) => format!("reported Xid {xid}"),
        (_, Some((now, before))) if now > before => {
            format!("had {} uncorrected memory errors", now - before)
        }
        _ => return None,
    };
    Some((
        what,
        "Read the driver's messages in `dmesg`, move the job to another GPU, and have this one checked.",
    ))
}

/// A busy GPU is often at its power cap, so the clock must have dropped too, or else the reason be new.
fn throttling(now: &GpuState, before: Option<&GpuState>) -> Option<(String, &'static str)> {
    let reason = now.throttled_by?;
    let usual = before
        .and_then(|it| it.clock_mhz)
        .or(now.gpu.sm_clock_max_mhz.map(|it| 0.8 * f64::from(it)));
    let clocks = match now.clock_mhz.zip(usual) {
        Some((now, usual)) if now > 0.9 * usual => return None,
        Some((now, usual)) if before.is_some() => format!(", from {usual:.0} to {now:.0} MHz"),
        Some((now, _)) => format!(" to {now:.0} MHz"),
        None if before?.throttled_by == Some(reason) => return None,
        None => String::new(),
    };
    let heat = now
        .gpu
        .temperature_celsius
        .map_or(String::new(), |it| format!(" at {it} °C"));
    let cap = now
        .gpu
        .power_limit_watts
        .map_or(String::new(), |it| format!(" of {it:.0} W"));
    let (why, advice) = match reason {
        ThrottleReason::PowerCap => (
            format!("by its power cap{cap}"),
            "Raise the cap (`nvidia-smi -pl`), or find out who lowered it.",
        ),
        ThrottleReason::SoftwareThermal | ThrottleReason::HardwareThermal => (
            format!("for heat{heat}"),
            "Check its fans, airflow or coolant, and move the job if that takes time.",
        ),
        _ => (
            "by the hardware".to_owned(),
            "Check the host's power supplies and cooling, and the BMC's log.",
        ),
    };
    Some((format!("was throttled {why}{clocks}"), advice))
}

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let (what, advice) = trouble(evidence).unwrap_or_default();
    finding.culprit = None;
    finding.account = format!("{}, and {what}", device::account(claim, finding));
    finding.advice = advice.to_owned();
}
