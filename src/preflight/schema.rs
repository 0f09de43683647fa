//! What a CRD's schema would do to a resource: prune it, default it, validate it.
//!
//! Where this cannot tell, as for most formats, the value passes. Messages name fields and never their values.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::cel::go_regex;
use crate::json::{items, members, string, strings};

const MOST_FINDINGS: usize = 50;
const PATTERN_BYTES: usize = 10 << 20;

pub struct Schema<'a> {
    root: &'a Value,
    patterns: std::sync::Mutex<HashMap<&'a str, Option<Regex>>>,
}

pub fn field<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or(schema.get("additionalProperties").filter(|rest| **rest != false))
}

/// The items of a list, each with the one that it replaces. Only in a list of type `map` can that be told.
pub fn with_their_past<'v>(
    schema: &Value,
    list: &'v Value,
    old: Option<&'v Value>,
) -> impl Iterator<Item = (&'v Value, Option<&'v Value>)> {
    let keys = &schema["x-kubernetes-list-map-keys"];
    let identity = move |item: &Value| Vec::from_iter(strings(keys).map(|key| item[key].to_string()));
    let olds = old.filter(|_| schema["x-kubernetes-list-type"] == "map").into_iter().flat_map(items);
    let olds: HashMap<_, _> = olds.map(|item| (identity(item), item)).collect();
    items(list).map(move |item| (item, olds.get(&identity(item)).copied()))
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

fn is_envelope(name: &str) -> bool {
    ["apiVersion", "kind", "metadata"].contains(&name)
}

impl<'a> Schema<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, patterns: Default::default() }
    }

    /// The fields that would be pruned. One that merely has its default from `old` was never anyone's.
    pub fn losses(&self, object: &Value, old: Option<&Schema>) -> Vec<String> {
        let mut lost = Vec::new();
        prune(
            self.root,
            old.map_or(&Value::Null, |old| old.root),
            object,
            "",
            Place { is_resource: true, preserved: false },
            &mut lost,
        );
        lost
    }

    /// What the schema refuses, its CEL rules aside.
    pub fn faults(&self, object: &Value) -> Vec<String> {
        self.new_faults(object, None)
    }

    /// In an update, a value that does not change may stay invalid.
    pub fn new_faults(&self, object: &Value, old: Option<&Value>) -> Vec<String> {
        let (mut faults, old) = (Vec::new(), old.map(|old| self.completed(old)));
        self.validate(self.root, (&self.completed(object), old.as_ref()), "", &mut faults);
        faults
    }

    /// The resource as the API server validates it: pruned, and with its defaults.
    pub fn completed(&self, object: &Value) -> Value {
        let mut object = object.clone();
        complete(self.root, &mut object, Place { is_resource: true, preserved: false });
        object
    }

    fn validate(
        &self,
        schema: &'a Value,
        (value, old): (&Value, Option<&Value>),
        path: &str,
        faults: &mut Vec<String>,
    ) {
        if faults.len() >= MOST_FINDINGS || old == Some(value) || (value.is_null() && schema["nullable"] == true) {
            return;
        }
        let place = if path.is_empty() { "the resource" } else { path };
        faults.extend(self.own_fault(schema, value).map(|fault| format!("{place} {fault}")));
        for name in strings(&schema["required"]).filter(|name| value.is_object() && value.get(name).is_none()) {
            faults.push(format!("{path}.{name} is required"));
        }
        for (name, inner) in members(value) {
            if let Some(schema) = field(schema, name) {
                self.validate(schema, (inner, old.and_then(|old| old.get(name))), &format!("{path}.{name}"), faults);
            }
        }
        for (index, item) in with_their_past(schema, value, old).enumerate() {
            self.validate(&schema["items"], item, &format!("{path}[{index}]"), faults);
        }
        items(&schema["allOf"]).for_each(|schema| self.validate(schema, (value, old), path, faults));
    }

    fn accepts(&self, schema: &'a Value, value: &Value) -> bool {
        let mut faults = Vec::new();
        self.validate(schema, (value, None), "", &mut faults);
        faults.is_empty()
    }

    fn own_fault(&self, schema: &'a Value, value: &Value) -> Option<String> {
        let matching = |name: &str| {
            schema.get(name).map(|choices| items(choices).filter(|choice| self.accepts(choice, value)).count())
        };
        if !has_type(schema, value) {
            return Some(format!("must be of type {}", schema["type"].as_str().unwrap_or("integer or string")));
        }
        if items(&schema["enum"]).next().is_some()
            && !items(&schema["enum"])
                .any(|choice| choice == value || choice.as_f64().is_some_and(|number| value.as_f64() == Some(number)))
        {
            return Some(format!("must be one of {}", crate::text::some_of(items(&schema["enum"]), 8, ", ")));
        }
        if matching("anyOf") == Some(0)
            || matching("oneOf").is_some_and(|count| count != 1)
            || schema.get("not").is_some_and(|not| self.accepts(not, value))
        {
            return Some("does not fit its anyOf, oneOf or not".into());
        }
        match value {
            Value::Number(number) => number_fault(schema, number.as_f64()?),
            Value::String(text) => {
                size_fault(schema, "Length", text.chars().count()).or_else(|| self.text_fault(schema, text))
            }
            Value::Array(list) => size_fault(schema, "Items", list.len())
                .or_else(|| has_duplicates(schema, list).then(|| "has an item twice".into())),
            Value::Object(fields) => size_fault(schema, "Properties", fields.len()),
            Value::Null | Value::Bool(_) => None,
        }
    }

    fn text_fault(&self, schema: &'a Value, text: &str) -> Option<String> {
        if let Some(pattern) = schema["pattern"].as_str() {
            let mut patterns = crate::task::lock(&self.patterns);
            if patterns
                .entry(pattern)
                .or_insert_with(|| go_regex(pattern, PATTERN_BYTES))
                .as_ref()
                .is_some_and(|regex| !regex.is_match(text))
            {
                return Some(format!("must match {pattern}"));
            }
        }
        let format = string(&schema["format"]);
        let fits = match format {
            "date-time" | "datetime" => is_date_time(text),
            "date" => is_date(text),
            "ipv4" => text.split('.').map(str::parse::<u8>).filter(Result::is_ok).count() == 4 || text.contains(':'),
            // The API server takes leading zeros, and the standard library does not.
            "ipv6" => text.contains(':') && text.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c)),
            "cidr" => text.split_once('/').is_some_and(|(_, bits)| bits.parse::<u8>().is_ok_and(|bits| bits <= 128)),
            "hostname" => {
                (1..=255).contains(&text.len()) && !text.contains(|c: char| c.is_whitespace() || "_/:@,*".contains(c))
            }
            "mac" => text.len() >= 12 && text.chars().all(|c| c.is_ascii_hexdigit() || ":-.".contains(c)),
            "duration" => text.contains(|c: char| c.is_ascii_digit()),
            "email" => text.contains('@'),
            "uri" => text.contains(':') || text.starts_with('/') || text == "*",
            "uuid" => {
                text.chars().filter(|c| *c != '-').map(|c| if c.is_ascii_hexdigit() { 1 } else { 99 }).sum::<usize>()
                    == 32
            }
            "byte" => text.chars().all(|c| c.is_ascii_alphanumeric() || "+/-_=\r\n".contains(c)),
            _ => true,
        };
        (!fits).then(|| format!("must have the format {format}"))
    }
}

