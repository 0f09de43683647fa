//! Removes null fields that mean absent. A plain create drops them, but an apply claims the field or is refused.

use serde_json::Value;

use crate::json::{items, members, string};

/// Maps of strings, in which the API server reads null as the empty string.
const STRING_MAPS: [&str; 10] = [
    "annotations",
    "binaryData",
    "data",
    "labels",
    "matchLabels",
    "nodeSelector",
    "options",
    "parameters",
    "stringData",
    "volumeAttributes",
];

/// For a built-in kind.
pub fn remove(kind: (&str, &str), value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove(kind, item)),
        Value::Object(fields) => {
            if fields.values().any(Value::is_null) {
                fields.retain(|_, field| !field.is_null());
            }
            for (name, field) in fields {
                match (kind, name.as_str()) {
                    // Free-form JSON, in which null is a value.
                    (("apiextensions.k8s.io", _), "default" | "enum" | "example")
                    | (("apps", "ControllerRevision"), "data")
                    | (("resource.k8s.io", _), "parameters") => {}
                    // Keyed by the user's names, which may well be `default` or `data`.
                    (("apiextensions.k8s.io", _), "properties" | "patternProperties" | "definitions") => {
                        values(field).for_each(|schema| remove(kind, schema));
                    }
                    (("networking.k8s.io", "IngressClass"), "parameters") => remove(kind, field),
                    (("", "Service" | "ReplicationController"), "selector") => blank(field),
                    (_, name) if STRING_MAPS.contains(&name) => blank(field),
                    _ => remove(kind, field),
                }
            }
        }
        _ => {}
    }
}

/// Whether any field is null. If none is, a custom resource needs no [`drop_nulls`], and so no CRD.
pub fn has_nulls(value: &Value) -> bool {
    items(value).any(has_nulls) || members(value).any(|(_, field)| field.is_null() || has_nulls(field))
}

/// Leaves out the null fields of a custom resource, unless its version's schema in `crd` allows them.
pub fn drop_nulls(resource: &mut Value, crd: &Value) {
    let version = string(&resource["apiVersion"]).rsplit('/').next();
    if let Some(version) = items(&crd["spec"]["versions"]).find(|found| found["name"].as_str() == version) {
        prune(resource, &version["schema"]["openAPIV3Schema"], false);
    }
}

/// `is_open` tells that a list above keeps unknown fields, which then holds for its items too.
fn prune(value: &mut Value, schema: &Value, is_open: bool) {
    let is_open =
        is_open || schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true;
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| prune(item, &schema["items"], is_open)),
        Value::Object(fields) => fields.retain(|name, field| {
            let own = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            if !own.is_object() {
                return is_open || !field.is_null();
            }
            prune(field, own, false);
            !field.is_null() || own["nullable"] == true
        }),
        _ => {}
    }
}

fn values(map: &mut Value) -> impl Iterator<Item = &mut Value> {
    map.as_object_mut().into_iter().flat_map(|fields| fields.values_mut())
}

fn blank(map: &mut Value) {
    values(map).filter(|value| value.is_null()).for_each(|value| *value = "".into());
}
