//! From a chart's name and version to its files.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, StatusCode};
use reqwest::Url;

use super::cache::{Key, Snapshot};
use super::entry::Entry;
use super::index::Index;
use crate::source::archive;
use crate::source::credentials::{Credentials, Download};
use crate::source::error::Error;
use crate::source::files::Files;
use crate::source::registry::{Origin, Route, host};
use crate::source::shared::Sources;
use crate::source::spool::Spool;
use crate::source::web::Body;
use crate::text;
use crate::text::quoted;

/// An index that cannot be asked for conditionally is reused for this many times as long as it took to get.
const REUSE: u32 = 10;
const LONGEST_REUSE: Duration = Duration::from_secs(60);
/// An index up to this size is downloaded for each poll even so.
const SMALL_INDEX: u64 = 1 << 20;

pub struct ChartRequest<'a> {
    pub repository: &'a Download,
    pub credentials: &'a Credentials,
    pub chart: &'a str,
    /// A version or a range; the highest release if there is none.
    pub version: Option<&'a str>,
}

pub struct ChartVersion {
    pub version: String,
    pub sha256: String,
    /// The content, if it took that to learn its checksum.
    pub files: Option<Files>,
}

/// One version, and how to get it.
struct Located {
    entry: Entry,
    download: Download,
    credentials: Credentials,
}

impl Sources {
    /// The version that the repository offers now.
    pub async fn resolve_chart(&self, request: &ChartRequest<'_>) -> Result<ChartVersion, Error> {
        let Located { entry, download, credentials } =
            self.locate(request, &self.poll_index(request).await?, None).await?;
        let (sha256, files) = match entry.sha256() {
            Some(sha256) => (sha256, None),
            None => self.poll_archive(&download, &credentials).await?,
        };
        Ok(ChartVersion { version: text::bounded(entry.version(), 256), sha256, files })
    }

    pub async fn fetch_chart(&self, request: &ChartRequest<'_>, sha256: &str) -> Result<Files, Error> {
        // The index at hand will do if the chart is still where it says.
        let mut tried = None;
        if let Some(snapshot) = self.indexes.get(&request.key())
            && let Ok(located) = self.locate(request, &snapshot, Some(sha256)).await
        {
            match self.download_chart(request, &located, sha256).await {
                Ok(files) => return Ok(files),
                Err(error) => tried = Some((located.entry, error)),
            }
        }
        let located = self.locate(request, &self.poll_index(request).await?, Some(sha256)).await?;
        match tried {
            Some((entry, error)) if entry == located.entry => Err(error),
            _ => self.download_chart(request, &located, sha256).await,
        }
    }

    async fn download_chart(
        &self,
        request: &ChartRequest<'_>,
        located: &Located,
        sha256: &str,
    ) -> Result<Files, Error> {
        let fetched = self.fetch_archive(&located.download, sha256, &located.credentials).await;
        fetched.map_err(|error| {
            error.context(format!("chart {} {}", quoted(request.chart), quoted(located.entry.version())))
        })
    }

    async fn locate(
        &self,
        request: &ChartRequest<'_>,
        snapshot: &Snapshot,
        sha256: Option<&str>,
    ) -> Result<Located, Error> {
        let question = (request.chart.to_owned(), request.version.map(String::from), sha256.map(String::from));
        let (index, url) = (snapshot.index.clone(), request.index_url());
        let place = format!("the Helm repository at {}", host(&url));
        let entry =
            self.unpackers.run(0, move || index.choose(&question)).await.map_err(|error| error.context(&place))?;
        let is_sha256 = |digest: String| digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !entry.sha256().is_none_or(is_sha256) {
            return Err(Error::transient(format!(
                "{place} gives {} a digest that is no SHA-256",
                quoted(request.chart)
            )));
        }
        let location = entry.url().unwrap_or_default();
        if location.starts_with("oci://") {
            let remedy = "name that as source.image.ref, without oci://";
            return Err(Error::transient(format!("{place} keeps this chart at {}; {remedy}", quoted(location))));
        }
        let origin = Origin { url, route: Route::Any, is_local: snapshot.is_local };
        let mut referral = origin.referral(location, sha256.is_some() || entry.sha256().is_some())?;
        // As in Helm, a token in the repository's query goes with a relative address.
        if Url::parse(location).is_err()
            && referral.url.origin() == origin.url.origin()
            && referral.url.query().is_none()
        {
            referral.url.set_query(origin.url.query());
        }
        let download = Download::at(referral.url);
        let mut credentials = request.repository.credentials_for(&download, request.credentials);
        credentials.access.remote_only |= referral.route == Route::RemoteOnly;
        Ok(Located { entry, download, credentials })
    }