fn is_date(text: &str) -> bool {
    text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok()
}

/// The API server looks only at the form, so any year, offset and number of decimals will do.
fn is_date_time(text: &str) -> bool {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        let time = "^([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](.[0-9]+)?([zZ]|[-+][0-9]{2}:[0-9]{2})$";
        Regex::new(time).expect("it is valid")
    });
    let mut parts = text.split(['t', 'T']);
    parts.next().is_some_and(is_date) && parts.next().is_some_and(|time| TIME.is_match(time))
}

#[derive(Clone, Copy)]
struct Place {
    /// It has an apiVersion, a kind and metadata, whatever the schema says.
    is_resource: bool,
    /// The list around it keeps unknown fields.
    preserved: bool,
}

impl Place {
    fn keeps_unknown(self, schema: &Value) -> bool {
        self.preserved || schema["x-kubernetes-preserve-unknown-fields"] == true
    }

    fn of(schema: &Value, preserved: bool) -> Self {
        Self { is_resource: schema["x-kubernetes-embedded-resource"] == true, preserved }
    }
}

fn prune(schema: &Value, old: &Value, value: &Value, path: &str, place: Place, lost: &mut Vec<String>) {
    for (name, inner) in members(value).filter(|(name, _)| !(place.is_resource && is_envelope(name))) {
        let (path, old) = (format!("{path}.{name}"), field(old, name).unwrap_or(&Value::Null));
        match field(schema, name) {
            Some(schema) => prune(schema, old, inner, &path, Place::of(schema, false), lost),
            None if place.keeps_unknown(schema)
                || is_blank(inner)
                || is_default(old, inner)
                || lost.len() >= MOST_FINDINGS => {}
            None => lost.push(path),
        }
    }
    for item in items(value) {
        let inner = Place::of(&schema["items"], place.keeps_unknown(schema));
        prune(&schema["items"], &old["items"], item, &format!("{path}[*]"), inner, lost);
    }
}

