//! Takes out of a manifest what is left to others.

use serde_json::Value;

use super::fields;
use crate::json::{self, items};

pub const REPLICAS: &str = "/spec/replicas";

#[derive(Clone, Copy)]
pub struct Occasion {
    /// The manifest has been applied before.
    pub repair: bool,
    /// Fields set by hand are about to be taken over, and would go unless the manifest has them.
    pub taking_over: bool,
}

/// Makes `body` leave each pointer's live value as it is.
pub fn keep_live(body: &mut Value, live: &Value, pointers: &[String], occasion: Occasion) {
    // Later list items first, so that a removal moves none that is still to come.
    let mut pointers: Vec<_> = pointers.iter().collect();
    pointers.sort_by_key(|pointer| std::cmp::Reverse((pointer.len(), *pointer)));
    for pointer in pointers {
        let path = json::steps(pointer);
        let Some(value) = live.pointer(pointer) else {
            if occasion.repair {
                json::remove(body, &path);
            }
            continue;
        };
        let names = |entry: &Value| fields::names_path(&entry["fieldsV1"], live, &path);
        let ours = fields::entries(live).any(|entry| fields::is_applied_by_us(entry) && names(entry));
        let theirs = fields::entries(live).any(|entry| !fields::is_applied_by_us(entry) && names(entry));
        if theirs && !ours && !occasion.taking_over {
            // Sharing the field would make each of their changes look like drift.
            json::remove(body, &path);
        } else if ours || occasion.taking_over || body.pointer(pointer).is_some() {
            json::set(body, &path, value.clone());
        }
    }
}

/// Puts the live values in the place of those that rendering made up. A missing one is made up after all.
pub fn keep_generated(body: &mut Value, live: &Value, pointers: &[String]) {
    for pointer in pointers {
        if let Some(value) = live.pointer(pointer).filter(|value| *value != "") {
            json::set(body, &json::steps(pointer), value.clone());
        }
    }
}

/// Migrations move a CRD's storage version by hand, and moving it back could strand resources.
pub fn keep_storage_version(body: &mut Value, live: &Value) {
    let Some(stored) = items(&live["spec"]["versions"]).find(|version| version["storage"] == true) else { return };
    let Some(versions) = body.pointer_mut("/spec/versions").and_then(Value::as_array_mut) else { return };
    if versions.iter().any(|version| version["name"] == stored["name"]) {
        for version in versions {
            let storage = version["name"] == stored["name"];
            json::set(version, &["storage"], storage.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ignored(mut body: Value, manager: &str) -> Value {
        let entry = json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": {"f:replicas": {}}}});
        let live = json!({"metadata": {"managedFields": [entry]}, "spec": {"replicas": 5}});
        keep_live(&mut body, &live, &[REPLICAS.into()], Occasion { repair: false, taking_over: false });
        body
    }

    #[test]
    fn replicas_keep_their_live_count_whoever_owns_them() {
        assert_eq!(ignored(json!({"spec": {"replicas": 2}}), "autoscaler"), json!({"spec": {}}));
        assert_eq!(ignored(json!({"spec": {"replicas": 2}}), "davit"), json!({"spec": {"replicas": 5}}));
        assert_eq!(ignored(json!({"spec": {}}), "davit"), json!({"spec": {"replicas": 5}}));
    }
}
