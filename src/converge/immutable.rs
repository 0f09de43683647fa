//! When an object may be deleted and created again.

use serde_json::Value;

use super::fields;
use crate::api::kinds::{CONFIG_MAP, JOB, SECRET, SERVICE};
use crate::api::{GroupKind, Recreate};
use crate::cluster::ApiError;
use crate::json::members;

/// How the API server says that a field cannot change. It has no code for it.
const PHRASES: [&str; 6] = [
    "is immutable",
    "may not change once set",
    "cannot change roleRef",
    "updates to statefulset spec for fields other than",
    "pod updates may not",
    "are forbidden",
];

pub fn is_refused_change(error: &ApiError) -> bool {
    // The server quotes the value first, and a policy names no field.
    let says_so = |message: &str| {
        let result = message.get(message.ceil_char_boundary(message.len().saturating_sub(80))..).unwrap_or_default();
        let own_words = if message.starts_with("Forbidden") { message } else { result };
        PHRASES.iter().any(|phrase| own_words.contains(phrase))
    };
    error.is_invalid() && error.causes().iter().any(|cause| !cause.field.is_empty() && says_so(&cause.message))
}

/// Why the object must not be recreated, and what to do instead.
pub fn objection(kind: &GroupKind, live: &Value, keep: bool, policy: Recreate) -> Option<&'static str> {
    let is_safe = kind.is_binding() || matches!(kind.pair(), JOB | CONFIG_MAP | SECRET);
    if kind.holds_data() {
        Some("it holds data, so davit never recreates it; undo the change, or give the object a new name")
    } else if keep {
        Some("it is marked to be kept, so davit does not recreate it; undo the change, or remove the mark")
    } else if live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
        Some("recreating it would delete its volumes; first release a version whose whenDeleted is Retain")
    } else if kind.pair() == SECRET && live["immutable"] != true && has_others_data(live) {
        Some("recreating it would lose the keys that others have put in it; give it a new name, or delete it by hand")
    } else if is_safe {
        None
    } else if kind.is_workload() || kind.pair() == SERVICE {
        (policy != Recreate::Workloads)
            .then_some("to let davit delete and recreate it, set spec.upgrade.recreate to Workloads")
    } else {
        Some("davit does not recreate this kind; delete the object by hand, or give it a new name")
    }
}

fn has_others_data(live: &Value) -> bool {
    let ours = fields::ours(live);
    !ours.is_null() && members(&live["data"]).any(|(name, _)| ours["f:data"][format!("f:{name}")].is_null())
}

/// Whether a dry run of creating the replacement failed only because the original is still there.
pub fn is_only_in_the_way(error: &ApiError, live: &Value) -> bool {
    let held = live["spec"].to_string();
    let is_own = |message: &str| {
        let value = message.strip_prefix("Invalid value: ").and_then(|rest| rest.split(": ").next()).unwrap_or("?");
        message.contains("already allocated")
            && held.contains(value.trim_start_matches("[]string").trim_matches(['[', ']', '{', '}']))
    };
    error.is_conflict()
        || (error.is_invalid()
            && !error.causes().is_empty()
            && error.causes().iter().all(|cause| is_own(&cause.message)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_servers_own_verdict_counts_as_immutability() {
        let refusal = |field: &str, message: &str| {
            let status = json!({"details": {"causes": [{"field": field, "message": message}]}});
            is_refused_change(&ApiError::from_status(Some(422), status.to_string().as_bytes()))
        };
        assert!(refusal("spec.selector", "Invalid value: {}: field is immutable"));
        assert!(!refusal("spec.ports", "Required value"));
        assert!(!refusal("", "ValidatingAdmissionPolicy 'p' denied request: the owner is immutable"));
    }
}
