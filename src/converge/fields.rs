//! Reads and rewrites `metadata.managedFields`.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::api::names::{self, FIELD_MANAGER};
use crate::json::{self, items, members, string};

pub const MANUAL_MANAGERS: [&str; 4] = ["kubectl", "oc", "k9s", "before-first-apply"];

/// The field managers that stand for a person.
#[derive(Clone, Debug)]
pub struct Managers(pub Arc<[String]>);

impl Default for Managers {
    fn default() -> Self {
        Self(MANUAL_MANAGERS.map(String::from).into())
    }
}

impl Managers {
    /// `kubectl` covers `kubectl-edit` and the like. A restart is no edit.
    pub fn is_manual(&self, manager: &str) -> bool {
        let named = |name: &String| {
            manager.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
        };
        manager != "kubectl-rollout" && self.0.iter().any(named)
    }
}

pub fn entries(object: &Value) -> impl Iterator<Item = &Value> + Clone {
    items(&object["metadata"]["managedFields"])
}

pub fn is_applied_by_us(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply"
}

/// The set of fields that davit has applied.
pub fn ours(object: &Value) -> &Value {
    entries(object).find(|entry| is_applied_by_us(entry)).map_or(&Value::Null, |entry| &entry["fieldsV1"])
}

/// The part of a field set that describes one item of a list.
pub fn of_item<'a>(set: &'a Value, item: &Value) -> &'a Value {
    let describes =
        |name: &str| match name.split_at_checked(2).map(|(tag, rest)| (tag, serde_json::from_str::<Value>(rest))) {
            Some(("k:", Ok(key))) => members(&key).all(|(field, value)| item[field] == *value),
            Some(("v:", Ok(value))) => value == *item,
            _ => false,
        };
    members(set).find(|(name, _)| describes(name)).map_or(&Value::Null, |(_, inner)| inner)
}

/// Whether a field set names the very value at `path`, and not merely something indivisible around it.
pub fn names_path(set: &Value, object: &Value, path: &[String]) -> bool {
    let Some((step, rest)) = path.split_first() else { return set.is_object() };
    match object {
        Value::Array(list) => step
            .parse()
            .ok()
            .and_then(|index: usize| list.get(index))
            .is_some_and(|item| names_path(of_item(set, item), item, rest)),
        _ => names_path(&set[format!("f:{step}")], &object[step], rest),
    }
}

