//! The holds that wait for a person's word.

use serde_json::json;

use super::findings::Findings;
use super::input::Input;
use crate::api::{Approval, Hold, HoldReason, names};
use crate::catalog::{Range, Version};

/// Stands between the demand for approval and the command that gives it.
const OR_RUN: &str = ", or run: ";

/// A hold's message with another command for approving, or with none.
pub fn with_command(hold: &Hold, command: Option<&str>) -> String {
    match hold.message.rsplit_once(OR_RUN).filter(|_| hold.reason == HoldReason::ApprovalRequired) {
        Some((demand, _)) => command.map_or_else(|| demand.into(), |command| format!("{demand}{OR_RUN}{command}")),
        None => hold.message.clone(),
    }
}

pub fn check(input: &Input, found: &mut Findings) {
    let (name, id, upgrade) = (input.session.owner(), &input.revision.id, &input.spec.upgrade);
    if let Some(rolled_back) = input.rolled_back.as_ref().filter(|rolled_back| rolled_back.id == *id) {
        let retry = format!("kubectl annotate bundledeployment {name} --overwrite {}=$(date +%s)", names::REFRESH);
        let line = format!(
            "revision {id} was rolled back, since it was not healthy in time ({}); move to another, or try it again with: {retry}",
            rolled_back.cause
        );
        found.hold(HoldReason::RolledBack, line);
    }
    let demand =
        manual_steps(input).or_else(|| (upgrade.approval == Approval::Manual).then(|| "needs approval".into()));
    if let Some(demand) = demand.filter(|_| !upgrade.approved_revisions.contains(id)) {
        let line =
            format!("revision {id} {demand}; add it to spec.upgrade.approvedRevisions{OR_RUN}{}", command(input));
        found.hold(HoldReason::ApprovalRequired, line);
    }
}

/// A version or a range that cannot be read counts as a match: skipping the steps is the greater harm.
fn manual_steps(input: &Input) -> Option<String> {
    let facts = &input.revision.facts;
    let (range, installed) = (facts.manual_steps_from.as_ref()?, input.installed_version.as_ref()?);
    let is_spared = Range::declared(range)
        .ok()
        .zip(Version::parse(installed).ok())
        .is_some_and(|(range, version)| !range.contains(&version));
    let place = facts.manual_steps_url.as_ref().map(|url| format!(" ({url})")).unwrap_or_default();
    (!is_spared && *installed != input.origin.version)
        .then(|| format!("needs approval, since its author asks for manual steps when coming from {installed}{place}"))
}

/// Keeps the earlier approvals, which a return to an earlier revision needs.
fn command(input: &Input) -> String {
    let (name, id) = (input.session.owner(), &input.revision.id);
    let (kind, patch) = if input.spec.upgrade.approved_revisions.is_empty() {
        ("merge", json!({"spec": {"upgrade": {"approvedRevisions": [id]}}}))
    } else {
        ("json", json!([{"op": "add", "path": "/spec/upgrade/approvedRevisions/-", "value": id}]))
    };
    format!("kubectl patch bundledeployment {name} --type={kind} -p '{patch}'")
}
