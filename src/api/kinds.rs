//! The kinds that davit treats specially, as (group, kind).

use super::{GroupKind, ObjectKey};

pub type Kind = (&'static str, &'static str);

pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const ADMISSION: &str = "admissionregistration.k8s.io";

pub const API_SERVICE: Kind = ("apiregistration.k8s.io", "APIService");
pub const BUNDLE_DEPLOYMENT: Kind = ("core.rukpak.io", "BundleDeployment");
pub const CLAIM: Kind = ("", "PersistentVolumeClaim");
pub const CLUSTER_ROLE: Kind = (RBAC, "ClusterRole");
pub const CLUSTER_ROLE_BINDING: Kind = (RBAC, "ClusterRoleBinding");
pub const CLUSTER_SERVICE_VERSION: Kind = ("operators.coreos.com", "ClusterServiceVersion");
pub const CONFIG_MAP: Kind = ("", "ConfigMap");
pub const CRD: Kind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const DEPLOYMENT: Kind = ("apps", "Deployment");
pub const INGRESS_CLASS: Kind = ("networking.k8s.io", "IngressClass");
pub const JOB: Kind = ("batch", "Job");
pub const MUTATING_WEBHOOKS: Kind = (ADMISSION, "MutatingWebhookConfiguration");
pub const NAMESPACE: Kind = ("", "Namespace");
pub const OPERATOR_CONDITION: Kind = ("operators.coreos.com", "OperatorCondition");
pub const POD: Kind = ("", "Pod");
pub const PRIORITY_CLASS: Kind = ("scheduling.k8s.io", "PriorityClass");
pub const ROLE: Kind = (RBAC, "Role");
pub const ROLE_BINDING: Kind = (RBAC, "RoleBinding");
pub const RUNTIME_CLASS: Kind = ("node.k8s.io", "RuntimeClass");
pub const SECRET: Kind = ("", "Secret");
pub const SERVICE: Kind = ("", "Service");
pub const SERVICE_ACCOUNT: Kind = ("", "ServiceAccount");
pub const STATEFUL_SET: Kind = ("apps", "StatefulSet");
pub const STORAGE_CLASS: Kind = ("storage.k8s.io", "StorageClass");
pub const VALIDATING_WEBHOOKS: Kind = (ADMISSION, "ValidatingWebhookConfiguration");
pub const VOLUME: Kind = ("", "PersistentVolume");

impl From<Kind> for GroupKind {
    fn from((group, kind): Kind) -> Self {
        Self::new(group, kind)
    }
}

impl GroupKind {
    pub fn is_workload(&self) -> bool {
        matches!(
            self.pair(),
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
                | ("batch", "Job" | "CronJob")
                | ("", "Pod" | "ReplicationController")
        )
    }

    pub fn is_webhook_configuration(&self) -> bool {
        matches!(self.pair(), MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS)
    }

    /// Others refer to it by name, and read it only when they are created.
    pub fn is_class(&self) -> bool {
        matches!(self.pair(), INGRESS_CLASS | PRIORITY_CLASS | RUNTIME_CLASS | STORAGE_CLASS)
    }

    pub fn is_binding(&self) -> bool {
        matches!(self.pair(), ROLE_BINDING | CLUSTER_ROLE_BINDING)
    }

    /// Whether deleting an object of this kind can take users' data with it.
    pub fn holds_data(&self) -> bool {
        matches!(self.pair(), NAMESPACE | CRD | VOLUME | CLAIM)
    }
}

impl ObjectKey {
    /// The role that the binding with this key names.
    pub fn bound_role(&self, binding: &serde_json::Value) -> Self {
        let (role, name) = (&binding["roleRef"], binding["roleRef"]["name"].as_str().unwrap_or_default());
        if role["kind"] == ROLE.1 { Self::new(ROLE, &self.namespace, name) } else { Self::new(CLUSTER_ROLE, "", name) }
    }

    /// Whether several BundleDeployments may ship it.
    pub fn is_shareable(&self) -> bool {
        matches!(self.kind.pair(), CRD | SERVICE_ACCOUNT | ROLE | CLUSTER_ROLE)
            || self.kind.is_binding()
            || (self.namespace.is_empty() && self.kind.kind.ends_with("Class"))
    }
}
