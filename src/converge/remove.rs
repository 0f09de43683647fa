//! Deletes one object, or lets go of it.

use serde_json::{Value, json};

use super::data_rule::Keep;
use super::leaving::Left;
use super::live::Live;
use super::outcome::Failure;
use super::progress::Activity;
use super::session::Session;
use crate::api::kinds::CRD;
use crate::api::{DeletionPolicy, ObjectKey, names};
use crate::cluster::{ApiError, Apply, Precondition, Resource, Topic, View};
use crate::render::Hidden;
use crate::revision::{Item, Revision};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Removal {
    pub policy: DeletionPolicy,
    /// A workload counts as gone only once its pods are.
    pub foreground: bool,
}

/// What a teardown knows about one of its objects.
#[derive(Clone, Default)]
pub struct Circumstances<'a> {
    pub how: Removal,
    pub known_uid: Option<u64>,
    /// The UIDs of the desired objects: one object can be served under two groups.
    pub spared: &'a [u64],
    /// The CRD that stays and whose conversion webhook needs it.
    pub converts: Option<ObjectKey>,
    /// The wait for another owner to take it over has run out.
    pub is_overdue: bool,
}

#[derive(Debug)]
pub enum Removed {
    /// It is gone, or it is no longer ours.
    Absent,
    Deleted,
    Released(Keep),
    /// It was released earlier, and this owner has yet to take it.
    Offered(String),
    /// It has been deleted, and is not gone yet.
    Lingering(String),
}

impl Removed {
    pub fn activity(self, key: &ObjectKey) -> Option<Activity> {
        match self {
            Self::Deleted => Some(Activity::Pruned(key.clone())),
            Self::Released(reason) => Some(Activity::Released(key.clone(), reason)),
            Self::Absent | Self::Offered(_) | Self::Lingering(_) => None,
        }
    }
}

impl Session {
    pub(super) async fn remove(&self, item: &Item, circumstances: Circumstances<'_>) -> Result<Removed, Failure> {
        let removed = self.remove_or_pass_on(item, circumstances).await?;
        if !matches!(removed, Removed::Offered(_) | Removed::Released(Keep::HandedOver(_))) {
            self.shared.owners.let_go(self.owner(), &item.key);
        }
        Ok(removed)
    }

    async fn remove_or_pass_on(&self, item: &Item, circumstances: Circumstances<'_>) -> Result<Removed, Failure> {
        let Circumstances { how, known_uid, spared, converts, is_overdue } = circumstances;
        let (key, owners) = (&item.key, &self.shared.owners);
        let Some(resource) = self.shared.cluster.discovery.resolve_any(&key.kind, Some(&item.version)).await? else {
            return Ok(Removed::Absent);
        };
        let live = match self.look_up(&resource, key).await {
            // An install namespace that was there already was never ours, and takes no rights.
            Err(error) if error.is_forbidden() && item.if_absent && known_uid.is_none_or(|uid| uid == 0) => None,
            outcome => outcome?,
        };
        let Some(mut live) = live else { return Ok(Removed::Absent) };
        let is_offered = how.policy != DeletionPolicy::Orphan && self.has_offered(&resource, key, &live).await?;
        let taker = owners.owner_of(self.owner(), key).filter(|_| *live.owner != *self.owner());
        if is_offered
            && !is_overdue
            && let Some(owner) = taker.clone().or_else(|| owners.next_owner(self.owner(), key))
        {
            return Ok(Removed::Offered(owner));
        }
        // The last sharer may go ahead as soon as this one has let go.
        if owners.heir(self.owner(), key).is_some()
            && let Some(marked) = Box::pin(self.mark_for_heirs(&resource, item, &live, how.policy)).await?
        {
            live = marked.into();
        }
        if let Some(heir) = owners.leave(self.owner(), key) {
            if *live.owner != *self.owner() || live.terminating {
                return Ok(Removed::Absent);
            }
            self.pass_on(&resource, key, &live, &heir).await?;
            return Ok(Removed::Released(Keep::Shared(heir)));
        }
        let is_ours = is_offered || self.may_remove(key, &live, known_uid);
        if taker.is_some() || !is_ours || spared.contains(&live.uid_hash()) {
            return Ok(Removed::Absent);
        }
        if live.terminating && how.policy != DeletionPolicy::Orphan {
            return Ok(Removed::Lingering(live.lingering()));
        }
        let reason = match Box::pin(self.look_up_installer(&resource, key, &live)).await? {
            Some(installer) => Some(Keep::InstalledBy(installer.key)),
            None => self.reason_to_keep(item, &live, how.policy, !is_offered).await?,
        };
        if let Some(reason) = reason.or(converts.map(Keep::Converts)) {
            self.release(&resource, key, &live, &reason).await?;
            return Ok(Removed::Released(reason));
        }
        if key.kind.is_workload() && !self.has_detached_claims(&resource, key, &live, how.policy).await? {
            return Ok(Removed::Lingering("its volumes are being released".into()));
        }
        self.rule_out_owned_data(key, &live, how.policy).await?;
        let propagation = if how.foreground && key.kind.is_workload() { "Foreground" } else { "Background" };
        self.delete(&resource, (key, &item.revision), &live, propagation).await?;
        Ok(Removed::Deleted)
    }

