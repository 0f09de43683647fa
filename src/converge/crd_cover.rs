//! Compares the spec of a live CRD with a bundle's copy of it, without I/O.

use std::cmp::Ordering;

use serde_json::Value;

use crate::json::{self, items, members};

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
/// Every resource has these, declared or not.
const IMPLIED: [&str; 3] = ["apiVersion", "kind", "metadata"];
/// Each limit, the keyword that makes it exclusive, and how a laxer value compares.
const LIMITS: [(&str, Option<&str>, Ordering); 8] = [
    ("maximum", Some("exclusiveMaximum"), Ordering::Greater),
    ("minimum", Some("exclusiveMinimum"), Ordering::Less),
    ("maxLength", None, Ordering::Greater),
    ("minLength", None, Ordering::Less),
    ("maxItems", None, Ordering::Greater),
    ("minItems", None, Ordering::Less),
    ("maxProperties", None, Ordering::Greater),
    ("minProperties", None, Ordering::Less),
];
/// Of two different values for one of these, neither is known to be laxer.
const CONSTRAINTS: [&str; 7] = ["pattern", "format", "multipleOf", "allOf", "anyOf", "oneOf", "not"];
const RULES: &str = "x-kubernetes-validations";
/// The API server takes no more for one version.
const MOST_SELECTABLE: usize = 8;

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

fn has_enum(schema: &Value) -> bool {
    items(&schema["enum"]).next().is_some()
}

fn covers_schema(live: &Value, copy: &Value, implied: &[&str]) -> bool {
    let keeps_unknown = live[KEEPS_UNKNOWN] == true || live["additionalProperties"] == true;
    let within =
        |live: &Value, copy: &Value| if live.is_object() { covers_schema(live, copy, &[]) } else { keeps_unknown };
    let covers_field = |(name, copy): (&String, &Value)| {
        implied.contains(&name.as_str())
            || within(live["properties"].get(name).unwrap_or(&live["additionalProperties"]), copy)
    };
    let has_value = |value: &Value| items(&live["enum"]).any(|known| known == value);
    (live["type"].is_null() || live["type"] == copy["type"])
        && (live[KEEPS_UNKNOWN] == true || copy[KEEPS_UNKNOWN] != true)
        && (keeps_unknown || copy["additionalProperties"] != true)
        && (!has_enum(live) || (has_enum(copy) && items(&copy["enum"]).all(has_value)))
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

/// The live versions, with what only `copy` has added to them. No stored value is lost or invalid under the result.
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
        extend_version(version, own);
    }
    versions.into()
}

/// Extends the versions that `spec` has by `copy`, and adds none.
pub fn extend_common_versions(spec: &mut Value, copy: &Value) {
    for version in spec.get_mut("versions").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(theirs) = served(copy).find(|theirs| theirs["name"] == version["name"]) {
            extend_version(version, theirs);
        }
    }
}

fn extend_version(version: &mut Value, copy: &Value) {
    for (name, subresource) in members(&copy["subresources"]).filter(|(_, it)| it.is_object()) {
        if version["subresources"][name].is_null() {
            json::set(version, &["subresources", name], subresource.clone());
        }
    }
    for field in items(&copy["selectableFields"]) {
        let known = Vec::from_iter(items(&version["selectableFields"]).cloned());
        if !known.contains(field) && known.len() < MOST_SELECTABLE {
            json::set(version, &["selectableFields"], known.into_iter().chain([field.clone()]).collect());
        }
    }
    if let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") {
        extend_schema(schema, &copy["schema"]["openAPIV3Schema"]);
    }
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
    if copy[KEEPS_UNKNOWN] == true {
        json::set(live, &[KEEPS_UNKNOWN], true.into());
    }
    // The API server takes a schema for additional properties only where none is declared.
    let others = &copy["additionalProperties"];
    let is_bare = live["additionalProperties"].is_null() && members(&live["properties"]).next().is_none();
    if live[KEEPS_UNKNOWN] != true && live["additionalProperties"] != true {
        match others {
            Value::Object(_) if is_bare => json::set(live, &["additionalProperties"], others.clone()),
            Value::Bool(true) if !live["additionalProperties"].is_object() => {
                json::set(live, &["additionalProperties"], true.into())
            }
            Value::Object(_) if !live["additionalProperties"].is_object() => {
                json::set(live, &[KEEPS_UNKNOWN], true.into())
            }
            _ => {}
        }
    }
    relax(live, copy);
}

