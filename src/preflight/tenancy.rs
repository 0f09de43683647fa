//! Keeps the installs of operators apart: by their names, and by the namespaces that they watch.

use std::sync::Arc;

use super::findings::Findings;
use super::input::Input;
use super::olm::Olm;
use crate::api::HoldReason;
use crate::api::kinds::CLUSTER_SERVICE_VERSION;
use crate::cluster::{ApiError, Topic};
use crate::render::Watch;
use crate::revision::{PackError, Revision};

/// The revision under the names that this install is to have.
pub fn with_own_names(input: &Input) -> Result<Arc<Revision>, PackError> {
    let revision = &input.revision;
    let so_far = input.plan.revisions.iter().find_map(|running| revision.is_further_after(running));
    if so_far.unwrap_or_else(|| input.fleet.is_further_install(revision)) {
        return revision.of_further_install();
    }
    Ok(revision.clone())
}

/// Two operators that reconcile the same resources would fight over them.
pub async fn check(input: &Input, olm: &Olm<'_>, found: &mut Findings) -> Result<(), ApiError> {
    let store = &input.session.shared.store;
    let Some(own) = store.watch_of(&input.revision).await?.filter(|own| !own.crds.is_empty()) else { return Ok(()) };
    let has_common_crd = |other: &Arc<Revision>| other.facts.crds.iter().any(|(_, name)| own.crds.contains(name));
    for other in input.fleet.operators(input.session.owner()).into_iter().filter(has_common_crd) {
        let Some((crd, namespace)) = store.watch_of(&other).await?.and_then(|watch| own.overlap(&watch)) else {
            continue;
        };
        let place = place(&namespace);
        let (name, remedy) = (&other.owner, "give the two different spec.config.watchNamespaces, or delete one");
        let line = format!("the operator of BundleDeployment {name} watches {crd} in {place} too; {remedy}");
        found.hold(HoldReason::OwnershipConflict, line);
        found.topics.extend([Topic::Deployment(name.clone()), Topic::Fleet]);
    }
    check_olm(input, olm, &own, found).await
}

/// Finds the operators that OLM runs for the same resources.
async fn check_olm(input: &Input, olm: &Olm<'_>, own: &Watch, found: &mut Findings) -> Result<(), ApiError> {
    let watchers = match olm.operators().await {
        Err(error) if error.is_forbidden() => {
            found.unchecked.insert(format!("whether OLM runs an operator for the same resources: {error}"));
            return Ok(());
        }
        operators => &operators?.watchers,
    };
    for (csv, watch) in watchers.iter().filter(|(csv, _)| !input.fleet.disregards(csv)) {
        let Some((crd, namespace)) = own.overlap(watch) else { continue };
        let line = format!(
            "OLM's operator {} of namespace {} watches {crd} in {} too; move it with `davit migrate olm`, or choose other spec.config.watchNamespaces",
            csv.name,
            csv.namespace,
            place(&namespace)
        );
        found.hold(HoldReason::OwnershipConflict, line);
        found.topics.insert(Topic::Kind(CLUSTER_SERVICE_VERSION.into()));
    }
    Ok(())
}

fn place(namespace: &str) -> String {
    if namespace.is_empty() { "all namespaces".into() } else { format!("namespace {namespace}") }
}
