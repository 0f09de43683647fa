//! Where a bundle comes from.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Where the bundle comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.image)").message("set exactly one source: image"))]
pub struct Source {
    /// Names the member that is set. Optional.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SourceType>,
    /// An image in an OCI registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SourceType {
    Image,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageSource {
    /// The image, by digest (`registry.example/shop@sha256:…`) or by tag. A tag is polled.
    #[serde(rename = "ref")]
    #[schemars(length(min = 1, max = 1024), regex(pattern = r"^\S+$"))]
    pub reference: String,
    #[serde(flatten)]
    pub registry: RegistryOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegistryOptions {
    /// The name of an image pull Secret in davit's own namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), regex(pattern = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"))]
    pub pull_secret: String,
    /// PEM certificates to trust for this registry, besides the system's.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 262_144))]
    pub certificate_data: String,
    /// Accept any certificate from the registry. Prefer certificateData.
    #[serde(default, rename = "insecureSkipTLSVerify", skip_serializing_if = "is_default")]
    pub insecure_skip_tls_verify: bool,
    /// Reach the registry over HTTP. A registry on loopback is tried over HTTP without this.
    #[serde(default, rename = "plainHTTP", skip_serializing_if = "is_default")]
    pub plain_http: bool,
}

impl Source {
    /// What is asked for, apart from how it is reached: a new login or certificate selects no other content.
    pub fn identity(&self) -> String {
        self.image.as_ref().map(|image| format!("image {}", image.reference)).unwrap_or_default()
    }

    /// The same source without its certificates, which are too large to repeat for every revision.
    pub fn brief(&self) -> Self {
        let mut brief = self.clone();
        if let Some(image) = &mut brief.image {
            image.registry.certificate_data.clear();
        }
        brief
    }
}