/// Makes one level of a schema admit the values that `copy` admits, too.
fn relax(live: &mut Value, copy: &Value) {
    if !has_enum(copy) {
        json::remove(live, &["enum"]);
    } else if let Some(values) = live.get_mut("enum").and_then(Value::as_array_mut).filter(|it| !it.is_empty()) {
        values.extend(Vec::from_iter(items(&copy["enum"]).filter(|value| !values.contains(value)).cloned()));
    }
    for (limit, exclusive, laxer) in LIMITS {
        let Some(own) = live[limit].as_f64() else { continue };
        let order = copy[limit].as_f64().map_or(Some(laxer), |theirs| theirs.partial_cmp(&own));
        let is_on_edge = order == Some(Ordering::Equal) && exclusive.is_some_and(|it| live[it] == true);
        for name in [limit].into_iter().chain(exclusive).filter(|_| order == Some(laxer) || is_on_edge) {
            match copy.get(name) {
                Some(value) => json::set(live, &[name], value.clone()),
                None => _ = json::remove(live, &[name]),
            }
        }
    }
    for name in CONSTRAINTS {
        if !is_alike(&live[name], &copy[name]) {
            json::remove(live, &[name]);
        }
    }
    retain(live, "required", |name| items(&copy["required"]).any(|theirs| theirs == name));
    retain(live, RULES, |rule| items(&copy[RULES]).any(|theirs| theirs["rule"] == rule["rule"]));
    if copy["nullable"] == true {
        json::set(live, &["nullable"], true.into());
    }
    // The API server wants each key of a list to be required, or to have a default.
    for key in Vec::from_iter(json::strings(&live["x-kubernetes-list-map-keys"]).map(String::from)) {
        let mut required = Vec::from_iter(json::strings(&live["items"]["required"]).map(String::from));
        if !required.contains(&key) && live["items"]["properties"][&key]["default"].is_null() {
            required.push(key);
            json::set(live, &["items", "required"], required.into());
        }
    }
}

fn retain(schema: &mut Value, list: &str, stays: impl Fn(&Value) -> bool) {
    let Some(Value::Array(values)) = schema.get_mut(list) else { return };
    let before = values.len();
    values.retain(stays);
    if values.is_empty() && before > 0 {
        json::remove(schema, &[list]);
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
            (with_field(text.clone()), with_field(json!({"type": "string", "enum": ["x"]}))),
            (
                with_field(json!({"type": "object", "additionalProperties": true})),
                with_field(json!({"type": "object"})),
            ),
            (
                with_field(json!({"type": "object", "additionalProperties": text})),
                with_field(json!({"type": "object"})),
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
    fn an_extended_schema_admits_what_either_admits() {
        let rules = |rules: &[&str]| Value::from_iter(rules.iter().map(|rule| json!({"rule": rule})));
        for (live, copy, extended) in [
            (
                json!({"maximum": 5, "minimum": 1}),
                json!({"maximum": 9, "minimum": 2}),
                json!({"maximum": 9, "minimum": 1}),
            ),
            (json!({"maximum": 5, "exclusiveMaximum": true}), json!({"maximum": 5}), json!({"maximum": 5})),
            (json!({"minimum": 5, "exclusiveMinimum": true}), json!({}), json!({})),
            (
                json!({"maxLength": 5, "pattern": "a", "format": "uri"}),
                json!({"format": "uri"}),
                json!({"format": "uri"}),
            ),
            (json!({"required": ["a", "b"]}), json!({"required": ["b", "c"]}), json!({"required": ["b"]})),
            (json!({"required": ["a"]}), json!({"nullable": true, "minItems": 1}), json!({"nullable": true})),
            (json!({RULES: rules(&["a", "b"])}), json!({RULES: rules(&["b"])}), json!({RULES: rules(&["b"])})),
        ] {
            let (copy, extended) = (with_field(copy), with_field(extended));
            assert_eq!(extended_versions(&with_field(live), &copy), extended["versions"]);
            assert_eq!(extended_versions(&extended, &copy), extended["versions"]);
        }
        let keyed = with_field(json!({"x-kubernetes-list-map-keys": ["k"], "items": {"required": ["k"]}}));
        assert_eq!(extended_versions(&keyed, &with_field(json!({"items": {}}))), keyed["versions"]);
    }

    #[test]
    fn a_written_copy_gains_the_fields_of_another_but_not_its_versions() {
        let text = json!({"type": "string"});
        let mut own = spec(&["v2"], json!({"a": text, "b": text}));
        extend_common_versions(&mut own, &spec(&["v1", "v2"], json!({"a": text, "c": text})));
        assert_eq!(own, spec(&["v2"], json!({"a": text, "b": text, "c": text})));
    }

    #[test]
    fn extending_declares_nothing_that_is_kept_as_unknown() {
        let open = with_field(json!({"type": "object", KEEPS_UNKNOWN: true}));
        let declared = with_field(json!({"type": "object", "properties": {"b": {"type": "object"}}}));
        assert_eq!(extended_versions(&open, &declared), open["versions"]);
    }
}
