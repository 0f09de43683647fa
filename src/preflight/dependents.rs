//! Protects what other BundleDeployments need.

use super::findings::{Findings, PreflightResult};
use super::input::Input;
use crate::api::{Changes, HoldReason, Spec};
use crate::cluster::Topic;
use crate::fleet::{Fleet, Release};

const WAIVER: &str = "list RequiredByOthers in spec.upgrade.waive";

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

/// A rollback skips every other check: its target has run before.
pub fn against_rollback(fleet: &Fleet, name: &str, spec: &Spec, target: &Release) -> PreflightResult {
    let (mut found, id) = (Findings::default(), &target.revision.id);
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
pub fn against_deletion(fleet: &Fleet, name: &str, spec: &Spec, revision: &str) -> PreflightResult {
    let api_users = fleet.users(name, None).into_iter();
    let dependents = fleet.dependents(name).into_iter().map(|user| (user, "names this one in dependsOn".into()));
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
    PreflightResult { needs_person, ..found.into_result(Changes::default()) }
}
