//! Reads a ClusterServiceVersion as leniently as Go's decoder does, and a little more.

use serde_json::{Map, Value};

use super::shape;
use crate::render::manifest::Manifest;
use crate::render::report::{Error, Warnings};
use crate::text::quoted;

const LONGEST_NAME: usize = 253;

pub struct Csv {
    pub name: String,
    /// A mapping of strings, or null.
    pub annotations: Value,
    pub spec: Value,
    pub origin: String,
}

impl Csv {
    pub fn new(Manifest { mut fields, origin }: Manifest, warnings: &mut Warnings) -> Result<Self, Error> {
        let spec = fields.remove("spec").unwrap_or_default();
        if fields.get("apiVersion").and_then(Value::as_str) != Some("operators.coreos.com/v1alpha1") {
            warnings.add(&origin, "the ClusterServiceVersion's apiVersion is read as operators.coreos.com/v1alpha1");
        }
        shape::conform_metadata(&mut fields).warn(&origin, "ClusterServiceVersion", warnings);
        let mut metadata = take_map(&mut fields, "metadata");
        let name = match metadata.remove("name") {
            Some(Value::String(name)) if (1..=LONGEST_NAME).contains(&name.len()) => name,
            _ => {
                let cause = format!("the ClusterServiceVersion needs a metadata.name of at most {LONGEST_NAME} bytes");
                return Err(Error::at(&origin, cause));
            }
        };
        let csv = Self { name, annotations: metadata.remove("annotations").unwrap_or_default(), spec, origin };
        let install = field(&csv.spec, "install");
        match text(install, "strategy").filter(|strategy| strategy != "deployment") {
            Some(other) => {
                Err(csv.error(format_args!("spec.install.strategy must be deployment, not {}", quoted(&other))))
            }
            None if !field(install, "spec").is_object() => Err(csv.error("spec.install.spec is missing")),
            None => Ok(csv),
        }
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::at(&self.origin, format_args!("ClusterServiceVersion {}: {cause}", self.name))
    }

    /// A list in the install strategy.
    pub fn strategy(&self, name: &str) -> &[Value] {
        list(field(field(&self.spec, "install"), "spec"), name)
    }

    pub fn deployments(&self) -> &[Value] {
        self.strategy("deployments")
    }

    /// `role` is `owned` or `required`.
    pub fn crds(&self, role: &str) -> &[Value] {
        list(field(&self.spec, "customresourcedefinitions"), role)
    }

    pub fn api_services(&self, role: &str) -> &[Value] {
        list(field(&self.spec, "apiservicedefinitions"), role)
    }

    pub fn version(&self, warnings: &mut Warnings) -> Option<String> {
        let is_usable = |version: &String| version.len() <= 128 && version.bytes().all(|b| b.is_ascii_graphic());
        let version = text(&self.spec, "version").filter(is_usable);
        if version.is_none() {
            warnings.add(&self.origin, "the ClusterServiceVersion has no usable spec.version");
        }
        version
    }
}

/// As in Go, the case of a key does not matter.
pub fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    let any_case = || value.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, found)| found);
    value.get(name).or_else(any_case).unwrap_or(&Value::Null)
}

/// A scalar as text, unless it is empty.
pub fn text(value: &Value, name: &str) -> Option<String> {
    match field(value, name) {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string()),
        _ => None,
    }
}

/// A lone item counts as a list of one.
pub fn list<'a>(value: &'a Value, name: &str) -> &'a [Value] {
    match field(value, name) {
        Value::Array(items) => items,
        Value::Null => &[],
        Value::Object(fields) if fields.is_empty() => &[],
        item => std::slice::from_ref(item),
    }
}

fn take_map(fields: &mut Map<String, Value>, name: &str) -> Map<String, Value> {
    match fields.remove(name) {
        Some(Value::Object(map)) => map,
        _ => Map::new(),
    }
}
