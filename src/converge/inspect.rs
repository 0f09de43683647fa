//! Asks the cluster what the data rule cannot know by itself.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;

use super::data_rule::{self, Inspection, Keep, Ruling, Subject};
use super::live::Live;
use super::session::Session;
use crate::api::kinds::VOLUME;
use crate::api::{DeletionPolicy, ObjectKey};
use crate::cluster::{ApiError, List, Resource, View};
use crate::revision::Item;

pub const PAGE: usize = 250;

impl Session {
    /// The live object, from its watch if that works and shows it.
    pub(super) async fn look_up(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Arc<Live>>, ApiError> {
        let working = self.caches.watch(&key.kind).is_some_and(|watch| watch.state().error.is_none());
        if let Some(live) = self.caches.get(key).filter(|_| working) {
            return Ok(Some(live));
        }
        let reply = self.client.get(resource, key, View::Metadata).await?;
        reply.map(|reply| self.read(&key.kind, &reply.body).map(Arc::new)).transpose()
    }

    pub(super) fn ruling(&self, item: &Item, live: &Live, policy: DeletionPolicy) -> Ruling {
        let (key, next_owner) = (&item.key, self.shared.owners.next_owner(self.owner(), &item.key));
        let is_created = live.created && key.name != self.shared.store.namespace();
        let subject = Subject { key, is_marked: item.keep || live.keep, is_created, next_owner: next_owner.as_deref() };
        data_rule::rule(subject, policy)
    }

    pub(super) async fn reason_to_keep(
        &self,
        item: &Item,
        live: &Live,
        policy: DeletionPolicy,
    ) -> Result<Option<Keep>, ApiError> {
        match self.ruling(item, live, policy) {
            Ruling::Delete => Ok(None),
            Ruling::Keep(reason) => Ok(Some(reason)),
            Ruling::Inspect(Inspection::CustomResources) => self.reason_to_keep_crd(&item.key).await,
            Ruling::Inspect(Inspection::NamespaceContent) => self.reason_to_keep_namespace(&item.key.name).await,
            Ruling::Inspect(Inspection::BoundClaim) => self.reason_to_keep_volume(&item.key).await,
        }
    }

    /// Whether a purge spares a custom resource that the bundle did not ship.
    pub(super) fn survives_purge(&self, key: &ObjectKey, instance: &Live) -> bool {
        let owners = &self.shared.owners;
        instance.keep || owners.owner_of(self.owner(), key).or_else(|| owners.next_owner(self.owner(), key)).is_some()
    }

    /// By now the custom resources that may go are gone, so any that remains keeps its CRD.
    async fn reason_to_keep_crd(&self, key: &ObjectKey) -> Result<Option<Keep>, ApiError> {
        let Some(crd) = self.client.crd(key).await? else { return Ok(None) };
        let Some(resource) = crd.instances() else { return Ok(Some(Keep::NoServedVersion)) };
        let mut list = List::new(&resource, View::Metadata, 1);
        loop {
            match list.page(&self.client, |_| ()).await {
                Ok(None) => return Ok(None),
                Ok(Some(page)) if page.is_empty() => {}
                // A CRD that was never established has no endpoint, and nothing stored.
                Err(error) if error.is_not_found() && !crd.is_established() => return Ok(None),
                Err(error) if !error.is_conversion_failure() => return Err(error),
                _ => return Ok(Some(Keep::HasResources { has_conversion_webhook: crd.has_conversion_webhook() })),
            }
        }
    }

    async fn reason_to_keep_namespace(&self, name: &str) -> Result<Option<Keep>, ApiError> {
        if let Some(user) = self.shared.owners.namespace_user(self.owner(), name) {
            return Ok(Some(Keep::NamespaceInUse(user)));
        }
        let (resources, errors) = self.shared.cluster.discovery.everything().await?;
        if let Some(error) = errors.into_iter().next() {
            return Ok(Some(Keep::ContentUnknown(error.to_string())));
        }
        for resource in resources.iter().filter(|resource| resource.namespaced && resource.kind.kind != "Event") {
            let mut list = List::new(resource, View::Metadata, PAGE).within(name);
            // With the controller's rights: an account cannot be asked to list every kind, and nothing is shown.
            while let Some(page) =
                list.page(&self.shared.cluster.client, |json| self.read(&resource.kind, json)).await?
            {
                if page.iter().any(|object| object.as_ref().is_ok_and(|object| object.keep)) {
                    return Ok(Some(Keep::HoldsMarked));
                }
            }
        }
        Ok(None)
    }

    /// The deletion of a volume whose claim stays could neither finish nor be taken back.
    async fn reason_to_keep_volume(&self, key: &ObjectKey) -> Result<Option<Keep>, ApiError> {
        // With the controller's rights: the claim may be anyone's, and nothing of it is shown.
        let (client, claims) = (&self.shared.cluster.client, Resource::claims());
        let path = Resource::known(VOLUME, "v1", "persistentvolumes", false).path(key);
        let bound = client.get_path::<PersistentVolume>(path).await?.and_then(|volume| volume.spec?.claim_ref);
        let Some(key) = bound.and_then(|bound| Some(claims.key(&bound.namespace?, &bound.name?))) else {
            return Ok(None);
        };
        let Some(reply) = client.get(&claims, &key, View::Metadata).await? else { return Ok(None) };
        let claim = self.read(&key.kind, &reply.body)?;
        let stays =
            claim.keep || *claim.owner != *self.owner() || self.shared.owners.next_owner(self.owner(), &key).is_some();
        Ok((stays && !claim.terminating).then_some(Keep::ClaimStays))
    }
}
