//! The objects in `manifests/`, which go into the install namespace wherever their author had them.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::csv::Csv;
use super::kinds::{self, Verdict};
use super::output::{Output, maps_in};
use crate::api::kinds::CRD;
use crate::json::items;
use crate::limits::Limits;
use crate::render::manifest::{Collector, Manifest};
use crate::render::object::Object;
use crate::render::plain;
use crate::render::report::{Error, Warnings};
use crate::source::Files;
use crate::text::quoted;

/// Adds the shipped objects to the output, and returns the ClusterServiceVersion.
pub fn read(files: &Files, limits: &Limits, out: &mut Output) -> Result<Csv, Error> {
    let mut csv: Option<Manifest> = None;
    for mut manifest in manifests(files, limits, out.warnings)? {
        if manifest.fields.get("kind").is_some_and(|kind| kind == "ClusterServiceVersion") {
            if let Some(earlier) = csv.replace(manifest) {
                out.warnings.add(&earlier.origin, "skipped, since a later ClusterServiceVersion takes its place");
            }
            continue;
        }
        let verdict = kinds::settle(&mut manifest, out.warnings)?;
        if verdict == Verdict::Skipped || is_default_account(&manifest, out.warnings) {
            continue;
        }
        manifest.fields.remove("status");
        leave_namespace(&mut manifest, out);
        let object = out.ship(manifest)?;
        object.optional = verdict == Verdict::Optional;
        leave_conversion_open(object);
    }
    let missing = || Error::at("manifests/", "a registry+v1 bundle needs a ClusterServiceVersion here, and has none");
    Csv::new(csv.ok_or_else(missing)?, out.warnings)
}

fn manifests(files: &Files, limits: &Limits, warnings: &mut Warnings) -> Result<Vec<Manifest>, Error> {
    let mut collector = Collector::new(limits);
    for (path, data) in files.iter().filter(|(path, _)| !plain::is_hidden(path) && !plain::is_companion(path)) {
        match path.strip_prefix("manifests/") {
            Some(name) if name.contains('/') => {
                warnings.add(path, "skipped, since OLM reads no subfolder of manifests/")
            }
            Some(_) => collector.add(path, data, warnings)?,
            None => {}
        }
    }
    Ok(collector.into_manifests())
}

fn is_default_account(Manifest { fields, origin }: &Manifest, warnings: &mut Warnings) -> bool {
    let found = fields.get("kind").is_some_and(|kind| kind == "ServiceAccount")
        && fields.get("metadata").is_some_and(|metadata| metadata["name"] == "default");
    if found {
        warnings.add(origin, "the ServiceAccount default is skipped, since it belongs to the namespace");
    }
    found
}

fn leave_namespace(Manifest { fields, origin }: &mut Manifest, out: &mut Output) {
    let written = fields.get_mut("metadata").and_then(|metadata| metadata.as_object_mut()?.remove("namespace"));
    if let Some(Value::String(written)) = written
        && !written.is_empty()
        && written != out.namespace
    {
        out.warnings.add(origin, format_args!("the hard-coded namespace {} is ignored", quoted(&written)));
    }
}

/// Drops a CRD's conversion strategy `None`, the default. Applying it would switch off a conversion webhook that the
/// operator sets up as it runs.
fn leave_conversion_open(object: &mut Object) {
    if object.key.is(CRD)
        && let Some(Value::Object(spec)) = object.body.get_mut("spec")
        && spec.get("conversion").is_some_and(|conversion| conversion["strategy"] != "Webhook")
    {
        spec.remove("conversion");
    }
}

/// Points references to the bundle's own ServiceAccounts and Services at the namespace that these are really in.
pub fn follow_namespace(out: &mut Output) {
    let names = |kind| {
        let objects = out.objects().iter().filter(|object| object.key.is(("", kind)));
        HashSet::<String>::from_iter(objects.map(|object| object.key.name.clone()))
    };
    let (accounts, services, namespace) = (names("ServiceAccount"), names("Service"), out.namespace);
    let (objects, warnings) = out.edit();
    for Object { key, body, origin, .. } in objects {
        let mut warn = |cause: String| warnings.add(origin, format_args!("{key}: {cause}"));
        if key.kind.is_binding() {
            let is_account = |subject: &Map<_, _>| subject.get("kind").is_some_and(|kind| kind == "ServiceAccount");
            for subject in maps_in(body.get_mut("subjects")).filter(|subject| is_account(subject)) {
                follow(subject, "ServiceAccount", &accounts, namespace, &mut warn);
            }
        } else if key.is(CRD) {
            let has_versions = items(&body["spec"]["versions"]).len() > 1;
            let Some(Value::Object(service)) = body.pointer_mut("/spec/conversion/webhook/clientConfig/service") else {
                continue;
            };
            if !follow(service, "Service", &services, namespace, &mut warn) && has_versions {
                warn("its conversion webhook is not in the bundle; only one version works until that answers".into());
            }
        }
    }
}

/// Returns whether the reference is to one of `own`.
fn follow(
    reference: &mut Map<String, Value>,
    kind: &str,
    own: &HashSet<String>,
    namespace: &str,
    warn: &mut dyn FnMut(String),
) -> bool {
    let text = |name| reference.get(name).and_then(Value::as_str).unwrap_or_default();
    let (is_own, written) = (own.contains(text("name")), text("namespace"));
    if is_own && !written.is_empty() && written != namespace {
        warn(format!("the {kind} {} is taken to be in {namespace}, not {}", quoted(text("name")), quoted(written)));
    }
    if is_own || written.is_empty() {
        reference.insert("namespace".into(), namespace.into());
    }
    is_own
}
