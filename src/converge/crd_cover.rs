//! Compares the spec of a live CRD with a bundle's copy of it, without I/O.

use serde_json::Value;

use crate::json::{self, items, members};

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
/// Every resource has these, declared or not.
const IMPLIED: [&str; 3] = ["apiVersion", "kind", "metadata"];

pub fn has_webhook(spec: &Value) -> bool {
    spec["conversion"]["strategy"] == "Webhook"
}

fn served(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["versions"]).filter(|version| version["served"] == true)
}

/// Whether `live` serves every version, subresource and field of `copy`. Limits and descriptions do not count.
pub fn covers(live: &Value, copy: &Value) -> bool {
    let covers_version = |live: &Value, copy: &Value| {
        members(&copy["subresources"]).all(|(name, it)| it.is_null() || live["subresources"][name].is_object())
            && items(&copy["selectableFields"]).all(|field| items(&live["selectableFields"]).any(|it| it == field))
            && covers_schema(&live["schema"]["openAPIV3Schema"], &copy["schema"]["openAPIV3Schema"], &IMPLIED)
    };
    (&live["scope"], &live["names"]["kind"]) == (&copy["scope"], &copy["names"]["kind"])
        && (has_webhook(live) || !has_webhook(copy))
        && served(copy).all(|copy| served(live).any(|live| live["name"] == copy["name"] && covers_version(live, copy)))
}

fn covers_schema(live: &Value, copy: &Value, implied: &[&str]) -> bool {
    let keeps_unknown = live[KEEPS_UNKNOWN] == true || live["additionalProperties"] == true;
    let within =
        |live: &Value, copy: &Value| if live.is_object() { covers_schema(live, copy, &[]) } else { keeps_unknown };
    let covers_field = |(name, copy): (&String, &Value)| {
        implied.contains(&name.as_str())
            || within(live["properties"].get(name).unwrap_or(&live["additionalProperties"]), copy)
    };
    let has_value = |value: &Value| !live["enum"].is_array() || items(&live["enum"]).any(|known| known == value);
    (live["type"].is_null() || live["type"] == copy["type"])
        && (keeps_unknown || copy[KEEPS_UNKNOWN] != true)
        && items(&copy["enum"]).all(has_value)
        && members(&copy["properties"]).all(covers_field)
        && ["items", "additionalProperties"]
            .iter()
            .all(|part| !copy[part].is_object() || within(&live[part], &copy[part]))
}

/// Whether applying `copy` would leave the versions as they are.
pub fn is_same(live: &Value, copy: &Value) -> bool {
    covers(live, copy) && covers(copy, live) && is_alike(&live["versions"], &copy["versions"])
}

/// The API server leaves out what is empty or false.
fn is_alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(_), Value::Object(_) | Value::Null) | (Value::Null, Value::Object(_)) => {
            members(a).all(|(name, inner)| is_alike(inner, &b[name]))
                && members(b).all(|(name, inner)| a.get(name).is_some() || is_alike(&Value::Null, inner))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_alike(a, b)),
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Null, other) | (other, Value::Null) => {
            other.is_null() || *other == false || *other == "" || other.as_array().is_some_and(Vec::is_empty)
        }
        _ => a == b,
    }
}

/// The live versions, with what only `copy` has added to them. No stored value is lost under the result.
pub fn extended_versions(live: &Value, copy: &Value) -> Value {
    let mut versions: Vec<_> = items(&live["versions"]).cloned().collect();
    for own in served(copy) {
        let Some(version) = versions.iter_mut().find(|version| version["name"] == own["name"]) else {
            let mut added = own.clone();
            json::set(&mut added, &["storage"], false.into());
            versions.push(added);
            continue;
        };
        json::set(version, &["served"], true.into());
        for (name, subresource) in members(&own["subresources"]).filter(|(_, it)| it.is_object()) {
            if version["subresources"][name].is_null() {
                json::set(version, &["subresources", name], subresource.clone());
            }
        }
        if let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") {
            extend_schema(schema, &own["schema"]["openAPIV3Schema"]);
        }
    }
    versions.into()
}

fn extend_schema(live: &mut Value, copy: &Value) {
    if !live.is_object() || !copy.is_object() || live["type"] != copy["type"] {
        return;
    }
    // Declaring a field that is kept as unknown would prune what lies below it.
    let is_open = live[KEEPS_UNKNOWN] == true || !live["additionalProperties"].is_null();
    for (name, field) in members(&copy["properties"]) {
        match live.get_mut("properties").and_then(|fields| fields.get_mut(name)) {
            Some(known) => extend_schema(known, field),
            None if !is_open => json::set(live, &["properties", name], field.clone()),
            None => {}
        }
    }
    for part in ["items", "additionalProperties"] {
        live.get_mut(part).into_iter().for_each(|inner| extend_schema(inner, &copy[part]));
    }
    if let Some(Value::Array(values)) = live.get_mut("enum") {
        values.extend(Vec::from_iter(items(&copy["enum"]).filter(|value| !values.contains(value)).cloned()));
    }
    if copy[KEEPS_UNKNOWN] == true {
        json::set(live, &[KEEPS_UNKNOWN], true.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(versions: &[&str], fields: Value) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
        let version =
            |name: &&str| json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema});
        json!({"scope": "Namespaced", "versions": Vec::from_iter(versions.iter().map(version))})
    }

    fn with_field(field: Value) -> Value {
        spec(&["v1"], json!({"a": field}))
    }

    #[test]
    fn a_copy_is_covered_if_its_versions_fields_and_values_are_served() {
        let text = json!({"type": "string"});
        let open = json!({"type": "object", KEEPS_UNKNOWN: true});
        let nested = |fields: Value| json!({"type": "array", "items": {"type": "object", "properties": fields}});
        for (wide, narrow) in [
            (spec(&["v2", "v1"], json!({})), spec(&["v1"], json!({"kind": text}))),
            (with_field(nested(json!({"b": text, "c": text}))), with_field(nested(json!({"b": text})))),
            (
                with_field(json!({"type": "string", "enum": ["x", "y"]})),
                with_field(json!({"type": "string", "enum": ["x"]})),
            ),
            (with_field(open), with_field(json!({"type": "object", "properties": {"b": text}}))),
        ] {
            assert!(covers(&wide, &narrow) && !covers(&narrow, &wide) && !is_same(&wide, &narrow), "{wide}");
            let extended = json!({"scope": "Namespaced", "versions": extended_versions(&narrow, &wide)});
            assert!(covers(&extended, &wide) && covers(&extended, &narrow), "{extended}");
            assert_eq!(items(&extended["versions"]).filter(|version| version["storage"] == true).count(), 1);
        }
        assert!(!covers(&with_field(text), &with_field(json!({"type": "integer"}))));
    }

    #[test]
    fn a_limit_makes_a_copy_different_but_not_uncovered() {
        let (free, limited) =
            (with_field(json!({"type": "integer"})), with_field(json!({"type": "integer", "maximum": 5})));
        assert!(covers(&free, &limited) && covers(&limited, &free) && !is_same(&free, &limited));
        assert!(is_same(&limited, &with_field(json!({"type": "integer", "maximum": 5.0, "nullable": false}))));
    }

    #[test]
    fn extending_declares_nothing_that_is_kept_as_unknown() {
        let open = with_field(json!({"type": "object", KEEPS_UNKNOWN: true}));
        let declared = with_field(json!({"type": "object", "properties": {"b": {"type": "object"}}}));
        assert_eq!(extended_versions(&open, &declared), open["versions"]);
    }
}
