//! What a user asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::duration::{DURATION, duration};
use super::edits::{DNS_SUBDOMAIN, any_value};
use super::{HealthRule, ImageRule, Patch, Source, Status, Target, Upgrade, ValuesFrom, is_default};

pub const PLAIN_CLASS: &str = "core-rukpak-io-plain";
pub const REGISTRY_CLASS: &str = "core-rukpak-io-registry";
pub const HELM_CLASS: &str = "core-rukpak-io-helm";

const DNS_LABEL: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// The bundle to run, and how to treat it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "core.rukpak.io",
    version = "v1alpha2",
    kind = "BundleDeployment",
    status = "Status",
    shortname = "bd",
    shortname = "bds",
    derive = "PartialEq",
    doc = "A BundleDeployment names a bundle of manifests. davit keeps the cluster converged on it.",
    validation = Rule::new("size(self.metadata.name) <= 52").message("metadata.name may have at most 52 characters")
)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The namespace of the objects that name none.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub install_namespace: String,
    /// Create installNamespace if it is missing. Only deletionPolicy Purge deletes it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create_namespace: bool,
    /// The bundle's format: core-rukpak-io-plain, core-rukpak-io-registry or core-rukpak-io-helm. Detected from the
    /// content if left out, as Kustomize needs. A BundleDeployment of a class that is not rukpak's is left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL))]
    pub provisioner_class_name: Option<String>,
    /// Where the bundle comes from.
    pub source: Source,
    /// How often to look whether a tag has moved, such as 30s or 1h. At least 1s; 5m if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s')").message("must be at least 1s"))]
    pub poll_interval: Option<String>,
    /// Settings for the bundle's format. An unknown key gives a warning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config: Config,
    /// Changes to the bundle's objects, made in order. One that matches nothing is an error.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200), extend("x-kubernetes-list-type" = "atomic"))]
    pub patches: Vec<Patch>,
    /// Other names, tags or digests for the bundle's images, set after the patches. One that matches nothing is an error.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200), extend("x-kubernetes-list-type" = "atomic"))]
    pub images: Vec<ImageRule>,
    /// A ServiceAccount in installNamespace. davit acts as it on the bundle's objects, and so can do only what it may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = DNS_SUBDOMAIN))]
    pub service_account_name: Option<String>,
    /// A new revision waits until these BundleDeployments are Ready, and they are not uninstalled before this one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub depends_on: Vec<Dependency>,
    /// Stop upgrades and repair. Deleting the BundleDeployment still uninstalls it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// What to do about objects of the bundle that exist already. Never, the default, holds the revision.
    /// Unowned takes over those that no other BundleDeployment owns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adoption: Adoption,
    /// What deleting the BundleDeployment does. Delete, the default, removes its objects but keeps data: Namespaces,
    /// volumes, and CRDs with instances. Orphan keeps everything. Purge removes data too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
    /// What to do when live objects differ from the bundle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: Drift,
    /// When objects count as healthy, in place of davit's own tests. The first rule that matches an object counts.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "atomic"))]
    pub health: Vec<HealthRule>,
    /// When a new revision may start, and what it may do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrade: Upgrade,
    /// The checks that run before a revision starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preflight: Preflight,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Config {
    /// For a Helm chart: its values, as a mapping or as a string of YAML. They win over valuesFrom.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub values: Option<Value>,
    /// For a Helm chart: Secrets and ConfigMaps that hold values. A later one wins, and a change makes a new revision.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 20), extend("x-kubernetes-list-type" = "atomic"))]
    pub values_from: Vec<ValuesFrom>,
    /// For a Helm chart: the name of its release; the BundleDeployment's name if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 53), regex(pattern = DNS_SUBDOMAIN))]
    pub release_name: Option<String>,
    /// For a Helm chart: leave out what it and its subcharts have in crds/.
    #[serde(default, rename = "skipCRDs", skip_serializing_if = "is_default")]
    pub skip_crds: bool,
    /// For an operator: the namespaces that it watches; [""] for all. If left out, all if it supports that, else its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 500), inner(length(max = 63), regex(pattern = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$")))]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub watch_namespaces: Option<Vec<String>>,
    /// For an operator: env, envFrom, resources, volumes, volumeMounts, tolerations, nodeSelector, affinity and
    /// annotations for its Deployments, as in OLM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub deployment_config: Option<Value>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: BTreeMap<String, Value>,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// The name of another BundleDeployment.
    #[schemars(length(max = 52), regex(pattern = DNS_SUBDOMAIN))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Adoption {
    #[default]
    Never,
    Unowned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
    Purge,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// Repair, the default, restores the fields that the bundle sets. Strict also removes fields added by hand.
    /// Report changes nothing and sets the Drifted condition.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: DriftMode,
    /// Fields that others may change. The bundle only gives them their first value.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub ignore: Vec<IgnoreRule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DriftMode {
    #[default]
    Repair,
    Strict,
    Report,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IgnoreRule {
    /// The objects that the rule covers; all of them if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Target,
    /// JSON pointers, such as /spec/replicas. Write a slash inside a key as ~1.
    #[schemars(length(min = 1, max = 100), inner(length(max = 1024), regex(pattern = r"^(/([^/~]|~[01])+)+$")))]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub paths: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preflight {
    /// The check of changed CRDs against their live resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crd_upgrade_safety: CrdUpgradeSafety,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrdUpgradeSafety {
    /// Do not check live resources against a new schema. A dropped stored version or a changed scope still holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
}

impl Spec {
    /// Whether the class is one that davit serves.
    pub fn is_ours(&self) -> bool {
        self.provisioner_class_name
            .as_deref()
            .is_none_or(|class| [PLAIN_CLASS, REGISTRY_CLASS, HELM_CLASS].contains(&class))
    }

    pub fn poll_interval(&self) -> Duration {
        duration(self.poll_interval.as_deref(), 300)
    }

    /// The user to impersonate.
    pub fn service_account_user(&self) -> Option<String> {
        let account = self.service_account_name.as_ref()?;
        Some(format!("system:serviceaccount:{}:{account}", self.install_namespace))
    }
}
