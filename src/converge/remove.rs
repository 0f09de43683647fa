//! Deletes one object, or lets go of it.

use serde_json::{Value, json};

use super::data_rule::{Keep, Ruling};
use super::inspect::PAGE;
use super::live::Live;
use super::outcome::Failure;
use super::ownership;
use super::session::Session;
use crate::api::kinds::STATEFUL_SET;
use crate::api::{DeletionPolicy, ObjectKey, names};
use crate::cluster::{ApiError, Apply, Crd, List, Name, Precondition, Resource, View, parse};
use crate::json::{items, string};
use crate::revision::Item;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Removal {
    pub policy: DeletionPolicy,
    /// A workload counts as gone only once its pods are.
    pub foreground: bool,
}

#[derive(Debug)]
pub enum Removed {
    /// It is gone, or it is no longer ours.
    Absent,
    Deleted,
    Released(Keep),
    /// It has been deleted, and is not gone yet.
    Lingering(String),
}

impl Session {
    /// `spared` holds the UIDs of the wanted objects: one object can be served under two groups.
    pub(super) async fn remove(
        &self,
        item: &Item,
        known_uid: Option<u64>,
        how: Removal,
        spared: &[u64],
    ) -> Result<Removed, Failure> {
        let Some(resource) = self.shared.cluster.discovery.resolve_any(&item.key.kind, Some(&item.version)).await?
        else {
            return Ok(Removed::Absent);
        };
        let live = match self.look_up(&resource, &item.key).await {
            // An install namespace that was there already was never ours, and takes no rights.
            Err(error) if error.is_forbidden() && item.if_absent && known_uid.is_none_or(|uid| uid == 0) => None,
            outcome => outcome?,
        };
        let Some(live) = live else { return Ok(Removed::Absent) };
        let taken = self.shared.owners.owner_of(self.owner(), &item.key).is_some() && *live.owner != *self.owner();
        if taken || !ownership::is_removable(self.owner(), &live, known_uid) || spared.contains(&live.uid_hash()) {
            return Ok(Removed::Absent);
        }
        if live.terminating && how.policy != DeletionPolicy::Orphan {
            return Ok(Removed::Lingering(live.lingering()));
        }
        if let Some(reason) = self.reason_to_keep(item, &live, how.policy).await? {
            self.release(&resource, &item.key, &live).await?;
            return Ok(Removed::Released(reason));
        }
        if item.key.is(STATEFUL_SET) && !self.has_freed_claims(&resource, &item.key, &live, how.policy).await? {
            return Ok(Removed::Lingering("its volumes are being released".into()));
        }
        let propagation = if how.foreground && item.key.kind.is_workload() { "Foreground" } else { "Background" };
        // The version guards the decision: a mark to keep may have been set a moment ago.
        let precondition = Precondition { uid: &live.uid, resource_version: Some(&live.resource_version) };
        self.client.delete(&resource, &item.key, Some(precondition), propagation).await?;
        Ok(Removed::Deleted)
    }

