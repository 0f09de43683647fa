//! Finds what describes pods, in workloads and at any depth of custom resources.

use serde_json::Value;

use crate::api::ObjectKey;
use crate::api::kinds::SERVICE_ACCOUNT;
use crate::json::{items, members, string};

pub const HOST_SWITCHES: [&str; 3] = ["hostNetwork", "hostPID", "hostIPC"];

/// Operators take a whole pod spec, or some of its fields beside their own.
pub fn pod_specs<'a>(key: &ObjectKey, body: &'a Value) -> Vec<&'a Value> {
    let mut open = Vec::from_iter((key.kind.is_workload() || !key.kind.is_built_in()).then_some(&body["spec"]));
    let mut found = Vec::new();
    while let Some(value) = open.pop() {
        let lists = ["containers", "initContainers", "volumes"];
        let is_pod = lists.iter().any(|list| value[list].is_array())
            || HOST_SWITCHES.iter().any(|field| value[field] == true)
            || value["securityContext"].is_object();
        found.extend(is_pod.then_some(value));
        let fields = members(value).filter(|(name, _)| !(lists.contains(&name.as_str()) && value[name].is_array()));
        open.extend(fields.map(|(_, field)| field).chain(items(value)));
    }
    found
}

pub fn account(key: &ObjectKey, pod: &Value) -> ObjectKey {
    let mut names = ["serviceAccountName", "serviceAccount"].into_iter().map(|field| string(&pod[field]));
    ObjectKey::new(SERVICE_ACCOUNT, &key.namespace, names.find(|name| !name.is_empty()).unwrap_or("default"))
}
