//! Signers who are known by their public keys.

use std::collections::BTreeMap;

use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use sigstore_verify::crypto::{SigningScheme, VerificationKey};
use sigstore_verify::types::{DerPublicKey, SignatureBytes};

use super::backend;
use crate::net::crypto::P521;
use crate::source::error::Error;
use crate::text;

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

/// The end of a P-521 key's SubjectPublicKeyInfo.
const P521_POINT_BYTES: usize = 133;

pub struct PublicKeys {
    /// Each key once for every scheme that fits it.
    keys: Vec<VerificationKey>,
    /// For the hashes that Sigstore has no scheme for on this curve, and that cosign takes all the same.
    p521_points: Vec<[u8; P521_POINT_BYTES]>,
}

impl PublicKeys {
    /// Other content is passed over, such as the private key that cosign stores beside the public one.
    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        backend::install();
        let (mut keys, mut p521_points) = (Vec::new(), Vec::new());
        for pem in data.values().filter_map(|data| text::decode(data).ok()) {
            for der in SubjectPublicKeyInfoDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok) {
                let with_scheme =
                    |scheme| VerificationKey::from_spki_with_scheme(&DerPublicKey::from_bytes(&der), scheme).ok();
                keys.extend(SCHEMES.into_iter().filter_map(with_scheme));
                p521_points.extend(with_scheme(SigningScheme::EcdsaP521Sha512).and(der.last_chunk().copied()));
            }
        }
        if keys.is_empty() {
            return Err(Error::transient("it holds no ECDSA, RSA or Ed25519 public key in PEM, such as cosign.pub"));
        }
        Ok(Self { keys, p521_points })
    }

    pub(super) fn signed(&self, message: &[u8], base64_signature: &str) -> bool {
        let Ok(signature) = SignatureBytes::from_base64(base64_signature) else { return false };
        let by_point = |point: &[u8]| {
            P521[1..].iter().any(|hash| hash.verify_signature(point, message, signature.as_bytes()).is_ok())
        };
        self.keys.iter().any(|key| key.verify(message, &signature).is_ok())
            || self.p521_points.iter().any(|point| by_point(point))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "-----BEGIN PUBLIC KEY-----
MIGbMBAGByqGSM49AgEGBSuBBAAjA4GGAAQAFdnW5glzXTyLy4PuTCe7sAj9iG8b
EFbw+jVg7mQvuJmsdvo2hvNtBbK/IeETu99TTF/NypbU052NfsPviZP9eZMB5K8e
UKNTgfux3jqiwvv7GiHpgVwXJZ7oV4bn5m/KANX8JuKNomU+8kukEsr6CYckvWbE
idWJIuK9xLPn9+McsPc=
-----END PUBLIC KEY-----
";
    /// Of `payload`, made with `openssl dgst -sha256`.
    const SIGNATURE: &str = "MIGHAkEyjaq3ibl0TJ8KqHETtcbhDxCi4DnpZ8r/a1v3DAZTXjiPW1yHhP8dPnowbvQhqLlihUojdiiRtyMYbO86IK\
        QTRAJCAQVrf4CHCdivVNfm0MyP0XdhqvxcZysdnOBFfms1LBf1jt08OLgSInxp/JELw5Ce0BpO9gKhTS7e7HZIC9pyLsQ6";

    #[test]
    fn a_p521_key_as_windows_saves_it_checks_a_signature_over_sha256() {
        let saved = format!("\u{feff}{}", KEY.replace('\n', "\r\n"));
        let keys = PublicKeys::from_secret(&[("cosign.pub".into(), saved.into())].into()).unwrap();
        assert!(keys.signed(b"payload", SIGNATURE) && !keys.signed(b"other", SIGNATURE));
    }
}
