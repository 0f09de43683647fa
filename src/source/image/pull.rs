//! From a reference to files.

use std::sync::Arc;

use super::layers;
use super::manifest::{Descriptor, find_image};
use crate::source::budget::image_bytes;
use crate::source::digest::Digest;
use crate::source::error::Error;
use crate::source::files::{Files, folder_prefix};
use crate::source::reference::ImageRef;
use crate::source::registry::{Access, Repository};
use crate::source::shared::Sources;
use crate::source::spool::Spool;

impl Sources {
    /// The reference pinned to a digest, without its tag. Makes no request if it has a digest already.
    pub async fn resolve_image(&self, reference: &str, access: &Access) -> Result<String, Error> {
        Ok(ImageRef::parse(reference)?.pinned_to(&self.digest_of(reference, access).await?))
    }

    pub(super) async fn digest_of(&self, reference: &str, access: &Access) -> Result<Digest, Error> {
        let image = ImageRef::parse(reference)?;
        if let Some(digest) = image.digest() {
            return Ok(digest.clone());
        }
        let repository = self.registries.repository(&image, access, "pull");
        let digest = repository.with_permit(|| repository.resolve(image.tag_or_latest()));
        self.registries.in_time(digest).await.map_err(|error| error.context(format!("cannot resolve {reference}")))
    }

    /// The files that a bundle in `directory` may read, by their path from the image's root. They hold their part of
    /// the shared memory budget until they are dropped.
    pub async fn pull_directory(&self, pinned: &str, directory: &str, access: &Access) -> Result<Files, Error> {
        let (image, prefix) = (ImageRef::parse(pinned)?, folder_prefix(directory)?);
        let repository = self.registries.repository(&image, access, "pull");
        let pull = async {
            let digest = image.required_digest()?;
            let download = Arc::new(repository.with_permit(|| self.download(&repository, digest)).await?);
            self.unpack(download.1.size(), move |limits, lease| {
                layers::unpack(&download.0, &download.1, &prefix, limits, Some(lease))
            })
            .await
        };
        self.registries.in_time(pull).await.map_err(|error| error.context(format!("cannot pull {pinned}")))
    }

    async fn download(&self, repository: &Repository<'_>, digest: &Digest) -> Result<(Vec<Descriptor>, Spool), Error> {
        let layers = self.memory.run(|lease| async move { find_image(repository, digest, &lease).await }).await?.layers;
        if layers.iter().fold(0, |sum, layer| layer.size.saturating_add(sum)) > image_bytes(&self.limits) {
            return Err(layers::too_large(&self.limits));
        }
        let download = self.disk.run(|lease| async {
            let mut spool = Spool::new(lease);
            for Descriptor { digest, size, .. } in &layers {
                let spooled = repository.spool_blob(digest, *size, &mut spool).await;
                spooled.map_err(|error| error.context(format!("layer {digest}")))?;
            }
            Ok(spool)
        });
        let spool = download.await?;
        Ok((layers, spool))
    }
}
