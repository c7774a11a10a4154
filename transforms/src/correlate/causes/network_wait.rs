//! `network_wait`: a thread that the job depends on was blocked on a socket whose peer is out of sight.

use gpuwhy_model::{Cause, State};

use super::{Claim, Finding, Rule, whole};
use crate::correlate::evidence::Evidence;

pub(super) const RULE: Rule = Rule {
    cause: Cause::NetworkWait,
    claims: |_, end, _| whole(end.state == State::BlockedSocket),
    describe,
};

fn describe(evidence: &Evidence<'_>, claim: &Claim, finding: &mut Finding) {
    let pid = evidence
        .thread(claim.main().tid)
        .map_or(evidence.pid(), |it| it.pid);
    let sockets = format!("`ss -tinp | grep -A1 pid={pid},` shows its connections.");
    finding.account = finding.spent("blocked on a socket");
    let (now, usual) = (
        evidence.during.retransmit_rate,
        evidence.usual.retransmit_rate.unwrap_or(0.0),
    );
    finding.advice = match now {
        Some(now) if now >= 1.0 && now >= 3.0 * usual => {
            finding.account += &format!(
                ", while the host retransmitted {now:.0} TCP segments a second, against {usual:.0} before"
            );
            format!("Look for packet loss on the way to its peer. {sockets}")
        }
        Some(_) => format!(
            "TCP retransmits have not risen, so the peer is more likely slow than the network. {sockets}"
        ),
        None => format!("Look at its peer, and at the network between. {sockets}"),
    };
}
