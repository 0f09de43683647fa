//! A BundleDeployment as the watch delivers it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::names;
use super::spec::Spec;
use super::status::{HoldReason, Status};

#[derive(Clone)]
pub struct BundleDeployment {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deleting: bool,
    /// davit has begun to remove its objects, and must never create them again.
    pub uninstalling: bool,
    /// How far a chart's delete hooks have got, as JSON.
    pub delete_hooks: String,
    pub finalizers: Vec<String>,
    pub refresh: String,
    /// The only revision that may start, while `davit migrate olm` is at work.
    pub moving: Option<Box<str>>,
    /// A newer CRD may have admitted what this release cannot read.
    pub spec: Result<Arc<Spec>, UnreadableSpec>,
    pub status: Status,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("davit cannot read the spec: {0}")]
pub struct UnreadableSpec(Arc<serde_json::Error>);

#[derive(Deserialize)]
struct Object<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    deletion_timestamp: Option<String>,
    finalizers: Vec<String>,
    annotations: HashMap<String, String>,
}

impl BundleDeployment {
    pub fn read(json: &[u8]) -> serde_json::Result<Self> {
        let Object { mut metadata, spec, status } = serde_json::from_slice(json)?;
        let spec = serde_json::from_str(spec.map_or("{}", RawValue::get));
        let mut status: Status = status.and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default();
        status.compact();
        metadata.finalizers.shrink_to_fit();
        Ok(Self {
            refresh: metadata.annotations.remove(names::REFRESH).unwrap_or_default(),
            delete_hooks: metadata.annotations.remove(names::DELETE_HOOKS).unwrap_or_default(),
            moving: metadata.annotations.remove(names::MOVING_REVISION).map(Into::into),
            uninstalling: metadata.annotations.get(names::UNINSTALLING) == Some(&metadata.uid),
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers,
            spec: spec.map_err(|error| UnreadableSpec(error.into())),
            status,
        })
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn is_ours(&self) -> bool {
        self.spec.as_ref().map_or(true, |spec| spec.is_ours())
    }

    /// A BundleDeployment that has moved to another class still has davit's finalizer to be removed.
    pub fn needs_worker(&self) -> bool {
        self.is_ours() || (self.deleting && self.has_finalizer(names::FINALIZER))
    }

    /// Whether the status describes the present generation.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation == self.generation
    }

    /// Whether a condition is true of the present generation.
    pub fn is(&self, kind: &str) -> bool {
        self.status.true_of(self.generation, kind).is_some()
    }

    pub fn was_held_for_an_object(&self) -> bool {
        let mut holds = self.status.pending.iter().flat_map(|pending| &pending.holds);
        !self.deleting && holds.any(|hold| hold.reason == HoldReason::OwnershipConflict)
    }
}
