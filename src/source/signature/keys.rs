//! Signers who are known by their public keys.

use std::collections::BTreeMap;

use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use sigstore_verify::crypto::{SigningScheme, VerificationKey};
use sigstore_verify::types::{DerPublicKey, SignatureBytes};

use super::backend;
use crate::source::error::Error;

/// A signature does not say which hash it used. That depends on cosign's version and on the key store.
const SCHEMES: [SigningScheme; 10] = [
    SigningScheme::EcdsaP256Sha256,
    SigningScheme::EcdsaP384Sha384,
    SigningScheme::EcdsaP384Sha256,
    SigningScheme::EcdsaP521Sha512,
    SigningScheme::Ed25519,
    SigningScheme::Ed25519Ph,
    SigningScheme::RsaPkcs1Sha256,
    SigningScheme::RsaPkcs1Sha384,
    SigningScheme::RsaPkcs1Sha512,
    SigningScheme::RsaPssSha256,
];

/// Each key once for every scheme that fits it.
pub struct PublicKeys(Vec<VerificationKey>);

impl PublicKeys {
    /// Other content is passed over, such as the private key that cosign stores beside the public one.
    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        backend::install();
        let keys = data.values().flat_map(|pem| SubjectPublicKeyInfoDer::pem_slice_iter(pem).map_while(Result::ok));
        let with_schemes =
            |key: DerPublicKey| SCHEMES.map(|scheme| VerificationKey::from_spki_with_scheme(&key, scheme));
        let keys: Vec<_> = keys.flat_map(|key| with_schemes(DerPublicKey::from_bytes(&key))).flatten().collect();
        if keys.is_empty() {
            return Err(Error::transient("it holds no ECDSA, RSA or Ed25519 public key in PEM, such as cosign.pub"));
        }
        Ok(Self(keys))
    }

    pub(super) fn signed(&self, message: &[u8], base64_signature: &str) -> bool {
        let signature = SignatureBytes::from_base64(base64_signature);
        signature.is_ok_and(|signature| self.0.iter().any(|key| key.verify(message, &signature).is_ok()))
    }
}
