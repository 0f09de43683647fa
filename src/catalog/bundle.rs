//! One release of a package: what it provides and what it needs.

use std::fmt;
use std::sync::Arc;

use super::{Range, Version};
use crate::text::bounded;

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
    /// Without those that it meets itself.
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Requirement {
    Api(Api),
    /// The range is as the catalog wrote it, for `Range::blang`.
    Package {
        name: String,
        range: String,
    },
    Label(String),
    /// What the others cannot express, as JSON: `any`, `not`, `cel`, or a requirement that is malformed.
    Constraint(String),
}

impl Bundle {
    /// Never true of a constraint, or of a range that does not parse.
    pub fn meets(&self, requirement: &Requirement) -> bool {
        match requirement {
            Requirement::Api(api) => self.provides.iter().any(|provided| **provided == *api),
            Requirement::Package { name, range } => {
                *name == self.package && Range::blang(range).is_ok_and(|range| range.contains(&self.version))
            }
            Requirement::Label(label) => self.labels.contains(label),
            Requirement::Constraint(_) => false,
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Api(Api { group, version, kind }) if group.is_empty() => format!("API {version} {kind}"),
            Self::Api(Api { group, version, kind }) => format!("API {group}/{version} {kind}"),
            Self::Package { name, range } => format!("package {name} {range}"),
            Self::Label(label) => format!("label {label}"),
            Self::Constraint(json) => format!("constraint {json}"),
        };
        f.write_str(&bounded(&text, 400))
    }
}
