//! Tells the format of a bundle from its content.

use crate::source::{Files, KUSTOMIZATIONS};

#[derive(Clone, Copy, PartialEq, Eq, Debug, clap::ValueEnum)]
pub enum Format {
    /// Kubernetes manifests in YAML or JSON
    Plain,
    /// An operator bundle in the registry+v1 format
    Registry,
    /// A Helm chart
    Helm,
    /// A folder with a kustomization.yaml
    Kustomize,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Registry => "registry",
            Self::Helm => "helm",
            Self::Kustomize => "kustomize",
        }
    }

    pub fn detect(files: &Files) -> Self {
        if is_operator(files) {
            Self::Registry
        } else if has_chart(files) {
            Self::Helm
        } else if has_kustomization(files) {
            Self::Kustomize
        } else {
            Self::Plain
        }
    }
}

/// Plain bundles may have metadata/annotations.yaml too, so it counts only if there is a ClusterServiceVersion, or
/// nothing but metadata/.
fn is_operator(files: &Files) -> bool {
    let mentions = |data: &[u8], word: &str| memchr::memmem::find(data, word.as_bytes()).is_some();
    let has_csv =
        || files.iter().any(|(path, data)| path.starts_with("manifests/") && mentions(data, "ClusterServiceVersion"));
    let is_alone = || files.iter().all(|(path, _)| path.starts_with("metadata/"));
    files
        .get("metadata/annotations.yaml")
        .is_some_and(|found| !mentions(found, "plain+v0") && (has_csv() || is_alone()))
}

/// A packaged chart has its files in one folder.
fn has_chart(files: &Files) -> bool {
    let has_manifests = files.iter().any(|(path, _)| path.starts_with("manifests/"));
    files.iter().any(|(path, _)| match path.split_once('/') {
        None => path == "Chart.yaml",
        Some((folder, "Chart.yaml")) => {
            !folder.starts_with('.') && (!has_manifests || folder == "manifests") && !has_kustomization(files)
        }
        Some(_) => false,
    })
}

fn has_kustomization(files: &Files) -> bool {
    KUSTOMIZATIONS.iter().any(|name| files.get(name).or(files.get(&format!("manifests/{name}"))).is_some())
}
