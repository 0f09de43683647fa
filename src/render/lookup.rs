//! What a chart is told about the cluster. Rendering reaches the cluster only through [`Reader`].

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::ObjectKey;
use crate::api::kinds::SECRET;

/// What `.Release` says of the occasion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Release {
    pub is_upgrade: bool,
    /// `.Release.Revision`
    pub number: u32,
}

impl Release {
    pub const INSTALL: Self = Self { is_upgrade: false, number: 1 };
    pub const FIRST_UPGRADE: Self = Self { is_upgrade: true, number: 2 };
}

impl Default for Release {
    fn default() -> Self {
        Self::INSTALL
    }
}

/// One version of a kind that the cluster serves. A subresource has a slash in its plural.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServedKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

/// One call of `lookup`. An empty name asks for a list, and an empty namespace for all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lookup {
    pub of: ServedKind,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("cannot {0}: {1}")]
    Failed(Box<Lookup>, Box<dyn std::error::Error + Send + Sync>),
    #[error("it makes more than {0} different lookups")]
    TooMany(usize),
    #[error("davit is shutting down")]
    Stopped,
}

pub trait Reader: Send + Sync {
    /// The objects that were found, which may be none. It blocks.
    fn read(&self, lookup: &Lookup) -> Result<Vec<Value>, LookupError>;
}

#[derive(Clone)]
pub struct Cluster {
    /// As the API server answers `/version`.
    pub version: Value,
    pub kinds: Arc<[ServedKind]>,
    pub reader: Arc<dyn Reader>,
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the cluster")
    }
}

impl ServedKind {
    /// With the plural that the rules of English give it.
    pub(super) fn guessed(api_version: &str, kind: &str, namespaced: bool) -> Self {
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let plural = kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk(group, version, kind)).plural;
        Self { group: group.into(), version: version.into(), kind: kind.into(), plural, namespaced }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    pub(super) fn is_same_kind(&self, other: &Self) -> bool {
        (&self.group, &self.version, &self.kind) == (&other.group, &other.version, &other.kind)
    }
}

impl Lookup {
    /// Of a Secret, or of a cluster-scoped object with a `caBundle`.
    pub(super) fn of_generated(key: &ObjectKey, version: &str) -> Self {
        let namespaced = key.is(SECRET);
        let of = ServedKind::guessed(&key.kind.api_version(version), &key.kind.kind, namespaced);
        Self { of, namespace: if namespaced { key.namespace.clone() } else { String::new() }, name: key.name.clone() }
    }

    pub fn is_of_secrets(&self) -> bool {
        (self.of.group.as_str(), self.of.kind.as_str()) == SECRET
    }

    pub fn verb(&self) -> &'static str {
        if self.name.is_empty() { "list" } else { "get" }
    }
}

/// The right that it takes.
impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { of: ServedKind { group, plural, .. }, namespace, name } = self;
        write!(f, "{} {plural}{}{group}", self.verb(), if group.is_empty() { "" } else { "." })?;
        if !name.is_empty() {
            write!(f, " {name}")?;
        }
        if namespace.is_empty() { f.write_str(" cluster-wide") } else { write!(f, " in namespace {namespace}") }
    }
}
