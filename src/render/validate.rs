//! Checks that a manifest is an object that davit can name and may write.

use serde_json::Value;

use super::manifest::Manifest;
use super::object::Object;
use super::report::{Error, Warnings};
use super::yaml::type_name;
use crate::api::kinds::SECRET;
use crate::api::{ObjectKey, names};
use crate::render::paths::Fields;
use crate::text::quoted;

pub const PREFIX: &str = "davit.dev/";
const KNOWN_ANNOTATIONS: [&str; 9] = [
    names::KEEP,
    names::PHASE,
    names::IGNORE_HEALTH,
    names::SUSPEND,
    names::REFRESH,
    names::MANUAL_STEPS_URL,
    names::MANUAL_STEPS_FROM,
    names::RELEASED_BY,
    names::CREATED,
];
/// RBAC names have no limit of their own, but must fit in URLs and messages.
const LONGEST_NAME: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("the object has no kind")]
    NoKind,
    #[error("{} is no valid kind", quoted(.0))]
    Kind(String),
    #[error("the {0} has no apiVersion")]
    NoApiVersion(String),
    #[error("{} is no valid apiVersion; it should look like v1 or apps/v1", quoted(.0))]
    ApiVersion(String),
    #[error("the {0} has no metadata.name")]
    NoName(String),
    #[error("the {0} has no metadata.name; generateName gives nothing to converge on")]
    GeneratedName(String),
    #[error(
        "{} is no valid name: it must be at most {LONGEST_NAME} bytes, not be . or .., and have no /, % or control character",
        quoted(.0)
    )]
    Name(String),
    #[error("{} is no valid namespace: use up to 63 lower-case letters, digits and inner hyphens", quoted(.0))]
    Namespace(String),
    #[error("{} cannot label objects as their owner: use up to 63 lower-case letters, digits, dots and hyphens", quoted(.0))]
    OwnerName(String),
    #[error("{field} must be a string, not {found}; put it in quotes")]
    NotText { field: String, found: &'static str },
    #[error("{field} must be a mapping, not {found}")]
    NotMapping { field: String, found: &'static str },
    #[error("the annotation {} must be an integer from {} to {}", names::PHASE, i32::MIN, i32::MAX)]
    Phase,
    #[error("types that start with {} belong to davit's own store; choose another", names::STORE_TYPE_PREFIX)]
    StoreType,
    #[error("names that start with {0} belong to davit's own store; choose another")]
    StoreName(&'static str),
}

/// The key's namespace is the one written in the manifest; scope is settled later.
pub fn identify(Manifest { mut fields, origin }: Manifest, warnings: &mut Warnings) -> Result<Object, Error> {
    let (key, version) = identity(&fields).map_err(|cause| Error::at(&origin, cause))?;
    let refuse = |cause| Error::at(&origin, format_args!("{key}: {cause}"));
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            for unknown in own_annotations(annotations).map_err(refuse)? {
                warnings.add(&origin, format_args!("{key}: the annotation {unknown} is unknown and has no effect"));
            }
        }
        for field in ["labels", "annotations"] {
            string_map(metadata.get_mut(field), &format!("metadata.{field}")).map_err(refuse)?;
        }
    }
    if key.is(SECRET) {
        secret(&key.name, &mut fields).map_err(refuse)?;
    }
    Ok(Object::new(key, version, Value::Object(fields), origin))
}

fn identity(fields: &Fields) -> Result<(ObjectKey, String), Invalid> {
    let kind = text(fields.get("kind"), "kind")?.ok_or(Invalid::NoKind)?;
    if !is_word(kind, 63, |b| b.is_ascii_alphanumeric() || b == b'-') {
        return Err(Invalid::Kind(kind.into()));
    }
    let api_version =
        text(fields.get("apiVersion"), "apiVersion")?.ok_or_else(|| Invalid::NoApiVersion(kind.into()))?;
    let (group, version) = match api_version.split_once('/') {
        None if is_dns_label(api_version) => ("", api_version),
        Some((group, version)) if is_group(group) && is_dns_label(version) => (group, version),
        _ => return Err(Invalid::ApiVersion(api_version.into())),
    };
    let metadata = fields.get("metadata").unwrap_or(&Value::Null);
    if !metadata.is_object() && !metadata.is_null() {
        return Err(Invalid::NotMapping { field: "metadata".into(), found: type_name(metadata) });
    }
    let Some(name) = text(metadata.get("name"), "metadata.name")? else {
        let why = if metadata["generateName"].is_null() { Invalid::NoName } else { Invalid::GeneratedName };
        return Err(why(kind.into()));
    };
    if !is_path_segment(name) {
        return Err(Invalid::Name(name.into()));
    }
    let namespace = text(metadata.get("namespace"), "metadata.namespace")?.unwrap_or_default();
    Ok((ObjectKey::new((group, kind), namespace, name), version.into()))
}

