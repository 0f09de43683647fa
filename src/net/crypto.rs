//! The cryptography of every TLS connection: ring's, widened to the certificates that Go's programs accept.

use std::sync::{Arc, LazyLock};

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use ring::digest;
use rustls::crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, alg_id};
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// The first is the one that TLS 1.3 and Sigstore use.
pub static P521: [Algorithm; 3] = [
    &EcdsaP521(&digest::SHA512, alg_id::ECDSA_SHA512),
    &EcdsaP521(&digest::SHA384, alg_id::ECDSA_SHA384),
    &EcdsaP521(&digest::SHA256, alg_id::ECDSA_SHA256),
];

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[expect(deprecated, reason = "the alternative, aws-lc, is a large C library")]
    let ring = rustls::crypto::ring::default_provider();
    let WebPkiSupportedAlgorithms { all, mapping } = ring.signature_verification_algorithms;
    let signature_verification_algorithms = WebPkiSupportedAlgorithms {
        all: [all, &P521].concat().leak(),
        mapping: [mapping, &[(SignatureScheme::ECDSA_NISTP521_SHA512, &P521[..])]].concat().leak(),
    };
    let key_provider = Box::leak(Box::new(UncheckedKeys(ring.key_provider)));
    Arc::new(CryptoProvider { signature_verification_algorithms, key_provider, ..ring })
});

pub fn provider() -> Arc<CryptoProvider> {
    PROVIDER.clone()
}

/// kube can use only the process's default provider, so this must run before its first client is built.
pub fn install() {
    let _ = CryptoProvider::clone(&PROVIDER).install_default();
}

#[derive(Debug)]
struct EcdsaP521(&'static digest::Algorithm, AlgorithmIdentifier);

impl SignatureVerificationAlgorithm for EcdsaP521 {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let key = p521::ecdsa::VerifyingKey::from_sec1_bytes(key).map_err(|_| InvalidSignature)?;
        let signature = p521::ecdsa::Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        key.verify_prehash(digest::digest(self.0, message).as_ref(), &signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}

/// Loads keys that do not show their public half. rustls would otherwise parse the client certificate to compare the
/// two, and it cannot parse X.509 v1, which MicroK8s issues. The server still notices a key that does not match.
#[derive(Debug)]
struct UncheckedKeys(&'static dyn KeyProvider);

#[derive(Debug)]
struct UncheckedKey(Arc<dyn SigningKey>);

impl KeyProvider for UncheckedKeys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(UncheckedKey(self.0.load_private_key(key)?)))
    }
}

impl SigningKey for UncheckedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
