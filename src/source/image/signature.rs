//! cosign's signatures by key: Sigstore bundles that refer to an image, and the older `.sig` tag.
//!
//! Only the signed payload is trusted. Whatever leads to it is a hint from the registry.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::manifest::Descriptor;
use crate::json::{items, string};
use crate::source::budget::Lease;
use crate::source::digest::Digest;
use crate::source::error::Error;
use crate::source::reference::ImageRef;
use crate::source::registry::{Access, Repository};
use crate::source::shared::Sources;

const MOST_SIGNATURES: usize = 100;
const SIGNATURE_BYTES: u64 = 1 << 20;
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// Tells a signature from an attestation, which vouches for something else than the image.
const PREDICATE_TYPE: &str = "https://sigstore.dev/cosign/sign/v1";
/// The DER of an ECDSA P-256 public key, up to its point.
const P256: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

pub struct PublicKeys(Vec<Vec<u8>>);

impl PublicKeys {
    /// Other content is passed over, such as the private key that cosign stores beside the public one.
    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        let keys = data.values().flat_map(|pem| SubjectPublicKeyInfoDer::pem_slice_iter(pem).map_while(Result::ok));
        let points: Vec<_> = keys.filter_map(|key| key.strip_prefix(P256).map(<[u8]>::to_vec)).collect();
        if points.is_empty() {
            return Err(Error::transient(
                "it holds no ECDSA P-256 public key in PEM, as cosign generate-key-pair makes",
            ));
        }
        Ok(Self(points))
    }

    fn signed(&self, message: &[u8], signature: &Value) -> bool {
        let signature = STANDARD.decode(string(signature)).unwrap_or_default();
        self.0
            .iter()
            .any(|key| UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key).verify(message, &signature).is_ok())
    }
}

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Unsigned,
    OtherKey,
    OtherImage,
    Signed,
}

impl Sources {
    /// A refusal is worth a retry, since images are signed after they are pushed.
    pub async fn verify_image(&self, pinned: &str, keys: &PublicKeys, access: &Access) -> Result<(), Error> {
        let image = ImageRef::parse(pinned)?;
        let digest = image.required_digest()?;
        let repository = &self.registries.repository(&image, access, "pull");
        let search = self.memory.run(|lease| async move {
            let mut search = Search { repository, digest, keys, lease: &lease, best: Verdict::Unsigned, trouble: None };
            repository.with_permit(|| search.run()).await;
            search.outcome()
        });
        self.registries.in_time(search).await.map_err(|error| error.context(format!("cannot verify {pinned}")))
    }
}

struct Search<'a> {
    repository: &'a Repository<'a>,
    digest: &'a Digest,
    keys: &'a PublicKeys,
    lease: &'a Lease,
    best: Verdict,
    /// One signature that cannot be read does not spoil another.
    trouble: Option<Error>,
}

