//! Asks the cluster what the data rule cannot know by itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::data_rule::{self, Inspection, Keep, Ruling, Subject};
use super::dependents::Dependent;
use super::leaving::{Left, Reach};
use super::live::Live;
use super::needs::Needs;
use super::others_fields;
use super::session::Session;
use crate::api::kinds::{CLAIM, CRD, VOLUME};
use crate::api::{DeletionPolicy, GroupKind, ObjectKey};
use crate::cluster::{self, ApiError, Crd, List, Resource, View};
use crate::revision::Item;
use crate::text;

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

    pub(super) fn ruling(&self, item: &Item, live: &Live, policy: DeletionPolicy, may_hand_over: bool) -> Ruling {
        let (key, next_owner) =
            (&item.key, self.shared.owners.next_owner(self.owner(), &item.key).filter(|_| may_hand_over));
        let is_created = live.created && key.name != self.shared.store.namespace();
        let is_left_by_hook = item.hook.as_ref().is_some_and(|hook| hook.stays(key));
        let subject = Subject {
            key,
            is_marked: item.keep || live.keep,
            is_kept_for_sharer: live.left == Left::Object,
            is_created,
            is_left_by_hook,
            next_owner: next_owner.as_deref(),
        };
        data_rule::rule(subject, policy)
    }

    pub(super) async fn reason_to_keep(
        &self,
        item: &Item,
        live: &Live,
        policy: DeletionPolicy,
        may_hand_over: bool,
    ) -> Result<Option<Keep>, ApiError> {
        let key = &item.key;
        let reason = match self.ruling(item, live, policy, may_hand_over) {
            Ruling::Delete => None,
            Ruling::Keep(reason) => Some(reason),
            Ruling::Inspect(Inspection::CustomResources) => self.reason_to_keep_crd(key).await?,
            Ruling::Inspect(Inspection::NamespaceContent) => Box::pin(self.reason_to_keep_namespace(item)).await?,
            Ruling::Inspect(Inspection::BoundClaim) => self.reason_to_keep_volume(key).await?,
            Ruling::Inspect(Inspection::ClaimsOfClass) => self.claim_of_class(&key.name).await?.map(Keep::ClassOf),
            Ruling::Inspect(Inspection::SecretContent) => Box::pin(self.reason_to_keep_secret(item, live)).await?,
        };
        // A workload's claims are detached from it instead, so that its pods can stop.
        if reason.is_some() || key.kind.is_workload() {
            return Ok(reason);
        }
        Ok(self.owned_data(key, live, policy).await?.map(Keep::OwnsData))
    }

    /// Some data that the garbage collector would delete with the object, and that the policy spares.
    pub(super) async fn owned_data(
        &self,
        key: &ObjectKey,
        live: &Live,
        policy: DeletionPolicy,
    ) -> Result<Option<ObjectKey>, ApiError> {
        let dependents = self.dependents_in(&key.namespace).await?;
        let spared = dependents.data_below(&live.uid).find(|data| policy != DeletionPolicy::Purge || data.is_marked);
        Ok(spared.map(|data| data.key.clone()))
    }

    /// Fails while a custom resource might own data through a kind that cannot be listed. Other objects rarely own
    /// custom resources, and someone else's broken API must not block every deletion.
    pub(super) async fn rule_out_owned_data(
        &self,
        key: &ObjectKey,
        live: &Live,
        policy: DeletionPolicy,
    ) -> Result<(), ApiError> {
        if key.kind.is_built_in() {
            return Ok(());
        }
        let dependents = self.dependents_in(&key.namespace).await?;
        let is_spared = |data: &Dependent| policy != DeletionPolicy::Purge || data.is_marked;
        // This scan may be newer than the one that let the object go.
        if let Some(data) = dependents.data_below(&live.uid).find(|data| is_spared(data)) {
            return Err(ApiError::NotYet(format!("it owns {}", data.key)));
        }
        dependents.untraced(is_spared).map_or(Ok(()), |(data, kind, error)| {
            let (data, kind) = (&data.key, &kind.kind);
            Err(ApiError::NotYet(format!("it may own {data} through kind {kind}, which cannot be listed: {error}")))
        })
    }

    /// Whether a purge spares a custom resource that the bundle did not ship.
    pub(super) async fn survives_purge(&self, key: &ObjectKey, instance: &Live) -> Result<bool, ApiError> {
        let owners = &self.shared.owners;
        let is_others = owners.owner_of(self.owner(), key).or_else(|| owners.next_owner(self.owner(), key)).is_some();
        Ok(instance.keep || is_others || self.owned_data(key, instance, DeletionPolicy::Purge).await?.is_some())
    }

    /// By now the custom resources that may go are gone, so any that remains keeps its CRD.
    async fn reason_to_keep_crd(&self, key: &ObjectKey) -> Result<Option<Keep>, ApiError> {
        let Some(crd) = self.client.crd(key).await? else { return Ok(None) };
        let reason = if crd.instances().is_some() { Keep::HasResources } else { Keep::NoServedVersion };
        Ok(self.has_resources(&crd).await?.then_some(reason))
    }

    /// True if that cannot be ruled out.
    pub(super) async fn has_resources(&self, crd: &Crd) -> Result<bool, ApiError> {
        let Some(resource) = crd.instances() else { return Ok(true) };
        let mut list = List::new(&resource, View::Metadata, 1);
        loop {
            match list.page(&self.client, |_| ()).await {
                Ok(None) => return Ok(false),
                Ok(Some(page)) if page.is_empty() => {}
                // A CRD that was never established has no endpoint, and nothing stored.
                Err(error) if error.is_not_found() && !crd.is_established() => return Ok(false),
                Err(error) if !error.is_conversion_failure() => return Err(error),
                _ => return Ok(true),
            }
        }
    }

    /// With the controller's rights, since the claims may be anyone's.
    async fn claim_of_class(&self, class: &str) -> Result<Option<ObjectKey>, ApiError> {
        let claims = Resource::claims();
        let read = |json: &[u8]| {
            let PersistentVolumeClaim { metadata, spec, .. } = cluster::parse(json).ok()?;
            let names_it = spec?.storage_class_name? == class && metadata.deletion_timestamp.is_none();
            Some(claims.key(&metadata.namespace?, &metadata.name?)).filter(|_| names_it)
        };
        let (mut list, mut found) = (List::new(&claims, View::Full, PAGE), None);
        while found.is_none()
            && let Some(page) = list.page(&self.shared.cluster.client, read).await?
        {
            found = page.into_iter().flatten().next();
        }
        Ok(found)
    }

    async fn reason_to_keep_secret(&self, item: &Item, live: &Live) -> Result<Option<Keep>, ApiError> {
        let ignored = self.ignored(&item.key);
        // A token is worth nothing without its account, and must not outlive its removal.
        if (live.other_manager.is_some() || !ignored.is_empty())
            && let Some(secret) = self.client.get_value(&Resource::secrets(), &item.key).await?
            && secret["type"] != others_fields::TOKEN_TYPE
        {
            let body = self.shared.store.body(item).await?;
            let changed = others_fields::changed_keys(&body, &secret, &ignored);
            let keys = BTreeSet::from_iter(others_fields::others_keys("data", &body, &secret).chain(changed));
            let keys = text::some_of(keys, 5, ", ");
            if !keys.is_empty() {
                return Ok(Some(Keep::OthersKeys(keys)));
            }
        }
        let is_generated = item.holds_generated || !item.generated.is_empty();
        Ok((is_generated && self.leaves_data(item, &item.key.namespace).await?).then_some(Keep::OpensData))
    }

    /// Whether the item's revision has claims, directly or through what it ships, or custom resources that stay.
    async fn leaves_data(&self, Item { revision, .. }: &Item, home: &str) -> Result<bool, ApiError> {
        let keys = || revision.entries.iter().map(|entry| &entry.key);
        if keys().any(|key| key.is(CLAIM) || key.is(VOLUME))
            || Needs::load(&self.shared.store, revision).await?.use_claims
        {
            return Ok(true);
        }
        // An operator need not say for which custom resource it has made a claim.
        let custom = keys().filter(|key| !key.kind.is_built_in());
        for namespace in BTreeSet::from_iter(custom.flat_map(|key| [&*key.namespace, home])) {
            if !namespace.is_empty() && self.has_claims(namespace).await? {
                return Ok(true);
            }
        }
        let dependents = self.dependents_in("").await?;
        if keys().any(|key| dependents.is_owner_of_data(key)) {
            return Ok(true);
        }
        for key in keys().filter(|key| key.is(CRD)) {
            if self.reason_to_keep_crd(key).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// With the controller's rights, since the claims may be anyone's.
    async fn has_claims(&self, namespace: &str) -> Result<bool, ApiError> {
        let claims = Resource::claims();
        let mut list = List::new(&claims, View::Metadata, 1).within(namespace);
        while let Some(page) = list.page(&self.shared.cluster.client, |_| ()).await? {
            if !page.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn reach_of_purge<'a>(&self, crd: &'a Item, live: &Live) -> Result<Reach<'a>, ApiError> {
        Ok(Reach { crd: &crd.key.name, watch: self.shared.store.watch_of(&crd.revision).await?, left: live.left })
    }

    /// The bundle's CRD for a kind, if a purge leaves its resources in the Namespace.
    async fn spared_crd(&self, namespace: &Item, kind: &GroupKind) -> Result<Option<String>, ApiError> {
        let defined = namespace.revision.facts.crds.iter().find(|(defined, _)| defined == kind);
        let Some(crd) = defined.and_then(|(_, name)| namespace.revision.item(&ObjectKey::new(CRD, "", name))) else {
            return Ok(None);
        };
        let is_ours = |live: &Arc<Live>| *live.owner == *self.owner() && self.sharers(&crd.key).is_empty();
        let is_purged = match self.caches.get(&crd.key).filter(is_ours) {
            Some(live) if !matches!(self.ruling(&crd, &live, DeletionPolicy::Purge, true), Ruling::Keep(_)) => {
                self.reach_of_purge(&crd, &live).await?.includes(&namespace.key.name)
            }
            _ => false,
        };
        Ok((!is_purged).then(|| crd.key.name.clone()))
    }

    async fn reason_to_keep_namespace(&self, item: &Item) -> Result<Option<Keep>, ApiError> {
        let name = &item.key.name;
        if let Some(user) = self.shared.owners.namespace_user(self.owner(), name) {
            return Ok(Some(Keep::NamespaceInUse(user)));
        }
        let (resources, errors) = self.shared.cluster.discovery.everything().await?;
        if let Some(error) = errors.into_iter().next() {
            return Ok(Some(Keep::ContentUnknown(error.to_string())));
        }
        for resource in resources.iter().filter(|resource| resource.namespaced && resource.kind.kind != "Event") {
            let spared = self.spared_crd(item, &resource.kind).await?;
            let (mut holds_marked, mut holds_users) = (false, false);
            let note = |json: &[u8]| {
                let object = self.read(&resource.kind, json).ok()?;
                holds_marked |= object.keep || object.left == Left::Object;
                // A dry run still finds the bundle's own resources.
                holds_users |= *object.owner != *self.owner() || object.fields == 0;
                Some(())
            };
            // With the controller's rights: an account cannot be asked to list every kind, and nothing is shown.
            List::new(resource, View::Metadata, PAGE).within(name).all(&self.shared.cluster.client, note).await?;
            if holds_marked {
                return Ok(Some(Keep::HoldsMarked));
            }
            if let Some(crd) = spared.filter(|_| holds_users) {
                return Ok(Some(Keep::HoldsResources(crd)));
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
