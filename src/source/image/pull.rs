//! From a reference to files.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::ImageRef;
use super::manifest::{Content, Image, Manifest};
use crate::source::archive::{self, ENTRY_BYTES, Entry, Kind, Quota, Tree};
use crate::source::budget::Lease;
use crate::source::digest::Digest;
use crate::source::registry::Repository;
use crate::source::{Access, Error, Files, Sources};

/// Bounds the search through nested indexes.
const MOST_MANIFESTS: usize = 16;

impl Sources {
    /// The reference pinned to a digest, without its tag. Makes no request if it has a digest already.
    pub async fn resolve_image(&self, reference: &str, access: &Access) -> Result<String, Error> {
        let image = ImageRef::parse(reference)?;
        if let Some(digest) = &image.digest {
            return Ok(image.pinned_to(digest));
        }
        let repository = self.registries.repository(&image.location, access, "pull");
        let digest = self.registries.in_time(repository.in_turn(|| repository.resolve(image.tag()))).await;
        Ok(image.pinned_to(&digest.map_err(|error| error.context(format!("cannot resolve {reference}")))?))
    }

    /// The files hold their part of the shared memory budget until they are dropped.
    pub async fn pull_image(&self, pinned: &str, access: &Access) -> Result<Files, Error> {
        let image = ImageRef::parse(pinned)?;
        let failed = |error: Error| error.context(format!("cannot pull {pinned}"));
        let digest = image.digest.as_ref().ok_or_else(|| failed(Error::permanent("the reference has no digest")))?;
        let repository = self.registries.repository(&image.location, access, "pull");
        self.registries.in_time(self.pull_within_budget(&repository, digest)).await.map_err(failed)
    }

    async fn pull_within_budget(&self, repository: &Repository<'_>, digest: &Digest) -> Result<Files, Error> {
        self.within_budget(|lease| async move {
            let files = repository.in_turn(|| self.pull(repository, digest, &lease)).await?;
            Ok(files.holding(lease))
        })
        .await
    }

    async fn pull(&self, repository: &Repository<'_>, digest: &Digest, lease: &Arc<Lease>) -> Result<Files, Error> {
        let layers = find_image(repository, digest, lease).await?.layers;
        let compressed = layers.iter().fold(0, |sum, layer| layer.size.saturating_add(sum));
        if compressed > self.limits.bundle_bytes() {
            return Err(archive::too_large(&self.limits));
        }
        let quota = Arc::new(Quota::new(&self.limits, Some(lease.clone())));
        let mut tree = Tree::default();
        for Content { digest, size, file } in layers {
            let label = format!("layer {digest}");
            let blob = repository.blob(&digest, size, lease).await.map_err(|error| error.context(&label))?;
            let quota = quota.clone();
            let unpack = move || match file {
                Some(path) => add_file(tree, path, blob, &digest, &quota),
                None => apply(tree, &blob, &digest, &quota),
            };
            tree = self.unpackers.run(size, unpack).await.map_err(|error| error.context(&label))?;
            lease.reuse(size);
        }
        self.unpackers.run(compressed, move || tree.into_files(&quota)).await
    }
}

/// Searches depth first, in order of preference, past whatever holds only attestations.
pub async fn find_image(repository: &Repository<'_>, digest: &Digest, lease: &Lease) -> Result<Image, Error> {
    let mut candidates = vec![(digest.clone(), None)];
    for _ in 0..MOST_MANIFESTS {
        let Some((digest, size)) = candidates.pop() else {
            return Err(Error::permanent("it holds no image, at most attestations or signatures; name the bundle"));
        };
        let json = repository.manifest(&digest, size, lease).await?;
        lease.reuse(json.len() as u64);
        match Manifest::parse(&json)? {
            Manifest::Image(image) => return Ok(image),
            Manifest::Index(entries) => {
                let best = entries.into_iter().take(MOST_MANIFESTS);
                candidates.extend(best.rev().map(|entry| (entry.digest, Some(entry.size))));
            }
        }
    }
    Err(Error::permanent(format!("found no image in {MOST_MANIFESTS} manifests of its index; pin the image itself")))
}

/// No decoder sees a byte before the digest is verified.
pub(super) fn apply(mut tree: Tree, blob: &[u8], digest: &Digest, quota: &Quota) -> Result<Tree, Error> {
    digest.verify(blob)?;
    let stream = archive::decompress(blob).map_err(|error| Error::transient(error.to_string()))?;
    tree.apply_layer(archive::read_entries(stream, quota)?, quota)?;
    Ok(tree)
}

fn add_file(mut tree: Tree, path: String, blob: Vec<u8>, digest: &Digest, quota: &Quota) -> Result<Tree, Error> {
    digest.verify(&blob)?;
    quota.take(ENTRY_BYTES + blob.len() as u64)?;
    tree.add(Entry { path, kind: Kind::File(blob.into()) }, quota)?;
    Ok(tree)
}

/// Runs decompression off the async threads, a few jobs at a time. Small layers do not queue behind large ones.
pub struct Unpackers {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for Unpackers {
    fn default() -> Self {
        Self { small: Arc::new(Semaphore::new(2)), large: Arc::new(Semaphore::new(2)) }
    }
}

impl Unpackers {
    pub async fn run<T: Send + 'static>(
        &self,
        compressed_bytes: u64,
        job: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let lane = if compressed_bytes <= 64 << 10 { &self.small } else { &self.large };
        let place = lane.clone().acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            let _place = place;
            job()
        });
        running.await.map_err(|error| Error::transient(format!("unpacking stopped: {error}")))?
    }
}
