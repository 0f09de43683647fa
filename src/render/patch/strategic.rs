//! Strategic merge: a JSON merge patch in which the keyed lists of built-in kinds are merged item by item.

use serde_json::{Value, json};

use crate::api::GroupKind;
use crate::api::kinds::{CRD, SERVICE};
use crate::json::{items, members, strings};
use crate::render::report::quoted;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

pub fn merge(kind: &GroupKind, body: &mut Value, patch: &Value) -> Result<(), String> {
    merge_field(kind, ("", ""), body, patch)
}

/// The field that identifies an item of the list `field` in `parent`.
fn key_of(kind: &GroupKind, (parent, field): (&str, &str)) -> Option<&'static str> {
    if !kind.is_built_in() || kind.pair() == CRD {
        return None;
    }
    Some(match field {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "resourceClaims"
        | "claims"
        | "schedulingGates"
        | "webhooks"
        | "matchConditions"
        | "variables"
        | "secrets" => "name",
        "imagePullSecrets" if parent == "spec" => "name",
        "ports" if kind.pair() == SERVICE => "port",
        "ports" if parent.ends_with("ontainers") => "containerPort",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        _ => return None,
    })
}

fn merge_field(kind: &GroupKind, place: (&str, &str), value: &mut Value, patch: &Value) -> Result<(), String> {
    match patch {
        Value::Object(_) => merge_mapping(kind, place.1, value, patch),
        Value::Array(changes) => {
            let is_replace = |change: &&Value| **change == json!({DIRECTIVE: "replace"});
            let is_replaced = changes.iter().any(|change| is_replace(&change));
            let mut list = if is_replaced { Vec::new() } else { items(value).cloned().collect() };
            let changes = changes.iter().filter(|change| !is_replace(change));
            match key_of(kind, place) {
                Some(key) => merge_items(kind, (place.1, key), &mut list, changes)?,
                None if place == ("metadata", "finalizers") => list
                    .extend(changes.filter(|change| !items(value).any(|old| old == *change) || is_replaced).cloned()),
                None if changes.clone().any(|change| !change[DIRECTIVE].is_null()) => {
                    return Err(format!(
                        "{} is replaced as a whole, so {DIRECTIVE} cannot pick an item",
                        quoted(place.1)
                    ));
                }
                None => list = changes.cloned().collect(),
            }
            *value = list.into();
            Ok(())
        }
        _ => {
            *value = patch.clone();
            Ok(())
        }
    }
}

fn merge_mapping(kind: &GroupKind, name: &str, value: &mut Value, patch: &Value) -> Result<(), String> {
    let directive = &patch[DIRECTIVE];
    if !directive.is_null() && directive != "merge" && directive != "replace" {
        return Err(format!("{DIRECTIVE} must be merge, replace or delete"));
    }
    let mut fields = match value.take() {
        Value::Object(fields) if directive != "replace" => fields,
        _ => Default::default(),
    };
    for (field, change) in members(patch).filter(|(field, _)| ![DIRECTIVE, RETAIN_KEYS].contains(&field.as_str())) {
        if let Some(list) = field.strip_prefix(DELETE_FROM) {
            if let Some(Value::Array(list)) = fields.get_mut(list) {
                list.retain(|item| !items(change).any(|unwanted| unwanted == item));
            }
        } else if field.starts_with("$setElementOrder/") {
            return Err("$setElementOrder is not supported; move items with a JSON patch".into());
        } else if change.is_null() || change[DIRECTIVE] == "delete" {
            fields.remove(field);
        } else {
            merge_field(kind, (name, field), fields.entry(field).or_insert(Value::Null), change)?;
        }
    }
    if patch[RETAIN_KEYS].is_array() {
        fields.retain(|field, _| strings(&patch[RETAIN_KEYS]).any(|kept| kept == field));
    }
    *value = fields.into();
    Ok(())
}

/// New items come first, as with kubectl and Kustomize.
fn merge_items<'a>(
    kind: &GroupKind,
    (name, key): (&str, &str),
    list: &mut Vec<Value>,
    changes: impl Iterator<Item = &'a Value>,
) -> Result<(), String> {
    let mut added = Vec::new();
    for change in changes {
        if change[key].is_null() {
            return Err(format!("each item of {name} needs its {key}"));
        }
        let has_protocol = |item: &Value| {
            change["protocol"].as_str().is_none_or(|wanted| item["protocol"].as_str().unwrap_or("TCP") == wanted)
        };
        let is_meant = |item: &Value| item[key] == change[key] && has_protocol(item);
        if change[DIRECTIVE] == "delete" {
            list.retain(|item| !is_meant(item));
        } else if let Some(item) = list.iter_mut().rfind(|item| is_meant(item)) {
            merge_mapping(kind, name, item, change)?;
        } else {
            let mut item = Value::Null;
            merge_mapping(kind, name, &mut item, change)?;
            added.push(item);
        }
    }
    list.splice(0..0, added);
    Ok(())
}
