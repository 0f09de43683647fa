//! The operator's Deployments.

use serde_json::{Map, Value, json};

use super::config::Config;
use super::csv::{field, text};
use super::install::Install;
use super::output::{Output, edit_list, map_at, maps_in, upsert};
use super::serving::Servers;
use super::shape;
use crate::api::kinds::SERVICE_ACCOUNT;
use crate::json::items;
use crate::render::operator::Certificate;
use crate::render::report::Error;
use crate::render::validate;
use crate::text::quoted;

/// Kubernetes allows 256 KiB; the rest is left for others, such as `kubectl rollout restart`.
const ANNOTATION_BYTES: usize = 250 << 10;
/// A bound, since each container gets a copy of the mounts and of `deploymentConfig`.
const MOST_CONTAINERS: usize = 1000;

pub fn add(
    install: &Install,
    config: &Config,
    condition: &str,
    mut servers: Servers,
    out: &mut Output,
) -> Result<Vec<Certificate>, Error> {
    let csv = &install.csv;
    let annotations = pod_annotations(install, out);
    let variable = json!({"name": "OPERATOR_CONDITION_NAME", "value": condition});
    let mut certificates = Vec::new();
    for entry in csv.deployments() {
        let name = text(entry, "name").ok_or_else(|| csv.error("a deployment has no name"))?;
        let subject = format!("Deployment {}", quoted(&name));
        let mut body = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "labels": field(entry, "label")},
            "spec": field(entry, "spec"),
        });
        shape::conform(map_at(&mut body, &[])).warn(&csv.origin, &subject, out.warnings);
        if !(1..=MOST_CONTAINERS).contains(&items(&body["spec"]["template"]["spec"]["containers"]).len()) {
            return Err(csv.error(format_args!("{subject} must have from 1 to {MOST_CONTAINERS} containers")));
        }
        map_at(&mut body, &["spec"]).insert("revisionHistoryLimit".into(), 1.into());
        let own = map_at(&mut body, &["spec", "template", "metadata", "annotations"]);
        own.extend(annotations.clone());
        while let Some(key) = remove_largest_if_too_large(own) {
            let cause = format!("{subject}: the annotation {} is too large for its pods, and left out", quoted(&key));
            out.warnings.add(&csv.origin, cause);
        }
        let account = account(&body);
        if account != "default" && out.get(SERVICE_ACCOUNT, &account).is_none() {
            let cause = format!("{subject}: the bundle lacks its ServiceAccount {}; create it", quoted(&account));
            out.warnings.add(&csv.origin, cause);
        }
        certificates.extend(servers.equip(install, &name, account, &mut body, out)?);
        config.apply(&mut body);
        for container in maps_in(body.pointer_mut("/spec/template/spec/containers")) {
            edit_list(container, "env", |env| upsert(env, &variable));
        }
        out.replace(body, &csv.origin)?;
    }
    Ok(certificates)
}

fn account(deployment: &Value) -> String {
    let pod = &deployment["spec"]["template"]["spec"];
    text(pod, "serviceAccountName").or_else(|| text(pod, "serviceAccount")).unwrap_or_else(|| "default".into())
}

/// Operators read these pod annotations through the downward API.
fn pod_annotations(Install { csv, metadata, namespace, targets }: &Install, out: &mut Output) -> Map<String, Value> {
    let mut annotations = csv.annotations.as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| {
        let is_valid = validate::is_annotation_key(key);
        if !is_valid {
            out.warnings.add(&csv.origin, format_args!("{} is no valid annotation, and left out", quoted(key)));
        }
        is_valid && !key.starts_with(validate::PREFIX)
    });
    let package = json!({"packageName": metadata.package, "version": text(&csv.spec, "version")});
    let package = json!({"type": "olm.package", "value": package});
    let properties = Vec::from_iter(metadata.properties.iter().map(|(_, property)| property).chain([&package]));
    let forced = [
        ("olm.operatorGroup", metadata.package.clone()),
        ("olm.operatorNamespace", namespace.to_string()),
        ("olm.targetNamespaces", targets.annotation()),
        ("operatorframework.io/properties", json!({"properties": properties}).to_string()),
    ];
    annotations.extend(forced.map(|(key, value)| (key.into(), value.into())));
    annotations
}

/// Drops only large annotations. Too many small ones are left for the API server to refuse.
fn remove_largest_if_too_large(annotations: &mut Map<String, Value>) -> Option<String> {
    let size = |(key, value): (&String, &Value)| key.len() + value.as_str().map_or(0, str::len);
    if annotations.iter().map(size).sum::<usize>() <= ANNOTATION_BYTES {
        return None;
    }
    let large =
        annotations.iter().filter(|entry| entry.0 != "olm.targetNamespaces" && size(*entry) > ANNOTATION_BYTES / 4);
    let key = large.max_by_key(|entry| size(*entry))?.0.clone();
    annotations.remove(&key).map(|_| key)
}