fn is_default(schema: &Value, value: &Value) -> bool {
    let all_defaults =
        || value.is_object() && members(value).all(|(name, inner)| is_default(&schema["properties"][name], inner));
    schema.get("default") == Some(value) || all_defaults()
}

/// Prunes and defaults, as the server does before it validates.
fn complete(schema: &Value, value: &mut Value, place: Place) {
    if let Some(default) = schema.get("default").filter(|_| value.is_null() && schema["nullable"] != true) {
        *value = default.clone();
    }
    match value {
        Value::Object(fields) => {
            fields.retain(|name, inner| match field(schema, name) {
                Some(schema) => !inner.is_null() || schema["nullable"] == true || schema.get("default").is_some(),
                None => place.keeps_unknown(schema) || (place.is_resource && is_envelope(name)),
            });
            for (name, default) in
                members(&schema["properties"]).filter_map(|(name, schema)| Some((name, schema.get("default")?)))
            {
                fields.entry(name).or_insert_with(|| default.clone());
            }
            for (name, inner) in fields.iter_mut().filter(|(name, _)| !(place.is_resource && is_envelope(name))) {
                field(schema, name).into_iter().for_each(|schema| complete(schema, inner, Place::of(schema, false)));
            }
        }
        Value::Array(list) => {
            let inner = Place::of(&schema["items"], place.keeps_unknown(schema));
            list.iter_mut().for_each(|item| complete(&schema["items"], item, inner));
        }
        _ => {}
    }
}

fn has_type(schema: &Value, value: &Value) -> bool {
    let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    match string(&schema["type"]) {
        _ if schema["x-kubernetes-int-or-string"] == true => is_integer || value.is_string(),
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => is_integer,
        _ => true,
    }
}

fn number_fault(schema: &Value, number: f64) -> Option<String> {
    let bound = |name: &str| schema[name].as_f64();
    let beyond = |name: &str, exclusive: &str, sign: f64| {
        let limit = bound(name)?;
        (sign * number > sign * limit || (schema[exclusive] == true && number == limit))
            .then(|| format!("is past its {name} of {limit}"))
    };
    let is_whole = |factor: f64| (factor - factor.round()).abs() <= 1e-9 * factor.abs().max(1.0);
    let step = bound("multipleOf").filter(|step| *step > 0.0 && !is_whole(number / step));
    beyond("maximum", "exclusiveMaximum", 1.0)
        .or_else(|| beyond("minimum", "exclusiveMinimum", -1.0))
        .or_else(|| step.map(|step| format!("must be a multiple of {step}")))
}

fn size_fault(schema: &Value, unit: &str, size: usize) -> Option<String> {
    [("max", std::cmp::Ordering::Greater), ("min", std::cmp::Ordering::Less)].into_iter().find_map(|(side, wrong)| {
        let limit = schema[format!("{side}{unit}")].as_u64()?;
        ((size as u64).cmp(&limit) == wrong).then(|| format!("is past its {side}{unit} of {limit}"))
    })
}

