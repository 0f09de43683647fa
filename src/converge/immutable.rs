//! What to do about a field that cannot change: leave it as it is, recreate the object, or neither.

use serde_json::Value;

use super::clash::{Path, field_path};
use super::fields;
use crate::api::kinds::{CONFIG_MAP, JOB, SECRET, SERVICE};
use crate::api::{GroupKind, Recreate};
use crate::cluster::ApiError;
use crate::json::{self, members};

/// How the API server says that a field cannot change. It has no code for it.
const PHRASES: [&str; 7] = [
    "is immutable",
    "may not change once set",
    "may not be changed",
    "cannot change roleRef",
    "updates to statefulset spec for fields other than",
    "pod updates may not",
    "are forbidden",
];
const ALLOCATED: &str = "already allocated";
const IS_DEFAULT: &str = "already marked as default";

pub fn is_refused_change(error: &ApiError) -> bool {
    // The server quotes the value first, and a policy names no field.
    let says_so = |message: &str| {
        let ending = message.get(message.ceil_char_boundary(message.len().saturating_sub(80))..).unwrap_or_default();
        let own_words = if message.starts_with("Forbidden") { message } else { ending };
        PHRASES.iter().any(|phrase| own_words.contains(phrase))
    };
    error.is_invalid() && error.causes().iter().any(|cause| !cause.field.is_empty() && says_so(&cause.message))
}

/// The refused fields that the bundle is not asking to change, and that may therefore keep their live values:
/// those that it has never set, and those that only admission has made differ from its manifest.
/// `previous` is the manifest that was last applied; null if there is none.
pub fn unasked_changes(error: &ApiError, kind: &GroupKind, [previous, body, live]: [&Value; 3]) -> Vec<Path> {
    let refused = error.causes().iter().map(|cause| {
        field_path(&cause.field).into_iter().take_while(|step| step.parse::<usize>().is_err()).collect::<Path>()
    });
    // Some kinds refuse their spec as a whole.
    let narrowed = refused.flat_map(|path| match &path[..] {
        [spec] if spec == "spec" => members(&live[spec]).map(|(name, _)| vec![spec.clone(), name.clone()]).collect(),
        _ => vec![path],
    });
    let is_set_in = |set: &Value, path: &Path| {
        let mut sets = path
            .iter()
            .scan(set, |set, step| Some(*std::mem::replace(set, &set[format!("f:{step}")]) == serde_json::json!({})));
        sets.any(|is_atomic| is_atomic) || fields::names_path(set, live, path)
    };
    let is_unasked = |path: &Path| {
        let (before, wanted, found) = (json::get(previous, path), json::get(body, path), json::get(live, path));
        let mut others = fields::entries(live).filter(|entry| !fields::is_applied_by_us(entry));
        !path.is_empty()
            && found.is_some_and(|found| Some(found) != wanted)
            && match wanted {
                // Data is never recreated, so there a field that the bundle has dropped stays too.
                None => is_set_in(fields::ours(live), path) && (before.is_none() || kind.holds_data()),
                Some(_) => before == wanted && !others.any(|entry| is_set_in(&entry["fieldsV1"], path)),
            }
    };
    let mut paths: Vec<_> = narrowed.filter(is_unasked).collect();
    paths.dedup();
    paths
}

/// An object that only recreating can bring to its manifest.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub kind: &'a GroupKind,
    pub live: &'a Value,
    pub is_marked: bool,
    /// Its successor will adopt its pods, so they and its claims are orphaned instead of deleted.
    pub keeps_pods: bool,
    /// It is a StatefulSet whose claims change their size, and that is all.
    pub only_resizes: bool,
}

pub fn keeps_pods(kind: &GroupKind, live: &Value, body: &Value) -> bool {
    kind.is_workload() && kind.group == "apps" && live["spec"]["selector"] == body["spec"]["selector"]
}

/// Why the object must not be recreated, and what to do instead.
pub fn objection(subject: Subject<'_>, policy: Recreate) -> Option<&'static str> {
    let Subject { kind, live, is_marked, keeps_pods, only_resizes } = subject;
    let is_safe = kind.is_binding() || kind.is_class() || matches!(kind.pair(), JOB | CONFIG_MAP | SECRET);
    if kind.holds_data() {
        Some("it holds data, so davit never recreates it; undo the change, or give the object a new name")
    } else if is_marked {
        Some("it is marked to be kept, so davit does not recreate it; undo the change, or remove the mark")
    } else if live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" && !keeps_pods {
        Some("recreating it would delete its volumes; first release a version whose whenDeleted is Retain")
    } else if kind.pair() == SECRET && has_others_data(live) {
        Some("recreating it would lose the keys that others have put in it; give it a new name, or delete it by hand")
    } else if is_safe || (only_resizes && keeps_pods) {
        None
    } else if kind.is_workload() || kind.pair() == SERVICE {
        (policy != Recreate::Workloads).then_some(
            "delete it by hand, or set spec.upgrade.recreate to Workloads to let davit delete and recreate it",
        )
    } else {
        Some("davit does not recreate this kind; delete the object by hand, or give it a new name")
    }
}

