//! Removes from an object what would keep it from settling under server-side apply.

mod env;
mod lists;
pub mod nulls;
mod ports;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::object::Object;
use super::paths::{Fields, templates, visit};
use super::report::{Error, Warnings};
use super::yaml::decode_base64;
use crate::api::kinds::{API_SERVICE, CLUSTER_ROLE, CRD, MUTATING_WEBHOOKS, SECRET, SERVICE, VALIDATING_WEBHOOKS};
use crate::api::names::KUBECTL_LAST_APPLIED;
use crate::api::{GroupKind, names};
use crate::json::string;

const SERVER_SET: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Annotations that an export of a live object carries, and that would be false of the object that davit applies.
const BOOKKEEPING: [&str; 5] =
    [KUBECTL_LAST_APPLIED, names::RELEASED_BY, names::CREATED, names::KEPT_FOR, names::RESOURCES_KEPT_FOR];

/// `namespace` is that of the objects that name none.
pub fn clean(objects: &mut [Object], namespace: &str, warnings: &mut Warnings) -> Result<(), Error> {
    ports::keep_one_name(objects, namespace, warnings)?;
    objects.iter_mut().for_each(|object| object.edit_whole(|object| clean_object(object, warnings)));
    drop_nulls_of_own_kinds(objects);
    Ok(())
}

/// Resources whose CRD only the cluster has keep their nulls until they are applied.
fn drop_nulls_of_own_kinds(objects: &mut [Object]) {
    let (crds, others): (Vec<_>, Vec<_>) = objects.iter_mut().partition(|object| object.key.is(CRD));
    let kind = |spec: &Value| GroupKind::new(string(&spec["group"]), string(&spec["names"]["kind"]));
    let crds: HashMap<_, _> = crds.iter().map(|crd| (kind(&crd.body["spec"]), crd)).collect();
    for object in others {
        if let Some(crd) = crds.get(&object.key.kind).filter(|_| nulls::has_nulls(&object.body)) {
            nulls::drop_nulls(&mut object.body, &crd.whole());
        }
    }
}

fn clean_object(Object { key, body, origin, .. }: &mut Object, warnings: &mut Warnings) {
    let mut warn = |cause: String| warnings.add(origin, format_args!("{key}: {cause}"));
    let kind = key.kind.pair();
    if key.kind.is_built_in() {
        nulls::remove(kind, body);
    }
    let owners = body.get_mut("metadata").and_then(|metadata| metadata.as_object_mut()?.remove("ownerReferences"));
    if owners.is_some_and(|owners| !is_empty(&owners)) {
        warn("metadata.ownerReferences is left out, since it holds the UIDs of one cluster".into());
    }
    for path in std::iter::once(&"").chain(templates(kind)) {
        visit(body, path, &mut |object, _| remove_server_fields(object));
    }
    match kind {
        SECRET => visit(body, "", &mut |secret, _| encode_string_data(secret)),
        SERVICE => visit(body, "spec", &mut |spec, _| remove_empty_addresses(spec)),
        CLUSTER_ROLE => visit(body, "", &mut |role, _| remove_aggregated_rules(role, &mut warn)),
        _ => {}
    }
    if let Some(path) = ca_bundle_holder(kind) {
        visit(body, path, &mut |holder, _| remove_placeholder_ca(holder));
    }
    lists::remove_duplicates(kind, body, &mut warn);
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Empty maps go too: the server does not store them, so it would count each apply as a change.
fn remove_server_fields(object: &mut Fields) {
    object.remove("status");
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
    }
    metadata.retain(|key, value| !SERVER_SET.contains(&key.as_str()) && !is_empty(value));
    if metadata.is_empty() {
        object.remove("metadata");
    }
}

/// The server never stores `stringData`, so a key dropped from it would live on in `data`.
fn encode_string_data(secret: &mut Fields) {
    let Some(Value::Object(plain)) = secret.remove("stringData") else { return };
    for (key, value) in plain {
        if let (Value::Object(data), Some(text)) = (secret.entry("data").or_insert_with(|| json!({})), value.as_str()) {
            data.insert(key, BASE64_STANDARD.encode(text).into());
        }
    }
}

/// The API server allocates a Service's addresses, and refuses to empty them again.
fn remove_empty_addresses(spec: &mut Fields) {
    spec.retain(|key, value| match (key.as_str(), &*value) {
        ("clusterIPs", Value::Array(addresses)) => !addresses.iter().all(is_empty),
        ("clusterIP", address) => !is_empty(address),
        _ => true,
    });
}

/// The aggregation controller owns `rules`; applying any would blank the live permissions.
fn remove_aggregated_rules(role: &mut Fields, warn: &mut dyn FnMut(String)) {
    if role.contains_key("aggregationRule") && role.remove("rules").is_some_and(|rules| !is_empty(&rules)) {
        warn("rules is left out, since Kubernetes fills it in from aggregationRule".into());
    }
}

fn ca_bundle_holder(kind: (&str, &str)) -> Option<&'static str> {
    match kind {
        MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS => Some("webhooks.*.clientConfig"),
        CRD => Some("spec.conversion.webhook.clientConfig"),
        API_SERVICE => Some("spec"),
        _ => None,
    }
}

/// A placeholder would overwrite the injected CA. PEM that lacks its base64 is a mistake, left for the server to name.
fn remove_placeholder_ca(holder: &mut Fields) {
    let is_pem = |text: &str| text.contains("-----BEGIN ");
    if let Some(Value::String(bundle)) = holder.get("caBundle")
        && !is_pem(bundle)
        && !decode_base64(bundle).is_some_and(|decoded| is_pem(&String::from_utf8_lossy(&decoded)))
    {
        holder.remove("caBundle");
    }
}
