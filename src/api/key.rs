//! The identity of an object.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupKind {
    /// Empty for the core group.
    pub group: String,
    pub kind: String,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    /// Group and kind, to match on.
    pub fn pair(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    /// Whether Kubernetes itself defines the group, unlike a CRD or an aggregated API.
    pub fn is_built_in(&self) -> bool {
        const GROUPS: [&str; 14] = [
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "certificates",
            "coordination",
            "discovery",
            "events",
            "flowcontrol.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "resource",
            "scheduling",
            "storage",
        ];
        // A CRD's group must contain a dot.
        !self.group.contains('.') || self.group.strip_suffix(".k8s.io").is_some_and(|group| GROUPS.contains(&group))
    }

    pub fn api_version(&self, version: &str) -> String {
        if self.group.is_empty() { version.into() } else { format!("{}/{version}", self.group) }
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_built_in() { f.write_str(&self.kind) } else { write!(f, "{}.{}", self.kind, self.group) }
    }
}

/// The API version is no part of it: one object can be served under several.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectKey {
    #[serde(flatten)]
    pub kind: GroupKind,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new((group, kind): (&str, &str), namespace: &str, name: &str) -> Self {
        Self { kind: GroupKind::new(group, kind), namespace: namespace.into(), name: name.into() }
    }

    pub fn is(&self, kind: (&str, &str)) -> bool {
        self.kind.pair() == kind
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(f, "{} {}", self.kind, self.name)
        } else {
            write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
        }
    }
}
