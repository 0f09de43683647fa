//! Finds an image's signatures, under the older `.sig` tag and among its referrers. All that leads to a signature is
//! only a hint from the registry.

use serde_json::Value;

use super::signers::{PREDICATE_TYPE, SIGNATURE_ANNOTATION, Signers, Verdict, parse};
use crate::json::{items, string};
use crate::source::budget::Lease;
use crate::source::digest::Digest;
use crate::source::error::Error;
use crate::source::image::Descriptor;
use crate::source::reference::ImageRef;
use crate::source::registry::{Access, Repository};
use crate::source::shared::Sources;

/// Under the tag, and again among the referrers.
const MOST_SIGNATURES: usize = 100;
const SIGNATURE_BYTES: u64 = 1 << 20;
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
/// The other artifact types under which cosign lists signatures: none, that of a bundle's empty config, and that of
/// the older format with `--registry-referrers-mode=oci-1-1`.
const OTHER_TYPES: [&str; 3] =
    ["", "application/vnd.oci.empty.v1+json", "application/vnd.dev.cosign.artifact.sig.v1+json"];

impl Sources {
    pub async fn verify_image(&self, pinned: &str, signers: &Signers, access: &Access) -> Result<(), Error> {
        let image = ImageRef::parse(pinned)?;
        let (digest, repository) = (image.required_digest()?, &self.registries.repository(&image, access, "pull"));
        let search = self.memory.run(|lease| async move {
            let (lease, best) = (&*lease, Verdict::Unsigned);
            let mut search = Search { repository, digest, signers, lease, left: 0, best, trouble: None };
            repository.with_permit(|| search.run()).await;
            match search.trouble.filter(|_| search.best != Verdict::Signed) {
                Some(trouble) => Err(trouble.retried()),
                None => signers.outcome(search.best),
            }
        });
        self.registries.in_time(search).await.map_err(|error| error.context(format!("cannot verify {pinned}")))
    }
}

struct Search<'a> {
    repository: &'a Repository<'a>,
    digest: &'a Digest,
    signers: &'a Signers,
    lease: &'a Lease,
    /// How many more signatures may be read.
    left: usize,
    best: Verdict,
    /// The last failure to read a signature. It is reported only if no other signature is good.
    trouble: Option<Error>,
}

impl Search<'_> {
    async fn run(&mut self) {
        let tag = self.digest.to_string().replace(':', "-");
        let old = self.repository.tagged(&format!("{tag}.sig")).await;
        let old = self.note(old).flatten().unwrap_or_default();
        self.left = MOST_SIGNATURES;
        self.read_layers(&parse(&old)).await;
        if self.best == Verdict::Signed {
            return;
        }
        self.left = MOST_SIGNATURES;
        for referrer in self.referrers(&tag).await {
            let manifest = self.repository.manifest(&referrer.digest, Some(referrer.size), self.lease).await;
            let manifest = self.note(manifest).unwrap_or_default();
            self.lease.reuse(manifest.len() as u64);
            self.read_layers(&parse(&manifest)).await;
            if self.is_over() {
                return;
            }
        }
    }

    /// For a registry without the referrers API, cosign keeps the list under a tag.
    async fn referrers(&mut self, tag: &str) -> Vec<Descriptor> {
        let mut found = Vec::new();
        let path = format!("referrers/{}", self.digest);
        let read = |page: &[u8]| {
            add_referrers(&mut found, page);
            Ok(())
        };
        let listed = self.repository.optional_pages(&path, read).await;
        if self.note(listed).is_none() || found.is_empty() {
            let list = self.repository.tagged(tag).await;
            add_referrers(&mut found, &self.note(list).flatten().unwrap_or_default());
        }
        found
    }

    async fn read_layers(&mut self, manifest: &Value) {
        for layer in items(&manifest["layers"]) {
            let is_bundle = string(&layer["mediaType"]).starts_with(BUNDLE_TYPE);
            let is_signature = is_bundle || layer["annotations"][SIGNATURE_ANNOTATION].is_string();
            let wanted = described(layer).filter(|blob| is_signature && blob.size <= SIGNATURE_BYTES);
            let Some(Descriptor { digest, size, .. }) = wanted.filter(|_| !self.is_over()) else { continue };
            self.left -= 1;
            let blob = self.repository.blob(&digest, size, self.lease).await;
            let Some(blob) = self.note(blob) else { continue };
            let verdict = if is_bundle {
                self.signers.judge_bundle(self.digest, &blob)
            } else {
                self.signers.judge_payload(self.digest, &blob, &layer["annotations"])
            };
            self.best = verdict.max(self.best.clone());
            self.lease.reuse(size);
        }
    }

    fn is_over(&self) -> bool {
        self.best == Verdict::Signed || self.left == 0
    }

    fn note<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        outcome.map_err(|error| self.trouble = Some(error)).ok()
    }
}

fn add_referrers(found: &mut Vec<Descriptor>, index: &[u8]) {
    let may_be_signature = |entry: &&Value| {
        let predicate = &entry["annotations"]["dev.sigstore.bundle.predicateType"];
        let kind = string(&entry["artifactType"]);
        (kind.starts_with(BUNDLE_TYPE) || OTHER_TYPES.contains(&kind))
            && (predicate.is_null() || predicate == PREDICATE_TYPE)
    };
    let room = MOST_SIGNATURES.saturating_sub(found.len());
    found.extend(items(&parse(index)["manifests"]).filter(may_be_signature).filter_map(described).take(room));
}

fn described(descriptor: &Value) -> Option<Descriptor> {
    Descriptor::new(descriptor["digest"].as_str()?, descriptor["size"].as_i64()?).ok()
}
