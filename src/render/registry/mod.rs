//! The registry+v1 format: an operator as OLM packages it.
//!
//! Where OLM v0 and v1 differ, this does what v0's operators need, under v1's names.

mod config;
mod csv;
mod deployments;
mod install;
mod kinds;
mod lockout;
mod metadata;
mod modes;
mod output;
mod rbac;
mod requirements;
mod serving;
mod shape;
mod shipped;
#[cfg(test)]
mod tests;
mod webhooks;

use std::collections::BTreeSet;

use serde_json::json;

use super::manual;
use super::object::Object;
use super::operator::{Operator, Tenancy, Watch};
use super::options::Options;
use super::report::{Error, Warnings};
use crate::api::ObjectKey;
use crate::api::kinds::{CRD, OPERATOR_CONDITION, ROLE, ROLE_BINDING};
use crate::limits::Limits;
use crate::source::Files;
use install::Install;
use metadata::Metadata;
use modes::Targets;
use output::Output;

pub struct Bundle {
    pub objects: Vec<Object>,
    pub version: Option<String>,
    pub operator: Operator,
    /// The names of the roles and bindings for its permissions.
    pub roles: BTreeSet<String>,
}

pub fn read(
    files: &Files,
    options: &Options,
    limits: &Limits,
    steps: &mut manual::Steps,
    warnings: &mut Warnings,
) -> Result<Bundle, Error> {
    let namespace = options.namespace.as_str();
    let config = config::Config::read(options.deployment_config.as_ref(), warnings)?;
    let mut out = Output::new(namespace, limits, warnings);
    let csv = shipped::read(files, limits, &mut out)?;
    let metadata = Metadata::read(files, &csv, limits, out.warnings)?;
    let targets = Targets::choose(&csv, namespace, options.watch_namespaces.as_deref())?;
    steps.note_url(csv::field(&csv.spec, "manualStepsUrl").as_str(), &csv.origin)?;
    steps.note(&csv.annotations, &csv.origin)?;
    let install = Install { csv, metadata, namespace, targets };

    let rbac::Granted { accounts, roles, rukpak_roles } = rbac::permissions(&install, &mut out)?;
    rbac::owned_apis(&install, &mut out)?;
    let condition = operator_condition(&install, &accounts, &mut out)?;
    let mut servers = serving::Servers::new(&install.csv);
    webhooks::add(&install, &mut servers, &mut out)?;
    let certificates = deployments::add(&install, &config, &condition.name, servers, &mut out)?;
    shipped::follow_namespace(&mut out);
    lockout::prevent(&mut out)?;

    let requirements = requirements::collect(&install, &mut out);
    let owned = install.csv.crds("owned").iter().filter_map(|api| csv::text(api, "name"));
    let watch = Watch::new(owned.filter(|name| out.get(CRD, name).is_some()), &install.targets.annotation());
    let tenancy = Tenancy { watch: Some(watch), ..Tenancy::default() };
    let Install { csv, metadata, .. } = install;
    let (version, labels, properties) = (csv.version(out.warnings), metadata.labels(), metadata.own_properties());
    let operator = Operator {
        package: metadata.package,
        name: csv.name,
        condition,
        requirements,
        certificates,
        labels,
        properties,
        rukpak_roles,
        tenancy,
    };
    Ok(Bundle { objects: out.into_objects(), version, operator, roles })
}

/// The OperatorCondition has no conditions or overrides, so that applying it keeps those that others set.
fn operator_condition(install: &Install, accounts: &[String], out: &mut Output) -> Result<ObjectKey, Error> {
    let (group, kind) = OPERATOR_CONDITION;
    let Install { csv, namespace, .. } = install;
    let name = csv.name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let deployments = Vec::from_iter(csv.deployments().iter().filter_map(|entry| csv::text(entry, "name")));
    let body = json!({
        "apiVersion": format!("{group}/v2"),
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"deployments": deployments, "serviceAccounts": accounts},
    });
    out.replace(body, &csv.origin)?.optional = true;
    let rules = json!([{
        "apiGroups": [group],
        "resources": ["operatorconditions"],
        "resourceNames": [name],
        "verbs": ["get", "update", "patch"],
    }]);
    rbac::grant(install, Some(namespace), &name, rules, accounts, out)?;
    // A running OLM keeps these two for every OperatorCondition, and replaces them whole unless they have its label.
    for kind in [ROLE, ROLE_BINDING] {
        if let Some(object) = out.get(kind, &name) {
            output::map_at(&mut object.body, &["metadata", "labels"]).insert("olm.managed".into(), "true".into());
        }
    }
    Ok(ObjectKey::new(OPERATOR_CONDITION, namespace, &name))
}
