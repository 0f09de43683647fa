//! Judges one signature, without I/O. Only the signed payload is trusted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use sigstore_verify::types::{Artifact, Sha256Hash};

use super::keyless::{self, KeylessSigners, Refusal};
use super::keys::PublicKeys;
use crate::json::{items, string};
use crate::source::digest::Digest;
use crate::source::error::Error;
use crate::text;
use crate::text::quoted;

pub const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
/// Tells a signature from an attestation, which vouches for something other than the image.
pub const PREDICATE_TYPE: &str = "https://sigstore.dev/cosign/sign/v1";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";

/// Those of whom one must have signed.
pub enum Signers {
    Keys(PublicKeys),
    Keyless(Box<KeylessSigners>),
}

/// From worst to best. The best one of an image is reported.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Unsigned,
    OtherKey,
    Invalid(String),
    OtherIdentity { subject: String, issuer: String },
    OtherImage,
    Signed,
}

impl From<Refusal> for Verdict {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::OtherIdentity { subject, issuer } => Self::OtherIdentity { subject, issuer },
            Refusal::OtherArtifact => Self::OtherImage,
            Refusal::Invalid(cause) => Self::Invalid(cause),
        }
    }
}

impl Signers {
    /// A signature in cosign's older format: a payload, and the annotations of its layer.
    pub(super) fn judge_payload(&self, digest: &Digest, payload: &[u8], annotations: &Value) -> Verdict {
        let signature = string(&annotations[SIGNATURE_ANNOTATION]);
        let signed = match self {
            Self::Keys(keys) if keys.signed(payload, signature) => Ok(()),
            Self::Keyless(signers) if annotations["dev.sigstore.cosign/certificate"].is_string() => {
                let bundle = keyless::bundle_of(annotations, signature, payload);
                bundle.and_then(|bundle| signers.check(&bundle, payload.into()))
            }
            _ => return Verdict::OtherKey,
        };
        let claim = &parse(payload)["critical"];
        let is_for_image = claim["type"] == "cosign container image signature"
            && claim["image"]["docker-manifest-digest"] == digest.to_string();
        verdict(signed, is_for_image)
    }

    pub(super) fn judge_bundle(&self, digest: &Digest, bundle: &[u8]) -> Verdict {
        let (bundle, (algorithm, hex)) = (parse(bundle), digest.parts());
        let envelope = &bundle["dsseEnvelope"];
        let payload = STANDARD.decode(string(&envelope["payload"])).unwrap_or_default();
        let statement = parse(&payload);
        if statement["predicateType"] != PREDICATE_TYPE {
            return Verdict::Unsigned;
        }
        let header = format!("DSSEv1 {} {STATEMENT_TYPE} {} ", STATEMENT_TYPE.len(), payload.len());
        let message = [header.as_bytes(), &payload].concat();
        let mut signatures = items(&envelope["signatures"]).take(8).map(|signature| string(&signature["sig"]));
        let signed = match self {
            Self::Keys(keys) if signatures.any(|signature| keys.signed(&message, signature)) => Ok(()),
            Self::Keyless(signers) if bundle["verificationMaterial"]["publicKey"].is_null() => {
                let hash = Sha256Hash::from_hex(hex).map_err(|_| Refusal::Invalid("the digest is no SHA-256".into()));
                hash.and_then(|hash| signers.check(&bundle, Artifact::from_digest(hash)))
            }
            _ => return Verdict::OtherKey,
        };
        verdict(signed, items(&statement["subject"]).any(|subject| subject["digest"][algorithm] == hex))
    }

    /// A refusal is worth a retry, since images are signed after they are pushed.
    pub(super) fn outcome(&self, verdict: Verdict) -> Result<(), Error> {
        Err(Error::transient(match (verdict, self) {
            (Verdict::Signed, _) => return Ok(()),
            (Verdict::Unsigned, Self::Keys(_)) => "it has no signature; sign it with cosign sign --key".into(),
            (Verdict::Unsigned, Self::Keyless(_)) => "it has no signature; sign it with cosign sign".into(),
            (Verdict::OtherKey, Self::Keys(_)) => "it is signed, but by none of the keys in publicKeySecret".into(),
            (Verdict::OtherKey, Self::Keyless(_)) => {
                "it is signed with a key, and verify.keyless is set; use verify.publicKeySecret, or sign it without --key".into()
            }
            (Verdict::Invalid(cause), _) => format!(
                "its keyless signature does not hold against the trusted root ({}); sign it again, or give the root of \
                 the Sigstore that was used in trustedRootSecret",
                text::bounded(&cause, 400)
            ),
            (Verdict::OtherIdentity { subject, issuer }, _) => format!(
                "it is signed by the subject {} of the issuer {}, and none of verify.keyless.identities matches that",
                quoted(&subject),
                quoted(&issuer)
            ),
            (Verdict::OtherImage, _) => "its signature is for another digest".into(),
        }))
    }
}

fn verdict(signed: Result<(), Refusal>, is_for_image: bool) -> Verdict {
    signed.map_or_else(Verdict::from, |()| if is_for_image { Verdict::Signed } else { Verdict::OtherImage })
}

/// What is not JSON reads as null, and so matches nothing.
pub fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}
