//! The addresses and credentials of git, HTTP and Helm sources.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::error::Error;
use super::registry::{Access, Login};

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default)]
pub struct Credentials {
    pub access: Access,
    pub(super) ssh_key: Option<String>,
    pub(super) known_hosts: Option<String>,
}

impl Credentials {
    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        let [username, password, certificate_data, ssh_key, known_hosts] =
            ["username", "password", "ca.crt", "ssh-privatekey", "ssh-knownhosts"]
                .map(|key| data.get(key).map(|value| String::from_utf8_lossy(value).into_owned()));
        if [&username, &password, &certificate_data, &ssh_key].iter().all(|value| value.is_none()) {
            return Err(Error::transient("it has none of the keys username, password, ssh-privatekey and ca.crt"));
        }
        if certificate_data.as_ref().is_some_and(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).is_err()) {
            return Err(Error::transient("ca.crt holds no PEM certificate"));
        }
        // A value that came from a file tends to end in a line break.
        let line = |value: Option<String>| value.unwrap_or_default().trim_end_matches(['\r', '\n']).to_owned();
        let login = (username.is_some() || password.is_some()).then(|| Login::new(line(username), line(password)));
        Ok(Self { access: Access { login, certificate_data, ..Access::default() }, ssh_key, known_hosts })
    }
}

/// An HTTP or HTTPS address, with its login set apart.
pub struct Download {
    pub(super) url: Url,
    login: Option<Login>,
}

impl Download {
    /// No error quotes the address, which may hold a password.
    pub fn parse(address: &str) -> Result<Self, Error> {
        let mut url =
            Url::parse(address).map_err(|error| Error::permanent(format!("the URL is not valid: {error}")))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Error::permanent("the URL must start with https:// or http://"));
        }
        let [username, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        let login = (!username.is_empty() || !password.is_empty()).then(|| Login::new(username, password));
        let _ = (url.set_username(""), url.set_password(None));
        Ok(Self { url, login })
    }

    /// Another address, with no login.
    pub(super) fn at(url: Url) -> Self {
        Self { url, login: None }
    }

    pub fn is_on_server_of(&self, other: &Self) -> bool {
        self.url.origin() == other.url.origin()
    }

    /// The credentials for `other`. They hold this address's login only if it is on the same server.
    pub fn credentials_for(&self, other: &Self, credentials: &Credentials) -> Credentials {
        let login = self.login(credentials).filter(|_| self.is_on_server_of(other)).cloned();
        Credentials { access: Access { login, ..credentials.access.clone() }, ..Credentials::default() }
    }

    pub(super) fn login<'a>(&'a self, credentials: &'a Credentials) -> Option<&'a Login> {
        credentials.access.login.as_ref().or(self.login.as_ref())
    }
}
