//! Signers who are known by the identity in a short-lived certificate. All checks are offline.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::{Regex, RegexBuilder};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use sigstore_verify::trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};
use sigstore_verify::types::{Artifact, Bundle};
use sigstore_verify::{VerificationPolicy, Verifier};

use super::backend;
use crate::api::SignerIdentity;
use crate::json::string;
use crate::source::error::Error;
use crate::text;
use crate::text::quoted;

const ROOT_KEY: &str = "trusted_root.json";

pub struct KeylessSigners {
    /// An issuer and its subjects.
    identities: Vec<(String, Regex)>,
    root: Root,
}

/// The certificate authorities, logs and timestamp authorities to believe.
pub struct Root {
    verifier: Verifier,
    policy: VerificationPolicy,
}

pub enum Refusal {
    /// The signature is sound, and by someone who is not listed.
    OtherIdentity {
        subject: String,
        issuer: String,
    },
    OtherArtifact,
    Invalid(String),
}

impl Root {
    /// The copy that the verifier was released with.
    pub fn of_sigstore() -> Result<Self, Error> {
        Self::parse(SIGSTORE_PRODUCTION_TRUSTED_ROOT)
    }

    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        let json = data.get(ROOT_KEY).or(data.values().next().filter(|_| data.len() == 1));
        let missing =
            || Error::transient(format!("it has no key {ROOT_KEY}; make that with cosign trusted-root create"));
        Self::parse(&text::decode(json.ok_or_else(missing)?).map_err(|error| Error::transient(error.to_string()))?)
    }

    fn parse(json: &str) -> Result<Self, Error> {
        backend::install();
        // The parser's own message can quote a value, and a Secret that is named by mistake holds other things.
        let root = TrustedRoot::from_json(json).map_err(|_| {
            Error::transient("it holds no Sigstore trusted root; make one with cosign trusted-root create")
        })?;
        let unusable = |error| Error::transient(format!("the trusted root cannot be used: {error}"));
        let policy = VerificationPolicy::any_identity();
        // A private Sigstore need not run a certificate transparency log.
        let policy = if root.ctlogs.is_empty() { policy.skip_sct() } else { policy };
        Ok(Self { verifier: Verifier::new(&root).map_err(unusable)?, policy })
    }
}

impl KeylessSigners {
    pub fn new(identities: &[SignerIdentity], root: Root) -> Result<Self, Error> {
        let compile = |identity: &SignerIdentity| Ok((identity.issuer.clone(), anchored(&identity.subject)?));
        Ok(Self { identities: identities.iter().map(compile).collect::<Result<_, Error>>()?, root })
    }

    /// Checks the certificate's chain, the log entry, the time of signing, the signature and then the identity.
    pub(super) fn check(&self, bundle: &Value, artifact: Artifact) -> Result<(), Refusal> {
        let bundle = Bundle::from_json(&bundle.to_string()).map_err(|error| Refusal::Invalid(error.to_string()))?;
        let verified =
            self.root.verifier.verify(artifact, &bundle, &self.root.policy).map_err(|error| match error {
                sigstore_verify::Error::ArtifactMismatch { .. } => Refusal::OtherArtifact,
                error => Refusal::Invalid(text::with_causes(&error)),
            })?;
        let (Some(subject), Some(issuer)) = (verified.identity().map(|name| name.as_str()), verified.issuer()) else {
            return Err(Refusal::Invalid("its certificate names no identity and issuer".into()));
        };
        if self.identities.iter().any(|(listed, subjects)| listed == issuer && subjects.is_match(subject)) {
            return Ok(());
        }
        Err(Refusal::OtherIdentity { subject: subject.into(), issuer: issuer.into() })
    }
}

fn anchored(pattern: &str) -> Result<Regex, Error> {
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(1 << 20).build();
    // Compiled alone first, since unbalanced parentheses could get outside the anchors.
    compile(pattern).and_then(|_| compile(&format!(r"\A(?:{pattern})\z"))).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::permanent(format!("the subject {} in verify.keyless is no regular expression: {cause}", quoted(pattern)))
    })
}

/// The Sigstore bundle that says the same as the annotations of a signature in cosign's older format.
pub fn bundle_of(annotations: &Value, signature: &str, payload: &[u8]) -> Result<Value, Refusal> {
    let certificates = |name: &str| -> Vec<Value> {
        let all = CertificateDer::pem_slice_iter(string(&annotations[name]).as_bytes()).map_while(Result::ok);
        all.map(|der| json!({"rawBytes": STANDARD.encode(der)})).collect()
    };
    let mut chain = certificates("dev.sigstore.cosign/chain");
    // A bundle may not bring its own root.
    chain.pop();
    let chain = [certificates("dev.sigstore.cosign/certificate"), chain].concat();
    let receipt: Value = serde_json::from_str(string(&annotations["dev.sigstore.cosign/bundle"]))
        .map_err(|_| Refusal::Invalid("it has no transparency log entry".into()))?;
    let entry = &receipt["Payload"];
    Ok(json!({
        "mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
        "verificationMaterial": {
            "x509CertificateChain": {"certificates": chain},
            "tlogEntries": [{
                "logIndex": entry["logIndex"].to_string(),
                "logId": {"keyId": STANDARD.encode(hex::decode(string(&entry["logID"])).unwrap_or_default())},
                "kindVersion": {"kind": "hashedrekord", "version": "0.0.1"},
                "integratedTime": entry["integratedTime"].to_string(),
                "inclusionPromise": {"signedEntryTimestamp": receipt["SignedEntryTimestamp"]},
                "canonicalizedBody": entry["body"],
            }],
        },
        "messageSignature": {
            "messageDigest": {"algorithm": "SHA2_256", "digest": STANDARD.encode(Sha256::digest(payload))},
            "signature": signature,
        },
    }))
}
