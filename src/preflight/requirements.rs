//! What has to exist before a revision can start: namespaces, APIs and other BundleDeployments.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::changes::Diff;
use super::findings::Findings;
use super::input::Input;
use crate::api::kinds::NAMESPACE;
use crate::api::{HoldReason, ObjectKey};
use crate::cluster::{ApiError, Resource, Topic, View};

const UNMET: HoldReason = HoldReason::RequirementsNotMet;

pub async fn check(input: &Input, diff: &Diff, found: &mut Findings) -> Result<(), ApiError> {
    dependencies(input, found);
    namespaces(input, diff, found).await?;
    apis(input, found).await
}

fn dependencies(input: &Input, found: &mut Findings) {
    let (name, fleet) = (input.session.owner(), &input.fleet);
    if let Some(chain) = fleet.cycle(name) {
        found.hold(
            UNMET,
            format!("dependsOn has a cycle: {name} -> {}; remove one of these entries", chain.join(" -> ")),
        );
        found.hopeless = true;
        found.topics.insert(Topic::Fleet);
        return;
    }
    for other in input.spec.depends_on.iter().map(|dependency| &dependency.name) {
        let lack = match fleet.summary(other) {
            None => "does not exist",
            Some(summary) if summary.deleting => "is being deleted",
            Some(summary) if !summary.ready => "is not Ready",
            Some(_) => continue,
        };
        found.hold(UNMET, format!("it depends on BundleDeployment {other}, which {lack}"));
        found.topics.extend([Topic::Deployment(other.clone()), Topic::Fleet]);
    }
}

async fn namespaces(input: &Input, diff: &Diff, found: &mut Findings) -> Result<(), ApiError> {
    let shared = &input.session.shared;
    let used: BTreeSet<_> =
        diff.items().map(|item| item.key.namespace.as_str()).filter(|name| !name.is_empty()).collect();
    for name in used.into_iter().filter(|name| !shared.watches.has_namespace(name)) {
        let key = ObjectKey::new(NAMESPACE, "", name);
        // The watch may be a moment behind.
        let live = shared.cluster.client.get(&Resource::namespaces(), &key, View::Metadata).await?;
        let live = live.map(|reply| reply.parse::<Value>()).transpose()?;
        if live.as_ref().is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null()) {
            continue;
        }
        found.absent.insert(name.into());
        let line = match live {
            Some(_) => format!("namespace {name} is being deleted"),
            None if input.revision.entry(&key).is_some() => continue,
            None if name == input.spec.install_namespace => {
                format!("namespace {name} does not exist; create it, or set spec.createNamespace")
            }
            None => format!("namespace {name} does not exist; create it"),
        };
        found.hold(UNMET, line);
        found.topics.insert(Topic::Namespace(name.into()));
    }
    Ok(())
}

async fn apis(input: &Input, found: &mut Findings) -> Result<(), ApiError> {
    let (revision, discovery) = (&input.revision, &input.session.shared.cluster.discovery);
    let used: BTreeMap<_, _> =
        revision.entries.iter().rev().filter(|entry| !entry.optional).map(|entry| (entry.api(), &entry.key)).collect();
    for (api, key) in used.into_iter().filter(|(api, _)| !revision.provides(api)) {
        if revision.facts.provides.iter().any(|provided| provided.kind == api.kind) {
            found.hold(
                UNMET,
                format!("{key} is written for {api}, which the bundle's own CRD does not serve; fix the bundle"),
            );
            found.hopeless = true;
            continue;
        }
        // An earlier phase may bring the kind about, as an operator that installs its own CRDs does.
        let first_phase = revision.entries.iter().map(|entry| entry.phase).min();
        let mut users = revision.entries.iter().filter(|entry| !entry.optional && entry.api() == api);
        let may_come =
            !api.kind.is_built_in() && users.all(|entry| entry.has_own_phase && Some(entry.phase) > first_phase);
        let line = match discovery.resolve(&api.kind, &api.version).await {
            Ok(Some(resource))
                if !resource.namespaced && !key.namespace.is_empty() && !may_come && !revision.is_stored() =>
            {
                return Err(ApiError::NotYet(format!("{api} has only just appeared")));
            }
            Ok(Some(resource)) if resource.watchable => continue,
            Ok(Some(_)) => format!("{api} cannot be watched, so davit cannot keep {key}; take it out of the bundle"),
            Ok(None) if may_come => {
                found.unchecked.insert(format!("{key}: the cluster does not serve {api} yet"));
                continue;
            }
            Ok(None) => match discovery.resolve_any(&api.kind, None).await.ok().flatten() {
                Some(other) => format!(
                    "the cluster does not serve {api}, which {key} needs; it has that kind in {}",
                    api.kind.api_version(&other.version)
                ),
                None => format!("the cluster does not serve {api}, which {key} needs; install what provides it"),
            },
            Err(error) if error.is_unavailable() && !api.kind.is_built_in() => format!("{api} is unavailable: {error}"),
            Err(error) => return Err(error),
        };
        found.hold(UNMET, line);
        found.topics.insert(Topic::Group(api.kind.group));
    }
    Ok(())
}
