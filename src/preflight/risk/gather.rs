//! Reads what the risks of a candidate depend on, from the stored revisions and the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::crds;
use super::list::{Kind, Risk, list};
use super::objects::{Effects, Objects, Upgrade};
use crate::api::kinds::{API_SERVICE, CLUSTER_ROLE, CRD, RBAC, SERVICE_ACCOUNT, VOLUME};
use crate::api::{DeletionPolicy, ObjectKey};
use crate::cluster::{self, ApiError, List, Resource, View};
use crate::converge::{Effect, Keep, PlannedAction};
use crate::json::{items, string};
use crate::preflight::changes::Diff;
use crate::preflight::input::Input;
use crate::render::{Hidden, Requirement};
use crate::revision::{Item, Occasion, Revision};

/// What the checks and dry runs have shown.
pub fn effects(input: &Input, diff: &Diff, missing: &[Requirement]) -> Effects {
    let installs = input.spec.source.catalog.as_ref().is_some_and(|catalog| catalog.install_dependencies);
    let providers = missing.iter().filter(|_| installs).map(ToString::to_string).collect();
    let mut effects = Effects { providers, ..Effects::default() };
    for (key, (_, effect)) in &diff.written {
        if *effect == Effect::Recreated && key.kind.is_workload() {
            effects.recreated.insert(key.clone());
        } else if *effect != Effect::Created && (key.is(CRD) || key.is(SERVICE_ACCOUNT) || key.kind.group == RBAC) {
            effects.existing.insert(key.clone());
        }
    }
    effects
}

/// A first install has no risks, since there is nothing to compare it with.
pub async fn of_candidate(input: &Input, mut effects: Effects) -> Result<Vec<Risk>, ApiError> {
    let (current, store) = (input.plan.revisions.first(), &input.session.shared.store);
    if current.is_none() && input.installed_version.is_none() {
        return Ok(Vec::new());
    }
    let running = running(input);
    let (mut old, mut new, mut losses) = (Objects::new(), Objects::new(), Vec::new());
    for item in with_hooks(&input.revision) {
        let (key, earlier) = (&item.key, running.get(&item.key));
        let is_changed = earlier.is_none_or(|earlier| earlier.hash != item.hash);
        let (mut before, mut after) = (Value::Null, Value::Null);
        if is_context(key) || (is_changed && (!key.kind.is_built_in() || (key.is(CRD) && earlier.is_some()))) {
            after = store.body(&item).await?;
            if let Some(earlier) = earlier {
                before = if is_changed { store.body(earlier).await? } else { after.clone() };
            }
        }
        // What a shared CRD loses is told by its holder's copy.
        if let Some(held) = holders_copy(input, key).filter(|_| key.is(CRD) && effects.existing.contains(key)) {
            (before, after) = (store.body(&held).await?, store.body(&item).await?);
        }
        // CRDs are large, so only one pair is in memory at a time.
        if key.is(CRD) {
            let [before, after] = [&mut before, &mut after].map(|crd| Objects::from([(key.clone(), crd.take())]));
            losses.extend(crds::lost(&before, &after));
        }
        old.extend(earlier.map(|_| (key.clone(), before)));
        new.insert(key.clone(), after);
    }
    let dropped: Vec<_> = running.into_values().filter(|item| !new.contains_key(&item.key)).collect();
    for item in &dropped {
        old.insert(item.key.clone(), if item.key.is(CRD) { Value::Null } else { store.body(item).await? });
    }
    effects.released.extend(released(input, dropped).await?);
    if new.iter().any(|(key, role)| key.is(CLUSTER_ROLE) && old.get(key) != Some(role)) {
        effects.aggregators = aggregators(input).await?;
    }

    let version = current.and_then(|current| current.facts.version.as_deref()).or(input.installed_version.as_deref());
    let versions = version.map(|from| (from, input.origin.version.as_str()));
    let mut risks = list(&Upgrade { old: &old, new: &new, versions, effects: &effects });
    risks.extend(losses.into_iter().map(|detail| Risk { kind: Kind::Crd, detail }));
    risks.sort();
    let hidden = Hidden::new(&input.secrets());
    Ok(risks.into_iter().map(|risk| risk.hiding(&hidden)).collect())
}

/// The current revision with its hooks of all occasions. What awaits pruning counts only if the candidate has it
/// again, since its removal was decided with an earlier start.
fn running(input: &Input) -> BTreeMap<ObjectKey, Item> {
    let current = input.plan.revisions.first().into_iter().flat_map(with_hooks);
    let revived = input.plan.obsolete.iter().filter(|desired| input.revision.entry(&desired.item.key).is_some());
    let planned = revived.chain(&input.plan.wanted).map(|desired| desired.item.clone());
    current.chain(planned).map(|item| (item.key.clone(), item)).collect()
}

/// Of the objects that share a name, the one that an upgrade writes comes last, and so counts.
fn with_hooks(revision: &Arc<Revision>) -> impl Iterator<Item = Item> {
    let of_upgrade = Occasion::Upgrade.events().map(|event| revision.hooks_of(event));
    revision.hook_items().chain(of_upgrade.into_iter().flatten()).chain(revision.items())
}

fn holders_copy(input: &Input, key: &ObjectKey) -> Option<Item> {
    let live = input.session.caches.get(key)?;
    input.session.sharers(key).into_iter().find(|copy| copy.revision.owner == *live.owner)
}

/// Such an object bears on the risks of others, even if it does not change itself.
fn is_context(key: &ObjectKey) -> bool {
    key.kind.group == RBAC
        || key.kind.is_workload()
        || key.kind.is_webhook_configuration()
        || key.is(API_SERVICE)
        || key.is(VOLUME)
}

async fn aggregators(input: &Input) -> Result<Vec<(ObjectKey, Value)>, ApiError> {
    let roles = Resource::known(CLUSTER_ROLE, "v1", "clusterroles", false);
    let selectors = |json: &[u8]| {
        let role: Value = cluster::parse(json).unwrap_or_default();
        let key = roles.key("", string(&role["metadata"]["name"]));
        Vec::from_iter(items(&role["aggregationRule"]["clusterRoleSelectors"]).map(|it| (key.clone(), it.clone())))
    };
    match List::new(&roles, View::Full, 250).all(&input.session.shared.cluster.client, selectors).await {
        // Someone who only previews may lack the right.
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        found => found,
    }
}

async fn released(input: &Input, mut dropped: Vec<Item>) -> Result<Vec<ObjectKey>, ApiError> {
    dropped.retain(|item| !item.key.is(CRD) && item.hook.is_none());
    if dropped.is_empty() {
        return Ok(Vec::new());
    }
    let actions = match input.session.dry_run_removal(&dropped, &input.last_applied, DeletionPolicy::Delete).await {
        // The hold `Forbidden` reports that.
        Err(error) if error.is_forbidden() => BTreeMap::new(),
        actions => actions?,
    };
    let stays = |action: &PlannedAction| matches!(action, PlannedAction::Kept(why) if !matches!(why, Keep::HandedOver(_) | Keep::Shared(_)));
    Ok(actions.into_iter().filter(|(_, action)| stays(action)).map(|(key, _)| key).collect())
}
