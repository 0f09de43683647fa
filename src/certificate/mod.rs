//! Serving certificates for webhooks and APIServices, without I/O.
//!
//! Each certificate has a CA of its own, whose key is thrown away. A rotation has two steps, so that no caller is
//! refused: first the callers learn to trust the next CA too, and only then does the server get the next certificate.

mod keyring;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use x509_cert::der::Decode;

pub use keyring::Keyring;

/// The key of the Secret from which davit reads back all the others.
const STATE_KEY: &str = "davit.json";
/// Clocks differ.
const BACKDATING_SECONDS: i64 = 3600;
const MOST_INHERITED: usize = 4;

/// Has no `Debug`, so that a key cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pair {
    authority: String,
    certificate: String,
    key: String,
    /// Seconds since 1970.
    issued: i64,
    expires: i64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Material {
    /// `service.namespace`
    host: String,
    serving: Pair,
    next: Option<Pair>,
    /// CAs whose certificates a pod may still be serving.
    earlier: String,
}

impl Pair {
    fn issue(host: &str, now: i64, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let expires = now.saturating_add_unsigned(lifetime.as_secs());
        let moment =
            |seconds: i64| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds.try_into().unwrap_or(0));
        let params = |names: Vec<String>, common_name: String| {
            let mut params = CertificateParams::new(names)?;
            (params.not_before, params.not_after) = (moment(now - BACKDATING_SECONDS), moment(expires));
            params.distinguished_name.push(DnType::CommonName, common_name);
            Ok::<_, rcgen::Error>(params)
        };
        let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
        let mut authority = params(Vec::new(), format!("davit CA {:016x}", fastrand::u64(..)))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let names = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{host}{suffix}"));
        let mut server = params(names.into(), host.chars().take(64).collect())?;
        server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        Ok(Self {
            authority: authority.self_signed(&authority_key)?.pem(),
            certificate: server.signed_by(&key, &Issuer::new(authority, authority_key))?.pem(),
            key: key.serialize_pem(),
            issued: now,
            expires,
        })
    }
}

impl Material {
    /// `trusted` holds the `caBundle` values that the callers have now, which running pods may depend on.
    pub fn issue(host: &str, trusted: &[String], now: i64, lifetime: Duration) -> Result<Self, rcgen::Error> {
        const END: &str = "-----END CERTIFICATE-----";
        let mut earlier = Vec::new();
        for bundle in trusted.iter().filter_map(|bundle| String::from_utf8(BASE64_STANDARD.decode(bundle).ok()?).ok()) {
            let blocks = bundle
                .split_inclusive(END)
                .filter(|block| block.ends_with(END))
                .map(|block| format!("{}\n", block.trim()));
            blocks.for_each(|block| earlier.extend((!earlier.contains(&block)).then_some(block)));
        }
        earlier.truncate(MOST_INHERITED);
        Ok(Self {
            host: host.into(),
            serving: Pair::issue(host, now, lifetime)?,
            next: None,
            earlier: earlier.concat(),
        })
    }

    pub fn read(secret: &Secret, host: &str) -> Option<Self> {
        let material: Self = serde_json::from_slice(&secret.data.as_ref()?.get(STATE_KEY)?.0).ok()?;
        (material.host == host).then_some(material)
    }

    /// The certificate that OLM has put into the Secret. Its own webhook configurations trust no other, so it goes on
    /// serving, for what is left of its life.
    pub fn inherit(secret: &Secret, host: &str, now: i64) -> Option<Self> {
        let data = secret.data.as_ref()?;
        let text = |key: &str| String::from_utf8(data.get(key)?.0.clone()).ok().filter(|text| !text.is_empty());
        let (authority, certificate, key) = (text("olmCAKey")?, text("tls.crt")?, text("tls.key")?);
        let parsed =
            x509_cert::Certificate::from_der(&CertificateDer::from_pem_slice(certificate.as_bytes()).ok()?).ok()?;
        let expires = parsed.tbs_certificate.validity.not_after.to_unix_duration().as_secs().try_into().ok()?;
        let serving = Pair { authority, certificate, key, issued: now, expires };
        (expires > now && !data.contains_key(STATE_KEY)).then(|| Self {
            host: host.into(),
            serving,
            next: None,
            earlier: String::new(),
        })
    }

