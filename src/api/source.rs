//! Where a bundle comes from.

use std::sync::Arc;

use kube::KubeSchema;
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::is_default;

/// Where the bundle comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.image), has(self.git), has(self.http), has(self.helm), has(self.configMaps), has(self.catalog)].exists_one(set, set)").message("set exactly one source: image, git, http, helm, configMaps or catalog"))]
#[x_kube(validation = Rule::new("!has(self.type) || self.type == (has(self.image) ? 'image' : has(self.git) ? 'git' : has(self.http) ? 'http' : has(self.helm) ? 'helm' : has(self.configMaps) ? 'configMaps' : 'catalog')").message("type must name the source that is set"))]
#[x_kube(validation = Rule::new("!has(self.image) || !has(self.image.version) || !self.image.ref.matches('@|:[^/]*$')").message("with image.version, image.ref takes no tag or digest"))]
pub struct Source {
    /// Names the member that is set. Optional.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SourceType>,
    /// An image in an OCI registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Arc<ImageSource>>,
    /// A git repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<Box<GitSource>>,
    /// A tar archive or a YAML file at a URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<Box<HttpSource>>,
    /// A chart in a classic Helm repository. For one in an OCI registry, use image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub helm: Option<Box<HelmSource>>,
    /// ConfigMaps in davit's own namespace, whose keys are the files. They are watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub config_maps: Option<Vec<ConfigMapSource>>,
    /// A channel of a file-based catalog, which chooses the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<Box<CatalogSource>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SourceType {
    Image,
    Git,
    Http,
    Helm,
    ConfigMaps,
    Catalog,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageSource {
    /// The image, by digest (`registry.example/shop@sha256:…`) or by tag. A tag is polled.
    #[serde(rename = "ref")]
    #[schemars(length(min = 1, max = 1024), regex(pattern = r"^\S+$"))]
    pub reference: String,
    /// Follow the highest tag in this range, such as ^1.2 or ">=1.2 <2". Then ref has no tag or digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub version: Option<String>,
    /// The folder of the image that holds the bundle; its root if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub directory: String,
    /// Use the image only if it has a cosign signature by one of these signers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// Log in to this cloud's registry with the workload identity of serviceAccountName, or else of the controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<CloudProvider>,
    #[serde(flatten)]
    pub registry: RegistryOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.publicKeySecret) != has(self.keyless)").message("set exactly one of publicKeySecret and keyless"))]
pub struct Verify {
    /// The name of a Secret in davit's own namespace. Any PEM public key in it will do.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub public_key_secret: String,
    /// Signatures made with a short-lived certificate from Sigstore, as cosign sign makes without --key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyless: Option<Box<Keyless>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Keyless {
    /// Who may have signed. Any one will do.
    #[schemars(length(min = 1, max = 32))]
    pub identities: Vec<SignerIdentity>,
    /// The name of a Secret in davit's own namespace with a trusted_root.json; Sigstore's public root if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), regex(pattern = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"))]
    pub trusted_root_secret: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignerIdentity {
    /// The OIDC issuer, exactly, such as `https://token.actions.githubusercontent.com`.
    #[schemars(length(min = 1, max = 1024))]
    pub issuer: String,
    /// A regular expression that must match the whole of the signer's email address or workflow URL.
    #[schemars(length(min = 1, max = 1024))]
    pub subject: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GitSource {
    /// An https://, http:// or ssh:// URL, or user@host:path.
    #[schemars(length(max = 4096))]
    pub repository: String,
    /// The folder of the repository that holds the bundle; its root if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub directory: String,
    /// What to check out. A branch or tag is polled.
    #[serde(rename = "ref")]
    pub reference: GitRef,
    /// How to log in, and whom to trust.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Auth,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.branch), has(self.tag), has(self.commit)].exists_one(set, set)").message("set exactly one of branch, tag and commit"))]
pub struct GitRef {
    /// The name of a branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub branch: Option<String>,
    /// The name of a tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub tag: Option<String>,
    /// A commit, with all 40 digits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub commit: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HttpSource {
    /// The https:// or http:// URL of a tar archive or of a YAML file. It is polled, unless sha256 is set.
    #[schemars(length(max = 8192))]
    pub url: String,
    /// The SHA-256 that the download must have, in hexadecimal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
    /// How to log in, and whom to trust.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Auth,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HelmSource {
    /// The https:// or http:// URL of the repository, under which its index.yaml lies.
    #[schemars(length(max = 4096))]
    pub repository: String,
    /// The chart's name.
    #[schemars(length(min = 1, max = 253))]
    pub chart: String,
    /// A version, or a range such as ^1.2 whose highest is followed; the highest release if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub version: Option<String>,
    /// The SHA-256 that the packaged chart must have, in hexadecimal. With it, the repository is not polled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
    /// How to log in, and whom to trust.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Auth,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// A Secret with username and password, or ssh-privatekey and ssh-knownhosts. It may also hold ca.crt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret: SystemObject,
    /// Accept any TLS certificate or SSH host key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_skip_verify: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapSource {
    /// The ConfigMap.
    pub config_map: SystemObject,
    /// The folder of the bundle that its keys go into; the root if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SystemObject {
    /// Its name, in davit's own namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), regex(pattern = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"))]
    pub name: String,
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
    /// Use the catalog only if it has a cosign signature by one of these signers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// Log in to this cloud's registry with the workload identity of serviceAccountName, or else of the controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<CloudProvider>,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CloudProvider {
    Aws,
    Gcp,
    Azure,
}

impl Verify {
    /// The Secret with the keys or the trusted root. Sigstore's public root has none.
    pub fn secret(&self) -> Option<&str> {
        let name = self.keyless.as_ref().map_or(&self.public_key_secret, |keyless| &keyless.trusted_root_secret);
        Some(name.as_str()).filter(|name| !name.is_empty())
    }

    fn identity(&self) -> serde_json::Value {
        self.keyless.as_ref().map_or_else(|| json!(self.public_key_secret), |keyless| json!(keyless))
    }
}

impl Source {
    pub fn of_image(image: ImageSource) -> Self {
        Self { kind: Some(SourceType::Image), image: Some(image.into()), ..Self::default() }
    }

    /// What is asked for, apart from how it is reached: a new login or certificate selects no other content.
    /// Its hash is stored, so a later field joins it only when it is set.
    pub fn identity(&self) -> String {
        let verify = self.verify().map(Verify::identity);
        if let Some(ImageSource { reference, version, directory, .. }) = self.image.as_deref() {
            let is_bare = version.is_none() && directory.is_empty() && verify.is_none();
            let rest = if is_bare { String::new() } else { format!(" {}", json!([version, directory, verify])) };
            format!("image {reference}{rest}")
        } else if let Some(CatalogSource { reference, package, channel, version, starting_version, .. }) =
            self.catalog.as_deref()
        {
            let verify = verify.map(|verify| format!(" {verify}")).unwrap_or_default();
            format!("catalog {}{verify}", json!([reference, package, channel, version, starting_version]))
        } else if let Some(GitSource { repository, directory, reference: GitRef { branch, tag, commit }, .. }) =
            self.git.as_deref()
        {
            format!("git {}", json!([without_login(repository), directory, branch, tag, commit]))
        } else if let Some(HttpSource { url, sha256, .. }) = self.http.as_deref() {
            format!("http {}", json!([without_login(url), sha256]))
        } else if let Some(HelmSource { repository, chart, version, sha256, .. }) = self.helm.as_deref() {
            format!("helm {}", json!([without_login(repository), chart, version, sha256]))
        } else if let Some(maps) = &self.config_maps {
            format!(
                "configMaps {}",
                json!(maps.iter().map(|map| [&map.config_map.name, &map.path]).collect::<Vec<_>>())
            )
        } else {
            String::new()
        }
    }

    /// The address and the login of a git, HTTP or Helm source.
    pub fn address(&self) -> Option<(&str, &Auth)> {
        let git = self.git.as_ref().map(|git| (&*git.repository, &git.auth));
        let http = self.http.as_ref().map(|http| (&*http.url, &http.auth));
        git.or(http).or(self.helm.as_ref().map(|helm| (&*helm.repository, &helm.auth)))
    }

    /// The folder that holds the bundle.
    pub fn directory(&self) -> &str {
        let of_image = self.image.as_ref().map(|image| image.directory.as_str());
        of_image.or(self.git.as_ref().map(|git| git.directory.as_str())).unwrap_or_default()
    }

    /// The cloud whose identity logs in for the image, or for the catalog and its bundles.
    pub fn provider(&self) -> Option<CloudProvider> {
        self.image.as_ref().and_then(|image| image.provider).or_else(|| self.catalog.as_ref()?.provider)
    }

    /// Who must have signed the image or catalog.
    pub fn verify(&self) -> Option<&Verify> {
        self.image.as_ref().and_then(|image| image.verify.as_ref()).or_else(|| self.catalog.as_ref()?.verify.as_ref())
    }

    /// Set whenever a signature is required: the Secret that decides on it, or an empty name if none does.
    pub fn keys(&self) -> Option<&str> {
        Some(self.verify()?.secret().unwrap_or_default())
    }

    /// The Secrets in the system namespace that it names.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let names = [
            self.image.as_ref().map(|image| &image.registry.pull_secret),
            self.catalog.as_ref().map(|catalog| &catalog.registry.pull_secret),
            self.git.as_ref().map(|git| &git.auth.secret.name),
            self.http.as_ref().map(|http| &http.auth.secret.name),
            self.helm.as_ref().map(|helm| &helm.auth.secret.name),
        ];
        names
            .into_iter()
            .flatten()
            .map(String::as_str)
            .chain(self.verify().and_then(Verify::secret))
            .filter(|name| !name.is_empty())
    }

    /// The same source without its certificates, which are too large to repeat for every revision.
    pub fn brief(&self) -> Self {
        let mut brief = self.clone();
        if let Some(image) = brief.image.as_mut().filter(|image| !image.registry.certificate_data.is_empty()) {
            Arc::make_mut(image).registry.certificate_data.clear();
        }
        brief
    }
}

/// The user of an SSH address is no secret, and can select the repository.
fn without_login(address: &str) -> String {
    match Url::parse(address) {
        Ok(mut url) if matches!(url.scheme(), "http" | "https") => {
            let _ = (url.set_username(""), url.set_password(None));
            url.into()
        }
        _ => address.into(),
    }
}

/// A valid address as status may show it. A query can hold a token or a signature.
pub fn public_address(address: &str) -> String {
    without_login(address).split(['?', '#']).next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(source: serde_json::Value) -> String {
        serde_json::from_value::<Source>(source).unwrap().identity()
    }

    #[test]
    fn identity_is_stable_and_leaves_logins_out() {
        assert_eq!(identity(json!({"image": {"ref": "r.example/a:1", "pullSecret": "s"}})), "image r.example/a:1");
        assert_eq!(
            identity(json!({"image": {"ref": "a", "verify": {"publicKeySecret": "k"}}})),
            r#"image a [null,"","k"]"#
        );
        let catalog = json!({"ref": "c", "package": "p", "provider": "aws"});
        assert_eq!(identity(json!({"catalog": catalog})), r#"catalog ["c","p",null,null,null]"#);
        let keyless = json!({"keyless": {"identities": [{"issuer": "i", "subject": "s"}]}});
        assert_eq!(
            identity(json!({"catalog": {"ref": "c", "package": "p", "verify": keyless}})),
            r#"catalog ["c","p",null,null,null] {"identities":[{"issuer":"i","subject":"s"}]}"#
        );
        assert_eq!(
            identity(json!({"http": {"url": "https://me:pw@h.example/a?v=2"}})),
            r#"http ["https://h.example/a?v=2",null]"#
        );
    }
}
