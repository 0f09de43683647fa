//! The holds that wait for a person's word.

use serde_json::json;

use super::{Case, Findings};
use crate::api::{Approval, HoldReason, names};

pub fn check(case: &Case, found: &mut Findings) {
    let (name, id, upgrade) = (case.session.owner(), &case.revision.id, &case.spec.upgrade);
    if let Some(rolled_back) = case.rolled_back.as_ref().filter(|rolled_back| rolled_back.id == *id) {
        let retry = format!("kubectl annotate bundledeployment {name} --overwrite {}=$(date +%s)", names::REFRESH);
        let line = format!(
            "revision {id} was rolled back, since it was not healthy in time ({}); move to another, or try it again with: {retry}",
            rolled_back.cause
        );
        found.hold(HoldReason::RolledBack, line);
    }
    if upgrade.approval == Approval::Manual && !upgrade.approved_revisions.contains(id) {
        let line = format!(
            "revision {id} needs approval; add it to spec.upgrade.approvedRevisions, or run: {}",
            command(case)
        );
        found.hold(HoldReason::ApprovalRequired, line);
    }
}

/// Keeps the earlier approvals, which a return to an earlier revision needs.
fn command(case: &Case) -> String {
    let (name, id) = (case.session.owner(), &case.revision.id);
    let (kind, patch) = if case.spec.upgrade.approved_revisions.is_empty() {
        ("merge", json!({"spec": {"upgrade": {"approvedRevisions": [id]}}}))
    } else {
        ("json", json!([{"op": "add", "path": "/spec/upgrade/approvedRevisions/-", "value": id}]))
    };
    format!("kubectl patch bundledeployment {name} --type={kind} -p '{patch}'")
}
