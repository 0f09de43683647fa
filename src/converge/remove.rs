//! Deletes one object, or lets go of it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::live::Live;
use super::write::Failure;
use super::{Session, ownership};
use crate::api::kinds::{CRD, Kind, NAMESPACE};
use crate::api::{DeletionPolicy, GroupKind, ObjectKey, names};
use crate::cluster::{ApiError, Apply, List, Name, Precondition, Resource, View, parse};
use crate::json::{items, string};
use crate::revision::Item;

pub(super) const PAGE: usize = 250;
pub(super) const IN_USE: &str = "it still has resources";
const VOLUME: Kind = ("", "PersistentVolume");
const CLAIM: Kind = ("", "PersistentVolumeClaim");
const STATEFUL_SET: Kind = ("apps", "StatefulSet");

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Disposal {
    /// Delete, but release data.
    #[default]
    Delete,
    /// Delete data too.
    Purge,
    /// Release everything.
    Orphan,
}

impl From<DeletionPolicy> for Disposal {
    fn from(policy: DeletionPolicy) -> Self {
        match policy {
            DeletionPolicy::Delete => Self::Delete,
            DeletionPolicy::Purge => Self::Purge,
            DeletionPolicy::Orphan => Self::Orphan,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Removal {
    pub disposal: Disposal,
    /// A workload counts as gone only once its pods are.
    pub foreground: bool,
}

#[derive(Debug)]
pub enum Removed {
    /// It is gone, or it is no longer ours.
    Absent,
    Deleted,
    Released(String),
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
        let taken = self.shared.fleet.owner_of(self.owner(), &item.key).is_some() && *live.owner != *self.owner();
        if taken || !ownership::is_removable(self.owner(), &live, known_uid) || spared.contains(&live.uid_hash()) {
            return Ok(Removed::Absent);
        }
        if live.terminating && how.disposal != Disposal::Orphan {
            return Ok(Removed::Lingering(live.lingering()));
        }
        if let Some(reason) = self.reason_to_keep(item, &live, how.disposal).await? {
            self.release(&resource, &item.key, &live).await?;
            return Ok(Removed::Released(reason));
        }
        if item.key.is(STATEFUL_SET) && !self.has_freed_claims(&resource, &item.key, &live, how.disposal).await? {
            return Ok(Removed::Lingering("its volumes are being released".into()));
        }
        let propagation = if how.foreground && item.key.kind.is_workload() { "Foreground" } else { "Background" };
        // The version guards the decision: a mark to keep may have been set a moment ago.
        let precondition = Precondition { uid: &live.uid, resource_version: Some(&live.resource_version) };
        self.client.delete(&resource, &item.key, Some(precondition), propagation).await?;
        Ok(Removed::Deleted)
    }

    pub(super) async fn look_up(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Arc<Live>>, ApiError> {
        let working = self.caches.watch(&key.kind).is_some_and(|watch| watch.state().error.is_none());
        if let Some(live) = self.caches.get(key).filter(|_| working) {
            return Ok(Some(live));
        }
        let reply = self.client.get(resource, key, View::Metadata).await?;
        reply.map(|reply| self.read(&key.kind, &reply.body).map(Arc::new)).transpose()
    }

    pub(super) async fn reason_to_keep(
        &self,
        item: &Item,
        live: &Live,
        disposal: Disposal,
    ) -> Result<Option<String>, ApiError> {
        let key = &item.key;
        if disposal == Disposal::Orphan {
            return Ok(Some("the deletion orphans".into()));
        }
        if item.keep || live.keep {
            return Ok(Some("it is marked to be kept".into()));
        }
        if let Some(next_owner) = self.shared.fleet.next_owner(self.owner(), key) {
            return Ok(Some(format!("BundleDeployment {next_owner} waits for it")));
        }
        match key.kind.pair() {
            CRD => self.reason_to_keep_crd(key).await,
            NAMESPACE if disposal == Disposal::Purge => self.reason_to_keep_namespace(&key.name, live).await,
            VOLUME if disposal == Disposal::Purge => self.reason_to_keep_volume(key).await,
            _ => Ok((key.kind.holds_data() && disposal != Disposal::Purge).then(|| "it can hold data".into())),
        }
    }

    /// By now the instances that may go are gone, so any that remains keeps its CRD.
    async fn reason_to_keep_crd(&self, key: &ObjectKey) -> Result<Option<String>, ApiError> {
        if key.name == crate::api::crd::NAME {
            return Ok(Some("davit needs it".into()));
        }
        let Some(crd) = self.client.get_value(&Resource::crds(), key).await? else { return Ok(None) };
        let Some(resource) = instances_of(&crd) else {
            return Ok(Some("it serves no version, so its resources cannot be counted".into()));
        };
        let advice = if crd["spec"]["conversion"]["strategy"] == "Webhook" {
            ", and reading them may fail until its conversion webhook is installed again"
        } else {
            ""
        };
        let mut list = List::new(&resource, View::Metadata, 1);
        loop {
            match list.page(&self.client, |_| ()).await {
                Ok(None) => return Ok(None),
                Ok(Some(page)) if page.is_empty() => {}
                // A CRD that was never established has no endpoint, and nothing stored.
                Err(error) if error.is_not_found() && !is_established(&crd) => return Ok(None),
                Err(error) if !error.is_conversion_failure() => return Err(error),
                _ => return Ok(Some(format!("{IN_USE}{advice}"))),
            }
        }
    }

    async fn reason_to_keep_namespace(&self, name: &str, live: &Live) -> Result<Option<String>, ApiError> {
        if !live.created || name == self.shared.store.namespace() {
            return Ok(Some("davit did not create it".into()));
        }
        if let Some(user) = self.shared.fleet.namespace_user(self.owner(), name) {
            return Ok(Some(format!("BundleDeployment {user} uses it")));
        }
        let (resources, errors) = self.shared.cluster.discovery.everything().await?;
        if let Some(error) = errors.into_iter().next() {
            return Ok(Some(format!("it may hold something that is marked to be kept: {error}")));
        }
        for resource in resources.iter().filter(|resource| resource.namespaced && resource.kind.kind != "Event") {
            let mut list = List::new(resource, View::Metadata, PAGE).within(name);
            // With the controller's rights: an account cannot be asked to list every kind, and nothing is shown.
            while let Some(page) =
                list.page(&self.shared.cluster.client, |json| self.read(&resource.kind, json)).await?
            {
                if page.iter().any(|object| object.as_ref().is_ok_and(|object| object.keep)) {
                    return Ok(Some("it holds an object that is marked to be kept".into()));
                }
            }
        }
        Ok(None)
    }

    /// The volume of a claim that stays could never finish its deletion, nor take it back.
    async fn reason_to_keep_volume(&self, key: &ObjectKey) -> Result<Option<String>, ApiError> {
        // With the controller's rights: the claim may be anyone's, and nothing of it is shown.
        let client = &self.shared.cluster.client;
        let volume = client
            .get_value(&Resource::known(VOLUME, "v1", "persistentvolumes", false), key)
            .await?
            .unwrap_or_default();
        let bound = &volume["spec"]["claimRef"];
        let key = ObjectKey::new(CLAIM, string(&bound["namespace"]), string(&bound["name"]));
        if key.name.is_empty() {
            return Ok(None);
        }
        let Some(reply) = client.get(&claims(), &key, View::Metadata).await? else { return Ok(None) };
        let claim = self.read(&key.kind, &reply.body)?;
        let stays =
            claim.keep || *claim.owner != *self.owner() || self.shared.fleet.next_owner(self.owner(), &key).is_some();
        Ok((stays && !claim.terminating).then(|| "its claim stays".into()))
    }

    /// A StatefulSet whose `whenDeleted` is `Delete` owns its claims, so the garbage collector would take them.
    /// Takes one step towards cutting that tie, and tells whether it was cut already.
    async fn has_freed_claims(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        live: &Live,
        disposal: Disposal,
    ) -> Result<bool, ApiError> {
        let claims = claims();
        let is_tie = |reference: &Value| reference["uid"] == *live.uid;
        let (mut list, mut owned) = (List::new(&claims, View::Metadata, PAGE).within(&key.namespace), Vec::new());
        // With the controller's rights: most StatefulSets own no claim, and nothing is shown.
        while let Some(page) = list.values(&self.shared.cluster.client).await? {
            let page = page.into_iter().map(|mut claim| claim["metadata"].take());
            owned.extend(page.filter(|claim| items(&claim["ownerReferences"]).any(is_tie)));
        }
        let must_stay =
            |claim: &Value| disposal != Disposal::Purge || names::says_keep(|name| claim["annotations"][name].as_str());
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
                let others: Vec<_> = items(&claim["ownerReferences"]).filter(|reference| !is_tie(reference)).collect();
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
        let spared = item.keep
            || live.keep
            || item.key.name == crate::api::crd::NAME
            || self.shared.fleet.next_owner(self.owner(), &item.key).is_some();
        let crd = reply.parse()?;
        let resource = instances_of(&crd)
            .filter(|_| is_established(&crd) && !spared && ownership::is_removable(self.owner(), &live, known_uid));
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
                let fleet = &self.shared.fleet;
                if instance.keep
                    || fleet.owner_of(self.owner(), &key).or_else(|| fleet.next_owner(self.owner(), &key)).is_some()
                {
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

fn claims() -> Resource {
    Resource::known(CLAIM, "v1", "persistentvolumeclaims", true)
}

fn is_established(crd: &Value) -> bool {
    items(&crd["status"]["conditions"])
        .any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

/// A CRD's resources in one of its versions.
pub fn instances_in(crd: &Value, version: &str) -> Resource {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let kind = GroupKind::new(string(&spec["group"]), string(&names["kind"]));
    Resource::known(kind, version, string(&names["plural"]), spec["scope"] == "Namespaced")
}

/// In the storage version if it is served, since that needs no conversion.
pub fn instances_of(crd: &Value) -> Option<Resource> {
    let served = items(&crd["spec"]["versions"]).filter(|version| version["served"] == true);
    served.max_by_key(|version| version["storage"] == true).map(|version| instances_in(crd, string(&version["name"])))
}
