//! What a CRD's schema would do to a resource: prune it, default it, validate it.
//!
//! Where this cannot tell, as for most formats, the value passes. Messages name fields and never their values.

use std::collections::{BTreeSet, HashMap};

use regex::Regex;
use serde_json::Value;

use crate::json::{items, members, string, strings};

const MOST_FINDINGS: usize = 50;

pub struct Schema<'a> {
    root: &'a Value,
    patterns: std::sync::Mutex<HashMap<&'a str, Option<Regex>>>,
}

fn field<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or(schema.get("additionalProperties").filter(|rest| **rest != false))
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

    pub fn faults(&self, object: &Value) -> Vec<String> {
        let (mut object, mut faults) = (object.clone(), Vec::new());
        complete(self.root, &mut object, Place { is_resource: true, preserved: false });
        self.validate(self.root, &object, "", &mut faults);
        faults
    }

    /// Each CEL rule with the place that it guards.
    pub fn rules(&self) -> BTreeSet<(String, &'a str)> {
        fn collect<'a>(schema: &'a Value, path: String, rules: &mut BTreeSet<(String, &'a str)>) {
            rules.extend(items(&schema["x-kubernetes-validations"]).map(|rule| (path.clone(), string(&rule["rule"]))));
            members(&schema["properties"]).for_each(|(name, inner)| collect(inner, format!("{path}.{name}"), rules));
            for inner in ["items", "additionalProperties"].into_iter().filter_map(|name| schema.get(name)) {
                collect(inner, format!("{path}[*]"), rules);
            }
        }
        let mut rules = BTreeSet::new();
        collect(self.root, String::new(), &mut rules);
        rules
    }

    fn validate(&self, schema: &'a Value, value: &Value, path: &str, faults: &mut Vec<String>) {
        if faults.len() >= MOST_FINDINGS || (value.is_null() && schema["nullable"] == true) {
            return;
        }
        let place = if path.is_empty() { "the resource" } else { path };
        faults.extend(self.own_fault(schema, value).map(|fault| format!("{place} {fault}")));
        for name in strings(&schema["required"]).filter(|name| value.is_object() && value.get(name).is_none()) {
            faults.push(format!("{path}.{name} is required"));
        }
        for (name, inner) in members(value) {
            if let Some(schema) = field(schema, name) {
                self.validate(schema, inner, &format!("{path}.{name}"), faults);
            }
        }
        for (index, item) in items(value).enumerate() {
            self.validate(&schema["items"], item, &format!("{path}[{index}]"), faults);
        }
        items(&schema["allOf"]).for_each(|schema| self.validate(schema, value, path, faults));
    }

    fn accepts(&self, schema: &'a Value, value: &Value) -> bool {
        let mut faults = Vec::new();
        self.validate(schema, value, "", &mut faults);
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
                .or_insert_with(|| Regex::new(&from_go(pattern)).ok())
                .as_ref()
                .is_some_and(|regex| !regex.is_match(text))
            {
                return Some(format!("must match {pattern}"));
            }
        }
        let format = string(&schema["format"]);
        let fits = match format {
            "date-time" | "datetime" => text.parse::<jiff::Timestamp>().is_ok(),
            "date" => text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
            "ipv4" => text.split('.').map(str::parse::<u8>).filter(Result::is_ok).count() == 4 || text.contains(':'),
            "ipv6" => text.parse::<std::net::Ipv6Addr>().is_ok(),
            "cidr" => text.split_once('/').is_some_and(|(_, bits)| bits.parse::<u8>().is_ok_and(|bits| bits <= 128)),
            "hostname" => {
                (1..=255).contains(&text.len()) && !text.contains(|c: char| c.is_whitespace() || "_/:@,*".contains(c))
            }
            "mac" => text.len() >= 14 && text.chars().all(|c| c.is_ascii_hexdigit() || ":-.".contains(c)),
            "duration" => text.contains(|c: char| c.is_ascii_digit()),
            "email" => text.contains('@'),
            "uri" => text.contains(':') || text.starts_with('/') || text == "*",
            "uuid" => {
                text.chars().filter(|c| *c != '-').map(|c| if c.is_ascii_hexdigit() { 1 } else { 99 }).sum::<usize>()
                    == 32
            }
            "byte" => crate::render::decode_base64(text).is_some(),
            _ => true,
        };
        (!fits).then(|| format!("must have the format {format}"))
    }
}

/// The API server's patterns are Go's: its classes are ASCII, and it takes more characters literally.
fn from_go(pattern: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), pattern, false);
    let through = |text: &str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    while let Some(first) = rest.chars().next() {
        let second = rest.chars().nth(1).unwrap_or_default();
        let (length, replacement) = match (first, second) {
            ('\\', 'd' | 'D' | 'w' | 'W' | 's' | 'S') => {
                let members = match second.to_ascii_lowercase() {
                    'd' => "0-9",
                    'w' => "0-9A-Za-z_",
                    _ => r"\t\n\f\r ",
                };
                let dash = if in_class && rest[2..].starts_with('-') { r"\-" } else { "" };
                let not = if second.is_ascii_uppercase() { "^" } else { "" };
                (2 + dash.len() / 2, Some(format!("[{not}{members}]{dash}")))
            }
            ('\\', 'p' | 'P' | 'x') if rest[2..].starts_with('{') => (through(rest, "}"), None),
            ('\\', '<' | '>') => (2, Some(second.into())),
            ('\\', _) => (rest.len().min(1 + second.len_utf8()), None),
            ('[', ':') if in_class => (through(rest, ":]"), None),
            ('[' | '&' | '~', _) if in_class => (1, Some(format!("\\{first}"))),
            ('[', _) => {
                in_class = true;
                let opening = if second == '^' { 2 } else { 1 };
                (opening + usize::from(rest[opening..].starts_with(']')), None)
            }
            (']', _) => {
                in_class = false;
                (1, None)
            }
            ('{', _) if !second.is_ascii_digit() => (1, Some(r"\{".into())),
            _ => (first.len_utf8(), None),
        };
        out.push_str(replacement.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    out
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
    match value {
        Value::Object(fields) => {
            fields.retain(|name, inner| match field(schema, name) {
                Some(schema) => !inner.is_null() || schema["nullable"] == true,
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
    let step = bound("multipleOf").filter(|step| *step > 0.0 && (number / step - (number / step).round()).abs() > 1e-9);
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
