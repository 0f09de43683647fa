//! Reads manifests, and chooses the image in an index.

use oci_client::manifest::{ImageIndexEntry, OciDescriptor, OciImageIndex, OciImageManifest};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::source::digest::Digest;
use crate::source::error::{Error, quoted};
use crate::text;

const MOST_LAYERS: usize = 1000;
const HELM_PROVENANCE: &str = "application/vnd.cncf.helm.chart.provenance.v1.prov";
const IMAGE_CONFIGS: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

/// The digest and size of a manifest or blob. A descriptor's `urls` are left behind on purpose: they can name any host.
#[derive(Debug)]
pub struct Content {
    pub digest: Digest,
    pub size: u64,
    /// The path of a layer that is one file, and no archive.
    pub file: Option<String>,
}

#[derive(Debug)]
pub struct Image {
    /// Unchecked, since a bundle has no use for it.
    pub config: Box<OciDescriptor>,
    /// Lowest first.
    pub layers: Vec<Content>,
}

#[derive(Debug)]
pub enum Manifest {
    Image(Image),
    /// The entries that may be the bundle, best first. Also stands for an attestation, with none.
    Index(Vec<Content>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shape {
    schema_version: u64,
    manifests: Option<IgnoredAny>,
}

impl Manifest {
    /// Goes by the content and not the `Content-Type`, which the digest does not cover.
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        let shape: Shape = decode(json)?;
        if shape.schema_version != 2 {
            return Err(Error::permanent(format!(
                "manifest schema version {} is not supported; push the image again with a current tool",
                shape.schema_version
            )));
        }
        if shape.manifests.is_some() { Self::index(decode(json)?) } else { Self::image(&decode(json)?) }
    }

    fn index(index: OciImageIndex) -> Result<Self, Error> {
        let mut entries = index.manifests;
        entries.retain(|entry| !is_attachment(entry));
        entries.sort_by_cached_key(preference);
        entries.iter().map(|entry| content(&entry.digest, entry.size)).collect::<Result<_, _>>().map(Self::Index)
    }

    fn image(image: &OciImageManifest) -> Result<Self, Error> {
        if !image.layers.is_empty() && image.layers.iter().all(|layer| is_statement(&layer.media_type)) {
            return Ok(Self::Index(Vec::new()));
        }
        if image.layers.len() > MOST_LAYERS {
            return Err(Error::permanent(format!("the image has more than {MOST_LAYERS} layers; squash it")));
        }
        let is_artifact = !IMAGE_CONFIGS.contains(&image.config.media_type.as_str());
        let read = |layer| match file_name(layer).filter(|_| is_artifact) {
            Some(name) => Ok(Content { file: Some(name.into()), ..content(&layer.digest, layer.size)? }),
            None => tar_layer(layer),
        };
        let layers = image
            .layers
            .iter()
            .filter(|layer| layer.media_type != HELM_PROVENANCE)
            .map(read)
            .collect::<Result<_, _>>()?;
        Ok(Self::Image(Image { config: Box::new(image.config.clone()), layers }))
    }
}

fn decode<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| {
        Error::permanent(format!("not an OCI or Docker manifest: {}", text::bounded(&error.to_string(), 200)))
    })
}

pub fn content(digest: &str, size: i64) -> Result<Content, Error> {
    let digest = Digest::parse(digest)?;
    let size = size.try_into().map_err(|_| Error::permanent(format!("the manifest gives {digest} a negative size")))?;
    Ok(Content { digest, size, file: None })
}

/// oras labels a single file as a tar archive, and only its annotations tell otherwise.
fn file_name(layer: &OciDescriptor) -> Option<&str> {
    let annotations = layer.annotations.as_ref()?;
    let title = annotations.get("org.opencontainers.image.title")?;
    let is_archive = annotations.get("io.deis.oras.content.unpack").is_some_and(|unpack| unpack == "true")
        || ["tar+gzip", "tar+zstd"].iter().any(|end| layer.media_type.ends_with(end))
        // A chart's dependencies stay packed.
        || !title.contains('/') && [".tar", ".tgz", ".tar.gz", ".tar.zst"].iter().any(|end| title.ends_with(end));
    (!is_archive).then_some(title)
}

fn tar_layer(layer: &OciDescriptor) -> Result<Content, Error> {
    let says = |word| layer.media_type.split(['/', '.', '+', '-']).any(|part| part == word);
    if !says("tar") || says("encrypted") {
        return Err(Error::permanent(format!(
            "a layer has the media type {}, but a bundle is made of tar archives; build it with davit push",
            quoted(&layer.media_type)
        )));
    }
    content(&layer.digest, layer.size)
}

/// Signatures, provenance and bills of materials.
fn is_statement(media_type: &str) -> bool {
    ["in-toto", "dsse", "cosign", "sigstore", "notary", "spdx", "cyclonedx", "attestation"]
        .iter()
        .any(|word| media_type.contains(word))
}

fn is_attachment(entry: &ImageIndexEntry) -> bool {
    let reference_type = entry.annotations.as_ref().and_then(|all| all.get("vnd.docker.reference.type"));
    reference_type.is_some_and(|kind| kind == "attestation-manifest")
        || entry.artifact_type.as_deref().is_some_and(is_statement)
}

/// Manifests run on no CPU, so the choice ignores ours: every replica and every laptop must get the same revision.
fn preference(entry: &ImageIndexEntry) -> (u8, String) {
    let Some(platform) = &entry.platform else { return (1, String::new()) };
    let (os, architecture) = (platform.os.to_string(), platform.architecture.to_string());
    let rank = match (os.as_str(), architecture.as_str()) {
        ("linux", "amd64") => 0,
        ("linux", _) => 2,
        ("unknown", _) => 4,
        _ => 3,
    };
    (rank, format!("{os}/{architecture}/{}", platform.variant.as_deref().unwrap_or_default()))
}
