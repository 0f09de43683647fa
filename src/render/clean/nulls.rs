//! Removes null fields from built-in kinds, where null means absent but an apply would claim the field.

use serde_json::Value;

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

fn values(map: &mut Value) -> impl Iterator<Item = &mut Value> {
    map.as_object_mut().into_iter().flat_map(|fields| fields.values_mut())
}

fn blank(map: &mut Value) {
    values(map).filter(|value| value.is_null()).for_each(|value| *value = "".into());
}
