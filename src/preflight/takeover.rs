//! Whether Helm, Flux or Argo CD still has the objects that a revision adopts.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use serde_json::Value;

use super::changes::Diff;
use super::findings::Findings;
use super::input::Input;
use crate::api::kinds::{CLAIM, NAMESPACE, STATEFUL_SET};
use crate::api::names::KUBECTL_LAST_APPLIED;
use crate::api::{HoldReason, ObjectKey};
use crate::cluster::{ApiError, Apply, Topic, View};
use crate::helm::drivers::{self, Taken};
use crate::helm::{Records, Release};
use crate::json::string;
use crate::render::Format;
use crate::revision::{HelmRelease, Item, LastApplied};
use crate::text;

pub async fn check(input: &Input, diff: &Diff, found: &mut Findings) -> Result<(), ApiError> {
    let taken = taken(input, diff).await?;
    if taken.is_empty() {
        return Ok(());
    }
    match look(input, &taken, found).await {
        // Only a preview lacks these rights, and the controller will look.
        Err(error) if error.is_forbidden() => {
            found.unchecked.insert(format!("whether Helm, Flux or Argo CD still has the objects: {error}"));
            Ok(())
        }
        outcome => outcome,
    }
}

/// The objects that exist already, and that davit has yet to write.
async fn taken(input: &Input, diff: &Diff) -> Result<Taken, ApiError> {
    let is_new = |item: &&Item| {
        input.last_applied.get(LastApplied::key_hash(&item.key)).is_none()
            && !(item.if_absent && item.key.is(NAMESPACE))
    };
    let new = Vec::from_iter(diff.items().filter(|_| input.session.policy.adopt).filter(is_new).cloned());
    let read = |item: Item| async move {
        let discovery = &input.session.shared.cluster.discovery;
        let Some(resource) = discovery.resolve_any(&item.key.kind, Some(&item.version)).await? else { return Ok(None) };
        let reply = match input.session.client.get(&resource, &item.key, View::Metadata).await {
            // The dry run explains these.
            Err(error) if error.is_forbidden() || error.is_conversion_failure() => None,
            reply => reply?,
        };
        let Some(reply) = reply else { return Ok(None) };
        let mut metadata = reply.parse::<Value>()?["metadata"].take();
        crate::json::remove(&mut metadata, &["managedFields"]);
        crate::json::remove(&mut metadata, &["annotations", KUBECTL_LAST_APPLIED]);
        Ok::<_, ApiError>(Some((item.key.clone(), metadata)))
    };
    input
        .session
        .client
        .width()
        .buffered(new.into_iter().map(read).collect())
        .try_filter_map(async |live| Ok(live))
        .try_collect()
        .await
}

async fn look(input: &Input, taken: &Taken, found: &mut Findings) -> Result<(), ApiError> {
    let cluster = &input.session.shared.cluster;
    for driver in drivers::find(cluster, taken).await? {
        found.hold(HoldReason::OwnershipConflict, driver.explanation);
        found.topics.insert(Topic::Object(driver.key));
    }
    for (namespace, name) in BTreeSet::from_iter(taken.values().filter_map(drivers::release_of)) {
        let stored = Records::of_release(&cluster.client, namespace, name).await?;
        let Some((records, release)) = stored else {
            continue;
        };
        let is_own = |(_, metadata): &(_, &Value)| drivers::release_of(metadata) == Some((namespace, name));
        let own = Vec::from_iter(taken.iter().filter(is_own).map(|(key, _)| key));
        let (title, left) = (format!("Helm's release {namespace}/{name}"), left_behind(input, &release));
        let own_name = input.spec.config.release_name.as_deref().unwrap_or(&input.revision.owner);
        let is_renamed = namespace == input.spec.install_namespace && own_name != name;
        if let Some((old, new)) = replaced_volume(input, taken, &left).filter(|_| is_renamed) {
            let remedy = format!("set spec.config.releaseName to {name}");
            let line = format!("{new} would start empty, while {title} has its data in {old}; {remedy}");
            found.hold(HoldReason::RequirementsNotMet, line);
            found.hopeless = true;
        }
        let is_successor = (namespace, name) == (&input.spec.install_namespace, own_name)
            || own.len() >= left.len()
            || own.iter().any(|key| key.is(CLAIM));
        if !is_successor {
            let (names, remedy) = (text::some_of(own, 5, ", "), "take them out of that release");
            found.warnings.insert(format!("{title} stays, and helm uninstall would delete {names}; {remedy}"));
            continue;
        }
        // An account learns nothing of a release that it may not retire.
        if may_retire(input, &records, &title, found).await? && !left.is_empty() {
            let names = text::some_of(left, 8, ", ");
            found.warnings.insert(format!("{title} has what the bundle lacks, and it stays: {names}"));
        }
        found.helm_releases.push(HelmRelease { namespace: records.namespace().into(), name: name.into() });
    }
    Ok(())
}

async fn may_retire(input: &Input, records: &Records, title: &str, found: &mut Findings) -> Result<bool, ApiError> {
    if records.is_busy() {
        let remedy = "wait for that, or end it with helm rollback";
        found.hold(HoldReason::RequirementsNotMet, format!("{title} is {}; {remedy}", records.status()));
        found.topics.extend(records.newest().cloned().map(Topic::Object));
    }
    match records.retire(&input.session.client, Apply::dry_run(View::Metadata)).await {
        Err(error) if error.is_forbidden() => {
            let (plural, namespace) = (records.plural(), records.namespace());
            let line = format!("retiring {title} takes the right to patch its {plural} in the namespace {namespace}");
            found.hold(HoldReason::Forbidden, line);
            found.topics.extend(Topic::rights());
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}

/// A claim or StatefulSet that a chart would leave behind, and the new one that it would make instead.
fn replaced_volume<'a>(input: &Input, taken: &Taken, left: &'a [ObjectKey]) -> Option<(&'a ObjectKey, ObjectKey)> {
    let is_chart = input.revision.facts.format == Format::Helm.name();
    let is_new =
        |key: &ObjectKey| !taken.contains_key(key) && input.last_applied.get(LastApplied::key_hash(key)).is_none();
    left.iter().filter(|old| is_chart && (old.is(CLAIM) || old.is(STATEFUL_SET))).find_map(|old| {
        let new = input.revision.items().find(|item| item.key.kind == old.kind && is_new(&item.key))?;
        Some((old, new.key.clone()))
    })
}

/// The release's objects that the revision does not have.
fn left_behind(input: &Input, release: &Release) -> Vec<ObjectKey> {
    let key_if_left = |object: Value| {
        let (metadata, group) =
            (&object["metadata"], string(&object["apiVersion"]).rsplit_once('/').map_or("", |it| it.0));
        let key = |namespace| ObjectKey::new((group, string(&object["kind"])), namespace, string(&metadata["name"]));
        let namespace = metadata["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or(&release.namespace);
        let is_kept = [namespace, ""].into_iter().any(|namespace| input.revision.entry(&key(namespace)).is_some());
        (!is_kept && metadata["name"].is_string()).then(|| key(string(&metadata["namespace"])))
    };
    release.objects().filter_map(key_if_left).collect()
}