    async fn poll_index(&self, request: &ChartRequest<'_>) -> Result<Snapshot, Error> {
        let key = request.key();
        let poll = || async {
            let last = self.indexes.get(&key);
            if let Some(fresh) = last.clone().filter(|last| Instant::now() < last.fresh_until) {
                return Ok(fresh);
            }
            let snapshot = self.registries.in_time(self.download_index(&key, last)).await?;
            self.indexes.insert(key.clone(), snapshot.clone());
            Ok(snapshot)
        };
        let polled = self.indexes.polls.share(&key, poll).await;
        polled.map_err(|error| {
            error.context(format!("cannot read index.yaml of the Helm repository at {}", host(&key.0)))
        })
    }

    async fn download_index(&self, (url, access): &Key, last: Option<Snapshot>) -> Result<Snapshot, Error> {
        let credentials = Credentials { access: access.clone(), ..Credentials::default() };
        let (began, download) = (Instant::now(), Download::at(url.clone()));
        let condition = last.as_ref().and_then(|last| last.condition.clone());
        let ask = |lease| async {
            let headers = Vec::from_iter(
                condition.clone().into_iter().chain([(ACCEPT_ENCODING, HeaderValue::from_static("gzip"))]),
            );
            let reply = self.get(&download, &credentials, headers).await?;
            if condition.is_some() && reply.status() == StatusCode::NOT_MODIFIED {
                return Ok(None);
            }
            Ok(Some((reply.origin().is_local, self.receive(reply, Spool::new(lease)).await?)))
        };
        let Some((is_local, Body { spool, sha256, condition })) = self.disk.run(ask).await? else {
            return last.ok_or_else(|| Error::transient("the server says that it is unchanged"));
        };
        let (size, most) = (spool.size(), self.limits.bundle_bytes());
        let index = match last.filter(|last| last.sha256 == sha256) {
            Some(last) => last.index,
            None => {
                let read = move || read_index(&spool, most).map_err(|error| Error::transient(error.to_string()));
                Arc::new(self.unpackers.run(size, read).await?)
            }
        };
        let is_costly = condition.is_none() && size > SMALL_INDEX;
        let reuse = if is_costly { (began.elapsed() * REUSE).min(LONGEST_REUSE) } else { Duration::ZERO };
        Ok(Snapshot { index, sha256, condition, is_local, fresh_until: Instant::now() + reuse })
    }
}

fn read_index(spool: &Spool, most: u64) -> io::Result<Index> {
    let mut text = archive::decompress(spool.reader(0..spool.size()))?.take(most + 1);
    let index = Index::read(BufReader::with_capacity(64 << 10, &mut text));
    if text.limit() == 0 {
        return Err(io::Error::other(format!("it is larger than {} MiB; raise --max-bundle-mib", most >> 20)));
    }
    index
}

impl ChartRequest<'_> {
    fn index_url(&self) -> Url {
        let mut url = self.repository.url.clone();
        let path = format!("{}/index.yaml", url.path().trim_end_matches("/index.yaml").trim_end_matches('/'));
        url.set_path(&path);
        url
    }

    fn key(&self) -> Key {
        (self.index_url(), self.repository.credentials_for(self.repository, self.credentials).access)
    }
}