fn has_others_data(live: &Value) -> bool {
    let ours = fields::ours(live);
    let mut keys = members(&live["data"]).map(|(name, _)| name);
    live["immutable"] != true && !ours.is_null() && keys.any(|name| ours["f:data"][format!("f:{name}")].is_null())
}

/// Whether a port or an address was refused since something else has it.
pub fn is_allocated(error: &ApiError) -> bool {
    error.is_invalid() && error.causes().iter().any(|cause| cause.message.contains(ALLOCATED))
}

/// Whether all that was refused is ports and addresses that this Service has.
fn holds_allocation(error: &ApiError, live: &Value) -> bool {
    let spec = &live["spec"];
    let ports = json::items(&spec["ports"]).map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    let held: Vec<_> =
        ports.chain(json::items(&spec["clusterIPs"])).filter(|it| !it.is_null()).map(Value::to_string).collect();
    let is_held = |message: &str| {
        let value =
            message.strip_prefix("Invalid value: ").and_then(|rest| rest.split(": ").next()).unwrap_or_default();
        let mut values = value.trim_start_matches("[]string").trim_matches(['[', ']', '{', '}']).split(',');
        message.contains(ALLOCATED) && values.any(|value| held.iter().any(|own| own == value.trim()))
    };
    is_allocated(error) && error.causes().iter().all(|cause| is_held(&cause.message))
}

/// Whether the manifest asks for what only one object can have: a port, an address, or to be the default PriorityClass.
pub fn is_taken(error: &ApiError) -> bool {
    is_allocated(error) || error.server_message().contains(IS_DEFAULT)
}

/// Whether this is the object that has it.
pub fn has_taken(error: &ApiError, live: &Value) -> bool {
    holds_allocation(error, live) || (live["globalDefault"] == true && error.server_message().contains(IS_DEFAULT))
}

/// Whether a dry run of creating the replacement failed only because the original is still there.
pub fn is_only_in_the_way(error: &ApiError, live: &Value) -> bool {
    error.is_conflict() || has_taken(error, live)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::kinds::{CLAIM, STATEFUL_SET};

    fn refusal(field: &str, message: &str) -> ApiError {
        let status = json!({"details": {"causes": [{"field": field, "message": message}]}});
        ApiError::from_status(Some(422), status.to_string().as_bytes())
    }

    #[test]
    fn only_the_servers_own_words_count_as_immutability() {
        assert!(is_refused_change(&refusal("spec.selector", "Invalid value: {}: field is immutable")));
        assert!(!is_refused_change(&refusal("spec.ports", "Required value")));
        assert!(!is_refused_change(&refusal(
            "",
            "ValidatingAdmissionPolicy 'p' denied request: the owner is immutable"
        )));
    }

    #[test]
    fn a_field_keeps_its_live_value_only_if_neither_the_bundle_nor_a_person_has_changed_it() {
        let keeps = |kind: crate::api::kinds::Kind, manager: &str, before: Option<&str>, wanted: Option<&str>| {
            let entries = json!([{"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": {"f:name": {}}}}]);
            let live = json!({"metadata": {"managedFields": entries}, "spec": {"name": "live"}});
            let [previous, body] =
                [before, wanted].map(|name| name.map_or(json!({}), |name| json!({"spec": {"name": name}})));
            !unasked_changes(&refusal("spec", "Forbidden"), &kind.into(), [&previous, &body, &live]).is_empty()
        };
        assert!(keeps(STATEFUL_SET, "davit", Some("a"), Some("a")) && keeps(STATEFUL_SET, "davit", None, None));
        assert!(
            !keeps(STATEFUL_SET, "kubectl", Some("a"), Some("a"))
                && !keeps(STATEFUL_SET, "davit", Some("a"), Some("b"))
        );
        assert!(keeps(CLAIM, "davit", Some("a"), None) && !keeps(STATEFUL_SET, "davit", Some("a"), None));
    }

    #[test]
    fn an_allocation_is_held_by_the_service_with_that_very_port() {
        let error = refusal("spec.ports[0].nodePort", "Invalid value: 30080: provided port is already allocated");
        let holds = |port: Value| holds_allocation(&error, &json!({"spec": {"ports": [port]}}));
        assert!(holds(json!({"nodePort": 30080})) && !holds(json!({"port": 30080, "nodePort": 30081})));
    }
}
