//! What a removal would do, found without doing it.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use serde_json::Value;

use super::data_rule::Keep;
use super::immutable;
use super::inspect::PAGE;
use super::session::Session;

use crate::api::{DeletionPolicy, GroupKind, ObjectKey, Recreate};
use crate::cluster::{ApiError, List, Resource, View};
use crate::json::string;
use crate::revision::{Item, LastApplied};

#[derive(Clone, Debug, PartialEq)]
pub enum PlannedAction {
    Deleted,
    /// A CRD, with so many resources that the bundle did not ship.
    Purged(usize),
    Kept(Keep),
}

/// Whether objects of a kind are deleted and created again when an immutable field changes.
pub fn may_recreate(kind: &GroupKind, policy: Recreate) -> bool {
    let subject =
        immutable::Subject { kind, live: &Value::Null, is_marked: false, keeps_pods: false, only_resizes: false };
    immutable::objection(subject, policy).is_none()
}

impl Session {
    /// Objects that are gone, or no longer ours, are left out.
    pub async fn dry_run_removal(
        &self,
        items: &[Item],
        last_applied: &LastApplied,
        policy: DeletionPolicy,
    ) -> Result<BTreeMap<ObjectKey, PlannedAction>, ApiError> {
        let asked = Vec::from_iter(items.iter().map(|item| self.action(item, last_applied, policy)));
        let answers: Vec<_> = self.client.width().buffered(asked).try_collect().await?;
        let mut actions: BTreeMap<_, _> =
            items.iter().zip(answers).filter_map(|(item, action)| Some((item.key.clone(), action?))).collect();
        // A CRD is judged only after the bundle's own custom resources have gone.
        let in_use = |item: &&Item| matches!(actions.get(&item.key), Some(PlannedAction::Kept(Keep::HasResources)));
        for crd in items.iter().filter(in_use).collect::<Vec<_>>() {
            let key = crd.key.clone();
            match self.instances_purged(crd, &actions, policy).await? {
                Some(0) => actions.insert(key, PlannedAction::Deleted),
                Some(count) => actions.insert(key, PlannedAction::Purged(count)),
                None => continue,
            };
        }
        Ok(actions)
    }

    async fn action(
        &self,
        item: &Item,
        last_applied: &LastApplied,
        policy: DeletionPolicy,
    ) -> Result<Option<PlannedAction>, ApiError> {
        let resource = self.shared.cluster.discovery.resolve_any(&item.key.kind, Some(&item.version)).await?;
        let Some(resource) = resource else { return Ok(None) };
        let known_uid = last_applied.get(LastApplied::key_hash(&item.key)).map(|entry| entry.uid);
        let live = self.look_up(&resource, &item.key).await?;
        if let Some(copy) = self.sharers(&item.key).first().filter(|_| live.is_some()) {
            return Ok(Some(PlannedAction::Kept(Keep::Shared(copy.revision.owner.clone()))));
        }
        let Some(live) = live.filter(|live| self.may_remove(&item.key, live, known_uid)) else {
            return Ok(None);
        };
        Ok(Some(
            self.reason_to_keep(item, &live, policy, true).await?.map_or(PlannedAction::Deleted, PlannedAction::Kept),
        ))
    }

    /// `None` if one of them stays.
    async fn instances_purged(
        &self,
        crd: &Item,
        actions: &BTreeMap<ObjectKey, PlannedAction>,
        policy: DeletionPolicy,
    ) -> Result<Option<usize>, ApiError> {
        let Some(resource) = self.client.crd(&crd.key).await?.and_then(|crd| crd.instances()) else { return Ok(None) };
        let Some(live) = self.look_up(&Resource::crds(), &crd.key).await? else { return Ok(None) };
        let reach = self.reach_of_purge(crd, &live).await?;
        let (mut list, mut count) = (List::new(&resource, View::Metadata, PAGE), 0);
        loop {
            let page = match list.values(&self.client).await {
                Err(error) if error.is_conversion_failure() => return Ok(None),
                page => page?,
            };
            let Some(page) = page else { return Ok(Some(count)) };
            for instance in page {
                let metadata = &instance["metadata"];
                let key = resource.key(string(&metadata["namespace"]), string(&metadata["name"]));
                let is_spared =
                    self.survives_purge(&key, &self.read(&key.kind, instance.to_string().as_bytes())?).await?;
                match actions.get(&key) {
                    Some(PlannedAction::Deleted) => {}
                    None if policy == DeletionPolicy::Purge && !is_spared && reach.includes(&key.namespace) => {
                        count += 1
                    }
                    _ => return Ok(None),
                }
            }
        }
    }
}