fn has_duplicates(schema: &Value, list: &[Value]) -> bool {
    let identity = |item: &Value| match string(&schema["x-kubernetes-list-type"]) {
        "set" => Some(item.to_string()),
        "map" => Some(strings(&schema["x-kubernetes-list-map-keys"]).map(|key| format!("{},", item[key])).collect()),
        _ => None,
    };
    let mut seen = BTreeSet::new();
    list.iter().filter_map(identity).any(|identity| !seen.insert(identity))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_spec(spec: Value) -> Value {
        json!({"type": "object", "properties": {"spec": spec}})
    }

    #[test]
    fn only_a_value_that_someone_set_can_be_lost() {
        let old = with_spec(json!({"properties": {"colour": {}, "mode": {"default": "fast"}, "parts": {}}}));
        let new = with_spec(
            json!({"properties": {"parts": {"items": {"properties": {"a": {}}}}, "free": {"x-kubernetes-preserve-unknown-fields": true}}}),
        );
        let spec =
            json!({"colour": "red", "mode": "fast", "none": {}, "parts": [{"a": 1, "b": 2}], "free": {"x": {"y": 1}}});
        let lost = Schema::new(&new)
            .losses(&json!({"kind": "W", "metadata": {"name": "w"}, "spec": spec}), Some(&Schema::new(&old)));
        assert_eq!(lost, [".spec.colour", ".spec.parts[*].b"]);
    }

    #[test]
    fn each_constraint_is_checked_after_the_defaults() {
        let cases = [
            (json!({"type": "integer"}), json!(1), json!("1")),
            (json!({"x-kubernetes-int-or-string": true}), json!("a"), json!(1.5)),
            (json!({"maximum": 5, "exclusiveMaximum": true}), json!(4), json!(5)),
            (json!({"minimum": 5}), json!(5), json!(4)),
            (json!({"multipleOf": 0.1}), json!(0.3), json!(0.35)),
            (json!({"enum": ["a", 1]}), json!(1.0), json!("b")),
            (json!({"maxLength": 2}), json!("éé"), json!("abc")),
            (json!({"pattern": "^[a-z]+$"}), json!("a"), json!("A")),
            (json!({"format": "date-time"}), json!("2026-01-01T00:00:00Z"), json!("today")),
            (json!({"pattern": r"^\p{L}{2}[^]\s][[:digit:]&&]\<$"}), json!("éaa&<"), json!("éa]1<")),
            (json!({"format": "date-time"}), json!("9999-12-31T23:59:59Z"), json!("2026-01-01T24:00:00Z")),
            (json!({"format": "date-time"}), json!("0000-01-01t00:00:00.1234567890+30:00"), json!("2026-01-01")),
            (json!({"format": "date"}), json!("9999-12-31"), json!("2026-02-30")),
            (json!({"format": "ipv6"}), json!("::ffff:01.2.3.4"), json!("1.2.3.4")),
            (json!({"format": "byte"}), json!("QR=="), json!("a b")),
            (json!({"multipleOf": 0.1}), json!(123_456_789.1), json!(12.35)),
            (json!({"pattern": r"^a\b"}), json!("aé"), json!("ab")),
            (json!({"items": {"type": "integer", "default": 1}}), json!([null]), json!(["1"])),
            (json!({"minItems": 1}), json!([1]), json!([])),
            (json!({"x-kubernetes-list-type": "set"}), json!([1, 2]), json!([1, 1])),
            (
                json!({"required": ["a", "b"], "properties": {"a": {}, "b": {"default": 1}}}),
                json!({"a": 1}),
                json!({"a": null}),
            ),
            (
                json!({"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
                json!({"a": 1}),
                json!({"a": 1, "b": 1}),
            ),
            (json!({"additionalProperties": {"type": "string"}}), json!({"k": "v"}), json!({"k": 1})),
        ];
        for (spec, good, bad) in cases {
            let root = with_spec(spec);
            let schema = Schema::new(&root);
            assert_eq!(schema.faults(&json!({"spec": good})), [""; 0], "{root}");
            assert_eq!(schema.faults(&json!({"spec": bad})).len(), 1, "{root}");
        }
    }
}
