//! Archives at a URL, and the credentials that they share with git.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::{DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};

use super::archive::{self, Quota};
use super::budget::Lease;
use super::registry::{Cache, Reply, Request, host};
use super::{Access, Error, Files, Login, Sources};
use crate::{hash, text};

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

    pub(super) fn login<'a>(&'a self, credentials: &'a Credentials) -> Option<&'a Login> {
        credentials.access.login.as_ref().or(self.login.as_ref())
    }

    fn failed(&self, error: Error) -> Error {
        error.context(format!("cannot fetch the archive from {}", host(&self.url)))
    }
}

type Condition = (HeaderName, HeaderValue);

/// For each address and login: how to ask whether it has changed, and the hash of what it gave last.
pub struct Validators(Cache<[u8; 32], (Condition, String)>);

impl Default for Validators {
    fn default() -> Self {
        Self(Cache::new(4 << 20))
    }
}

impl Sources {
    /// The SHA-256 of what is there now. The files come with it, unless the server says that nothing has changed.
    pub async fn poll_archive(
        &self,
        download: &Download,
        credentials: &Credentials,
    ) -> Result<(String, Option<Files>), Error> {
        let key =
            hash::of_parts([download.url.as_str(), &download.login(credentials).map(Login::basic).unwrap_or_default()]);
        let poll = self.within_budget(|lease| async move {
            let (condition, last) = self.validators.0.get(&key).unzip();
            let reply = self.get(download, credentials, condition).await?;
            if let Some(last) = last.filter(|_| reply.status() == StatusCode::NOT_MODIFIED) {
                return Ok((last, None));
            }
            let condition = condition_for(&reply);
            let (sha256, files) = self.read_archive(reply, None, lease).await?;
            match condition {
                Some(condition) => {
                    self.validators.0.insert(key, (condition.clone(), sha256.clone()), 256 + condition.1.len())
                }
                None => self.validators.0.remove(&key),
            }
            Ok((sha256, Some(files)))
        });
        self.registries.in_time(poll).await.map_err(|error| download.failed(error))
    }

    pub async fn fetch_archive(
        &self,
        download: &Download,
        sha256: &str,
        credentials: &Credentials,
    ) -> Result<Files, Error> {
        let fetch = self.within_budget(|lease| async move {
            let reply = self.get(download, credentials, None).await?;
            Ok(self.read_archive(reply, Some(sha256.into()), lease).await?.1)
        });
        self.registries.in_time(fetch).await.map_err(|error| download.failed(error))
    }

    async fn get(
        &self,
        download: &Download,
        credentials: &Credentials,
        condition: Option<Condition>,
    ) -> Result<Reply, Error> {
        let request = Request { condition, ..Request::new(Method::GET, download.url.clone()) };
        let login = download.login(credentials);
        let mut header = login.and_then(|login| HeaderValue::try_from(format!("Basic {}", login.basic())).ok());
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        let sent = self.registries.transport.send(&request, header.as_ref(), &credentials.access).await;
        // The remedies for TLS name fields that only a registry has.
        sent.map_err(|failure| match failure.error.message.split_once("; ") {
            Some((cause, _)) if failure.not_tls => Error::transient(cause),
            Some((cause, _)) if cause.contains("certificate") => {
                Error::transient(format!("{cause}; give its CA as ca.crt in the auth Secret"))
            }
            _ => failure.error,
        })
    }

    async fn read_archive(
        &self,
        reply: Reply,
        expected: Option<String>,
        lease: Arc<Lease>,
    ) -> Result<(String, Files), Error> {
        if reply.status() != StatusCode::OK {
            return Err(reply.bare_refusal());
        }
        // The server may offer a smaller one tomorrow.
        let too_large = || archive::too_large(&self.limits).retried();
        let body = reply.read(self.limits.bundle_bytes(), Some(&lease)).await?.ok_or_else(too_large)?;
        let quota = Quota::new(&self.limits, Some(lease.clone()));
        let size = body.len() as u64;
        let unpack = move || {
            let sha256 = text::hex(&Sha256::digest(&body));
            if let Some(expected) = expected.filter(|expected| *expected != sha256) {
                return Err(Error::transient(format!("its sha256 is {sha256}, and not {expected}")));
            }
            Ok((sha256, archive::unpack(body.as_slice(), "", &quota)?))
        };
        let (sha256, files) = self.unpackers.run(size, unpack).await?;
        Ok((sha256, files.holding(lease)))
    }
}

/// A time is no proof while the file can still change within the same second.
fn condition_for(reply: &Reply) -> Option<Condition> {
    let headers = reply.headers();
    let modified = headers.get(LAST_MODIFIED).filter(|modified| headers.get(DATE).is_some_and(|now| now != *modified));
    let by_tag = headers.get(ETAG).map(|tag| (IF_NONE_MATCH, tag.clone()));
    by_tag.or(modified.map(|time| (IF_MODIFIED_SINCE, time.clone())))
}
