//! Protects what other BundleDeployments need.

use serde_json::json;

use super::findings::{Findings, PreflightResult};
use super::input::Input;
use super::rights;
use crate::api::{Changes, HoldReason, Spec};
use crate::cluster::{ApiError, Topic};
use crate::converge::Session;
use crate::fleet::{Fleet, Release};

pub const WAIVER: &str = "list RequiredByOthers in spec.upgrade.waive";

pub fn check(input: &Input, found: &mut Findings) {
    let (name, fleet) = (input.session.owner(), &input.fleet);
    for (user, need) in fleet.users(name, Some(&input.release)) {
        let remedy = if fleet.are_locked(&user, name) {
            format!("the upgrade of {user} waits for this one, so they can only move together: {WAIVER}")
        } else {
            format!("upgrade or delete {user} first, or {WAIVER}")
        };
        found.hold(
            HoldReason::RequiredByOthers,
            format!("BundleDeployment {user} {need}, which this revision no longer provides; {remedy}"),
        );
        found.topics.insert(Topic::Fleet);
    }
}

/// A rollback skips every other check: its target has run before. `stranded` are the CRDs that it would leave without
/// their conversion.
pub fn against_rollback(
    fleet: &Fleet,
    name: &str,
    spec: &Spec,
    target: &Release,
    stranded: &[&String],
) -> PreflightResult {
    let (mut found, id) = (Findings::default(), &target.revision.id);
    for crd in stranded {
        let line = format!(
            "the resources of {crd} need a conversion webhook that a rollback to revision {id} would take away; release a fix, or list UnsafeCRDChange in spec.upgrade.waive"
        );
        found.hold(HoldReason::UnsafeCrdChange, line);
    }
    for (user, need) in fleet.users(name, Some(target)) {
        let line = format!(
            "BundleDeployment {user} {need}, which a rollback to revision {id} would take away; change or delete {user}, or {WAIVER}"
        );
        found.hold(HoldReason::RequiredByOthers, line);
    }
    found.topics.insert(Topic::Fleet);
    found.waive(spec, id);
    found.into_result(Changes::default())
}

/// `revision` is the current one.
pub async fn against_deletion(
    fleet: &Fleet,
    session: &Session,
    spec: &Spec,
    revision: &str,
) -> Result<PreflightResult, ApiError> {
    let name = session.owner();
    let (api_users, mut dependents) = (fleet.users(name, None).into_iter(), Vec::new());
    for user in fleet.dependents(name) {
        if has_a_say(session, spec, fleet.summary(&user).and_then(|summary| summary.account)).await? {
            dependents.push((user, "names this one in dependsOn".into()));
        }
    }
    let (mut found, mut needs_person) = (Findings::default(), false);
    for (user, need) in api_users.chain(dependents) {
        if !fleet.summary(&user).is_some_and(|summary| summary.deleting) {
            needs_person = true;
            let line = format!(
                "BundleDeployment {user} {need}; delete {user} too, set spec.deletionPolicy to Orphan, or {WAIVER}"
            );
            found.hold(HoldReason::RequiredByOthers, line);
        } else if !fleet.goes_before(name, &user) {
            found.hold(
                HoldReason::RequiredByOthers,
                format!("BundleDeployment {user} {need}, and is being uninstalled first"),
            );
        }
    }
    found.topics.insert(Topic::Fleet);
    found.waive(spec, revision);
    Ok(PreflightResult { needs_person, ..found.into_result(Changes::default()) })
}

/// Among tenants, `dependsOn` counts only from an account that may act as this one's, as an edit would require.
async fn has_a_say(session: &Session, spec: &Spec, account: Option<String>) -> Result<bool, ApiError> {
    if !session.policy.needs_user || account == session.policy.user {
        return Ok(true);
    }
    let Some((account, name)) = account.zip(spec.service_account_name.as_ref()) else { return Ok(false) };
    let attributes = json!({"namespace": spec.install_namespace, "resource": "serviceaccounts", "verb": "impersonate", "name": name});
    rights::is_allowed(&session.shared.cluster.client.acting_as(Some(account)), attributes).await
}
