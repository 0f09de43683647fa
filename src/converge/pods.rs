//! The ServiceAccount that a workload's pods run as.

use serde_json::Value;

use crate::api::kinds::{DEPLOYMENT, STATEFUL_SET};
use crate::api::{GroupKind, names};
use crate::json::string;

/// The pods of a workload that wants some.
#[derive(Clone, Debug, PartialEq)]
pub struct Pods {
    pub account: Box<str>,
    /// The UID of the account that they were last restarted for.
    pub restarted_for: Box<str>,
}

/// `None` for a kind that davit does not restart.
pub fn plural(kind: &GroupKind) -> Option<&'static str> {
    match kind.pair() {
        DEPLOYMENT => Some("deployments"),
        STATEFUL_SET => Some("statefulsets"),
        ("apps", "DaemonSet") => Some("daemonsets"),
        _ => None,
    }
}

impl Pods {
    pub fn of(kind: &GroupKind, spec: &Value) -> Option<Box<Self>> {
        plural(kind).filter(|_| spec["replicas"] != 0)?;
        let template = &spec["template"];
        Some(Box::new(Self {
            account: template["spec"]["serviceAccountName"].as_str().unwrap_or("default").into(),
            restarted_for: string(&template["metadata"]["annotations"][names::ACCOUNT_UID]).into(),
        }))
    }
}
