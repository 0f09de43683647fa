//! What a user adds to a bundle: values, patches and images.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ObjectKey;

pub(super) const DNS_SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.secret) != has(self.configMap)").message("set exactly one of secret and configMap"))]
pub struct ValuesFrom {
    /// A Secret in davit's system namespace. Whatever depends on its values is hidden.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<ValuesObject>,
    /// A ConfigMap in davit's system namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ValuesObject>,
    /// The key that holds the values as YAML; values.yaml if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^[-._a-zA-Z0-9]+$"))]
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ValuesObject {
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = DNS_SUBDOMAIN))]
    pub name: String,
}

impl ValuesFrom {
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or("values.yaml")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// The objects to patch. If left out, the one whose kind and name a strategic merge patch gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// A strategic merge patch (a mapping) or a JSON patch (a list), as it is or as a string of YAML.
    #[schemars(schema_with = "any_value")]
    pub patch: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.newName) || has(self.newTag) || has(self.digest)").message("set newName, newTag or digest"))]
pub struct ImageRule {
    /// The image as the bundle names it. Without a tag or digest it matches any.
    #[schemars(length(min = 1, max = 512))]
    pub name: String,
    /// Replaces the registry and repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), regex(pattern = r"^[^\s@]+$"))]
    pub new_name: Option<String>,
    /// Replaces the tag, and drops the bundle's digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), regex(pattern = r"^\w[-.\w]*$"))]
    pub new_tag: Option<String>,
    /// Replaces the digest, and drops the bundle's tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = r"^[a-z0-9]+:[a-f0-9]{32,}$"))]
    pub digest: Option<String>,
}

pub(super) fn any_value(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// Selects objects of the bundle. A member that is left out matches anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// The API group; "" is the core group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub group: Option<String>,
    /// The kind, such as Deployment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub kind: Option<String>,
    /// The object's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub name: Option<String>,
    /// The object's namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub namespace: Option<String>,
}

impl Target {
    pub fn matches(&self, key: &ObjectKey) -> bool {
        [
            (&self.group, &key.kind.group),
            (&self.kind, &key.kind.kind),
            (&self.name, &key.name),
            (&self.namespace, &key.namespace),
        ]
        .iter()
        .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == *actual))
    }
}
