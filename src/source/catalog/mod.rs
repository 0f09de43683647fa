//! From a catalog image to its graph.

mod download;
mod ignores;
mod overlay;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use oci_client::manifest::OciDescriptor;
use serde::Deserialize;

use super::budget::Lease;
use super::digest::Digest;
use super::flights::Flights;
use super::image::{self, ImageRef};
use super::registry::Repository;
use super::{Access, Error, Sources};
use crate::catalog::Catalog;
use crate::limits::CatalogLimits;
use crate::task::{Limiter, lock};
use overlay::Overlay;

const CONFIGS_LABEL: &str = "operators.operatorframework.io.index.configs.v1";
const DATABASE_LABEL: &str = "operators.operatorframework.io.index.database.v1";
const MOST_REFUSED: usize = 32;
const CONFIG_BYTES: u64 = 1 << 20;

/// Nothing is shared between credentials, so nobody reads a catalog through another's login.
type Key = (String, Access);

pub struct Catalogs {
    limits: CatalogLimits,
    polls: Flights<Key, Result<String, Error>>,
    pulls: Flights<Key, Result<Arc<Catalog>, Error>>,
    indexes: Mutex<HashMap<Key, Weak<Catalog>>>,
    /// The last images that can never be read, so that a poll does not download them again.
    refused: Mutex<VecDeque<(Key, Error)>>,
    readers: Limiter,
}

impl Catalogs {
    pub fn new(limits: CatalogLimits) -> Self {
        let readers = Limiter::new(2, Duration::from_secs(2));
        Self {
            limits,
            polls: Flights::default(),
            pulls: Flights::default(),
            indexes: Mutex::default(),
            refused: Mutex::default(),
            readers,
        }
    }
}

impl Sources {
    pub fn with_catalog_limits(self, limits: CatalogLimits) -> Self {
        Self { catalogs: Catalogs::new(limits), ..self }
    }

    /// As `resolve_image`, but callers who ask at the same time share the request.
    pub async fn resolve_catalog(&self, reference: &str, access: &Access) -> Result<String, Error> {
        let key = (reference.to_owned(), access.clone());
        self.catalogs.polls.share(&key, || self.resolve_image(reference, access)).await
    }

    /// Makes no request for as long as anyone holds the result for this digest and access.
    pub async fn catalog(&self, pinned: &str, access: &Access) -> Result<Arc<Catalog>, Error> {
        let image = ImageRef::parse(pinned)?;
        let failed = |error: Error| error.context(format!("cannot read the catalog {pinned}"));
        let digest = image.digest.as_ref().ok_or_else(|| failed(Error::permanent("the reference has no digest")))?;
        let key = (image.pinned_to(digest), access.clone());
        let pull = || async {
            if let Some(held) = lock(&self.catalogs.indexes).get(&key).and_then(Weak::upgrade) {
                return Ok(held);
            }
            if let Some((_, error)) = lock(&self.catalogs.refused).iter().find(|(refused, _)| *refused == key) {
                return Err(error.clone());
            }
            let repository = self.registries.repository(&image.location, access, "pull");
            let catalog =
                Arc::new(self.registries.in_time(self.index(&repository, digest)).await.inspect_err(|error| {
                    if error.retry == super::Retry::Never {
                        let mut refused = lock(&self.catalogs.refused);
                        refused.truncate(MOST_REFUSED);
                        refused.push_front((key.clone(), error.clone()));
                    }
                })?);
            let mut indexes = lock(&self.catalogs.indexes);
            indexes.retain(|_, index| index.strong_count() > 0);
            indexes.insert(key.clone(), Arc::downgrade(&catalog));
            Ok(catalog)
        };
        self.catalogs.pulls.share(&key, pull).await.map_err(failed)
    }

    async fn index(&self, repository: &Repository<'_>, digest: &Digest) -> Result<Catalog, Error> {
        let (folder, layers) = {
            let lease = self.budget.reserve(0).await;
            let image = repository.in_turn(|| image::find_image(repository, digest, &lease)).await?;
            (configs_folder(repository, &image.config, &lease).await?, image.layers)
        };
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
    let config = image::content(&config.digest, config.size)?;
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
