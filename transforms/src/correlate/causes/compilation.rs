//! `compilation`: a compiler ran, a module was loaded, or a graph was captured again.

use gpuwhy_model::{CallClass, Cause, State, Tid};

use super::{Claim, Finding, Rule, named, share_of_calls, show};
use crate::correlate::calls::Figure;
use crate::correlate::evidence::Evidence;
use crate::correlate::walk::End;
use crate::frames;

pub(super) const RULE: Rule = Rule {
    cause: Cause::Compilation,
    claims,
    describe,
};

const COMPILERS: [&str; 22] = [
    "nvcc",
    "ptxas",
    "cicc",
    "cudafe++",
    "fatbinary",
    "nvlink",
    "cc",
    "c++",
    "gcc",
    "g++",
    "cc1",
    "cc1plus",
    "clang",
    "clang++",
    "as",
    "ld",
    "collect2",
    "llc",
    "ninja",
    "hipcc",
    "tileiras",
    "rustc",
];

/// Whether the thread is in a compiler that the job has started: by its name, or by a module's load
/// after a new child.
fn is_compiler(evidence: &Evidence<'_>, tid: Tid) -> bool {
    let Some(pid) = evidence
        .thread(tid)
        .map(|it| it.pid)
        .filter(|&it| evidence.scene.is_family(it))
    else {
        return false;
    };
    let has_loaded = evidence.call_growth(Figure::Loads) >= 0.5;
    let lineage = evidence.scene.stage.timelines.lineage(pid);
    lineage
        .take_while(|it| it.process.pid != evidence.pid())
        .any(|it| {
            let name = it
                .process
                .comm
                .as_str()
                .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            let is_new =
                it.first_seen + std::time::Duration::from_millis(200) >= evidence.when.start;
            [it.process.comm.as_str(), name.trim_end_matches('-')]
                .iter()
                .any(|it| COMPILERS.contains(it))
                || is_new && has_loaded
        })
}

fn claims(evidence: &Evidence<'_>, end: &End, ends: &[End]) -> f64 {
    let is_stuck = evidence
        .stuck_in(end.tid)
        .is_some_and(|it| matches!(it.class, CallClass::ModuleLoad | CallClass::Graph));
    let compiles = || {
        let pid = evidence.thread(end.tid).map_or(evidence.pid(), |it| it.pid);
        end.seconds >= evidence.lost / 10.0
            && frames::compiles(
                &evidence
                    .scene
                    .stack(pid, end.tid, end.state, &evidence.when),
            )
    };
    if is_compiler(evidence, end.tid)
        || is_stuck && end.state == State::CudaOther
        || end.state == State::Running && compiles()
    {
        return 1.0;
    }
    let loads = share_of_calls(
        evidence,
        end,
        ends,
        &[State::CudaOther],
        evidence.call_growth(Figure::LoadSeconds),
    );
    let in_capture = [State::Running, State::CudaLaunch, State::CudaOther];
    loads.max(0.0)
        + share_of_calls(
            evidence,
            end,
            ends,
            &in_capture,
            evidence.call_growth(Figure::CaptureSeconds),
        )
        .max(0.0)
}

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    const CACHE: &str = "Warm up with every shape before the steps begin, or fix the shapes, and keep the compile caches between runs. `TORCH_LOGS=recompiles` says why PyTorch compiles again.";
    let calls = &evidence.during.calls;
    let (loads, captures) = (
        calls.get(Figure::Loads).round(),
        calls.get(Figure::Captures).round(),
    );
    let loaded = match loads as u64 {
        0 => String::new(),
        1 => ", and a module was loaded".to_owned(),
        loads => format!(", and {loads} modules were loaded"),
    };
    let (account, advice) = match (&finding.culprit, finding.links.first()) {
        (Some(compiler), Some(waiter)) if compiler.tid.is_none() => (
            format!(
                "{} waited {} for the compiler {}{loaded}",
                waiter.comm,
                show(claim.seconds),
                named(compiler)
            ),
            CACHE,
        ),
        _ if evidence.call_growth(Figure::CaptureSeconds) >= claim.seconds / 2.0 => (
            finding
                .spent(&format!("capturing graphs, {captures:.0} in all,"))
                .trim_end_matches(',')
                .to_owned(),
            "Capture each graph once: pad the inputs to a few shapes, and keep a graph for each.",
        ),
        _ if claim.main().state == State::CudaOther => (
            finding.spent("loading modules"),
            "Load them during warm-up (`CUDA_MODULE_LOADING=EAGER`), and build them for this GPU so that the driver need not compile PTX.",
        ),
        _ => (finding.spent("compiling") + &loaded, CACHE),
    };
    (finding.account, finding.advice) = (account, advice.to_owned());
}
