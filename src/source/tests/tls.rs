//! Trust, and the fall back to HTTP on loopback.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::layer::one_file;
use super::mock::{Mock, reply};
use super::*;

fn parameters(name: &str) -> CertificateParams {
    CertificateParams::new([name.to_owned()]).unwrap()
}

fn authority(name: &str) -> CertificateParams {
    let mut parameters = parameters(name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, "authority");
    parameters
}

fn present(mock: &Mock, certificate: &rcgen::Certificate, key: &KeyPair) {
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[expect(deprecated, reason = "this picks ring, as the client does")]
    let builder = rustls::ServerConfig::builder().with_no_client_auth();
    mock.use_tls(Arc::new(builder.with_single_cert(vec![certificate.der().clone()], key).unwrap()).into());
}

fn trusting(pem: &str) -> Access {
    Access { certificate_data: Some(pem.to_owned()), ..Access::default() }
}

/// Serves a certificate from a new authority, and returns the access that trusts that authority.
pub fn secure(mock: &Mock, leaf: &CertificateParams) -> Access {
    let (root, root_key, key) = (authority("ca"), KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    present(mock, &leaf.signed_by(&key, &Issuer::from_params(&root, &root_key)).unwrap(), &key);
    trusting(&root.self_signed(&root_key).unwrap().pem())
}

pub fn loopback() -> CertificateParams {
    parameters("127.0.0.1")
}

#[tokio::test]
async fn trust_is_each_callers_own_and_a_certificate_error_never_falls_back_to_http() {
    let (mock, sources) = (Mock::start().await, sources());
    let (stranger, trusted) = (secure(&mock, &loopback()), secure(&mock, &loopback()));
    let pinned = mock.image(&[one_file("a", "1")]);
    for access in [trusted, Access { insecure_skip_tls_verify: true, ..Access::default() }] {
        assert_eq!(listing(&sources.pull_image(&pinned, &access).await.unwrap()), "a=1");
    }
    for access in [Access::default(), stranger] {
        let before = mock.connections();
        assert_fails(sources.pull_image(&pinned, &access).await, Retry::Backoff, &["not trusted", "certificateData"]);
        assert_eq!(mock.connections(), before + 1);
    }
}

#[tokio::test]
async fn a_certificate_must_be_current_and_for_this_host() {
    let mock = Mock::start().await;
    let pinned = mock.image(&[one_file("a", "1")]);
    let mut expired = loopback();
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (leaf, cause) in [(expired, "expired"), (parameters("other.example"), "not valid for name")] {
        assert_fails(sources().pull_image(&pinned, &secure(&mock, &leaf)).await, Retry::Backoff, &[cause]);
    }
}

#[tokio::test]
async fn a_self_signed_certificate_marked_as_a_ca_can_be_trusted_while_it_is_current() {
    let (mock, key) = (Mock::start().await, KeyPair::generate().unwrap());
    let pinned = mock.image(&[one_file("a", "1")]);
    for (year, current) in [(4000, true), (2001, false)] {
        let mut parameters = authority("127.0.0.1");
        parameters.not_after = rcgen::date_time_ymd(year, 1, 1);
        let certificate = parameters.self_signed(&key).unwrap();
        present(&mock, &certificate, &key);
        assert_eq!(sources().pull_image(&pinned, &trusting(&certificate.pem())).await.is_ok(), current);
        assert_fails(pull(&pinned).await, Retry::Backoff, &["not trusted"]);
    }
}

#[tokio::test]
async fn certificate_data_that_is_no_pem_is_refused() {
    let pinned = Mock::start().await.image(&[one_file("a", "1")]);
    for data in ["LS0tLS1CRUdJTg==", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"] {
        assert_fails(sources().pull_image(&pinned, &trusting(data)).await, Retry::Backoff, &["certificateData"]);
    }
}

#[tokio::test]
async fn loopback_is_probed_for_tls_once_and_with_plain_http_never() {
    for (plain_http, connections) in [(false, 2), (true, 1)] {
        let (mock, sources) = (Mock::start().await, sources());
        let pinned = mock.image(&[one_file("a", "1")]);
        for _ in 0..3 {
            sources.pull_image(&pinned, &Access { plain_http, ..Access::default() }).await.unwrap();
        }
        assert_eq!(mock.connections(), connections);
    }
}

#[tokio::test]
async fn a_loopback_registry_that_gains_tls_is_found_again() {
    let (mock, sources) = (Mock::start().await, sources());
    let pinned = mock.image(&[one_file("a", "1")]);
    sources.pull_image(&pinned, &Access::default()).await.unwrap();
    let access = secure(&mock, &loopback());
    assert_fails(sources.pull_image(&pinned, &access).await, Retry::Backoff, &[&mock.host]);
    assert_eq!(listing(&sources.pull_image(&pinned, &access).await.unwrap()), "a=1");
}

#[tokio::test]
async fn https_sends_no_password_to_a_token_service_on_http() {
    let (mock, sources) = (Mock::start().await, sources());
    let access = Access { login: logins::access("secret").login, ..secure(&mock, &loopback()) };
    let tokens = logins::Tokens::guard(&mock, 401).await;
    assert_fails(sources.resolve_image(&mock.name(), &access).await, Retry::Backoff, &["leave HTTPS"]);

    let location = format!("http://{}/latest", tokens.service.host);
    mock.on("manifests", move || reply(307, &[("location", &location)], ""));
    assert_fails(sources.resolve_image(&mock.name(), &access).await, Retry::Backoff, &["leave HTTPS"]);
    assert_eq!(tokens.service.connections(), 0);
}
