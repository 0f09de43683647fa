//! Gathers what is known of an object that other owners ship too.

use std::collections::HashSet;

use serde_json::Value;

use super::live::Live;
use super::outcome::Failure;
use super::ownership::{self, Ownership};
use super::past::Past;
use super::session::Session;
use super::share::{self, CrdFacts, Difference, Novelty, Share};
use super::{crd_cover, difference, fields};
use crate::api::kinds::CRD;
use crate::api::{ObjectKey, names};
use crate::cluster::ApiError;
use crate::json;
use crate::render::essence;
use crate::revision::Item;

impl Session {
    /// The copies that the other owners' current revisions have.
    pub fn sharers(&self, key: &ObjectKey) -> Vec<Item> {
        self.shared.owners.sharers(self.owner(), key)
    }

    /// A hook is replaced on each run, so it cannot be what another owner ships.
    pub(super) fn refuse_shared_hook(&self, item: &Item) -> Result<(), Failure> {
        let other = item.hook.as_ref().and_then(|_| self.sharers(&item.key).pop());
        other.map_or(Ok(()), |copy| Err(Failure::Conflict(Ownership::Other(copy.revision.owner.clone()))))
    }

    /// False if [`Session::share`] is sure to answer `Own`.
    pub fn may_share(&self, item: &Item, past: &Past) -> bool {
        let is_inherited = || past.is_joined || self.caches.get(&item.key).is_some_and(|live| live.inherited);
        item.hook.is_none()
            && ((item.key.is(CRD) && (item.if_absent || is_inherited())) || !self.sharers(&item.key).is_empty())
    }

    /// What an upgrade to `item` would do to the live `object`.
    pub async fn share(&self, item: &Item, past: &Past, object: &Value) -> Result<Share, ApiError> {
        if !self.may_share(item, past) {
            return Ok(Share::Own);
        }
        let live = self.read(&item.key.kind, object.to_string().as_bytes())?;
        self.share_of((item, &self.shared.store.body(item).await?), past, (object, &live), false).await
    }

    pub(super) async fn share_of(
        &self,
        (item, body): (&Item, &Value),
        past: &Past,
        (object, live): (&Value, &Live),
        is_repair: bool,
    ) -> Result<Share, ApiError> {
        let (key, sharers) = (&item.key, self.sharers(&item.key));
        let holder = sharers.iter().map(|copy| copy.revision.owner.as_str()).find(|owner| **owner == *live.owner);
        let ownership = ownership::judge(self.owner(), key, live, past.uid, &*self.shared.owners);
        if live.terminating || matches!(ownership, Ownership::Other(_)) {
            return Ok(Share::Own);
        }
        let notes = &object["metadata"]["annotations"];
        let is_left_by_another = live.owner.is_empty()
            && notes[names::RELEASED_BY].as_str().is_some_and(|by| by != self.owner())
            && notes[names::OFFERED_TO].is_null();
        let is_nobodys = ownership == Ownership::Unowned || (ownership == Ownership::Free && is_left_by_another);
        if is_nobodys && !self.policy.adopt && key.is(CRD) && item.if_absent {
            return Ok(Share::Leave);
        }
        if ownership == Ownership::Unowned && !self.policy.adopt {
            return Ok(Share::Own);
        }
        if !key.is(CRD) {
            let mut differences = Vec::new();
            for copy in sharers.iter().filter(|_| holder.is_some() || !is_repair) {
                let (owner, fields) = (copy.revision.owner.clone(), self.differences(item, copy).await?);
                differences.extend((!fields.is_empty()).then_some(Difference { owner, fields }));
            }
            return Ok(share::of_copies(&differences, holder, past.is_rollback));
        }
        let is_labelled = *live.owner == *self.owner();
        let is_stripped = live.owner.is_empty() && ownership == Ownership::Ours;
        let was_anothers = past.is_joined || past.uid == Some(0) || !sharers.is_empty();
        // Without a word from the state, only the label tells that another has written it.
        let is_inherited = live.inherited
            || past.is_joined
            || (!is_labelled && !is_stripped && (was_anothers || (is_repair && live.fields != 0)));
        if !is_inherited {
            return Ok(Share::Own);
        }
        let novelty = match &past.manifest {
            _ if is_repair => Novelty::Same,
            Some(before) if self.differences(item, before).await?.is_empty() => Novelty::Same,
            Some(_) => Novelty::Changed,
            None if past.is_rollback => Novelty::Same,
            None => Novelty::First,
        };
        Ok(share::of_crd(CrdFacts {
            novelty,
            holder,
            is_shared: !sharers.is_empty() || (is_labelled && live.inherited),
            is_inherited,
            is_recreated: past.uid.is_some_and(|uid| uid != 0 && uid != live.uid_hash()),
            is_covered: crd_cover::covers(&object["spec"], &body["spec"]),
            is_same: crd_cover::is_same(&object["spec"], &body["spec"]) && (item.keep || !live.keep),
        }))
    }