    /// A StatefulSet whose `whenDeleted` is `Delete` owns its claims, so the garbage collector would take them.
    /// Takes one step towards removing those ownerReferences, and tells whether they are gone.
    async fn has_freed_claims(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        live: &Live,
        policy: DeletionPolicy,
    ) -> Result<bool, ApiError> {
        let claims = Resource::claims();
        let names_the_set = |reference: &Value| reference["uid"] == *live.uid;
        let (mut list, mut owned) = (List::new(&claims, View::Metadata, PAGE).within(&key.namespace), Vec::new());
        // With the controller's rights: most StatefulSets own no claim, and nothing is shown.
        while let Some(page) = list.values(&self.shared.cluster.client).await? {
            let page = page.into_iter().map(|mut claim| claim["metadata"].take());
            owned.extend(page.filter(|claim| items(&claim["ownerReferences"]).any(names_the_set)));
        }
        let must_stay = |claim: &Value| {
            policy != DeletionPolicy::Purge || names::says_keep(|name| claim["annotations"][name].as_str())
        };
        if !owned.iter().any(must_stay) {
            return Ok(true);
        }
        let Some(set) = self.client.get_value(resource, key).await? else { return Ok(true) };
        let write = Apply::write(View::Metadata);
        if set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
            let spec = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}});
            self.client.patch(resource.path(key), &json!({"metadata": {"uid": live.uid}, "spec": spec}), write).await?;
        } else if set["status"]["observedGeneration"] == set["metadata"]["generation"] {
            // Its controller frees only the claims of the pods that it gets to.
            for claim in owned {
                let others: Vec<_> =
                    items(&claim["ownerReferences"]).filter(|reference| !names_the_set(reference)).collect();
                let patch =
                    json!({"metadata": {"resourceVersion": claim["resourceVersion"], "ownerReferences": others}});
                self.client
                    .patch(claims.path(&claims.key(&key.namespace, string(&claim["name"]))), &patch, write)
                    .await?;
            }
        }
        Ok(false)
    }

    async fn release(&self, resource: &Resource, key: &ObjectKey, live: &Live) -> Result<(), ApiError> {
        let labels = json!({names::OWNER_KIND_LABEL: null, names::OWNER_NAME_LABEL: null});
        let patch =
            json!({"metadata": {"uid": live.uid, "labels": labels, "annotations": {names::RELEASED_BY: self.owner()}}});
        match self.client.patch(resource.path(key), &patch, Apply::write(View::Metadata)).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes the resources of one of the bundle's CRDs, but for those that are marked or are another owner's.
    pub(super) async fn purge_instances(&self, item: &Item, known_uid: Option<u64>) -> Result<Removed, Failure> {
        let Some(reply) = self.client.get(&Resource::crds(), &item.key, View::Full).await? else {
            return Ok(Removed::Absent);
        };
        let live = self.read(&item.key.kind, &reply.body)?;
        let is_spared = matches!(self.ruling(item, &live, DeletionPolicy::Purge), Ruling::Keep(_))
            || !ownership::is_removable(self.owner(), &live, known_uid);
        let resource =
            Crd::read(reply.parse()?).filter(|crd| crd.is_established() && !is_spared).and_then(|crd| crd.instances());
        let Some(resource) = resource else { return Ok(Removed::Absent) };
        let (mut list, mut outcome) = (List::new(&resource, View::Metadata, PAGE), Removed::Absent);
        let read = |json: &[u8]| {
            let metadata = &parse::<Value>(json)?["metadata"];
            Ok::<_, ApiError>((
                Name::new(string(&metadata["namespace"]), string(&metadata["name"])),
                self.read(&resource.kind, json)?,
            ))
        };
        while let Some(page) = list.page(&self.client, read).await? {
            for instance in page {
                let (name, instance) = instance?;
                let key = name.key(&resource.kind);
                if self.survives_purge(&key, &instance) {
                    continue;
                }
                if instance.terminating {
                    outcome = Removed::Lingering(format!("its resource {key} remains: {}", instance.lingering()));
                    continue;
                }
                let precondition =
                    Precondition { uid: &instance.uid, resource_version: Some(&instance.resource_version) };
                self.client.delete(&resource, &key, Some(precondition), "Background").await?;
                if matches!(outcome, Removed::Absent) {
                    outcome = Removed::Lingering("its resources are being deleted".into());
                }
            }
        }
        Ok(outcome)
    }

    /// Removes one of the bundle's webhook configurations that stands in the way of its own backend.
    pub(super) async fn delete_webhook(&self, item: &Item) -> Result<(), Failure> {
        let resource = self.resource(&item.api()).await?;
        if let Some(live) = self.caches.get(&item.key).filter(|live| *live.owner == *self.owner()) {
            let precondition = Precondition { uid: &live.uid, resource_version: None };
            self.urgent.delete(&resource, &item.key, Some(precondition), "Background").await?;
        }
        Ok(())
    }
}
