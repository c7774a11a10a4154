//! `unknown`: no cause covers half of the lost time. The chain still shows the largest part.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, show};
use crate::correlate::evidence::Evidence;
use crate::correlate::walk::End;

/// `named` are the causes that fell short, most first.
pub(super) fn describe(evidence: &Evidence<'_>, unclaimed: Vec<End>, named: &[Finding]) -> Finding {
    let largest = unclaimed.iter().map(|it| it.seconds).fold(0.0, f64::max);
    let finding = match named.first() {
        Some(first) if first.explained >= largest => Finding {
            account: format!("no cause covers half of it; at most, {}", first.account),
            // A hog that has only just begun looks like this, after a few steps that were long by chance.
            is_forming: true,
            ..first.clone()
        },
        _ if unclaimed.is_empty() => Finding {
            account: "there is no ledger of its threads to say why".to_owned(),
            advice: "Make a `scheduler` source an input of this transform.".to_owned(),
            ..Finding::new(Cause::Unknown)
        },
        _ => unexplained(evidence, &Claim::new(evidence, unclaimed)),
    };
    Finding {
        cause: Cause::Unknown,
        explained: 0.0,
        culprit: None,
        ..finding
    }
}

fn unexplained(evidence: &Evidence<'_>, claim: &Claim) -> Finding {
    let (mut finding, end) = (claim.finding(evidence, Cause::Unknown), claim.main());
    let Some(link) = finding.links.last() else {
        return finding;
    };
    let doing = match (end.state, &link.detail) {
        (State::Running, _) => "running its own code or polling the GPU".to_owned(),
        (State::Runnable, _) => "waiting for a CPU".to_owned(),
        (State::CudaOther, Some(detail)) => detail.clone(),
        (_, Some(detail)) => format!("{} {detail}", link.state),
        (_, None) => link.state.to_string(),
    };
    finding.advice = match end.state {
        State::Stopped => format!(
            "If nobody meant to stop it, continue it with `kill -CONT {}`.",
            link.pid
        ),
        _ if link.stack.is_empty() => format!(
            "gpuwhy has no cause to name for this. A stack of thread {}, from py-spy or gdb, will show where it is.",
            end.tid
        ),
        _ => "gpuwhy has no cause to name for this. The last link's stack shows where it is."
            .to_owned(),
    };
    finding.account = format!(
        "{} spent {} more than usual {doing}{}",
        finding.subject(),
        show(link.ms as f64 / 1e3),
        finding.place()
    );
    finding.is_forming = matches!(end.state, State::Running | State::Runnable);
    finding
}