/// Moves the fields of the chosen managers into davit's own entry, so that the next apply removes those that it does
/// not set. The `staying` paths of their field sets are not moved. `None` if there is nothing to move.
pub fn take_over(object: &Value, staying: &[Vec<String>], chosen: impl Fn(&str) -> bool) -> Option<Vec<Value>> {
    let (mut kept, mut set, mut moved) = (Vec::new(), ours(object).clone(), false);
    for entry in entries(object).filter(|entry| !is_applied_by_us(entry)) {
        let manager = string(&entry["manager"]);
        if entry["subresource"].is_string() || !(manager == FIELD_MANAGER || chosen(manager)) {
            kept.push(entry.clone());
            continue;
        }
        let mut fields = entry["fieldsV1"].clone();
        let mut spared = Value::Null;
        for path in protected(&fields, staying) {
            json::remove(&mut fields, &path).into_iter().for_each(|inner| json::set(&mut spared, &path, inner));
            // An emptied parent would stand for everything in it.
            for length in (1..path.len()).rev() {
                let parent = path[..length].iter().fold(&fields, |set, step| &set[step]);
                if members(parent).all(|(name, _)| name == ".") {
                    json::remove(&mut fields, &path[..length]);
                }
            }
        }
        if members(&fields).next().is_none() && manager != FIELD_MANAGER {
            kept.push(entry.clone());
            continue;
        }
        moved = true;
        union(&mut set, &fields);
        if !spared.is_null() && manager != FIELD_MANAGER {
            let mut rest = entry.clone();
            rest["fieldsV1"] = spared;
            kept.push(rest);
        }
    }
    let own = json!({"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": object["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": set});
    moved.then(|| [vec![own], kept].concat())
}

/// The paths in a field set that stay with whoever set them: they protect the object, or tell davit what to do.
fn protected(set: &Value, more: &[Vec<String>]) -> Vec<Vec<String>> {
    let annotation = |name: &str| vec!["f:metadata".into(), "f:annotations".into(), format!("f:{name}")];
    let restarted = ["f:spec", "f:template", "f:metadata", "f:annotations", "f:kubectl.kubernetes.io/restartedAt"];
    let mut paths = Vec::from([names::KEEP, names::HELM_RESOURCE_POLICY, names::SUSPEND].map(annotation));
    paths.extend(["f:finalizers", "f:ownerReferences"].map(|field| vec!["f:metadata".into(), field.into()]));
    paths.extend([restarted.map(String::from).into(), vec!["f:status".into()]]);
    paths.extend_from_slice(more);
    paths.retain(|path| path.iter().fold(set, |set, step| &set[step]).is_object());
    paths
}

fn union(set: &mut Value, other: &Value) {
    if !set.is_object() {
        *set = Map::new().into();
    }
    for (name, inner) in members(other) {
        let (ours, theirs_is_leaf) = (&mut set[name], members(inner).next().is_none());
        // An empty set names the field itself; beside children that is spelled ".".
        let mixed = ours.as_object().is_some_and(|ours| ours.is_empty() != theirs_is_leaf);
        union(ours, inner);
        if mixed {
            ours["."] = json!({});
        }
    }
}

/// The entries with each version that `is_served` denies replaced by the object's own. `None` if there is none.
pub fn with_served_versions(object: &Value, is_served: impl Fn(&str) -> bool) -> Option<Vec<Value>> {
    let is_stale = |entry: &Value| !is_served(string(&entry["apiVersion"]).rsplit('/').next().unwrap_or_default());
    let renew = |entry: &Value| {
        let mut entry = entry.clone();
        if is_stale(&entry) {
            json::set(&mut entry, &["apiVersion"], object["apiVersion"].clone());
        }
        entry
    };
    entries(object).any(is_stale).then(|| entries(object).map(renew).collect())
}

/// A merge patch that replaces the entries, unless the object has changed since it was read.
pub fn patch(object: &Value, entries: Vec<Value>) -> Value {
    json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"], "managedFields": entries}})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    #[test]
    fn folding_takes_edits_and_spares_protection_and_other_managers() {
        let protection =
            json!({"f:metadata": {"f:finalizers": {"v:\"x\"": {}}, "f:annotations": {"f:davit.dev/keep": {}}}});
        let mut edit = protection.clone();
        edit["f:data"] = json!({"f:b": {}});
        let injected = entry("injector", "Update", json!({"f:data": {"f:c": {}}}));
        let entries = json!([
            entry("davit", "Apply", json!({"f:data": {"f:a": {}}})),
            entry("kubectl-edit", "Update", edit),
            injected
        ]);
        let chosen = |manager: &str| Managers::default().is_manual(manager);
        let taken_over = take_over(&json!({"metadata": {"managedFields": entries}}), &[], chosen).unwrap();
        assert_eq!(taken_over[0]["fieldsV1"], json!({"f:data": {"f:a": {}, "f:b": {}}}));
        assert_eq!(taken_over[1..], [entry("kubectl-edit", "Update", protection), injected]);
        assert_eq!(take_over(&json!({"metadata": {"managedFields": taken_over}}), &[], chosen), None);
    }

    #[test]
    fn a_path_is_followed_through_keyed_lists_and_not_into_atomic_ones() {
        let object = json!({"ports": [{"port": 1}, {"port": 2, "name": "n"}], "args": ["a"]});
        let set = json!({"f:ports": {"k:{\"port\":2}": {"f:name": {}}}, "f:args": {}});
        let named = |pointer| names_path(&set, &object, &json::steps(pointer));
        assert_eq!(["/ports/1/name", "/ports/0", "/args", "/args/0"].map(named), [true, false, true, false]);
    }
}
