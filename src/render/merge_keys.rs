//! The keyed lists of built-in kinds: what identifies an item, and whether a strategic merge patch merges them.

use serde_json::Value;

use super::paths::{join, pod_spec, templates};
use crate::api::kinds::ADMISSION;

/// What a strategic merge patch does with a list.
#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    Merge,
    Replace,
}
use Strategy::{Merge, Replace};

pub struct KeyedList {
    /// A dotted path, in which `*` stands for every item of a list.
    pub path: String,
    /// The fields that identify an item under server-side apply: none for a set. The first is the patch merge key.
    pub keys: &'static [&'static str],
    pub strategy: Strategy,
}

type Row = (&'static str, &'static [&'static str], Strategy);

const NAME: &[&str] = &["name"];
const SET: &[&str] = &[];

const POD: &[Row] = &[
    ("containers", NAME, Merge),
    ("ephemeralContainers", NAME, Merge),
    ("hostAliases", &["ip"], Merge),
    ("imagePullSecrets", NAME, Merge),
    ("initContainers", NAME, Merge),
    ("resourceClaims", NAME, Merge),
    ("resources.claims", NAME, Replace),
    ("schedulingGates", NAME, Merge),
    ("topologySpreadConstraints", &["topologyKey", "whenUnsatisfiable"], Merge),
    ("volumes", NAME, Merge),
    ("volumes.*.ephemeral.volumeClaimTemplate.metadata.finalizers", SET, Merge),
];

const CONTAINER: &[Row] = &[
    ("env", NAME, Merge),
    ("ports", &["containerPort", "protocol"], Merge),
    ("resources.claims", NAME, Replace),
    ("volumeDevices", &["devicePath"], Merge),
    ("volumeMounts", &["mountPath"], Merge),
];

fn outside_pods(kind: (&str, &str)) -> &'static [Row] {
    match kind {
        ("", "Node") => &[("spec.podCIDRs", SET, Merge)],
        ("", "Service") => &[("spec.ports", &["port", "protocol"], Merge)],
        ("", "ServiceAccount") => &[("secrets", NAME, Merge)],
        (ADMISSION, "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => {
            &[("webhooks", NAME, Merge), ("webhooks.*.matchConditions", NAME, Merge)]
        }
        (ADMISSION, "MutatingAdmissionPolicy") => &[("spec.matchConditions", NAME, Merge)],
        (ADMISSION, "ValidatingAdmissionPolicy") => {
            &[("spec.matchConditions", NAME, Merge), ("spec.variables", NAME, Merge)]
        }
        (ADMISSION, "ValidatingAdmissionPolicyBinding") => &[("spec.validationActions", SET, Replace)],
        ("resource.k8s.io", "ResourceClaimTemplate") => &[("spec.metadata.finalizers", SET, Merge)],
        ("storage.k8s.io", "CSIDriver") => &[("spec.volumeLifecycleModes", SET, Replace)],
        ("storage.k8s.io", "CSINode") => &[("spec.drivers", NAME, Merge)],
        _ => &[],
    }
}

/// A list comes before the lists inside its items. A custom kind has only its finalizers.
pub fn of(kind: (&str, &str)) -> Vec<KeyedList> {
    let mut lists = Vec::new();
    let mut add = |base: &str, rows: &[Row]| {
        lists.extend(rows.iter().map(|&(path, keys, strategy)| KeyedList { path: join(base, path), keys, strategy }));
    };
    for base in std::iter::once(&"").chain(templates(kind)) {
        add(base, &[("metadata.finalizers", SET, Merge)]);
    }
    add("", outside_pods(kind));
    if let Some(spec) = pod_spec(kind) {
        add(&spec, POD);
        for containers in ["containers.*", "initContainers.*", "ephemeralContainers.*"] {
            add(&join(&spec, containers), CONTAINER);
        }
    }
    lists
}

pub fn protocol(port: &Value) -> &str {
    port["protocol"].as_str().filter(|protocol| !protocol.is_empty()).unwrap_or("TCP")
}
