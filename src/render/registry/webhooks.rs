//! What calls into the operator: admission webhooks, conversion webhooks and APIServices.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::csv::{field, list, text};
use super::install::Install;
use super::modes::Targets;
use super::output::{Output, map_at};
use super::serving::Servers;
use crate::api::ObjectKey;
use crate::api::kinds::{API_SERVICE, CRD, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS};
use crate::render::report::Error;
use crate::text::quoted;

const COPIED: [&str; 6] = ["rules", "failurePolicy", "matchPolicy", "objectSelector", "sideEffects", "timeoutSeconds"];

/// Annotations that would have another controller overwrite davit's CA.
const INJECTORS: [&str; 3] = [
    "cert-manager.io/inject-",
    "service.alpha.openshift.io/inject-cabundle",
    "service.beta.openshift.io/inject-cabundle",
];

pub fn add(install: &Install, servers: &mut Servers, out: &mut Output) -> Result<(), Error> {
    let csv = &install.csv;
    let mut uses = HashMap::new();
    for definition in list(&csv.spec, "webhookdefinitions") {
        let kind = match text(definition, "type").unwrap_or_default().as_str() {
            "ValidatingAdmissionWebhook" => VALIDATING_WEBHOOKS,
            "MutatingAdmissionWebhook" => MUTATING_WEBHOOKS,
            "ConversionWebhook" => {
                conversion(install, definition, servers, out)?;
                continue;
            }
            other => return Err(csv.error(format_args!("{} is no type of webhook", quoted(other)))),
        };
        let name = text(definition, "generateName").ok_or_else(|| csv.error("a webhook has no generateName"))?;
        let name = name.trim_end_matches(['-', '.']);
        let name = match uses.entry((kind, name.to_owned())).and_modify(|count| *count += 1).or_insert(1) {
            1 => name.to_owned(),
            count => format!("{name}-{count}"),
        };
        admission(install, definition, ObjectKey::new(kind, "", &name), servers, out)?;
    }
    api_services(install, servers, out)
}

fn admission(
    install: &Install,
    definition: &Value,
    key: ObjectKey,
    servers: &mut Servers,
    out: &mut Output,
) -> Result<(), Error> {
    // Kubernetes wants a domain of at least three parts.
    let name =
        if key.name.split('.').count() < 3 { format!("{}.operator.davit.dev", key.name) } else { key.name.clone() };
    let mut webhook = json!({
        "name": name,
        "admissionReviewVersions": review_versions(definition),
        "clientConfig": {"service": servers.connect(install, definition, key.clone())?},
        "sideEffects": "None",
    });
    for name in COPIED.into_iter().chain(key.is(MUTATING_WEBHOOKS).then_some("reinvocationPolicy")) {
        if !field(definition, name).is_null() {
            webhook[name] = field(definition, name).clone();
        }
    }
    if let Targets::Some(names) = &install.targets {
        let watched = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": names});
        webhook["namespaceSelector"] = json!({"matchExpressions": [watched]});
    }
    let mut metadata = json!({"name": key.name});
    if key.name.len() <= 63 {
        // Operators find their own webhook configuration by this label.
        metadata["labels"] = json!({"olm.webhook-description-generate-name": key.name});
    }
    let body = json!({"apiVersion": key.kind.api_version("v1"), "kind": key.kind.kind, "metadata": metadata, "webhooks": [webhook]});
    out.replace(body, &install.csv.origin).map(drop)
}

fn review_versions(definition: &Value) -> Vec<&str> {
    let versions = Vec::from_iter(list(definition, "admissionReviewVersions").iter().filter_map(Value::as_str));
    if versions.is_empty() { vec!["v1"] } else { versions }
}

fn conversion(install: &Install, definition: &Value, servers: &mut Servers, out: &mut Output) -> Result<(), Error> {
    let names = list(definition, "conversionCRDs");
    if names.is_empty() {
        out.warnings.add(&install.csv.origin, "a conversion webhook is skipped, since it has no conversionCRDs");
    }
    for name in names.iter().map(|name| name.as_str().unwrap_or_default()) {
        let refuse = |cause| install.csv.error(format_args!("conversionCRDs names {}, {cause}", quoted(name)));
        let crd = out.get(CRD, name).ok_or_else(|| refuse("which is not in the bundle"))?;
        let service = servers.connect(install, definition, crd.key.clone())?;
        if servers.count_trusted_by(&crd.key) > 1 {
            return Err(refuse("which another deployment converts too"));
        }
        let webhook =
            json!({"clientConfig": {"service": service}, "conversionReviewVersions": review_versions(definition)});
        map_at(&mut crd.body, &["spec"])
            .insert("conversion".into(), json!({"strategy": "Webhook", "webhook": webhook}));
        let annotations = map_at(&mut crd.body, &["metadata", "annotations"]);
        annotations.retain(|key, _| !INJECTORS.iter().any(|prefix| key.starts_with(prefix)));
    }
    Ok(())
}

fn api_services(install: &Install, servers: &mut Servers, out: &mut Output) -> Result<(), Error> {
    let csv = &install.csv;
    for definition in csv.api_services("owned") {
        let (Some(group), Some(version)) = (text(definition, "group"), text(definition, "version")) else {
            return Err(csv.error("an owned APIService has no group or no version"));
        };
        let key = ObjectKey::new(API_SERVICE, "", &format!("{version}.{group}"));
        // A ClusterServiceVersion repeats an APIService for each kind that it serves.
        if servers.count_trusted_by(&key) > 0 {
            continue;
        }
        if text(definition, "deploymentName").is_none() {
            out.warnings.add(&csv.origin, format_args!("{key} is skipped, since it has no deploymentName"));
            continue;
        }
        let spec = json!({
            "group": group,
            "version": version,
            "groupPriorityMinimum": 2000,
            "versionPriority": 15,
            "service": servers.connect(install, definition, key.clone())?,
        });
        let body = json!({"apiVersion": key.kind.api_version("v1"), "kind": key.kind.kind, "metadata": {"name": key.name}, "spec": spec});
        out.replace(body, &csv.origin)?;
    }
    Ok(())
}
