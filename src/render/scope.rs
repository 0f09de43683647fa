//! Which kinds are cluster-scoped, as far as can be told without a cluster.

use std::collections::HashSet;

use super::object::Object;
use crate::api::GroupKind;
use crate::api::kinds::CRD;

const KNOWN: [(&str, &[&str]); 17] = [
    ("", &["ComponentStatus", "Namespace", "Node", "PersistentVolume"]),
    (
        "admissionregistration.k8s.io",
        &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io", &["APIService"]),
    ("certificates.k8s.io", &["CertificateSigningRequest", "ClusterTrustBundle"]),
    (
        "console.openshift.io",
        &["ConsoleCLIDownload", "ConsoleLink", "ConsolePlugin", "ConsoleQuickStart", "ConsoleYAMLSample"],
    ),
    ("core.rukpak.io", &["BundleDeployment"]),
    ("flowcontrol.apiserver.k8s.io", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("internal.apiserver.k8s.io", &["StorageVersion"]),
    ("networking.k8s.io", &["IPAddress", "IngressClass", "ServiceCIDR"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("policy", &["PodSecurityPolicy"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding"]),
    ("resource.k8s.io", &["DeviceClass", "DeviceTaintRule", "ResourceSlice"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("storage.k8s.io", &["CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"]),
    ("storagemigration.k8s.io", &["StorageVersionMigration"]),
];

/// The well-known cluster-scoped kinds, and those that the bundle's own CRDs define.
pub fn cluster_scoped(objects: &[Object]) -> HashSet<GroupKind> {
    let known = KNOWN.iter().flat_map(|(group, kinds)| kinds.iter().map(|kind| GroupKind::new(group, kind)));
    let defined = objects
        .iter()
        .filter(|object| object.key.is(CRD))
        .map(|crd| &crd.body["spec"])
        .filter(|spec| spec["scope"] == "Cluster")
        .filter_map(|spec| Some(GroupKind::new(spec["group"].as_str()?, spec["names"]["kind"].as_str()?)))
        .filter(|kind| kind.group.contains('.'));
    known.chain(defined).collect()
}
