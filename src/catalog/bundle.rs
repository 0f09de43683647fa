//! One release of a package: what it provides and what it needs.

use std::sync::Arc;

use super::range::Range;
use super::requirement::Requirement;
use super::version::Version;

#[derive(Debug)]
pub struct Bundle {
    pub package: String,
    pub name: String,
    pub version: Version,
    pub image: String,
    /// Shared, since most releases of a package provide the same.
    pub provides: Vec<Arc<Api>>,
    /// Its `olm.label` properties.
    pub labels: Vec<String>,
    /// Its requirements, without those that it meets itself.
    pub requires: Vec<Requirement>,
    pub deprecation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Api {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl Bundle {
    /// Never true of a Kubernetes version, of a constraint, or of a range that does not parse.
    pub fn meets(&self, requirement: &Requirement) -> bool {
        match requirement {
            Requirement::Api { group, version, kind } => {
                self.provides.iter().any(|api| api.group == *group && api.version == *version && api.kind == *kind)
            }
            Requirement::Package { name, range } => {
                *name == self.package && Range::blang(range).is_ok_and(|range| range.contains(&self.version))
            }
            Requirement::Label(label) => self.labels.contains(label),
            Requirement::KubeVersion(_) | Requirement::Constraint(_) => false,
        }
    }
}
