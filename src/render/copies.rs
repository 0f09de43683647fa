//! When two manifests of one object count as equal.

use serde_json::Value;

use crate::api::ObjectKey;
use crate::api::kinds::{CRD, RBAC};
use crate::api::names::{OWNER_KIND_LABEL, OWNER_NAME_LABEL};
use crate::{hash, json};

/// Labels and annotations that tell where a copy comes from, and do not change what the object does.
fn is_descriptive(name: &str) -> bool {
    ["app.kubernetes.io/", "meta.helm.sh/"].iter().any(|prefix| name.starts_with(prefix))
        || [OWNER_KIND_LABEL, OWNER_NAME_LABEL, "helm.sh/chart", "chart", "release", "heritage"].contains(&name)
}

/// What has to be equal in two copies of a shareable object.
pub fn essence(key: &ObjectKey, body: &Value) -> Value {
    let mut body = if key.is(CRD) { body["spec"].clone() } else { body.clone() };
    if !key.is(CRD) {
        json::remove(&mut body, &["apiVersion"]);
        json::remove(&mut body, &["metadata", "annotations", crate::api::names::PHASE]);
        for pointer in ["/metadata/labels", "/metadata/annotations"] {
            if let Some(Value::Object(entries)) = body.pointer_mut(pointer) {
                entries.retain(|name, _| !is_descriptive(name));
            }
        }
        normalize(&mut body, key.kind.group == RBAC);
    }
    body.sort_all_objects();
    body
}

/// A hash of the essence; 0 for an object that cannot be shared.
pub fn essence_hash(key: &ObjectKey, body: &Value) -> u64 {
    if key.is_shareable() { hash::short([essence(key, body).to_string()]) | 1 } else { 0 }
}

/// Drops what is empty. No list in RBAC has an order, and the API server fills in each `apiGroup` there.
fn normalize(value: &mut Value, is_rbac: bool) {
    match value {
        Value::Object(fields) => fields.retain(|name, inner| {
            normalize(inner, is_rbac);
            let is_empty =
                inner.as_object().is_some_and(|it| it.is_empty()) || inner.as_array().is_some_and(Vec::is_empty);
            !(inner.is_null() || is_empty || (is_rbac && name == "apiGroup"))
        }),
        Value::Array(items) => {
            items.iter_mut().for_each(|item| normalize(item, is_rbac));
            if is_rbac {
                items.iter_mut().for_each(Value::sort_all_objects);
                items.sort_by_cached_key(Value::to_string);
            }
        }
        _ => {}
    }
}

pub fn are_equal(key: &ObjectKey, first: &Value, second: &Value) -> bool {
    first == second || (key.is_shareable() && essence(key, first) == essence(key, second))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::kinds::{CLUSTER_ROLE, CONFIG_MAP};

    #[test]
    fn copies_may_differ_in_what_describes_them_and_in_the_order_of_rules() {
        let role = |labels: Value, verbs: Value| json!({"metadata": {"labels": labels}, "rules": [{"verbs": verbs}]});
        let (key, plain) = (ObjectKey::new(CLUSTER_ROLE, "", "a"), role(Value::Null, json!(["get", "list"])));
        let described = role(json!({"app.kubernetes.io/instance": "red"}), json!(["list", "get"]));
        assert!(are_equal(&key, &plain, &described));
        assert_eq!(essence_hash(&key, &plain), essence_hash(&key, &described));
        assert!(!are_equal(&key, &plain, &role(json!({"aggregate-to-admin": "true"}), json!(["get", "list"]))));
        assert!(!are_equal(&key, &plain, &role(Value::Null, json!(["get"]))));
        assert!(!are_equal(&ObjectKey::new(CONFIG_MAP, "n", "a"), &plain, &described));
    }
}
