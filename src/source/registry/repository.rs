//! The endpoints of the distribution API.

use bytes::Bytes;
use http::header::{ACCEPT, LINK, LOCATION};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use tokio::sync::mpsc;

use super::client::Repository;
use super::reply::Reply;
use super::transport::Request;
use crate::source::budget::Lease;
use crate::source::digest::Digest;
use crate::source::error::Error;
use crate::source::spool::Spool;

/// What the distribution specification asks clients to support.
const MANIFEST_BYTES: u64 = 4 << 20;
const PAGE_BYTES: u64 = 16 << 20;
const MOST_PAGES: usize = 1000;
const CONTENT_DIGEST: HeaderName = HeaderName::from_static("docker-content-digest");
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

impl Repository<'_> {
    /// One HEAD, which registries do not count as a pull. The digest it claims is verified when that is pulled.
    pub async fn resolve(&self, tag: &str) -> Result<Digest, Error> {
        let head = self.ask_manifest(Method::HEAD, tag).await?;
        if !matches!(head.status(), StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED)
            && let Some(digest) = claimed_digest(&self.accept(head).await?)
        {
            return Ok(digest);
        }
        let reply = self.accept(self.ask_manifest(Method::GET, tag).await?).await?;
        let claimed = claimed_digest(&reply);
        // The tag may move to a smaller manifest, so this is worth a retry.
        let json = reply.read(MANIFEST_BYTES, None).await?.ok_or_else(|| Error::transient(huge_manifest()))?;
        match claimed {
            Some(digest) => digest.verify(&json).map(|()| digest),
            None => Ok(Digest::of(&json)),
        }
    }

    /// Verified against the digest, and against the size if an index gave one.
    pub async fn manifest(&self, digest: &Digest, size: Option<u64>, lease: &Lease) -> Result<Vec<u8>, Error> {
        if size.is_some_and(|size| size > MANIFEST_BYTES) {
            return Err(Error::permanent(huge_manifest()));
        }
        let reply = self.accept(self.ask_manifest(Method::GET, &digest.to_string()).await?).await?;
        // An answer that is too large cannot be verified, so it is no proof that the digest names a huge manifest.
        let json = reply.read(MANIFEST_BYTES, Some(lease)).await?.ok_or_else(|| Error::transient(huge_manifest()))?;
        digest.verify(&json).map_err(|error| error.context(format!("manifest {digest}")))?;
        match size.filter(|size| *size != json.len() as u64) {
            None => Ok(json),
            Some(size) => Err(Error::permanent(format!(
                "manifest {digest} has {} bytes, but its index gives the size {size}; build the image again",
                json.len()
            ))),
        }
    }

    /// Exactly `size` bytes. Hashing them is left to the caller, who can do it off the async threads.
    pub async fn blob(&self, digest: &Digest, size: u64, lease: &Lease) -> Result<Vec<u8>, Error> {
        match self.ask_blob(digest).await?.read(size, Some(lease)).await? {
            Some(blob) if blob.len() as u64 == size => Ok(blob),
            blob => Err(wrong_size(size, blob.map_or(u64::MAX, |blob| blob.len() as u64))),
        }
    }

    /// As `blob`, onto the end of `spool`.
    pub async fn spool_blob(&self, digest: &Digest, size: u64, spool: &mut Spool) -> Result<(), Error> {
        match self.ask_blob(digest).await?.spool(size, spool).await? {
            Some(sent) if sent == size => Ok(()),
            sent => Err(wrong_size(size, sent.unwrap_or(u64::MAX))),
        }
    }

    /// As `blob`, a chunk at a time. It stops early, without an error, if the receiver goes away.
    pub async fn stream_blob(&self, digest: &Digest, size: u64, chunks: mpsc::Sender<Bytes>) -> Result<(), Error> {
        let (mut reply, mut sent) = (self.ask_blob(digest).await?, 0);
        while let Some(chunk) = reply.chunk().await? {
            sent += chunk.len() as u64;
            if sent > size {
                break;
            }
            if chunks.send(chunk).await.is_err() {
                return Ok(());
            }
        }
        if sent == size { Ok(()) } else { Err(wrong_size(size, sent)) }
    }

    /// What a tag names, unverified. `None` if there is no such tag.
    pub async fn tagged(&self, tag: &str) -> Result<Option<Vec<u8>>, Error> {
        let reply = self.ask_manifest(Method::GET, tag).await?;
        if reply.status() == StatusCode::NOT_FOUND {
            reply.discard().await;
            return Ok(None);
        }
        let json = self.accept(reply).await?.read(MANIFEST_BYTES, None).await?;
        json.map(Some).ok_or_else(|| Error::transient(huge_manifest()))
    }

    /// Hands each page of a list to `read`.
    pub async fn pages(&self, path: &str, read: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        self.pages_from(self.request(path, |url| Request::new(Method::GET, url)).await?, read).await
    }

    /// As `pages`, with none if the registry lacks that API, which registries say in many ways.
    pub async fn optional_pages(&self, path: &str, read: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        let reply = self.request(path, |url| Request::new(Method::GET, url)).await?;
        if matches!(reply.status().as_u16(), 400..429 | 501) {
            reply.discard().await;
            return Ok(());
        }
        self.pages_from(reply, read).await
    }

    async fn pages_from(
        &self,
        mut reply: Reply,
        mut read: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for _ in 0..MOST_PAGES {
            let page = self.accept(reply).await?;
            let next = next_link(&page).map(|link| page.origin().referral(link, false)).transpose()?;
            let huge = || Error::transient(format!("a page of the list is larger than {} MiB", PAGE_BYTES >> 20));
            read(&page.read(PAGE_BYTES, None).await?.ok_or_else(huge)?)?;
            let Some(next) = next else { return Ok(()) };
            reply = self.follow(&Request::referred(Method::GET, next)).await?;
        }
        Err(Error::transient(format!("the list has more than {MOST_PAGES} pages")))
    }

    /// Uploads a blob unless the repository has it.
    pub async fn push_blob(&self, blob: Bytes) -> Result<(), Error> {
        let digest = Digest::of(&blob);
        let head = |url| Request { verified: true, ..Request::new(Method::HEAD, url) };
        if self.request(&format!("blobs/{digest}"), head).await?.status().is_success() {
            return Ok(());
        }
        let opened = self.accept(self.request("blobs/uploads/", |url| Request::new(Method::POST, url)).await?).await?;
        let mut upload = opened.origin().referral(opened.header(&LOCATION).unwrap_or_default(), false)?;
        opened.discard().await;
        upload.url.query_pairs_mut().append_pair("digest", &digest.to_string());
        let put = Request { body: Some(("application/octet-stream", blob)), ..Request::referred(Method::PUT, upload) };
        self.accept(self.follow(&put).await?).await?.discard().await;
        Ok(())
    }

    pub async fn push_manifest(&self, tag: &str, media_type: &'static str, json: Bytes) -> Result<Digest, Error> {
        let put = |url| Request { body: Some((media_type, json.clone())), ..Request::new(Method::PUT, url) };
        let reply = self.accept(self.request(&format!("manifests/{tag}"), put).await?).await?;
        let digest = claimed_digest(&reply).unwrap_or_else(|| Digest::of(&json));
        let changed = |_| Error::transient(format!("the registry altered the manifest, and stored it as {digest}"));
        digest.verify(&json).map_err(changed)?;
        Ok(digest)
    }

    async fn ask_blob(&self, digest: &Digest) -> Result<Reply, Error> {
        let get = |url| Request { verified: true, ..Request::new(Method::GET, url) };
        self.accept(self.request(&format!("blobs/{digest}"), get).await?).await
    }

    async fn ask_manifest(&self, method: Method, name: &str) -> Result<Reply, Error> {
        let accept = (ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
        let ask = |url| Request { headers: vec![accept.clone()], ..Request::new(method.clone(), url) };
        self.request(&format!("manifests/{name}"), ask).await
    }
}

fn next_link(reply: &Reply) -> Option<&str> {
    let headers = reply.headers().get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    let mut links = headers.flat_map(|header| header.split('<')).filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next")).map(|(url, _)| url)
}

fn claimed_digest(reply: &Reply) -> Option<Digest> {
    Digest::parse(reply.header(&CONTENT_DIGEST)?).ok()
}

fn wrong_size(size: u64, sent: u64) -> Error {
    let sent = if sent < size { format!("only {sent}") } else { "more".to_owned() };
    Error::transient(format!(
        "the content is corrupt: its size should be {size} bytes, but the registry sent {sent}; push the image again"
    ))
}

fn huge_manifest() -> String {
    format!("the manifest is larger than {} MiB, the most that is supported", MANIFEST_BYTES >> 20)
}
