//! A bundle at a URL: an archive, or a single file of manifests.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::archive::{self, Quota, malformed};
use super::credentials::{Credentials, Download};
use super::digest::Hasher;
use super::error::Error;
use super::files::Files;
use super::registry::{Failure, Login, Reply, Request, credential, host};
use super::shared::Sources;
use super::spool::Spool;
use super::validators::{Condition, Validator};
use crate::hash;

/// The name that a single file gets. It is not taken from the URL, so that the same content is the same revision.
const SINGLE_FILE: &str = "manifests.yaml";
const TAR_BLOCK: usize = 512;

pub(super) struct Body {
    pub spool: Arc<Spool>,
    pub sha256: String,
    /// Asks for the content only if it is no longer this.
    pub condition: Option<Condition>,
}

enum Answer {
    Unchanged { sha256: String },
    Content(Body),
}

impl Sources {
    /// The SHA-256 of what is there now. The files come with it, unless the server says that nothing has changed.
    pub async fn poll_archive(
        &self,
        download: &Download,
        credentials: &Credentials,
    ) -> Result<(String, Option<Files>), Error> {
        let login = download.login(credentials).map(Login::basic).unwrap_or_default();
        let (key, validators) = (hash::of_parts([download.url.as_str(), &login]), &self.validators.0);
        let poll = self.disk.run(|lease| async {
            let last = validators.get(&key);
            let reply = self.get(download, credentials, last.as_ref().map(|last| last.condition.clone())).await?;
            match last.filter(|_| reply.status() == StatusCode::NOT_MODIFIED) {
                Some(Validator { sha256, .. }) => Ok(Answer::Unchanged { sha256 }),
                None => self.receive(reply, Spool::new(lease)).await.map(Answer::Content),
            }
        });
        let poll = async {
            let Body { spool, sha256, condition } = match poll.await? {
                Answer::Unchanged { sha256 } => return Ok((sha256, None)),
                Answer::Content(body) => body,
            };
            let files = self.unpack_download(spool).await?;
            match condition {
                Some(condition) => validators.insert(key, Validator { condition, sha256: sha256.clone() }),
                None => drop(validators.remove(&key)),
            }
            Ok((sha256, Some(files)))
        };
        self.registries.in_time(poll).await.map_err(|error| failed(download, error))
    }

    pub async fn fetch_archive(
        &self,
        download: &Download,
        sha256: &str,
        credentials: &Credentials,
    ) -> Result<Files, Error> {
        let receive =
            |lease| async { self.receive(self.get(download, credentials, None).await?, Spool::new(lease)).await };
        let fetch = async {
            let body = self.disk.run(receive).await?;
            if body.sha256 != sha256 {
                return Err(Error::transient(format!("its sha256 is {}, and not {sha256}", body.sha256)));
            }
            self.unpack_download(body.spool).await
        };
        self.registries.in_time(fetch).await.map_err(|error| failed(download, error))
    }

    pub(super) async fn get(
        &self,
        download: &Download,
        credentials: &Credentials,
        headers: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
    ) -> Result<Reply, Error> {
        let request = Request { headers: Vec::from_iter(headers), ..Request::new(Method::GET, download.url.clone()) };
        let header = download.login(credentials).map(|login| credential("Basic", &login.basic())).transpose()?;
        let sent = self.registries.transport.send(&request, header.as_ref(), &credentials.access).await;
        sent.map_err(|failure| match failure {
            Failure::NotTls { .. } => failure.with_remedy("if that is intended, start the URL with http://"),
            Failure::Untrusted { .. } => failure.with_remedy("give its CA as ca.crt in the auth Secret"),
            _ => failure.into(),
        })
    }

    pub(super) async fn receive(&self, reply: Reply, mut spool: Spool) -> Result<Body, Error> {
        if reply.status() != StatusCode::OK {
            return Err(reply.bare_refusal());
        }
        let condition = condition_for(&reply);
        // Unlike an image's digest, a URL may give smaller content later.
        let too_large = || archive::too_large(&self.limits).retried();
        let size = reply.spool(self.limits.bundle_bytes(), &mut spool).await?.ok_or_else(too_large)?;
        let hash = move || {
            let sha256 = Hasher::sha256().read(spool.reader(0..size))?.finish().parts().1.to_owned();
            Ok(Body { spool: spool.into(), sha256, condition })
        };
        self.unpackers.run(size, hash).await
    }

    async fn unpack_download(&self, spool: Arc<Spool>) -> Result<Files, Error> {
        self.unpack(spool.size(), move |limits, lease| {
            let content = archive::decompress(spool.reader(0..spool.size())).map_err(malformed)?;
            files_in(content, &Quota::new(limits, Some(lease)))
        })
        .await
    }
}

fn failed(download: &Download, error: Error) -> Error {
    error.context(format!("cannot fetch the bundle from {}", host(&download.url)))
}

/// Goes by the first bytes, because servers give releases any media type.
pub fn files_in(mut content: impl Read, quota: &Quota) -> Result<Files, Error> {
    let mut start = Vec::new();
    content.by_ref().take(TAR_BLOCK as u64).read_to_end(&mut start).map_err(malformed)?;
    let mut content = start.as_slice().chain(content);
    let refusal = match start.trim_ascii_start() {
        [b'<', b'!' | b'?' | b'h' | b'H', ..] => "it is a web page; give the URL of the raw file or of a tar archive",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive; give the URL of a tar archive or of a YAML file",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [0xfd, b'7', b'z', ..] => "its compression is not gzip or zstd",
        _ if is_tar(&start) => return archive::unpack(content, "", quota),
        _ => {
            let mut data = Vec::new();
            while let count @ 1.. = content.by_ref().take(64 << 10).read_to_end(&mut data).map_err(malformed)? {
                quota.take(count as u64)?;
            }
            data.shrink_to_fit();
            return Ok(Files::from_iter([(SINGLE_FILE, Bytes::from(data))]));
        }
    };
    Err(Error::permanent(refusal))
}

/// A tar header pads its fields with runs of NUL, which no text has, even in UTF-16.
fn is_tar(start: &[u8]) -> bool {
    start.len() == TAR_BLOCK && start[100..].windows(4).any(|bytes| bytes == [0; 4])
}

/// `Last-Modified` counts in seconds, so it proves nothing while it equals the server's own time.
fn condition_for(reply: &Reply) -> Option<Condition> {
    let headers = reply.headers();
    let modified = headers.get(LAST_MODIFIED).filter(|modified| headers.get(DATE).is_some_and(|now| now != *modified));
    let by_tag = headers.get(ETAG).map(|tag| (IF_NONE_MATCH, tag.clone()));
    by_tag.or(modified.map(|time| (IF_MODIFIED_SINCE, time.clone())))
}
