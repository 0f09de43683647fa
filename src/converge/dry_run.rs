//! What a removal would do, found without doing it.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::remove::{IN_USE, PAGE};
use super::{Disposal, Session, immutable, instances_of, ownership};
use crate::api::kinds::CRD;
use crate::api::{GroupKind, ObjectKey, Recreate};
use crate::cluster::{ApiError, List, Resource, View};
use crate::json::string;
use crate::revision::{Item, LastApplied};

#[derive(Clone, Debug, PartialEq)]
pub enum PlannedAction {
    Deleted,
    /// A CRD, with so many resources that the bundle did not ship.
    Purged(usize),
    Kept(String),
}

/// Whether objects of a kind are deleted and created again when an immutable field changes.
pub fn may_recreate(kind: &GroupKind, policy: Recreate) -> bool {
    immutable::objection(kind, &Value::Null, false, policy).is_none()
}

impl Session {
    /// Objects that are gone, or no longer ours, are left out.
    pub async fn dry_run_removal(
        &self,
        items: &[Item],
        last_applied: &LastApplied,
        disposal: Disposal,
    ) -> Result<BTreeMap<ObjectKey, PlannedAction>, ApiError> {
        let asked = items.iter().map(|item| self.action(item, last_applied, disposal));
        let answers: Vec<_> = stream::iter(asked).buffered(16).try_collect().await?;
        let mut actions: BTreeMap<_, _> =
            items.iter().zip(answers).filter_map(|(item, action)| Some((item.key.clone(), action?))).collect();
        // A CRD is judged only after those of its resources have gone that go.
        let in_use =
            |key: &&ObjectKey| matches!(actions.get(*key), Some(PlannedAction::Kept(why)) if why.starts_with(IN_USE));
        for key in actions.keys().filter(|key| key.is(CRD)).filter(in_use).cloned().collect::<Vec<_>>() {
            match self.instances_purged(&key, &actions, disposal).await? {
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
        disposal: Disposal,
    ) -> Result<Option<PlannedAction>, ApiError> {
        let resource = self.shared.cluster.discovery.resolve_any(&item.key.kind, Some(&item.version)).await?;
        let Some(resource) = resource else { return Ok(None) };
        let known_uid = last_applied.get(LastApplied::key_hash(&item.key)).map(|entry| entry.uid);
        let live = self.look_up(&resource, &item.key).await?;
        let Some(live) = live.filter(|live| ownership::is_removable(self.owner(), live, known_uid)) else {
            return Ok(None);
        };
        Ok(Some(self.reason_to_keep(item, &live, disposal).await?.map_or(PlannedAction::Deleted, PlannedAction::Kept)))
    }

    /// `None` if one of them stays.
    async fn instances_purged(
        &self,
        crd: &ObjectKey,
        actions: &BTreeMap<ObjectKey, PlannedAction>,
        disposal: Disposal,
    ) -> Result<Option<usize>, ApiError> {
        let crd = self.client.get_value(&Resource::crds(), crd).await?;
        let Some(resource) = crd.as_ref().and_then(instances_of) else { return Ok(None) };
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
                let is_spared = self.read(&key.kind, instance.to_string().as_bytes())?.keep
                    || self.shared.fleet.owner_of(self.owner(), &key).is_some();
                match actions.get(&key) {
                    Some(PlannedAction::Deleted) => {}
                    None if disposal == Disposal::Purge && !is_spared => count += 1,
                    _ => return Ok(None),
                }
            }
        }
    }
}
