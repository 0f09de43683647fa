//! One owner's access to the cluster.

use std::sync::Arc;

use super::dependents::{DependentScans, Dependents, Scanner};
use super::ignore;
use super::live::Live;
use super::owners::Owners;
use super::watches::{Caches, Watches};
use crate::api::{Adoption, Drift, DriftMode, GroupKind, ObjectKey, Recreate, Spec};
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Client, Cluster, Lane};
use crate::hash;
use crate::revision::{Entry, Store, WriteRoom};

/// What all owners share.
pub struct Shared {
    pub cluster: Cluster,
    pub store: Arc<Store>,
    pub watches: Watches,
    pub owners: Arc<dyn Owners>,
    pub scanner: Scanner,
}

/// How one owner's objects are treated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub owner: String,
    /// The user to impersonate.
    pub user: Option<String>,
    /// The controller's own rights must not be used on the objects.
    pub needs_user: bool,
    pub adopt: bool,
    pub drift: Drift,
    pub recreate: Recreate,
    pub health: super::health_rule::Rules,
    /// Write nothing.
    pub suspended: bool,
}

pub struct Session {
    pub shared: Arc<Shared>,
    pub policy: Policy,
    /// Acts with the owner's rights.
    pub client: Client,
    pub(super) room: WriteRoom,
    /// The same, for repairs and what they wait for.
    pub urgent: Client,
    pub caches: Caches,
    pub keyring: Keyring,
    pub(super) dependents: DependentScans,
}

impl Policy {
    pub fn new(owner: &str, spec: &Spec, needs_user: bool) -> Self {
        let user = spec.service_account_user();
        Self {
            owner: owner.into(),
            suspended: spec.suspend || (needs_user && user.is_none()),
            user,
            needs_user,
            adopt: spec.adoption == Adoption::Unowned,
            drift: spec.drift.clone(),
            recreate: spec.upgrade.recreate,
            health: Default::default(),
        }
    }
}

impl Session {
    pub fn new(shared: &Arc<Shared>, policy: Policy, caches: Caches, keyring: Keyring) -> Self {
        let client = shared.cluster.client.acting_as(policy.user.clone());
        Self {
            shared: shared.clone(),
            policy,
            urgent: client.in_lane(Lane::Urgent).with_own_quota(),
            client: client.with_own_quota(),
            room: WriteRoom::default(),
            caches,
            keyring,
            dependents: DependentScans::default(),
        }
    }

    pub fn owner(&self) -> &str {
        &self.policy.owner
    }

    /// Whether the object is optional, and the cluster lacks its kind.
    pub fn skips(&self, entry: &Entry) -> bool {
        entry.optional && self.caches.watch(&entry.key.kind).is_some_and(|watch| watch.state().unserved)
    }

    /// What operators and admins write into an OperatorCondition is never drift.
    pub(super) fn is_strict(&self, key: &ObjectKey) -> bool {
        self.policy.drift.mode == DriftMode::Strict && !key.is(crate::api::kinds::OPERATOR_CONDITION)
    }

    pub(super) async fn dependents_in(&self, namespace: &str) -> Result<Arc<Dependents>, ApiError> {
        self.dependents.of(&self.shared.scanner, &self.shared.cluster, namespace).await
    }

    pub(super) fn read(&self, kind: &GroupKind, json: &[u8]) -> Result<Live, ApiError> {
        Live::read(kind, json, self.shared.watches.managers())
    }

    pub(super) fn insert_reply(&self, kind: &GroupKind, json: &[u8]) -> Result<Arc<Live>, ApiError> {
        self.caches.watch(kind).map_or_else(|| self.read(kind, json).map(Arc::new), |watch| watch.insert_reply(json))
    }

    /// JSON pointers to the fields that others may change.
    pub(super) fn ignored(&self, key: &ObjectKey) -> Vec<String> {
        let rules = self.policy.drift.ignore.iter().filter(|rule| rule.target.matches(key));
        let scaled = self.shared.watches.is_autoscaled(key).then(|| ignore::REPLICAS.to_owned());
        // Without its name and labels an object would be no one's.
        let identifies = |pointer: &String| {
            ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"].contains(&pointer.as_str())
        };
        rules.flat_map(|rule| rule.paths.iter().cloned()).filter(|pointer| !identifies(pointer)).chain(scaled).collect()
    }

    /// Changes when one of davit's fields is touched, and when the policy gives davit other fields.
    pub(super) fn fingerprint(&self, key: &ObjectKey, live: &Live) -> u64 {
        let ignored = self.ignored(key);
        let by_hand = if self.is_strict(key) { live.by_hand } else { 0 };
        if ignored.is_empty() && by_hand == 0 {
            return live.fields;
        }
        // A Secret's ignored keys are remembered, and once they are another's, their changes show only in the version.
        let is_followed = key.is(crate::api::kinds::SECRET) && !ignored.is_empty() && live.other_manager.is_some();
        let version = is_followed.then(|| live.resource_version.to_string());
        hash::short(ignored.into_iter().chain([live.fields, by_hand].map(|number| number.to_string())).chain(version))
    }
}
