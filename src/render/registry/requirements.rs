//! What an operator needs from the cluster and from other operators.

use std::collections::BTreeSet;

use serde_json::Value;

use super::csv::{Csv, field, list, text};
use super::install::Install;
use super::output::Output;
use crate::api::kinds::CRD;
use crate::catalog::Requirement;
use crate::json::items;
use crate::text::quoted;

/// OLM's limit on the size of a constraint.
const LONGEST_CONSTRAINT: usize = 64 << 10;

pub fn collect(Install { csv, metadata, .. }: &Install, out: &mut Output) -> Vec<Requirement> {
    let mut needed = BTreeSet::new();
    let mut need = |place: &str, what: &str, found: Option<Vec<Requirement>>| match found {
        Some(found) => needed.extend(found),
        None => out.warnings.add(place, format_args!("{what} is not understood, and is ignored")),
    };
    if let Some(version) = text(&csv.spec, "minKubeVersion") {
        need(&csv.origin, "minKubeVersion", kube_version(&version).map(|found| vec![found]));
    }
    for (what, apis) in [
        ("an entry of nativeAPIs", list(&csv.spec, "nativeAPIs")),
        ("a required APIService", csv.api_services("required")),
        ("a required CRD", csv.crds("required")),
    ] {
        apis.iter().for_each(|entry| need(&csv.origin, what, api(entry).map(|found| vec![found])));
    }
    for (place, entry) in &metadata.dependencies {
        need(place, "a dependency", requirement(&text(entry, "type").unwrap_or_default(), field(entry, "value")));
    }
    for (place, entry) in &metadata.properties {
        let kind = text(entry, "type").unwrap_or_default();
        if let Some(kind) = kind.strip_suffix(".required").or((kind == "olm.constraint").then_some(&kind)) {
            need(place, "a required property", requirement(kind, field(entry, "value")));
        }
    }
    for entry in csv.crds("owned") {
        if let Some(name) = text(entry, "name").filter(|name| out.get(CRD, name).is_none()) {
            let cause = format!("the owned CRD {} is not in the bundle, so the cluster must have it", quoted(&name));
            out.warnings.add(&csv.origin, cause);
            needed.extend(api(entry));
        }
    }
    let mut provided = provided_apis(csv, out);
    provided.extend(metadata.labels().into_iter().map(Requirement::Label));
    let is_itself =
        |found: &Requirement| matches!(found, Requirement::Package { name, .. } if *name == metadata.package);
    needed.into_iter().filter(|found| !provided.contains(found) && !is_itself(found)).collect()
}

fn provided_apis(csv: &Csv, out: &Output) -> BTreeSet<Requirement> {
    let mut apis = BTreeSet::from_iter(csv.api_services("owned").iter().filter_map(api));
    for spec in out.objects().iter().filter(|object| object.key.is(CRD)).map(|crd| &crd.body["spec"]) {
        let served = items(&spec["versions"]).filter(|version| version["served"] == true);
        apis.extend(served.filter_map(|version| {
            let (group, kind) = (short(spec, "group")?, short(&spec["names"], "kind")?);
            Some(Requirement::Api { group, version: short(version, "name")?, kind })
        }));
    }
    apis
}

/// Text that is fit for a message.
fn short(value: &Value, name: &str) -> Option<String> {
    text(value, name).filter(|text| text.len() <= 512 && !text.contains(char::is_control))
}

fn kube_version(written: &str) -> Option<Requirement> {
    let numbers = written.trim_start_matches('v').split(['-', '+']).next()?.split('.');
    match numbers.map(|number| number.parse::<u32>().ok()).collect::<Option<Vec<_>>>()?[..] {
        [major, minor] => Some(Requirement::KubeVersion(format!("{major}.{minor}.0"))),
        [major, minor, patch] => Some(Requirement::KubeVersion(format!("{major}.{minor}.{patch}"))),
        _ => None,
    }
}

fn api(entry: &Value) -> Option<Requirement> {
    Requirement::api_from(|key| short(entry, key))
}

fn package(value: &Value) -> Option<Requirement> {
    Requirement::package_from(|key| short(value, key))
}

fn requirement(kind: &str, value: &Value) -> Option<Vec<Requirement>> {
    match kind {
        "olm.gvk" => Some(vec![api(value)?]),
        "olm.package" => Some(vec![package(value)?]),
        "olm.label" => Some(vec![Requirement::Label(short(value, "label")?)]),
        "olm.constraint" => constraint(value),
        _ => None,
    }
}

/// Splits a constraint into simple requirements, as far as those can express it.
fn constraint(value: &Value) -> Option<Vec<Requirement>> {
    let part = |name| Some(field(value, name)).filter(|part| part.is_object());
    if let Some(gvk) = part("gvk") {
        return Some(vec![api(gvk)?]);
    }
    if let Some(found) = part("package") {
        return Some(vec![package(found)?]);
    }
    if let Some(all) = part("all") {
        return list(all, "constraints").iter().map(constraint).collect::<Option<Vec<_>>>().map(|parts| parts.concat());
    }
    part("any").or(part("not")).or(part("cel"))?;
    let json = value.to_string();
    (json.len() <= LONGEST_CONSTRAINT).then(|| vec![Requirement::Constraint(json)])
}
