//! Tells the format of a bundle from its content.

use super::Error;
use crate::source::Files;

#[derive(Clone, Copy, PartialEq, Eq, Debug, clap::ValueEnum)]
pub enum Format {
    /// Kubernetes manifests in YAML or JSON
    Plain,
    /// An operator bundle in the registry+v1 format
    Registry,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Registry => "registry",
        }
    }

    pub fn detect(files: &Files) -> Result<Self, Error> {
        if is_operator(files) {
            return Ok(Self::Registry);
        }
        let foreign = (chart(files).map(|path| (path, "a Helm chart")))
            .or_else(|| kustomization(files).map(|path| (path, "a Kustomize directory")));
        let Some((path, format)) = foreign else { return Ok(Self::Plain) };
        Err(Error::at(
            path,
            format_args!(
                "this is {format}, which davit does not read; render it to manifests first, or have it read \
                 as plain with provisionerClassName core-rukpak-io-plain (davit render: --format plain)"
            ),
        ))
    }
}

/// Plain bundles may have the annotations too, so they count only beside a ClusterServiceVersion, or all alone.
fn is_operator(files: &Files) -> bool {
    let mentions = |data: &[u8], word: &str| String::from_utf8_lossy(data).contains(word);
    let has_csv =
        || files.iter().any(|(path, data)| path.starts_with("manifests/") && mentions(data, "ClusterServiceVersion"));
    let is_alone = || files.iter().all(|(path, _)| path.starts_with("metadata/"));
    files
        .get("metadata/annotations.yaml")
        .is_some_and(|found| !mentions(found, "plain+v0") && (has_csv() || is_alone()))
}

/// A packaged chart has its files in one folder.
fn chart(files: &Files) -> Option<&str> {
    let has_manifests = files.iter().any(|(path, _)| path.starts_with("manifests/"));
    files.iter().map(|(path, _)| path).find(|path| match path.split_once('/') {
        None => *path == "Chart.yaml",
        Some((folder, name)) => {
            name == "Chart.yaml" && !folder.starts_with('.') && (!has_manifests || folder == "manifests")
        }
    })
}

fn kustomization(files: &Files) -> Option<&str> {
    files.iter().map(|(path, _)| path).find(|path| {
        matches!(
            path.strip_prefix("manifests/").unwrap_or(path),
            "kustomization.yaml" | "kustomization.yml" | "Kustomization"
        )
    })
}
