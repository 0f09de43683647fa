//! Downloads a catalog image, and reads its graph as the layers pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use oci_client::manifest::OciDescriptor;
use serde::Deserialize;

use super::download;
use super::overlay::{self, Overlay};
use crate::catalog::Catalog;
use crate::source::budget::Lease;
use crate::source::digest::Digest;
use crate::source::error::Error;
use crate::source::image::{Descriptor, find_image};
use crate::source::reference::ImageRef;
use crate::source::registry::{Access, Repository};
use crate::source::shared::Sources;

const CONFIGS_LABEL: &str = "operators.operatorframework.io.index.configs.v1";
const DATABASE_LABEL: &str = "operators.operatorframework.io.index.database.v1";
const CONFIG_BYTES: u64 = 1 << 20;

impl Sources {
    /// As `resolve_image`, but callers who ask at the same time share the request.
    pub async fn resolve_catalog(&self, reference: &str, access: &Access) -> Result<String, Error> {
        let key = (reference.to_owned(), access.caller());
        self.catalogs.polls.share(&key, || self.resolve_image(reference, access)).await
    }

    /// Makes no request for as long as anyone holds the result for this digest and access.
    pub async fn catalog(&self, pinned: &str, access: &Access) -> Result<Arc<Catalog>, Error> {
        let image = ImageRef::parse(pinned)?;
        let failed = |error: Error| error.context(format!("cannot read the catalog {pinned}"));
        let digest = image.required_digest().map_err(failed)?;
        let key = (image.pinned_to(digest), access.caller());
        let pull = || async {
            if let Some(known) = self.catalogs.get(&key) {
                return known;
            }
            let repository = self.registries.repository(&image, access, "pull");
            let outcome = self.registries.in_time(self.index(&repository, digest)).await.map(Arc::new);
            self.catalogs.insert(key.clone(), &outcome);
            outcome
        };
        self.catalogs.pulls.share(&key, pull).await.map_err(failed)
    }

    async fn index(&self, repository: &Repository<'_>, digest: &Digest) -> Result<Catalog, Error> {
        let describe = self.memory.run(|lease| async move {
            let image = repository.with_permit(|| find_image(repository, digest, &lease)).await?;
            Ok((configs_folder(repository, &image.config, &lease).await?, image.layers))
        });
        let (folder, layers) = describe.await?;
        let limits = self.catalogs.limits;
        if layers.iter().fold(0, |sum, layer| layer.size.saturating_add(sum)) > limits.bytes() {
            return Err(overlay::too_large(limits));
        }
        let _permit = self.catalogs.readers.acquire().await;
        let mut overlay = Overlay::new(&folder, limits);
        for layer in layers {
            let applied = download::read(repository, &layer, move |blob| overlay.apply(blob).map(|()| overlay)).await;
            overlay = applied.map_err(|error| error.context(format!("layer {}", layer.digest)))?;
        }
        tokio::task::spawn_blocking(move || overlay.into_catalog()).await.map_err(download::stopped)?
    }
}

#[derive(Deserialize)]
struct ImageConfig {
    config: Option<RunConfig>,
}

#[derive(Deserialize)]
struct RunConfig {
    #[serde(rename = "Labels")]
    labels: Option<BTreeMap<String, String>>,
}

async fn configs_folder(repository: &Repository<'_>, config: &OciDescriptor, lease: &Lease) -> Result<String, Error> {
    let config = Descriptor::new(&config.digest, config.size)?;
    let failed = |error: Error| error.context(format!("config {}", config.digest));
    if config.size > CONFIG_BYTES {
        return Err(failed(Error::permanent(format!("it is larger than {} MiB", CONFIG_BYTES >> 20))));
    }
    let json = repository.blob(&config.digest, config.size, lease).await.map_err(failed)?;
    config.digest.verify(&json).map_err(failed)?;
    let parsed: ImageConfig =
        serde_json::from_slice(&json).map_err(|error| failed(Error::permanent(format!("it is not valid: {error}"))))?;
    let mut labels = parsed.config.and_then(|config| config.labels).unwrap_or_default();
    match labels.remove(CONFIGS_LABEL).filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(folder),
        None if labels.contains_key(DATABASE_LABEL) => Err(Error::permanent(
            "it is an old SQLite index, not a file-based catalog; convert it with `opm migrate`, or use a newer one",
        )),
        None => {
            Err(Error::permanent(format!("it is not a file-based catalog: the image has no label {CONFIGS_LABEL}")))
        }
    }
}
