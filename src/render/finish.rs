//! Gives objects their namespace and their owner, and makes sure that each is there once.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::hook::Hook;
use super::object::Object;
use super::options::Options;
use super::report::Error;
use super::{copies, scope, validate};
use crate::api::kinds::NAMESPACE;
use crate::api::{ObjectKey, names};

pub fn place(objects: &mut [Object], namespace: &str) -> Result<(), Error> {
    let cluster_scoped = scope::cluster_scoped(objects);
    for object in objects {
        if cluster_scoped.contains(&object.key.kind) {
            leave_namespace(object);
        } else {
            enter_namespace(object, namespace)?;
        }
    }
    Ok(())
}

pub fn finish(objects: &mut Vec<Object>, options: &Options) -> Result<(), Error> {
    if objects.is_empty() {
        return Err(Error::new("the bundle renders no objects; it needs at least one"));
    }
    place(objects, &options.namespace)?;
    merge_equal_copies(objects);
    refuse_duplicates(objects)?;
    if options.create_namespace {
        add_namespace(objects, &options.namespace);
    }
    if let Some(name) = &options.name {
        validate::owner_name(name).map_err(Error::new)?;
        objects.iter_mut().for_each(|object| label(object, name));
    }
    Ok(())
}

fn metadata(body: &mut Value) -> Option<&mut Map<String, Value>> {
    body.get_mut("metadata")?.as_object_mut()
}

fn leave_namespace(object: &mut Object) {
    object.key.namespace.clear();
    if let Some(metadata) = metadata(&mut object.body) {
        metadata.remove("namespace");
    }
}

fn enter_namespace(Object { key, body, origin, .. }: &mut Object, default: &str) -> Result<(), Error> {
    if key.namespace.is_empty() {
        key.namespace = default.into();
    }
    validate::namespace(&key.namespace)
        .map_err(|cause| Error::at(origin, format_args!("{} {}: {cause}", key.kind, key.name)))?;
    if let Some(metadata) = metadata(body) {
        metadata.insert("namespace".into(), key.namespace.as_str().into());
    }
    Ok(())
}

/// A subchart under two aliases ships its CRDs twice.
fn merge_equal_copies(objects: &mut Vec<Object>) {
    let (mut seen, mut repeats) = (HashMap::with_capacity(objects.len()), Vec::new());
    for (at, object @ Object { key, .. }) in objects.iter().enumerate().filter(|(_, object)| object.hook.is_none()) {
        let first = *seen.entry(key).or_insert(at);
        if first != at && copies::are_equal(key, &objects[first].whole(), &object.whole()) {
            repeats.push((at, first));
        }
    }
    for &(at, first) in &repeats {
        // A CRD's copies may differ in their metadata, and a template says more than a file in `crds/`.
        if objects[first].if_absent && !objects[at].if_absent {
            objects.swap(first, at);
        }
    }
    let mut places = 0..;
    objects.retain(|_| places.next().is_some_and(|at| repeats.binary_search_by_key(&at, |(at, _)| *at).is_err()));
}

fn refuse_duplicates(objects: &[Object]) -> Result<(), Error> {
    let mut seen = HashMap::with_capacity(objects.len());
    for Object { key, origin, hook, .. } in objects {
        // Hooks come last and may share a name, but one that runs would delete the ordinary Job or Pod of its name.
        let first =
            if hook.is_none() { seen.insert(key, origin) } else { seen.get(key).copied().filter(|_| Hook::runs(key)) };
        if let Some(first) = first {
            return Err(Error::at(
                origin,
                format_args!("{key} is defined twice, here and at {first}; remove one, or make them equal"),
            ));
        }
    }
    Ok(())
}

fn add_namespace(objects: &mut Vec<Object>, name: &str) {
    let key = ObjectKey::new(NAMESPACE, "", name);
    if objects.iter().all(|object| object.key != key) {
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        objects.insert(0, Object { if_absent: true, ..Object::new(key, "v1".into(), body, "createNamespace".into()) });
    }
}

/// Templates and selectors get no labels, so that a change of owner restarts no pod.
fn label(object: &mut Object, owner: &str) {
    let labels = metadata(&mut object.body).map(|metadata| metadata.entry("labels").or_insert_with(|| json!({})));
    if let Some(Value::Object(labels)) = labels {
        labels.insert(names::OWNER_KIND_LABEL.into(), names::OWNER_KIND.into());
        labels.insert(names::OWNER_NAME_LABEL.into(), owner.into());
    }
}
