//! What the controller must know of an operator, beyond its objects. It is stored with the revision.

use serde::{Deserialize, Serialize};

use crate::api::ObjectKey;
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