    /// After two thirds of its life, or of `lifetime` if that has been shortened since.
    pub fn renews_at(&self, lifetime: Duration) -> i64 {
        let Pair { issued, expires, .. } = self.serving;
        let life = expires.saturating_sub(issued).min(lifetime.as_secs().try_into().unwrap_or(i64::MAX));
        issued.saturating_add(life / 3 * 2)
    }

    pub fn is_rotating(&self) -> bool {
        self.next.is_some()
    }

    pub fn prepare(&self, now: i64, lifetime: Duration) -> Result<Self, rcgen::Error> {
        Ok(Self { next: Some(Pair::issue(&self.host, now, lifetime)?), earlier: String::new(), ..self.clone() })
    }

    /// What the callers trust stays the same.
    pub fn switch(&self) -> Self {
        match &self.next {
            Some(next) => Self {
                host: self.host.clone(),
                serving: next.clone(),
                next: None,
                earlier: self.serving.authority.clone(),
            },
            None => self.clone(),
        }
    }

    fn trust(&self) -> String {
        [self.earlier.as_str(), &self.serving.authority, self.next.as_ref().map_or("", |next| &next.authority)].concat()
    }

    /// Operators written for OLM read the CA certificate from `olmCAKey`.
    fn data(&self) -> Value {
        let encode = |text: &str| BASE64_STANDARD.encode(text);
        json!({
            "tls.crt": encode(&self.serving.certificate),
            "tls.key": encode(&self.serving.key),
            "ca.crt": encode(&self.trust()),
            "olmCAKey": encode(&self.serving.authority),
            STATE_KEY: encode(&json!(self).to_string()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_secs(300);

    #[test]
    fn both_certificates_are_trusted_on_either_side_of_a_switch() {
        let first = Material::issue("s.n", &[], 1_000_000, LIFETIME).unwrap();
        assert_eq!(first.renews_at(LIFETIME), 1_000_200);
        let prepared = first.prepare(1_000_200, LIFETIME).unwrap();
        let switched = prepared.switch();
        assert!(prepared.serving == first.serving && switched.serving != first.serving);
        assert_eq!(prepared.trust(), switched.trust());
        assert!([&first, &switched].iter().all(|one| prepared.trust().contains(&one.serving.authority)));
        assert!(!switched.prepare(1_000_400, LIFETIME).unwrap().trust().contains(&first.serving.authority));
    }

    #[test]
    fn olms_certificate_is_inherited_until_it_expires() {
        let olms = Material::issue("s.n", &[], 1_000_000, LIFETIME).unwrap();
        let mut data = olms.data();
        crate::json::remove(&mut data, &[STATE_KEY]);
        let secret = serde_json::from_value(json!({"data": data})).unwrap();
        let inherited = Material::inherit(&secret, "s.n", 1_000_270).unwrap();
        assert!(inherited.serving.key == olms.serving.key && inherited.trust() == olms.trust());
        assert_eq!(inherited.renews_at(LIFETIME), 1_000_290);
        assert!(Material::inherit(&secret, "s.n", 1_000_300).is_none());
    }

    #[test]
    fn a_replacement_keeps_the_trust_of_running_pods_and_reads_back() {
        let lost = Material::issue("s.n", &[], 1_000_000, LIFETIME).unwrap();
        let trusted = [BASE64_STANDARD.encode(lost.trust()), BASE64_STANDARD.encode(lost.trust()), "Cg==".into()];
        let new = Material::issue("s.n", &trusted, 1_000_000, LIFETIME).unwrap();
        assert_eq!(new.trust(), lost.trust() + &new.serving.authority);
        let secret = serde_json::from_value(json!({"data": new.data()})).unwrap();
        assert!(Material::read(&secret, "s.n") == Some(new) && Material::read(&secret, "other.n").is_none());
    }
}
