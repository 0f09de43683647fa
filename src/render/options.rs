//! The inputs of rendering, besides the files.

use std::fmt;

use serde_json::{Value, json};

use super::format::Format;
use super::lookup::{Cluster, Release};
use super::report::Warnings;
use crate::api::{ImageRule, Patch};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The BundleDeployment that the owner labels name, and a chart's release.
    pub name: Option<String>,
    /// For namespaced objects that name none.
    pub namespace: String,
    pub create_namespace: bool,
    /// Detected from the content when absent.
    pub format: Option<Format>,
    /// For an operator. `[""]` stands for all; absent or empty, all if it supports that, or else its own.
    pub watch_namespaces: Option<Vec<String>>,
    /// For an operator: changes to its Deployments.
    pub deployment_config: Option<Value>,
    /// For a chart: mappings, or strings of YAML. Later ones win.
    pub values: Vec<Value>,
    /// For a chart, beneath `values`. They are no part of `settings`.
    pub secret_values: Vec<SecretValues>,
    /// For a chart that is rendered without a cluster. Neither this nor the next four are part of a revision's id.
    pub cluster: Capabilities,
    pub live: Option<Cluster>,
    pub release: Release,
    /// Find all that a chart makes up on each run, even if it has no Secret.
    pub finds_random: bool,
    /// Report what a chart looks up; without a cluster, what it would look up in an empty one.
    pub finds_lookups: bool,
    /// For a chart, in place of `name`.
    pub release_name: Option<String>,
    pub skip_crds: bool,
    pub patches: Vec<Patch>,
    pub images: Vec<ImageRule>,
}

/// What a chart may ask about the cluster. Helm has defaults for what is empty.
#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    pub version: Option<String>,
    /// Such as `apps/v1` and `apps/v1/Deployment`.
    pub apis: Vec<String>,
}

/// A file of `valuesFrom`.
#[derive(Clone)]
pub struct SecretValues {
    /// Where it comes from, for messages.
    pub place: String,
    pub yaml: Vec<u8>,
    /// No message may show it. A ConfigMap's is public.
    pub is_secret: bool,
}

impl SecretValues {
    /// Moving values into a Secret changes it, since a revision records what to hide.
    pub fn digest(files: &[Self]) -> [u8; 32] {
        let parts = files.iter().map(|file| [(!file.is_secret).then_some(&b"configMap"[..]), Some(&file.yaml)]);
        crate::hash::of_parts(parts.flatten().flatten())
    }
}

impl fmt::Debug for SecretValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)
    }
}

impl Options {
    /// The settings as parts of a revision's id. Unset ones are left out, so that adding a setting changes no id.
    pub fn settings(&self) -> Vec<String> {
        let mut parts = Vec::from_iter(self.create_namespace.then(|| "createNamespace".to_owned()));
        let unless_empty = |list: Value| if list == json!([]) { Value::Null } else { list };
        let values = [
            ("watchNamespaces", self.watch_namespaces.clone().into()),
            ("deploymentConfig", self.deployment_config.clone().into()),
            ("values", unless_empty(json!(self.values))),
            ("patches", unless_empty(json!(self.patches))),
            ("images", unless_empty(json!(self.images))),
            ("releaseName", self.release_name.clone().into()),
            ("skipCRDs", self.skip_crds.then_some(true).into()),
        ];
        for (name, mut value) in values.into_iter().filter(|(_, value): &(_, Value)| !value.is_null()) {
            value.sort_all_objects();
            parts.extend([name.into(), value.to_string()]);
        }
        parts
    }

    pub fn release_name(&self) -> &str {
        self.release_name.as_deref().or(self.name.as_deref()).unwrap_or("release-name")
    }

    pub(super) fn warn_of_unused(&self, format: Format, warnings: &mut Warnings) {
        let (operator, chart) = ((Format::Registry, "registry+v1 bundle"), (Format::Helm, "Helm chart"));
        let settings = [
            ("watchNamespaces", self.watch_namespaces.is_some(), operator),
            ("deploymentConfig", self.deployment_config.is_some(), operator),
            ("values", !self.values.is_empty(), chart),
            ("valuesFrom", !self.secret_values.is_empty(), chart),
            ("releaseName", self.release_name.is_some(), chart),
            ("skipCRDs", self.skip_crds, chart),
        ];
        for (name, is_given, (reader, called)) in settings {
            if is_given && reader != format {
                warnings.add("config", format_args!("{name} has no effect, since this is no {called}"));
            }
        }
    }
}
