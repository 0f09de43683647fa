//! Where a bundle comes from.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Where the bundle comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.image), has(self.catalog)].exists_one(set, set)").message("set exactly one source: image or catalog"))]
#[x_kube(validation = Rule::new("!has(self.type) || (self.type == 'image' ? has(self.image) : has(self.catalog))").message("type must name the source that is set"))]
pub struct Source {
    /// Names the member that is set. Optional.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SourceType>,
    /// An image in an OCI registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
    /// A channel of a file-based catalog, which chooses the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<CatalogSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SourceType {
    Image,
    Catalog,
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
pub struct CatalogSource {
    /// The catalog image, by digest or by tag. A tag is polled.
    #[serde(rename = "ref")]
    #[schemars(length(min = 1, max = 1024), regex(pattern = r"^\S+$"))]
    pub reference: String,
    /// The package to install.
    #[schemars(length(min = 1, max = 253))]
    pub package: String,
    /// The channel to follow; the package's default one if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub channel: Option<String>,
    /// A range that every installed version must be in, such as ^1.2 or ">=1.2 <2".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub version: Option<String>,
    /// The version to install first, instead of the channel's head.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub starting_version: Option<String>,
    /// Create a BundleDeployment for each provider that the package requires and the cluster lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub install_dependencies: bool,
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
    pub fn of_image(image: ImageSource) -> Self {
        Self { kind: Some(SourceType::Image), image: Some(image), ..Self::default() }
    }

    /// What is asked for, apart from how it is reached: a new login or certificate selects no other content.
    pub fn identity(&self) -> String {
        match (&self.image, &self.catalog) {
            (Some(image), _) => format!("image {}", image.reference),
            (_, Some(CatalogSource { reference, package, channel, version, starting_version, .. })) => {
                format!("catalog {}", serde_json::json!([reference, package, channel, version, starting_version]))
            }
            _ => String::new(),
        }
    }

    /// The Secrets in the system namespace that it names.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let registries =
            self.image.iter().map(|image| &image.registry).chain(self.catalog.iter().map(|catalog| &catalog.registry));
        registries.map(|registry| registry.pull_secret.as_str()).filter(|name| !name.is_empty())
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
