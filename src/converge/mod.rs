//! Keeps a cluster on a plan: phases, apply, drift, health and pruning. It knows owners only by name.

mod attempts;
mod clash;
mod decide;
mod dry_run;
mod fields;
mod health;
mod ignore;
mod immutable;
mod lenient;
mod live;
mod migrate;
mod olm;
mod outcome;
mod owner_references;
mod ownership;
mod plan;
mod progress;
mod remove;
mod restart;
mod rollout;
mod strays;
mod teardown;
mod watches;
mod write;

use std::sync::Arc;

pub use decide::is_reached;
pub use dry_run::{PlannedAction, may_recreate};
pub use fields::{MANUAL_MANAGERS, Managers, ours as applied_fields};
pub use migrate::Migration;
pub use olm::CLUSTER_SERVICE_VERSION;
pub use owner_references::{DependentScan, Dependents, orphan_all};
pub use ownership::Ownership;
pub use plan::Plan;
pub use progress::{Activity, Progress};
pub use remove::{Disposal, Removal, instances_in, instances_of};
pub use restart::Restarts;
pub use rollout::{Rollout, RolloutInput};
pub use strays::StrayScan;
pub use teardown::{HANDOVER_WAIT, Teardown};
pub use watches::{Caches, Watches};
pub use write::{Effect, Failure, Purpose};

use self::live::Live;
use crate::api::{Drift, DriftMode, GroupKind, ObjectKey, Recreate};
use crate::certificate::Keyring;
use crate::cluster::{ApiError, Client, Cluster, Lane, Topic};
use crate::fleet::Fleet;
use crate::hash;
use crate::revision::{Entry, Store};

/// What all owners share.
pub struct Shared {
    pub cluster: Cluster,
    pub store: Store,
    pub watches: Watches,
    pub fleet: Arc<Fleet>,
}

/// How one owner's objects are treated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub owner: String,
    /// The user to impersonate.
    pub user: Option<String>,
    pub adopt: bool,
    pub drift: Drift,
    pub recreate: Recreate,
    /// Write nothing.
    pub suspended: bool,
}

/// One owner's access to the cluster.
pub struct Session {
    pub shared: Arc<Shared>,
    pub policy: Policy,
    /// Acts with the owner's rights.
    pub client: Client,
    /// The same, for repairs and what they wait for.
    pub urgent: Client,
    pub caches: Caches,
    pub keyring: Keyring,
}

impl Session {
    pub fn new(shared: &Arc<Shared>, policy: Policy, caches: Caches, keyring: Keyring) -> Self {
        let client = shared.cluster.client.acting_as(policy.user.clone());
        Self { shared: shared.clone(), policy, urgent: client.in_lane(Lane::Urgent), client, caches, keyring }
    }

    pub fn owner(&self) -> &str {
        &self.policy.owner
    }

    /// Whether the object is optional, and the cluster lacks its kind.
    pub fn skips(&self, entry: &Entry) -> bool {
        entry.optional && self.caches.watch(&entry.key.kind).is_some_and(|watch| watch.state().unserved)
    }

    /// What operators and admins write into an OperatorCondition is never drift.
    fn is_strict(&self, key: &ObjectKey) -> bool {
        self.policy.drift.mode == DriftMode::Strict && !key.is(crate::api::kinds::OPERATOR_CONDITION)
    }

    fn read(&self, kind: &GroupKind, json: &[u8]) -> Result<Live, ApiError> {
        Live::read(kind, json, self.shared.watches.managers())
    }

    fn insert_reply(&self, kind: &GroupKind, json: &[u8]) -> Result<Arc<Live>, ApiError> {
        self.caches.watch(kind).map_or_else(|| self.read(kind, json).map(Arc::new), |watch| watch.insert_reply(json))
    }

    /// JSON pointers to the fields that others may change.
    fn ignored(&self, key: &ObjectKey) -> Vec<String> {
        let rules = self.policy.drift.ignore.iter().filter(|rule| rule.target.matches(key));
        let scaled = self.shared.watches.is_autoscaled(key).then(|| ignore::REPLICAS.to_owned());
        // Without its name and labels an object would be no one's.
        let identifies = |pointer: &String| {
            ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"].contains(&pointer.as_str())
        };
        rules.flat_map(|rule| rule.paths.iter().cloned()).filter(|pointer| !identifies(pointer)).chain(scaled).collect()
    }

    /// Changes when one of davit's fields is touched, and when the policy gives davit other fields.
    fn fingerprint(&self, key: &ObjectKey, live: &Live) -> u64 {
        let ignored = self.ignored(key);
        let by_hand = if self.is_strict(key) { live.by_hand } else { 0 };
        if ignored.is_empty() && by_hand == 0 {
            return live.fields;
        }
        hash::short(ignored.into_iter().chain([live.fields, by_hand].map(|number| number.to_string())))
    }
}

/// What to watch for the end of a failure.
pub fn topics_of(key: &ObjectKey, failure: &Failure) -> Vec<Topic> {
    use crate::api::kinds::*;
    let kinds = |kinds: &[Kind]| kinds.iter().map(|kind| Topic::Kind((*kind).into())).collect::<Vec<_>>();
    match failure {
        Failure::Unserved(api) => vec![Topic::Group(api.kind.group.clone())],
        Failure::Olm(owner) => vec![Topic::Object(key.clone()), Topic::Object(owner.clone())],
        Failure::Conflict(Ownership::Other(owner)) => {
            vec![Topic::Object(key.clone()), Topic::Deployment(owner.clone())]
        }
        Failure::Conflict(_) | Failure::Terminating(_) | Failure::Immutable(..) | Failure::Recreating => {
            vec![Topic::Object(key.clone())]
        }
        Failure::Api(error) if error.is_forbidden() => kinds(&[ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING]),
        Failure::Api(error) if error.unreachable_webhook().or(error.refusing_webhook()).is_some() => {
            kinds(&[VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS])
        }
        Failure::Api(error) if error.is_transient() => Vec::new(),
        Failure::Api(error) => {
            let causes: [(&str, &[Kind]); 6] = [
                (
                    "ValidatingAdmissionPolicy",
                    &[(ADMISSION, "ValidatingAdmissionPolicy"), (ADMISSION, "ValidatingAdmissionPolicyBinding")],
                ),
                ("quota", &[("", "ResourceQuota")]),
                (" per ", &[("", "LimitRange")]),
                ("PriorityClass", &[("scheduling.k8s.io", "PriorityClass")]),
                ("serviceaccount", &[SERVICE_ACCOUNT]),
                ("already allocated", &[SERVICE]),
            ];
            let named =
                causes.iter().filter(|(word, _)| error.message.contains(word)).flat_map(|(_, found)| kinds(found));
            let own = [
                Topic::Namespace(key.namespace.clone()),
                Topic::Group(key.kind.group.clone()),
                Topic::Object(key.clone()),
            ];
            named.chain(own).collect()
        }
    }
}
