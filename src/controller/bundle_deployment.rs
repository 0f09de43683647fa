//! A BundleDeployment as the watch delivers it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::kinds::BUNDLE_DEPLOYMENT;
use crate::api::{HoldReason, ObjectKey, Spec, Status, condition, names};
use crate::cluster::{ApiError, EventHandler, Name, Resource, Signals, Topic, parse};
use crate::converge::Policy;
use crate::fleet::{Fleet, Summary};
use crate::revision::Owner;

pub struct BundleDeployment {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub refresh: String,
    /// A newer CRD may have admitted what this release cannot read.
    pub spec: Result<Arc<Spec>, String>,
    pub status: Status,
}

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
    pub fn read(json: &[u8]) -> Result<Self, ApiError> {
        let Object { mut metadata, spec, status } = parse(json)?;
        let spec = serde_json::from_str(spec.map_or("{}", RawValue::get));
        let mut status: Status = status.and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default();
        status.compact();
        metadata.finalizers.shrink_to_fit();
        Ok(Self {
            refresh: metadata.annotations.remove(names::REFRESH).unwrap_or_default(),
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers,
            spec: spec.map_err(|error| format!("davit cannot read the spec: {error}")),
            status,
        })
    }

    pub fn owner(&self) -> Owner<'_> {
        Owner { name: &self.name, uid: &self.uid }
    }

    pub fn path(&self) -> String {
        Resource::bundle_deployments().path(&ObjectKey::new(BUNDLE_DEPLOYMENT, "", &self.name))
    }

    /// The version makes the write fail if the list has changed meanwhile.
    pub fn finalizer_patch<'a>(&self, finalizers: impl Iterator<Item = &'a str>) -> Value {
        json!({"metadata": {"resourceVersion": self.resource_version, "finalizers": Vec::from_iter(finalizers)}})
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn is_ours(&self) -> bool {
        self.spec.as_ref().map_or(true, |spec| spec.is_ours())
    }

    /// One that has moved to another class still has davit's finalizer.
    pub fn needs_worker(&self) -> bool {
        self.is_ours() || (self.deleting && self.has_finalizer(names::FINALIZER))
    }

    /// Whether a condition is true of the present generation.
    pub fn is(&self, kind: &str) -> bool {
        self.status.observed_generation == self.generation
            && self.status.condition(kind).is_some_and(|found| found.is_true())
    }

    pub fn was_held_for_an_object(&self) -> bool {
        !self.deleting
            && self
                .status
                .pending
                .iter()
                .flat_map(|pending| &pending.holds)
                .any(|hold| hold.reason == HoldReason::OwnershipConflict)
    }

    pub fn policy(&self, spec: &Spec, require_service_account: bool) -> Policy {
        let user = spec.service_account_user();
        Policy {
            owner: self.name.clone(),
            suspended: spec.suspend || (require_service_account && user.is_none()),
            user,
            adopt: spec.adoption == crate::api::Adoption::Unowned,
            drift: spec.drift.clone(),
            recreate: spec.upgrade.recreate,
        }
    }

    pub fn summary(&self) -> Summary {
        let spec = self.spec.as_deref().ok();
        Summary {
            installed: self.status.installed.is_some() && self.status.installed == self.status.current,
            ready: self.is(condition::READY),
            deleting: self.deleting,
            package: spec.and_then(|spec| Some(spec.source.catalog.as_ref()?.package.clone())),
            namespace: spec.map(|spec| spec.install_namespace.clone()).unwrap_or_default(),
            depends_on: spec
                .iter()
                .flat_map(|spec| &spec.depends_on)
                .map(|dependency| dependency.name.clone())
                .collect(),
        }
    }
}

pub struct Deployments {
    pub fleet: Arc<Fleet>,
    pub signals: Arc<Signals>,
    pub changed: mpsc::UnboundedSender<String>,
}

impl EventHandler for Deployments {
    type Value = BundleDeployment;

    fn read(&self, json: &[u8]) -> Result<BundleDeployment, ApiError> {
        BundleDeployment::read(json)
    }

    fn changed(&self, name: &Name, old: Option<&Arc<BundleDeployment>>, new: Option<&Arc<BundleDeployment>>) {
        let (_, name) = name.parts();
        let is_news = match new {
            Some(bd) => self.fleet.describe(name, bd.summary()),
            None => {
                self.fleet.remove(name);
                true
            }
        };
        if let Some(bd) =
            new.filter(|new| new.is_ours() && !new.deleting && new.status.observed_generation != new.generation)
            && old.is_none_or(|old| old.generation != bd.generation)
        {
            self.fleet.set_undecided(name, tokio::time::Instant::now() + crate::converge::HANDOVER_WAIT);
        }
        if is_news {
            self.signals.publish(&Topic::Deployment(name.into()));
        }
        if old.map(|old| old.generation) != new.map(|new| new.generation) {
            self.signals.publish(&Topic::Fleet);
        }
        let _ = self.changed.send(name.into());
    }
}
