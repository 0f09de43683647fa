//! Keeps the installs of operators apart: by their names, and by the namespaces that they watch.

use std::sync::Arc;

use super::findings::Findings;
use super::input::Input;
use crate::api::HoldReason;
use crate::api::kinds::DEPLOYMENT;
use crate::cluster::{ApiError, Topic};
use crate::render::Watch;
use crate::revision::Revision;

/// The revision under the names that this install is to have.
pub fn with_own_names(input: &Input) -> Result<Arc<Revision>, String> {
    let revision = &input.revision;
    let so_far = input.plan.revisions.iter().find_map(|running| revision.is_further_after(running));
    if so_far.unwrap_or_else(|| input.fleet.is_further_install(revision)) {
        return revision.of_further_install();
    }
    Ok(revision.clone())
}

/// Two operators that reconcile the same resources would fight over them.
pub async fn check(input: &Input, found: &mut Findings) -> Result<(), ApiError> {
    let Some(own) = watch_of(input, &input.revision).await? else { return Ok(()) };
    let has_common_crd = |other: &Arc<Revision>| other.facts.crds.iter().any(|(_, name)| own.crds.contains(name));
    for other in input.fleet.operators(input.session.owner()).into_iter().filter(has_common_crd) {
        let Some((crd, namespace)) = watch_of(input, &other).await?.and_then(|watch| own.overlap(&watch)) else {
            continue;
        };
        let place = if namespace.is_empty() { "all namespaces".into() } else { format!("namespace {namespace}") };
        let (name, remedy) = (&other.owner, "give the two different spec.config.watchNamespaces, or delete one");
        let line = format!("the operator of BundleDeployment {name} watches {crd} in {place} too; {remedy}");
        found.hold(HoldReason::OwnershipConflict, line);
        found.topics.extend([Topic::Deployment(name.clone()), Topic::Fleet]);
    }
    Ok(())
}

async fn watch_of(input: &Input, revision: &Arc<Revision>) -> Result<Option<Watch>, ApiError> {
    let Some(operator) = &revision.facts.operator else { return Ok(None) };
    if operator.tenancy.watch.is_some() {
        return Ok(operator.tenancy.watch.clone());
    }
    // A revision that an earlier release has stored tells it only to its pods.
    for item in revision.items().filter(|item| item.key.is(DEPLOYMENT)) {
        let body = input.session.shared.store.body(&item).await?;
        if let Some(targets) = body["spec"]["template"]["metadata"]["annotations"]["olm.targetNamespaces"].as_str() {
            return Ok(Some(Watch::new(revision.facts.crds.iter().map(|(_, name)| name.clone()), targets)));
        }
    }
    Ok(None)
}
