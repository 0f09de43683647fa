//! What the controller must know of an operator, beyond its objects. It is stored with the revision.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::renaming::Renaming;
use crate::api::{ObjectKey, is_default};
use crate::catalog::Requirement;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operator {
    pub package: String,
    /// The name of its ClusterServiceVersion.
    pub name: String,
    /// Its OperatorCondition.
    pub condition: ObjectKey,
    /// Its requirements, without those that the bundle itself meets.
    pub requirements: Vec<Requirement>,
    pub certificates: Vec<Certificate>,
    /// Its `olm.label` properties, which meet another operator's `Requirement::Label`.
    pub labels: Vec<String>,
    /// The properties that its author has made up, which another operator's constraint may ask for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<serde_json::Value>,
    /// rukpak's names for the ClusterRoles, and their bindings, that have other names here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rukpak_roles: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenancy: Tenancy,
}

/// How one install of an operator stands beside others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tenancy {
    /// Earlier releases did not store it.
    pub watch: Option<Watch>,
    /// Its objects have been renamed, since another install of the package had their names.
    pub is_further: bool,
    #[serde(skip)]
    pub renaming: Renaming,
}

/// The resources that an operator reconciles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub crds: BTreeSet<String>,
    /// Empty for all.
    pub namespaces: BTreeSet<String>,
}

impl Watch {
    /// `targets` is the value of `olm.targetNamespaces`.
    pub fn new(crds: impl IntoIterator<Item = String>, targets: &str) -> Self {
        let namespaces = targets.split(',').filter(|name| !name.is_empty()).map(String::from).collect();
        Self { crds: crds.into_iter().collect(), namespaces }
    }

    /// A CRD and a namespace that both watch. An empty namespace stands for all.
    pub fn overlap(&self, other: &Self) -> Option<(String, String)> {
        let namespace = match (self.namespaces.first(), other.namespaces.first()) {
            (Some(_), Some(_)) => self.namespaces.intersection(&other.namespaces).next()?.clone(),
            (own, others) => own.or(others).cloned().unwrap_or_default(),
        };
        Some((self.crds.intersection(&other.crds).next()?.clone(), namespace))
    }
}

/// A serving certificate that the controller is to issue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// Rendered without data, so that no key is in a revision.
    pub secret: ObjectKey,
    /// The Service that it is for, in the Secret's namespace.
    pub service: String,
    /// The Deployment that serves it.
    pub deployment: ObjectKey,
    /// The webhook configurations, CRDs and APIServices that need its CA as `caBundle`.
    pub trusted_by: Vec<ObjectKey>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watches_overlap_only_in_both_an_api_and_a_namespace() {
        let overlap = |(crd, own): (&str, &str), other| {
            Watch::new([crd.into()], own).overlap(&Watch::new(["w".into()], other)).map(|(_, namespace)| namespace)
        };
        assert_eq!(overlap(("w", "a,b"), "b,c").as_deref(), Some("b"));
        assert_eq!(overlap(("w", ""), "c").as_deref(), Some("c"));
        assert_eq!(overlap(("w", ""), "").as_deref(), Some(""));
        assert_eq!((overlap(("w", "a"), "b"), overlap(("x", ""), "")), (None, None));
    }
}
