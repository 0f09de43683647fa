//! Removes items that repeat a key in a keyed list: a plain create lets them pass, server-side apply does not.

use std::collections::HashMap;

use serde_json::Value;

use super::{env, join, templates, visit};
use crate::api::kinds::ADMISSION;
use crate::text;

/// The path of a list, and the fields that key it: none for a set.
type KeyedList = (&'static str, &'static [&'static str]);

const NAME: &[&str] = &["name"];
const SET: &[&str] = &[];

const POD: [KeyedList; 10] = [
    ("containers", NAME),
    ("ephemeralContainers", NAME),
    ("hostAliases", &["ip"]),
    ("imagePullSecrets", NAME),
    ("initContainers", NAME),
    ("resourceClaims", NAME),
    ("resources.claims", NAME),
    ("schedulingGates", NAME),
    ("topologySpreadConstraints", &["topologyKey", "whenUnsatisfiable"]),
    ("volumes", NAME),
];

const CONTAINER: [KeyedList; 5] = [
    ("env", NAME),
    ("ports", &["containerPort", "protocol"]),
    ("resources.claims", NAME),
    ("volumeDevices", &["devicePath"]),
    ("volumeMounts", &["mountPath"]),
];

fn other_lists(kind: (&str, &str)) -> &'static [KeyedList] {
    match kind {
        ("", "Node") => &[("spec.podCIDRs", SET)],
        ("", "Service") => &[("spec.ports", &["port", "protocol"])],
        ("", "ServiceAccount") => &[("secrets", NAME)],
        (ADMISSION, "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => {
            &[("webhooks", NAME), ("webhooks.*.matchConditions", NAME)]
        }
        (ADMISSION, "MutatingAdmissionPolicy") => &[("spec.matchConditions", NAME)],
        (ADMISSION, "ValidatingAdmissionPolicy") => &[("spec.matchConditions", NAME), ("spec.variables", NAME)],
        (ADMISSION, "ValidatingAdmissionPolicyBinding") => &[("spec.validationActions", SET)],
        ("resource.k8s.io", "ResourceClaimTemplate") => &[("spec.metadata.finalizers", SET)],
        ("storage.k8s.io", "CSIDriver") => &[("spec.volumeLifecycleModes", SET)],
        ("storage.k8s.io", "CSINode") => &[("spec.drivers", NAME)],
        _ => &[],
    }
}

pub fn remove_duplicates(kind: (&str, &str), body: &mut Value, warn: &mut dyn FnMut(String)) {
    let mut tidy = |base: &str, lists: &[KeyedList]| {
        for (path, keys) in lists {
            let path = join(base, path);
            let (parent, field) = path.rsplit_once('.').unwrap_or(("", &path));
            visit(body, parent, &mut |fields, place| {
                if let Some(Value::Array(items)) = fields.get_mut(field) {
                    keep_last(items, keys, field == "env", &mut |cause| {
                        warn(format!("{} {cause}", join(place, field)))
                    });
                }
            });
        }
    };
    for base in std::iter::once(&"").chain(templates(kind)) {
        tidy(base, &[("metadata.finalizers", SET)]);
    }
    tidy("", other_lists(kind));
    if let Some(pod) = if kind == ("", "Pod") { Some(&"") } else { templates(kind).first() } {
        let spec = join(pod, "spec");
        tidy(&spec, &POD);
        tidy(&spec, &[("volumes.*.ephemeral.volumeClaimTemplate.metadata.finalizers", SET)]);
        for containers in ["containers.*", "initContainers.*", "ephemeralContainers.*"] {
            tidy(&join(&spec, containers), &CONTAINER);
        }
    }
}

fn keep_last(items: &mut Vec<Value>, fields: &[&str], is_env: bool, warn: &mut dyn FnMut(String)) {
    let keys: Vec<_> = items.iter().map(|item| key(item, fields)).collect();
    let last: HashMap<_, _> = keys.iter().enumerate().filter_map(|(index, key)| Some((key.as_ref()?, index))).collect();
    let mut kept = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        match key {
            Some(key) if last.get(key) != Some(&index) => {
                warn(format!("has {} more than once; the last is used", text::bounded(key, 100)));
            }
            _ => kept.push(index),
        }
    }
    if kept.len() < items.len() {
        if is_env {
            kept = env::order(items, &kept, warn);
        }
        *items = kept.into_iter().filter_map(|index| items.get_mut(index).map(Value::take)).collect();
    }
}

/// An item without its key has none, and is left for the server to refuse.
fn key(item: &Value, fields: &[&str]) -> Option<String> {
    if fields.is_empty() {
        return item.is_string().then(|| item.to_string());
    }
    let parts = fields.iter().map(|field| match (*field, &item[field]) {
        ("protocol", Value::Null) => Some("protocol \"TCP\"".to_owned()),
        (_, value @ (Value::String(_) | Value::Number(_))) => Some(format!("{field} {value}")),
        _ => None,
    });
    Some(parts.collect::<Option<Vec<_>>>()?.join(" with "))
}