impl Search<'_> {
    async fn run(&mut self) {
        let tag = self.digest.to_string().replace(':', "-");
        let old = self.repository.tagged(&format!("{tag}.sig")).await;
        let old = self.note(old).flatten().unwrap_or_default();
        self.read_layers(&parse(&old), MOST_SIGNATURES).await;
        if self.best == Verdict::Signed {
            return;
        }
        for referrer in self.referrers(&tag).await {
            let manifest = self.repository.manifest(&referrer.digest, Some(referrer.size), self.lease).await;
            let manifest = self.note(manifest).unwrap_or_default();
            self.lease.reuse(manifest.len() as u64);
            self.read_layers(&parse(&manifest), 1).await;
            if self.best == Verdict::Signed {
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
        // Registries that lack the API refuse it in many ways.
        if self.repository.pages(&path, read).await.is_err() || found.is_empty() {
            let list = self.repository.tagged(tag).await;
            add_referrers(&mut found, &self.note(list).flatten().unwrap_or_default());
        }
        found
    }

    async fn read_layers(&mut self, manifest: &Value, most: usize) {
        for layer in items(&manifest["layers"]).take(most) {
            let signature = &layer["annotations"]["dev.cosignproject.cosign/signature"];
            let is_bundle = string(&layer["mediaType"]).starts_with(BUNDLE_TYPE);
            let wanted =
                described(layer).filter(|blob| blob.size <= SIGNATURE_BYTES && (is_bundle || signature.is_string()));
            let Some(Descriptor { digest, size, .. }) = wanted.filter(|_| self.best != Verdict::Signed) else {
                continue;
            };
            let blob = self.repository.blob(&digest, size, self.lease).await;
            let Some(blob) = self.note(blob) else { continue };
            let verdict = if is_bundle { self.judge_bundle(&blob) } else { self.judge_payload(&blob, signature) };
            self.best = self.best.max(verdict);
            self.lease.reuse(size);
        }
    }

    fn judge_payload(&self, payload: &[u8], signature: &Value) -> Verdict {
        if !self.keys.signed(payload, signature) {
            return Verdict::OtherKey;
        }
        let claim = &parse(payload)["critical"];
        let is_ours = claim["type"] == "cosign container image signature"
            && claim["image"]["docker-manifest-digest"] == self.digest.to_string();
        if is_ours { Verdict::Signed } else { Verdict::OtherImage }
    }

    fn judge_bundle(&self, bundle: &[u8]) -> Verdict {
        let envelope = &parse(bundle)["dsseEnvelope"];
        let payload = STANDARD.decode(string(&envelope["payload"])).unwrap_or_default();
        let statement = parse(&payload);
        if statement["predicateType"] != PREDICATE_TYPE {
            return Verdict::Unsigned;
        }
        let header = format!("DSSEv1 {} {STATEMENT_TYPE} {} ", STATEMENT_TYPE.len(), payload.len());
        let message = [header.as_bytes(), &payload].concat();
        if !items(&envelope["signatures"]).take(8).any(|signature| self.keys.signed(&message, &signature["sig"])) {
            return Verdict::OtherKey;
        }
        let digest = self.digest.to_string();
        let (algorithm, hex) = digest.split_once(':').unwrap_or_default();
        let is_ours = items(&statement["subject"]).any(|subject| subject["digest"][algorithm] == hex);
        if is_ours { Verdict::Signed } else { Verdict::OtherImage }
    }

    fn note<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        outcome.map_err(|error| self.trouble = Some(error)).ok()
    }

    fn outcome(self) -> Result<(), Error> {
        Err(match (self.best, self.trouble) {
            (Verdict::Signed, _) => return Ok(()),
            (_, Some(trouble)) => trouble.retried(),
            (Verdict::Unsigned, _) => Error::transient("it has no signature; sign it with cosign sign --key"),
            (Verdict::OtherKey, _) => Error::transient("it is signed, but by none of the keys in publicKeySecret"),
            (Verdict::OtherImage, _) => Error::transient("its signature is for another digest"),
        })
    }
}

fn add_referrers(found: &mut Vec<Descriptor>, index: &[u8]) {
    let may_be_signature = |entry: &&Value| {
        let predicate = &entry["annotations"]["dev.sigstore.bundle.predicateType"];
        let kind = string(&entry["artifactType"]);
        // cosign lists a bundle under the type of its empty config.
        (kind.is_empty() || kind.starts_with(BUNDLE_TYPE) || kind == "application/vnd.oci.empty.v1+json")
            && (predicate.is_null() || predicate == PREDICATE_TYPE)
    };
    let room = MOST_SIGNATURES.saturating_sub(found.len());
    found.extend(items(&parse(index)["manifests"]).filter(may_be_signature).filter_map(described).take(room));
}

fn described(descriptor: &Value) -> Option<Descriptor> {
    Descriptor::new(descriptor["digest"].as_str()?, descriptor["size"].as_i64()?).ok()
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}