    /// Whether this owner has released the object to another, which has not taken it.
    async fn has_offered(&self, resource: &Resource, key: &ObjectKey, live: &Live) -> Result<bool, ApiError> {
        if !live.released || !live.owner.is_empty() {
            return Ok(false);
        }
        let Some(reply) = self.client.get(resource, key, View::Metadata).await? else { return Ok(false) };
        let notes = reply.metadata()?.annotations.unwrap_or_default();
        Ok(notes.contains_key(names::OFFERED_TO) && notes.get(names::RELEASED_BY).is_some_and(|by| by == self.owner()))
    }

    /// Every deletion of a bundle's object is made here, and only of the very state that was judged.
    pub(super) async fn delete(
        &self,
        resource: &Resource,
        (key, revision): (&ObjectKey, &Revision),
        live: &Live,
        propagation: &str,
    ) -> Result<(), ApiError> {
        let precondition = Precondition { uid: &live.uid, resource_version: Some(&live.resource_version) };
        self.client.delete(resource, key, Some(precondition), propagation).await?;
        tracing::info!(
            name = self.owner(),
            object = Hidden::new(&revision.facts.secrets).hide(&key.to_string()),
            "deleted"
        );
        Ok(())
    }

    /// Notes on a shared object what the last sharer has to spare for this one. `None` if that takes no write.
    async fn mark_for_heirs(
        &self,
        resource: &Resource,
        item: &Item,
        live: &Live,
        policy: DeletionPolicy,
    ) -> Result<Option<Live>, ApiError> {
        let (key, left) = (&item.key, Left::by(&item.key, item.keep, policy));
        // No purge touches a chart's CRD that is nobody's.
        let is_due = left > live.left && !live.terminating && live.fields != 0;
        let Some(annotation) = left.annotation().filter(|_| is_due) else { return Ok(None) };
        if left == Left::Resources {
            let Some(crd) = self.client.crd(key).await? else { return Ok(None) };
            match self.has_resources(&crd).await {
                Ok(false) => return Ok(None),
                Err(error) if !error.is_forbidden() => return Err(error),
                _ => {}
            }
        }
        let patch = json!({"metadata": {"uid": live.uid, "annotations": {annotation: self.owner()}}});
        let how = Apply::write(View::Metadata);
        match self.client.patch_as(names::SHARING_MANAGER, resource.path(key), &patch, how).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => self.read(&key.kind, &reply?.body).map(Some),
        }
    }

    /// Makes another sharer the holder, even one that may not write just now.
    pub(super) async fn pass_on(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        live: &Live,
        heir: &str,
    ) -> Result<(), ApiError> {
        let mut metadata = json!({"resourceVersion": live.resource_version, "labels": {names::OWNER_NAME_LABEL: heir}});
        if key.is(CRD) {
            metadata["annotations"] = json!({names::INHERITED: "true"});
        }
        match self.client.patch(resource.path(key), &json!({"metadata": metadata}), Apply::write(View::Metadata)).await
        {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    async fn release(&self, resource: &Resource, key: &ObjectKey, live: &Live, reason: &Keep) -> Result<(), ApiError> {
        let offered_to = if let Keep::HandedOver(owner) = reason { Some(owner) } else { None };
        let labels = json!({names::OWNER_KIND_LABEL: null, names::OWNER_NAME_LABEL: null});
        let mut annotations = json!({names::RELEASED_BY: self.owner(), names::OFFERED_TO: offered_to});
        // Whoever takes a released CRD up may purge it, whether it was once shared or not.
        if key.is(CRD) && offered_to.is_none() {
            annotations[names::RESOURCES_KEPT_FOR] = Value::Null;
        }
        let patch = json!({"metadata": {"uid": live.uid, "labels": labels, "annotations": annotations}});
        match self.client.patch(resource.path(key), &patch, Apply::write(View::Metadata)).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ if offered_to.is_some() => self.shared.cluster.signals.publish(&Topic::Deployment(self.owner().into())),
            _ => {}
        }
        Ok(())
    }
}
