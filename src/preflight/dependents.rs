//! Protects what other BundleDeployments need.

use super::{Case, Findings, Verdict};
use crate::api::{Changes, HoldReason, Spec};
use crate::cluster::Topic;
use crate::fleet::Fleet;

const WAIVER: &str = "list RequiredByOthers in spec.upgrade.waive";

pub fn check(case: &Case, found: &mut Findings) {
    let (name, fleet) = (case.session.owner(), &case.session.shared.fleet);
    for (user, need) in fleet.users(name, Some(&case.release)) {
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

/// `revision` is the current one.
pub fn against_deletion(fleet: &Fleet, name: &str, spec: &Spec, revision: &str) -> Verdict {
    let api_users = fleet.users(name, None).into_iter();
    let dependents = fleet.dependents(name).into_iter().map(|user| (user, "names this one in dependsOn".into()));
    let (mut found, mut needs_person) = (Findings::default(), false);
    for (user, need) in api_users.chain(dependents) {
        if !fleet.profile(&user).is_some_and(|profile| profile.deleting) {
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
    Verdict { needs_person, ..found.into_verdict(Changes::default()) }
}
