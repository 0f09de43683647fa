//! How OLM's own objects are named and read.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::api::kinds::CLUSTER_SERVICE_VERSION;
use crate::api::{GroupKind, ObjectKey};
use crate::cluster::Resource;
use crate::json::{string, strings};

/// Keeps a deleted ClusterServiceVersion, and so all that it owns, until that has been detached.
pub const FINALIZER: &str = "davit.dev/migration";

/// A Subscription's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn of(object: &Value) -> Self {
        Self { namespace: namespace(object).into(), name: name(object).into() }
    }
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |part: &str| !part.is_empty() && !part.contains('/');
        let parts = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let (namespace, name) = parts.ok_or("name a Subscription as NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub fn name(object: &Value) -> &str {
    string(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    string(&object["metadata"]["namespace"])
}

pub fn is_retired(csv: &Value) -> bool {
    strings(&csv["metadata"]["finalizers"]).any(|name| name == FINALIZER)
}

/// Where one of OLM's kinds is served.
pub fn resource(kind: &str) -> Resource {
    let version = if matches!(kind, "OperatorGroup" | "Operator") { "v1" } else { "v1alpha1" };
    Resource::known(
        GroupKind::new(CLUSTER_SERVICE_VERSION.0, kind),
        version,
        &format!("{}s", kind.to_lowercase()),
        kind != "Operator",
    )
}

/// One operator as OLM runs it.
#[derive(Clone, Copy)]
pub struct Install<'a> {
    pub subscription: &'a Value,
    pub csv: &'a Value,
    pub group: &'a Value,
    pub catalog: Option<&'a Value>,
}

pub fn csv_key(csv: &Value) -> ObjectKey {
    ObjectKey::new(CLUSTER_SERVICE_VERSION, namespace(csv), name(csv))
}

impl Install<'_> {
    pub fn package(&self) -> &str {
        string(&self.subscription["spec"]["name"])
    }

    pub fn csv_key(&self) -> ObjectKey {
        csv_key(self.csv)
    }
}
