//! Which server certificates to trust.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::access::Access;
use crate::source::error::Error;

/// Loaded once, when the first certificate needs it. It may be empty.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub fn config(access: &Access) -> Result<ClientConfig, Error> {
    let builder =
        ClientConfig::builder_with_provider(crate::net::crypto::provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::permanent(format!("cannot set up TLS: {error}")))?;
    let given = certificates(access.certificate_data.as_deref().unwrap_or_default())?;
    let mut roots = RootCertStore::empty();
    for certificate in &given {
        roots.add(certificate.clone()).map_err(|_| not_certificates())?;
    }
    let verifier = Verifier {
        given,
        roots,
        accept_any: access.insecure_skip_tls_verify,
        algorithms: builder.crypto_provider().signature_verification_algorithms,
    };
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() || pem.trim().is_empty() => Ok(all),
        _ => Err(not_certificates()),
    }
}

/// Not permanent, which would be held against the image, and outlast an edit that mends the certificates.
fn not_certificates() -> Error {
    Error::transient(
        "certificateData (or --ca-file) is not valid PEM; give the text from -----BEGIN CERTIFICATE----- on, \
         without encoding it again",
    )
}

/// The usual checks against two sets of roots, so that the system's are not copied for each caller.
#[derive(Debug)]
struct Verifier {
    given: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    accept_any: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{Other, UnknownIssuer};
        if self.accept_any {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(leaf)?;
        let chains_to =
            |roots| verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all);
        match chains_to(&self.roots) {
            Ok(()) => {}
            // The caller gave this very certificate, and its dates, which are checked first, are good. Go accepts
            // it too, even if it is marked as a CA, as `openssl req -x509` does by default.
            Err(rustls::Error::InvalidCertificate(UnknownIssuer | Other(_))) if self.given.contains(leaf) => {}
            Err(rustls::Error::InvalidCertificate(UnknownIssuer)) => chains_to(&SYSTEM_ROOTS)?,
            Err(error) => chains_to(&SYSTEM_ROOTS).map_err(|_| error)?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.accept_any {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.accept_any {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_p521_authority_is_trusted_for_what_it_signed() {
        // Made by `openssl req -x509`: a CA, and certificates for registry.test signed with SHA-512 and SHA-256.
        let [authority, leaves @ ..] = &certificates(include_str!("../tests/p521.pem")).unwrap()[..] else { panic!() };
        let mut roots = RootCertStore::empty();
        roots.add(authority.clone()).unwrap();
        let algorithms = crate::net::crypto::provider().signature_verification_algorithms;
        let verifier = Verifier { given: Vec::new(), roots, accept_any: false, algorithms };
        let (name, in_2033) =
            ("registry.test".try_into().unwrap(), UnixTime::since_unix_epoch(Duration::from_secs(2_000_000_000)));
        assert_eq!(leaves.len(), 2);
        for leaf in leaves {
            verifier.verify_server_cert(leaf, &[], &name, &[], in_2033).unwrap();
            let mut forged = leaf.to_vec();
            *forged.last_mut().unwrap() ^= 1;
            verifier.verify_server_cert(&forged.into(), &[], &name, &[], in_2033).unwrap_err();
        }
    }
}
