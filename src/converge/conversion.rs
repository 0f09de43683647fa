//! Keeps the resources of a CRD that stays usable, when the backend of its conversion webhook is about to go.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::data_rule::Keep;
use super::live::Live;
use super::needs::Needs;
use super::session::Session;
use super::storage_version::Migration;
use crate::api::{DeletionPolicy, ObjectKey};
use crate::cluster::{ApiError, Apply, Crd, Resource, View};
use crate::revision::Item;

pub enum Conversion {
    /// The CRD goes too, or needs nothing that does.
    Unaffected,
    /// All its resources are stored in one version, and it now serves that alone.
    SwitchedOff,
    /// The Service, its workloads and all that they need have to stay.
    Needs(BTreeSet<ObjectKey>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CrdRollback {
    /// It stays as it is, since resources may be stored under it.
    Keep,
    /// The backend of its conversion webhook goes back, and so does the CRD, which loses nothing by that.
    Revert,
    /// That backend would go back while resources need it.
    Unsafe,
}

impl Session {
    /// `services` are those that are about to go. `policy` is `None` for a CRD that the current revision still has.
    pub(super) async fn settle_conversion(
        &self,
        item: &Item,
        services: &[Item],
        policy: Option<DeletionPolicy>,
    ) -> Result<Conversion, ApiError> {
        // The stored manifest spares most CRDs a request.
        if Crd::read(self.shared.store.body(item).await?).is_none_or(|crd| !crd.has_conversion_webhook()) {
            return Ok(Conversion::Unaffected);
        }
        let Some(crd) = self.shared.cluster.client.crd(&item.key).await? else { return Ok(Conversion::Unaffected) };
        let named = crd.conversion_service();
        let Some(service) = services.iter().find(|service| Some(&service.key) == named.as_ref()) else {
            return Ok(Conversion::Unaffected);
        };
        // Another sharer needs all of its versions. Among sharers that all leave, the label tells nothing.
        let is_ours = |live: &Arc<Live>| {
            self.sharers(&item.key).is_empty()
                && (*live.owner == *self.owner() || self.shared.owners.exists(&live.owner))
        };
        if let Some((policy, live)) = policy.zip(self.caches.get(&item.key).filter(is_ours))
            && self.look_up_installer(&Resource::crds(), &item.key, &live).await?.is_none()
        {
            match self.reason_to_keep(item, &live, policy, true).await? {
                None => return Ok(Conversion::Unaffected),
                Some(Keep::HandedOver(_)) => {}
                Some(_) if crd.stored_versions().eq([crd.storage_version()]) || !self.has_resources(&crd).await? => {
                    return self.switch_off(&item.key, &crd).await.map(|()| Conversion::SwitchedOff);
                }
                Some(_) => {}
            }
        }
        let needs = Needs::load(&self.shared.store, &service.revision).await?;
        Ok(Conversion::Needs(needs.closure(needs.backends(&service.key).into_iter().chain([service.key.clone()]))))
    }

    /// What a rollback to `older` is to do with a CRD that is at the manifest `newer`.
    pub async fn prepare_crd_rollback(&self, newer: &Item, older: &Item) -> Result<CrdRollback, ApiError> {
        let (store, target) = (&self.shared.store, &older.revision);
        let live = self.shared.cluster.client.crd(&newer.key).await?;
        let Some((service, live)) = live.and_then(|live| Some((live.conversion_service()?, live))) else {
            return Ok(CrdRollback::Keep);
        };
        let Some(old) = Crd::read(store.body(older).await?) else { return Ok(CrdRollback::Keep) };
        let knows_every_version =
            old.conversion_service().as_ref() == Some(&service) && live.versions().all(|version| old.has(version));
        // What the target lacks is spared by pruning.
        let goes_back = |key: &ObjectKey| {
            target.entry(key).zip(newer.revision.entry(key)).is_some_and(|(old, new)| old.hash != new.hash)
        };
        if knows_every_version
            || !Needs::load(store, &newer.revision).await?.backends(&service).iter().chain([&service]).any(goes_back)
        {
            return Ok(CrdRollback::Keep);
        }
        let new = Crd::read(store.body(newer).await?);
        let is_unchanged =
            |version: &str| old.has(version) && old.schema(version) == new.as_ref().and_then(|new| new.schema(version));
        if live.stored_versions().all(is_unchanged) {
            return Ok(CrdRollback::Revert);
        }
        if !live.has(old.storage_version()) || self.has_resources(&live).await? {
            return Ok(CrdRollback::Unsafe);
        }
        let surviving = old.versions().map(String::from).collect();
        self.migrate(&Migration { crd: newer.key.clone(), target: old.storage_version().into(), surviving }).await?;
        Ok(CrdRollback::Revert)
    }

    /// Without a webhook, another version would show and take the resources with only their apiVersion changed.
    async fn switch_off(&self, key: &ObjectKey, crd: &Crd) -> Result<(), ApiError> {
        let mut patch = vec![
            json!({"op": "test", "path": "/metadata/generation", "value": crd.metadata().generation}),
            json!({"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}}),
        ];
        for (index, version) in crd.versions().enumerate() {
            let path = format!("/spec/versions/{index}/served");
            patch.push(json!({"op": "add", "path": path, "value": version == crd.storage_version()}));
        }
        self.client.patch(Resource::crds().path(key), &patch.into(), Apply::write(View::Metadata)).await.map(drop)
    }
}
