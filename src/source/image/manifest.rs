//! Reads manifests, and chooses the image in an index.

use oci_client::manifest::{ImageIndexEntry, OciDescriptor, OciImageIndex, OciImageManifest};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::source::budget::Lease;
use crate::source::digest::Digest;
use crate::source::error::Error;
use crate::source::registry::Repository;
use crate::text;
use crate::text::quoted;

/// Bounds the search through nested indexes.
const MOST_MANIFESTS: usize = 16;
const MOST_LAYERS: usize = 1000;
const HELM_PROVENANCE: &str = "application/vnd.cncf.helm.chart.provenance.v1.prov";
const IMAGE_CONFIGS: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

/// The digest and size of a manifest or blob. A descriptor's `urls` are left behind on purpose: they can name any host.
#[derive(Debug)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    /// The path of a layer that is one file, and no archive.
    pub file: Option<String>,
}

impl Descriptor {
    pub fn new(digest: &str, size: i64) -> Result<Self, Error> {
        let digest = Digest::parse(digest)?;
        let negative = |_| Error::permanent(format!("the manifest gives {digest} a negative size"));
        Ok(Self { size: size.try_into().map_err(negative)?, digest, file: None })
    }
}

#[derive(Debug)]
pub struct Image {
    /// Unchecked, since a bundle has no use for it.
    pub config: Box<OciDescriptor>,
    /// Lowest first.
    pub layers: Vec<Descriptor>,
}

#[derive(Debug)]
enum Manifest {
    Image(Image),
    /// The entries that may be the bundle, best first. An attestation is read as an index without entries.
    Index(Vec<Descriptor>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shape {
    schema_version: u64,
    manifests: Option<IgnoredAny>,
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

impl Manifest {
    /// Goes by the content and not the `Content-Type`, which the digest does not cover.
    fn parse(json: &[u8]) -> Result<Self, Error> {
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
        entries
            .iter()
            .map(|entry| Descriptor::new(&entry.digest, entry.size))
            .collect::<Result<_, _>>()
            .map(Self::Index)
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
            Some(name) => Ok(Descriptor { file: Some(name.into()), ..Descriptor::new(&layer.digest, layer.size)? }),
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

fn tar_layer(layer: &OciDescriptor) -> Result<Descriptor, Error> {
    let says = |word| layer.media_type.split(['/', '.', '+', '-']).any(|part| part == word);
    if !says("tar") || says("encrypted") {
        return Err(Error::permanent(format!(
            "a layer has the media type {}, but a bundle is made of tar archives; build it with davit push",
            quoted(&layer.media_type)
        )));
    }
    Descriptor::new(&layer.digest, layer.size)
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

/// The choice ignores this machine's platform, so that every replica and every laptop gets the same revision.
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
