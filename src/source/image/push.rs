//! From files to an ordinary one-layer image.

use std::io::Write;

use bytes::Bytes;
use oci_client::client::{Config, ImageLayer};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageManifest};

use super::layers;
use super::manifest::Descriptor;
use crate::limits::Limits;
use crate::source::archive::{self, Quota};
use crate::source::digest::Digest;
use crate::source::error::Error;
use crate::source::files::Files;
use crate::source::reference::ImageRef;
use crate::source::registry::Access;
use crate::source::shared::Sources;

struct Image {
    blobs: [Bytes; 2],
    manifest: Bytes,
}

impl Sources {
    /// Pushes the files under the reference's tag, and returns the pinned reference. Compresses on the calling
    /// thread, which suits only the command line.
    pub async fn push_image(&self, files: &Files, reference: &str, access: &Access) -> Result<String, Error> {
        let target = ImageRef::parse(reference)?;
        let repository = self.registries.repository(&target, access, "pull,push");
        let push = async {
            if target.digest().is_some() {
                return Err(Error::permanent("the digest follows from the content; give a tag instead"));
            }
            let image = build(files, &self.limits)?;
            for blob in image.blobs {
                repository.push_blob(blob).await?;
            }
            repository.push_manifest(target.tag_or_latest(), OCI_IMAGE_MEDIA_TYPE, image.manifest).await
        };
        Ok(target.pinned_to(&push.await.map_err(|error| error.context(format!("cannot push {reference}")))?))
    }
}

/// Holds no time, owner or property of this machine, so that the same files give the same digest.
fn build(files: &Files, limits: &Limits) -> Result<Image, Error> {
    let failed = |error: std::io::Error| Error::permanent(format!("cannot build the image: {error}"));
    let tar = archive::pack(files)?;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    let layer = Bytes::from(gzip.write_all(&tar).and_then(|()| gzip.finish()).map_err(failed)?);
    let config = Bytes::from(format!(
        r#"{{"architecture":"amd64","os":"linux","config":{{}},"rootfs":{{"type":"layers","diff_ids":["{}"]}}}}"#,
        Digest::of(&tar)
    ));
    // An archive is a little larger than its folder, and must not be pushed if it cannot be pulled whole.
    Quota::new(limits, None).check(tar.len() as u64)?;
    let descriptor = Descriptor { digest: Digest::of(&tar), size: tar.len() as u64, file: None };
    layers::unpack(&[descriptor], &tar.into(), "", limits, None)?;

    let layers = [ImageLayer::oci_v1_gzip(layer.clone(), None)];
    let mut manifest = OciImageManifest::build(&layers, &Config::oci_v1(config.clone(), None), None);
    manifest.media_type = Some(OCI_IMAGE_MEDIA_TYPE.to_owned());
    let manifest = serde_json::to_vec(&manifest).map_err(|error| failed(error.into()))?;
    Ok(Image { blobs: [layer, config], manifest: manifest.into() })
}
