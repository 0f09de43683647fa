//! Which generated values cannot keep their live ones: those that were made from inputs which may have changed.

use std::collections::BTreeSet;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::{AuthorityKeyIdentifier, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate};

/// As `htpasswd` and `bcrypt` make it. A higher cost could take hours to check.
const HASH_START: &str = "$2a$10$";
const HASH_LENGTH: usize = 60;
/// Each check of a hash takes 60 ms.
const MOST_HASH_CHECKS: usize = 100;

/// A generated key of a Secret, or a generated `caBundle`.
pub struct Generated {
    /// The object, and the key without its extension.
    pub stem: (usize, String),
    /// As two runs have it.
    pub new: String,
    pub again: String,
    pub live: Option<String>,
    /// Its absence from the cluster means that the chart has added it.
    pub is_lasting: bool,
}

/// The indexes of the values that follow the chart.
pub fn due(all: &[Generated]) -> BTreeSet<usize> {
    certificates(all).into_iter().chain(hashes(all)).collect()
}

fn certificate(text: &str) -> Option<TbsCertificate> {
    Some(Certificate::from_der(&CertificateDer::from_pem_slice(text.as_bytes()).ok()?).ok()?.tbs_certificate)
}

/// A CA's key is thrown away with its run, so its certificates can only be renewed together, each with its key.
fn certificates(all: &[Generated]) -> Vec<usize> {
    let found = Vec::from_iter(all.iter().enumerate().filter_map(|(at, it)| Some((at, certificate(&it.new)?))));
    let issuers = Vec::from_iter(found.iter().filter(|(at, new)| is_outdated(&all[*at], new)).map(|it| &it.1.issuer));
    let renewed = Vec::from_iter(found.iter().filter(|(_, new)| issuers.contains(&&new.issuer)));
    let goes_along = |(at, value): &(usize, &Generated)| {
        let key = PrivateKeyDer::from_pem_slice(value.new.as_bytes()).ok();
        renewed.iter().any(|(own, new)| {
            own == at || key.as_ref().is_some_and(|key| all[*own].stem == value.stem || is_key_of(key, new))
        })
    };
    all.iter().enumerate().filter(goes_along).map(|(at, _)| at).collect()
}

fn is_outdated(value: &Generated, new: &TbsCertificate) -> bool {
    let Some(live) = &value.live else { return value.is_lasting };
    let Some(live) = certificate(live) else { return false };
    let names = |it: &TbsCertificate| (it.subject.clone(), it.issuer.clone(), it.get::<SubjectAltName>().ok());
    let signer = |it: &TbsCertificate| it.get::<AuthorityKeyIdentifier>().ok();
    let has_given_ca = certificate(&value.again).is_some_and(|again| signer(&again) == signer(new));
    names(&live) != names(new)
        || (has_given_ca && signer(&live) != signer(new))
        || live.validity.not_after.to_unix_duration() < new.validity.not_before.to_unix_duration()
}

/// An RSA or ECDSA private key repeats its public one. The last bytes are left out, since they hold RSA's exponent.
fn is_key_of(key: &PrivateKeyDer<'_>, certificate: &TbsCertificate) -> bool {
    let public = certificate.subject_public_key_info.subject_public_key.raw_bytes();
    public.last_chunk::<32>().is_some_and(|end| memchr::memmem::find(key.secret_der(), &end[..24]).is_some())
}

/// A salt makes every hash differ. Only that of a generated password, which stays, has to stay too.
fn hashes(all: &[Generated]) -> Vec<usize> {
    let hash = |text: &str| Some(text.get(text.find(HASH_START)?..)?.get(..HASH_LENGTH)?.to_owned());
    let is_only_salted = |it: &Generated, new: &str| {
        hash(&it.again).is_some_and(|again| it.new.replace(new, "") == it.again.replace(&again, ""))
    };
    let passwords = all.iter().filter(|it| !it.new.contains("-----BEGIN ") && hash(&it.new).is_none());
    // Each stretch that is random may be a password.
    let passwords = BTreeSet::from_iter(passwords.flat_map(|it| {
        let words = it.new.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !it.again.contains(word));
        words.chain([it.new.as_str()])
    }));
    let mut checks = 0..MOST_HASH_CHECKS;
    let follows = |(_, value): &(usize, &Generated)| {
        let Some(new) = hash(&value.new).filter(|new| value.live.is_some() && is_only_salted(value, new)) else {
            return false;
        };
        passwords.iter().all(|password| checks.next().is_some() && matches!(bcrypt::verify(password, &new), Ok(false)))
    };
    all.iter().enumerate().filter(follows).map(|(at, _)| at).collect()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair};

    use super::*;

    fn value(stem: &str, [new, again]: [&str; 2], live: Option<&str>) -> Generated {
        let (stem, live) = ((0, stem.into()), live.map(String::from));
        Generated { stem, new: new.into(), again: again.into(), live, is_lasting: true }
    }

    /// A self-signed certificate and its key.
    fn pair(name: &str, host: &str) -> [String; 2] {
        let (mut params, key) = (CertificateParams::new([host.into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        [params.self_signed(&key).unwrap().pem(), key.serialize_pem()]
    }

    #[test]
    fn a_certificate_is_renewed_with_its_key_and_its_issuers_others_and_nothing_else() {
        let ([live, _], [_, unrelated]) = (pair("ca", "a"), pair("none", "a"));
        let due_with = |host: &str, added_by: &str| {
            let ([new, key], [again, _], [added, _]) = (pair("ca", host), pair("ca", host), pair(added_by, "b"));
            Vec::from_iter(due(&[
                value("cert", [&new, &again], Some(&live)),
                value("private", [&key, ""], Some("old")),
                value("encryption", [&unrelated, ""], Some("old")),
                value("client", [&added, &added], None),
            ]))
        };
        assert_eq!(due_with("a", "other"), [3]);
        assert_eq!(due_with("a", "ca"), [0, 1, 3]);
        assert_eq!(due_with("changed", "other"), [0, 1, 3]);
    }

    #[test]
    fn a_hash_follows_the_chart_unless_its_password_is_generated() {
        let hash = bcrypt::hash_with_salt("made1", 10, [1; 16]).unwrap().format_for_version(bcrypt::Version::TwoA);
        let (new, again) = (format!("user:{hash}"), format!("user:{HASH_START}{}", "x".repeat(53)));
        let due_with = |made| due(&[value("hash", [&new, &again], Some("old")), value("a", [made, "made2"], None)]);
        assert_eq!([due_with("made1"), due_with("other")], [[].into(), [0].into()]);
    }
}