/// A string field, where null and empty mean absent.
fn text<'a>(value: Option<&'a Value>, field: &str) -> Result<Option<&'a str>, Invalid> {
    match value {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
        Some(other) => Err(not_a_string(field, other)),
    }
}

fn not_a_string(field: &str, value: &Value) -> Invalid {
    Invalid::NotText { field: field.into(), found: type_name(value) }
}

fn is_word(text: &str, longest: usize, allowed: impl Fn(u8) -> bool) -> bool {
    (1..=longest).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, 63, |b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

fn is_group(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

fn is_path_segment(name: &str) -> bool {
    name.len() <= LONGEST_NAME
        && !matches!(name, "." | "..")
        && !name.contains(|c: char| c == '/' || c == '%' || c.is_control())
}

pub fn is_annotation_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    let is_inner = |c: char| matches!(c, '-' | '_' | '.');
    prefix.is_none_or(|prefix| is_group(&prefix.to_ascii_lowercase()))
        && is_word(name, 63, |b| b.is_ascii_alphanumeric() || is_inner(b.into()))
        && name.trim_matches(is_inner) == name
}

pub fn namespace(name: &str) -> Result<(), Invalid> {
    if is_dns_label(name) { Ok(()) } else { Err(Invalid::Namespace(name.into())) }
}

pub fn owner_name(name: &str) -> Result<(), Invalid> {
    if name.len() <= 63 && is_group(name) { Ok(()) } else { Err(Invalid::OwnerName(name.into())) }
}

/// As for the API server, a null value is an empty string.
fn string_map(map: Option<&mut Value>, field: &str) -> Result<(), Invalid> {
    let entries = match map {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::Object(entries)) => entries,
        Some(other) => return Err(Invalid::NotMapping { field: field.into(), found: type_name(other) }),
    };
    for (key, value) in entries {
        match value {
            Value::String(_) => {}
            Value::Null => *value = "".into(),
            _ => return Err(not_a_string(&format!("{field}[{}]", quoted(key)), value)),
        }
    }
    Ok(())
}

/// Checks davit's annotations, which need no quotes, and returns the unknown ones.
fn own_annotations(annotations: &mut Fields) -> Result<Vec<String>, Invalid> {
    let mut unknown = Vec::new();
    for (key, value) in annotations.iter_mut().filter(|(key, _)| key.starts_with(PREFIX)) {
        if value.is_boolean() || value.is_i64() {
            *value = value.to_string().into();
        }
        if key == names::PHASE && value.as_str().is_none_or(|phase| phase.parse::<i32>().is_err()) {
            return Err(Invalid::Phase);
        }
        if !KNOWN_ANNOTATIONS.contains(&key.as_str()) {
            unknown.push(quoted(key));
        }
    }
    Ok(unknown)
}

fn secret(name: &str, fields: &mut Fields) -> Result<(), Invalid> {
    if text(fields.get("type"), "type")?.is_some_and(|found| found.starts_with(names::STORE_TYPE_PREFIX)) {
        return Err(Invalid::StoreType);
    }
    if let Some(prefix) = names::STORE_NAME_PREFIXES.iter().find(|prefix| name.starts_with(**prefix)) {
        return Err(Invalid::StoreName(prefix));
    }
    // The API server's refusal of a mistyped value would quote it.
    ["data", "stringData"].into_iter().try_for_each(|field| string_map(fields.get_mut(field), field))
}