    /// Extends the manifest of a CRD by the others' `copies`, so that writing it takes no field from a sharer.
    pub async fn extend_by(&self, item: &Item, body: &mut Value, copies: Vec<Item>) -> Result<(), ApiError> {
        let (mut seen, mut extended) = (HashSet::from([item.content_hash()]), None);
        for copy in copies {
            if seen.insert(copy.content_hash()) {
                let theirs = self.shared.store.body(&copy).await?;
                crd_cover::extend_common_versions(
                    extended.get_or_insert_with(|| body["spec"].clone()),
                    &theirs["spec"],
                );
            }
        }
        if let Some(spec) = extended.filter(|spec| *spec != body["spec"]) {
            json::set(body, &["spec"], spec);
            json::set(body, &["metadata", "annotations", names::INHERITED], "true".into());
        }
        Ok(())
    }

    /// JSON pointers to where two copies of a shareable object differ.
    pub async fn differences(&self, own: &Item, other: &Item) -> Result<Vec<String>, ApiError> {
        if own.content_hash() == other.content_hash() {
            return Ok(Vec::new());
        }
        let (key, store) = (&own.key, &self.shared.store);
        let (own, other) = (essence(key, &store.body(own).await?), essence(key, &store.body(other).await?));
        Ok(difference::between(&own, &other))
    }

    /// Whether this owner may delete or release the object. The last sharer may, though an earlier one's label is on it.
    pub(super) fn may_remove(&self, key: &ObjectKey, live: &Live, known_uid: Option<u64>) -> bool {
        let is_left_to_us = || known_uid == Some(live.uid_hash()) || self.shared.owners.has_left(&live.owner, key);
        ownership::is_removable(self.owner(), live, known_uid)
            || (key.is_shareable() && !live.owner.is_empty() && live.fields != 0 && is_left_to_us())
    }
}

/// Makes the manifest of a CRD keep all that the live one has.
pub fn extend(body: &mut Value, object: &Value, live: &Live) {
    let spec = &object["spec"];
    let versions = crd_cover::extended_versions(spec, &body["spec"]);
    json::set(body, &["spec", "versions"], versions);
    json::set(body, &["spec", "names"], spec["names"].clone());
    // A conversion that an operator has set up itself stays without that.
    let is_applied = fields::ours(object)["f:spec"]["f:conversion"]["f:strategy"].is_object();
    if is_applied && crd_cover::has_webhook(spec) && !crd_cover::has_webhook(&body["spec"]) {
        json::set(body, &["spec", "conversion"], spec["conversion"].clone());
    }
    json::set(body, &["metadata", "annotations", names::INHERITED], "true".into());
    for name in [names::KEEP, names::HELM_RESOURCE_POLICY].into_iter().filter(|_| live.keep) {
        let is_applied = fields::ours(object)["f:metadata"]["f:annotations"][format!("f:{name}")].is_object();
        if let Some(value) = object["metadata"]["annotations"].get(name).filter(|_| is_applied) {
            json::set(body, &["metadata", "annotations", name], value.clone());
        }
    }
}
