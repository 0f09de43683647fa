//! Reads files of BundleDeployments.

use std::io::Read;

use serde_json::Value;

use super::console::Fallible;
use crate::api::{Spec, crd};
use crate::json::{items, members, string};
use crate::limits::Limits;
use crate::pin::{is_bundle_deployment, objects};
use crate::text;

pub struct Manifest {
    pub name: String,
    pub object: Value,
    pub spec: Spec,
}

/// `-` is standard input.
pub fn bytes(path: &std::path::Path, limits: &Limits) -> Fallible<Vec<u8>> {
    let (name, mut data) = (path.display(), Vec::new());
    let most = limits.bundle_bytes();
    let length = match path.to_str() {
        Some("-") => std::io::stdin().take(most + 1).read_to_end(&mut data),
        _ => std::fs::File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut data)),
    };
    if length.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > most {
        return Err(format!("{name} is larger than {} MiB; split it, or raise --max-bundle-mib", most >> 20).into());
    }
    Ok(data)
}

/// The BundleDeployments of a file that must have some.
pub fn read(path: &str, limits: &Limits) -> Fallible<Vec<Manifest>> {
    let manifests = parse(path, &bytes(path.as_ref(), limits)?, limits)?;
    if manifests.is_empty() {
        return Err(format!("{path} holds no BundleDeployment").into());
    }
    Ok(manifests)
}

/// Objects of other kinds are passed over.
pub fn parse(path: &str, data: &[u8], limits: &Limits) -> Fallible<Vec<Manifest>> {
    let definition = crd::generate();
    let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let mut manifests = Vec::new();
    for mut object in objects(path, data, limits)?.into_iter().filter(is_bundle_deployment) {
        let name = string(&object["metadata"]["name"]).to_owned();
        let fault = |cause: String| format!("{path}: BundleDeployment {name}: {cause}");
        super::cluster::name(&name).map_err(|rule| fault(rule.into()))?;
        let mut unknown = Vec::new();
        if let Some(spec) = object.get_mut("spec") {
            tidy(spec, schema, "spec", &mut unknown);
        }
        if !unknown.is_empty() {
            return Err(fault(format!("unknown field {}; check its spelling", text::some_of(unknown, 5, ", "))).into());
        }
        let spec = serde_json::from_value(object["spec"].clone()).map_err(|error| fault(format!("spec: {error}")))?;
        let metadata = serde_json::json!({"name": name, "annotations": object["metadata"]["annotations"]});
        let mut object = serde_json::json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]});
        if !object["metadata"]["annotations"].is_object() {
            crate::json::remove(&mut object, &["metadata", "annotations"]);
        }
        manifests.push(Manifest { name, object, spec });
    }
    Ok(manifests)
}

/// Drops nulls as the API server does, since they would otherwise count towards a revision's id.
fn tidy(value: &mut Value, schema: &Value, path: &str, unknown: &mut Vec<String>) {
    if schema["x-kubernetes-preserve-unknown-fields"] != true && schema["properties"].is_object() {
        let strangers = members(value).filter(|(name, _)| schema["properties"].get(name).is_none());
        unknown.extend(strangers.map(|(name, _)| format!("{path}.{name}")));
    }
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|name, field| !field.is_null() || schema["properties"].get(name).is_none());
    }
    for (name, schema) in members(&schema["properties"]) {
        value.get_mut(name).into_iter().for_each(|field| tidy(field, schema, &format!("{path}.{name}"), unknown));
    }
    for index in 0..items(value).count() {
        tidy(&mut value[index], &schema["items"], &format!("{path}[{index}]"), unknown);
    }
}
