//! Settles what a shipped manifest is. OLM goes by its kind alone, so its apiVersion may be anything.

use serde_json::{Map, Value};

use crate::api::GroupKind;
use crate::render::manifest::Manifest;
use crate::render::removed;
use crate::render::report::{Error, Warnings};
use crate::text::quoted;

const CRD: &str = "CustomResourceDefinition";

/// The built-in kinds that OLM takes.
const BUILT_IN: [(&str, &[&str]); 6] = [
    ("v1", &["ConfigMap", "Secret", "Service", "ServiceAccount"]),
    ("apiextensions.k8s.io/v1", &[CRD]),
    ("networking.k8s.io/v1", &["NetworkPolicy"]),
    ("policy/v1", &["PodDisruptionBudget"]),
    ("rbac.authorization.k8s.io/v1", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"]),
    ("scheduling.k8s.io/v1", &["PriorityClass"]),
];

/// Integrations that an operator works without.
const OPTIONAL: [(&str, &[&str]); 3] = [
    ("autoscaling.k8s.io/v1", &["VerticalPodAutoscaler"]),
    (
        "console.openshift.io/v1",
        &["ConsoleCLIDownload", "ConsoleLink", "ConsolePlugin", "ConsoleQuickStart", "ConsoleYAMLSample"],
    ),
    ("monitoring.coreos.com/v1", &["PodMonitor", "PrometheusRule", "ServiceMonitor"]),
];

#[derive(PartialEq)]
pub enum Verdict {
    Required,
    Optional,
    Skipped,
}

pub fn settle(Manifest { fields, origin }: &mut Manifest, warnings: &mut Warnings) -> Result<Verdict, Error> {
    let text = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
    let (kind, written) = (text("kind"), text("apiVersion"));
    let group = written.split_once('/').map_or("", |(group, _)| group);
    let is_custom = !GroupKind::new(group, &kind).is_built_in();
    let name = fields.get("metadata").and_then(|metadata| metadata["name"].as_str());
    let subject = format!("{kind} {}", quoted(name.unwrap_or_default()));
    if name.is_none() && matches!(kind.as_str(), "" | "Kustomization") {
        warnings.add(origin, "skipped, since it is no Kubernetes object");
        return Ok(Verdict::Skipped);
    }
    let (optional, built_in) = (usual_version(&OPTIONAL, &kind), usual_version(&BUILT_IN, &kind));
    let verdict =
        if optional.is_some() || group == "console.openshift.io" { Verdict::Optional } else { Verdict::Required };
    let removed = removed::find(&written, &kind);
    if let Some(removed) = &removed
        && (built_in.is_none() || (kind == CRD && !is_v1_crd(fields)))
    {
        return Err(Error::at(origin, format_args!("{subject}: {removed}; use a newer version of the operator")));
    }
    // Prometheus's kinds are also served under other groups.
    let Some(usual) = built_in.or(optional.filter(|_| !is_custom)).filter(|usual| *usual != written) else {
        return Ok(verdict);
    };
    if is_custom && kind != CRD && !fields.contains_key("rules") && !fields.contains_key("roleRef") {
        let cause = format!("{subject} is skipped: it is a sample of {}, not a Kubernetes {kind}", quoted(group));
        warnings.add(origin, cause);
        return Ok(Verdict::Skipped);
    }
    match removed {
        Some(removed) => warnings.add(origin, format_args!("{subject}: {removed}, and is read as that")),
        None => warnings.add(origin, format_args!("{subject}: the apiVersion {} is read as {usual}", quoted(&written))),
    }
    if written == "policy/v1beta1" {
        remove_empty_selector(fields);
    }
    fields.insert("apiVersion".into(), usual.into());
    Ok(verdict)
}

fn usual_version(table: &[(&'static str, &[&str])], kind: &str) -> Option<&'static str> {
    table.iter().find(|(_, kinds)| kinds.contains(&kind)).map(|(version, _)| *version)
}

/// A real v1beta1 CRD prunes nothing and may have any schema, so it cannot stand for a v1 one.
fn is_v1_crd(crd: &Map<String, Value>) -> bool {
    let spec = crd.get("spec").unwrap_or(&Value::Null);
    let old = ["validation", "subresources", "additionalPrinterColumns"];
    old.iter().all(|name| spec[name].is_null())
        && spec["versions"].as_array().is_some_and(|all| all.iter().all(|version| version["schema"].is_object()))
}

/// An empty selector in a v1beta1 PodDisruptionBudget selects no pod, but in v1 every pod.
fn remove_empty_selector(budget: &mut Map<String, Value>) {
    let has_terms = |terms: &Value| {
        terms.as_object().is_some_and(|terms| !terms.is_empty())
            || terms.as_array().is_some_and(|terms| !terms.is_empty())
    };
    if let Some(Value::Object(spec)) = budget.get_mut("spec")
        && spec.get("selector").and_then(Value::as_object).is_some_and(|selector| !selector.values().any(has_terms))
    {
        spec.remove("selector");
    }
}
