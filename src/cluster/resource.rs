//! Where the API server serves a kind.

use super::client::escape;
use crate::api::kinds::{self, Kind};
use crate::api::{GroupKind, ObjectKey};

/// One version of one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: GroupKind,
    pub version: String,
    pub plural: String,
    pub namespaced: bool,
    pub watchable: bool,
    /// Discovery lists a status subresource, so some controller is expected to report on it.
    pub has_status: bool,
}

impl Resource {
    /// For kinds that every cluster serves, and for those of a known CRD.
    pub fn known(kind: impl Into<GroupKind>, version: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            kind: kind.into(),
            version: version.into(),
            plural: plural.into(),
            namespaced,
            watchable: true,
            has_status: false,
        }
    }

    pub fn secrets() -> Self {
        Self::known(kinds::SECRET, "v1", "secrets", true)
    }

    pub fn config_maps() -> Self {
        Self::known(kinds::CONFIG_MAP, "v1", "configmaps", true)
    }

    pub fn service_accounts() -> Self {
        Self::known(kinds::SERVICE_ACCOUNT, "v1", "serviceaccounts", true)
    }

    pub fn pods() -> Self {
        Self::known(kinds::POD, "v1", "pods", true)
    }

    pub fn events() -> Self {
        Self::known(("events.k8s.io", "Event"), "v1", "events", true)
    }

    pub fn claims() -> Self {
        Self::known(kinds::CLAIM, "v1", "persistentvolumeclaims", true)
    }

    pub fn crds() -> Self {
        Self::known(kinds::CRD, "v1", "customresourcedefinitions", false)
    }

    pub fn namespaces() -> Self {
        Self::known(kinds::NAMESPACE, "v1", "namespaces", false)
    }

    pub fn bundle_deployments() -> Self {
        Self::known(kinds::BUNDLE_DEPLOYMENT, "v1alpha2", "bundledeployments", false)
    }

    /// An empty namespace means all of them.
    pub fn collection(&self, namespace: &str) -> String {
        let base = base_path(&self.kind.group, &self.version);
        if self.namespaced && !namespace.is_empty() {
            format!("{base}/namespaces/{}/{}", escape(namespace), escape(&self.plural))
        } else {
            format!("{base}/{}", escape(&self.plural))
        }
    }

    pub fn path(&self, key: &ObjectKey) -> String {
        format!("{}/{}", self.collection(&key.namespace), escape(&key.name))
    }

    /// The key of the CRD that would define it.
    pub fn crd_key(&self) -> ObjectKey {
        ObjectKey::new(kinds::CRD, "", &format!("{}.{}", self.plural, self.kind.group))
    }

    pub fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey::new(self.kind.pair(), if self.namespaced { namespace } else { "" }, name)
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind.pair() == kind
    }
}

pub(super) fn base_path(group: &str, version: &str) -> String {
    if group.is_empty() {
        format!("/api/{}", escape(version))
    } else {
        format!("/apis/{}/{}", escape(group), escape(version))
    }
}
