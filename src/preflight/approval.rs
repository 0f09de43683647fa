//! The holds that wait for a person's word.

use serde_json::json;

use super::changes::Diff;
use super::findings::Findings;
use super::input::Input;
use super::risk;
use crate::api::{Approval, Hold, HoldReason, id_of, names};
use crate::catalog::{Range, Version};
use crate::cluster::ApiError;
use crate::text;

/// Stands between the demand for approval and the command that gives it.
const OR_RUN: &str = ", or run: ";

/// The risks in one hold stay within this, so that the demand for approval after them is never cut off.
const RISK_BYTES: usize = 16_000;

/// A hold's findings with another command for approving, or with none.
pub fn with_command(hold: &Hold, command: Option<&str>) -> Vec<String> {
    let mut lines = hold.lines().to_vec();
    if let Some(last) = lines.last_mut().filter(|_| hold.reason == HoldReason::ApprovalRequired)
        && let Some((demand, _)) = last.rsplit_once(OR_RUN)
    {
        *last = command.map_or_else(|| demand.into(), |command| format!("{demand}{OR_RUN}{command}"));
    }
    lines
}

pub fn check(input: &Input, found: &mut Findings) {
    let (name, id) = (input.session.owner(), id_of(&input.revision.id));
    if let Some(rolled_back) = input.rolled_back.as_ref().filter(|rolled_back| id_of(&rolled_back.id) == id) {
        let retry = format!("kubectl annotate bundledeployment {name} --overwrite {}=$(date +%s)", names::REFRESH);
        let line = format!(
            "revision {id} was rolled back, since it was not healthy in time ({}); move to another, or try it again with: {retry}",
            rolled_back.cause
        );
        found.hold(HoldReason::RolledBack, line);
    }
}

/// It follows the dry runs, which tell what would be recreated. The demand is the hold's last line.
pub async fn ask(input: &Input, diff: &Diff, found: &mut Findings) -> Result<(), ApiError> {
    let (id, upgrade) = (id_of(&input.revision.id), &input.spec.upgrade);
    if upgrade.approved_revisions.iter().any(|approved| approved == id) {
        return Ok(());
    }
    let risks = match upgrade.approval {
        Approval::OnRisk => risk::of_candidate(input, risk::effects(input, diff, &found.missing)).await?,
        Approval::Automatic | Approval::Manual => Vec::new(),
    };
    let demand = match (manual_steps(input), risks.len()) {
        (Some(demand), _) => demand,
        (None, 0) if upgrade.approval == Approval::Manual => "needs approval".into(),
        (None, 0) => return Ok(()),
        (None, 1) => "needs approval for 1 risk".into(),
        (None, count) => format!("needs approval for {count} risks"),
    };
    let mut room = RISK_BYTES;
    for (index, risk) in risks.iter().enumerate() {
        let line = text::bounded(&risk.to_string(), 1000);
        let Some(left) = room.checked_sub(line.len() + 2) else {
            let rest = format!("and {} more, which `davit diff {}` lists", risks.len() - index, input.session.owner());
            found.hold(HoldReason::ApprovalRequired, rest);
            break;
        };
        room = left;
        found.hold(HoldReason::ApprovalRequired, line);
    }
    let line = format!("revision {id} {demand}; add it to spec.upgrade.approvedRevisions{OR_RUN}{}", command(input));
    found.hold(HoldReason::ApprovalRequired, line);
    Ok(())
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
    let (name, id) = (input.session.owner(), id_of(&input.revision.id));
    let (kind, patch) = if input.spec.upgrade.approved_revisions.is_empty() {
        ("merge", json!({"spec": {"upgrade": {"approvedRevisions": [id]}}}))
    } else {
        ("json", json!([{"op": "add", "path": "/spec/upgrade/approvedRevisions/-", "value": id}]))
    };
    format!("kubectl patch bundledeployment {name} --type={kind} -p '{patch}'")
}
