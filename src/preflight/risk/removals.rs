//! The workloads that an upgrade deletes or recreates, and the data that it lets go of.

use serde_json::Value;

use super::objects::Upgrade;
use super::pod_specs::pod_specs;
use crate::api::kinds::{CRD, JOB, POD, STATEFUL_SET};
use crate::api::{ObjectKey, names};
use crate::json::items;

pub fn of(upgrade: &Upgrade<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    // A dropped CRD is among the losses of CRDs.
    for (key, body) in upgrade.dropped().filter(|(key, _)| !key.is(CRD)) {
        let is_marked = names::says_keep(|name| body["metadata"]["annotations"][name].as_str());
        if is_marked || key.kind.holds_data() || upgrade.effects.released.contains(key) {
            lines.push(format!("{key} leaves the bundle, and stays behind unmanaged"));
        } else if serves(key, body) {
            lines.push(format!("{key} is deleted"));
        }
    }
    for (key, new) in upgrade.new.iter().filter(|(key, new)| serves(key, new)) {
        let is_immutable = upgrade.old.get(key).is_some_and(|old| changes_identity(key, old, new));
        if is_immutable || upgrade.effects.recreated.contains(key) {
            lines.push(format!("{key} must be deleted and created again"));
        }
    }
    lines
}

/// What runs once and ends, as a hook or a migration does, is replaced by every release.
fn serves(key: &ObjectKey, body: &Value) -> bool {
    let ends =
        key.is(JOB) || (key.is(POD) && matches!(body["spec"]["restartPolicy"].as_str(), Some("Never" | "OnFailure")));
    !ends && (key.kind.is_workload() || pod_specs(key, body).iter().any(|pod| pod["containers"].is_array()))
}

/// For where no dry run can tell.
fn changes_identity(key: &ObjectKey, old: &Value, new: &Value) -> bool {
    let differs = |field: &str| old["spec"][field] != new["spec"][field];
    let of_set = |set: &Value| {
        let claims = items(&set["spec"]["volumeClaimTemplates"]).map(|claim| claim["metadata"]["name"].clone());
        (Vec::from_iter(claims), set["spec"]["podManagementPolicy"] == "Parallel")
    };
    key.kind.group == "apps"
        && (differs("selector") || (key.is(STATEFUL_SET) && (differs("serviceName") || of_set(old) != of_set(new))))
}
