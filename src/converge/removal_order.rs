//! The steps of a teardown, and their order.

use super::plan::Desired;
use crate::api::kinds::{CRD, NAMESPACE, SERVICE};
use crate::api::{DeletionPolicy, ObjectKey};

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Object,
    /// The resources of a CRD.
    Instances,
    /// Finding out whether a CRD needs one of the objects that go. `is_wanted`: the current revision has it.
    Conversion {
        is_wanted: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// A dead one would block the rest.
    Webhooks,
    /// These go while their operator still runs.
    CustomResources,
    Instances,
    Conversions,
    Rest,
    /// A claim that is still there keeps its class.
    Classes,
}

#[derive(Clone)]
pub struct Step {
    pub desired: Desired,
    pub work: Work,
    rank: (Group, i64),
}

impl Step {
    pub fn key_hash(&self) -> u64 {
        match self.work {
            Work::Object => self.desired.key_hash,
            Work::Instances => !self.desired.key_hash,
            Work::Conversion { .. } => self.desired.key_hash.rotate_left(1),
        }
    }

    pub fn goes_with(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

pub fn steps(
    going: &[&Desired],
    staying: &[Desired],
    policy: DeletionPolicy,
    aggregates: impl Fn(&ObjectKey) -> bool,
) -> Vec<Step> {
    let step = |desired: &Desired, work| {
        let key = &desired.item.key;
        let group = match work {
            Work::Instances => Group::Instances,
            Work::Conversion { .. } => Group::Conversions,
            Work::Object if key.kind.is_webhook_configuration() => Group::Webhooks,
            Work::Object if !key.kind.is_built_in() => Group::CustomResources,
            Work::Object if key.kind.is_class() => Group::Classes,
            Work::Object => Group::Rest,
        };
        // A Namespace takes everything with it. An aggregated ClusterRole comes back if one of its parts goes first.
        let within_phase = i64::from(key.is(NAMESPACE)) - i64::from(aggregates(key));
        Step { desired: desired.clone(), work, rank: (group, -3 * i64::from(desired.item.phase) + within_phase) }
    };
    let is_crd = |desired: &&Desired| desired.item.key.is(CRD);
    let mut steps: Vec<_> = going.iter().map(|desired| step(desired, Work::Object)).collect();
    if policy == DeletionPolicy::Purge {
        steps.extend(going.iter().copied().filter(is_crd).map(|crd| step(crd, Work::Instances)));
    }
    if policy != DeletionPolicy::Orphan && going.iter().any(|desired| desired.item.key.is(SERVICE)) {
        steps.extend(going.iter().copied().filter(is_crd).map(|crd| step(crd, Work::Conversion { is_wanted: false })));
        steps.extend(staying.iter().filter(is_crd).map(|crd| step(crd, Work::Conversion { is_wanted: true })));
    }
    steps.sort_by_key(|step| step.rank);
    steps
}
