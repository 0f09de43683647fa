//! Lists, then watches, for ever. Unlike kube's watcher it also says when a failed watch works again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::client::{DEADLINE, LARGEST_REPLY, Request, no_answer, parse};
use super::{ApiError, Client, Discovery, List, Name, Resource, View};
use crate::api::GroupKind;
use crate::api::kinds::CRD;
use crate::backoff;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The server ends each watch after this long; one that it does not end has stalled.
    pub watch_timeout: Duration,
    /// Everything is listed again after this long.
    pub resync: Duration,
}

#[derive(Clone)]
pub struct Query {
    pub kind: GroupKind,
    /// Another version is used if this one is not served.
    pub version: Option<String>,
    pub namespace: String,
    pub selector: &'static str,
    pub view: View,
}

impl Query {
    pub fn all(kind: impl Into<GroupKind>, version: Option<&str>, view: View) -> Self {
        Self { kind: kind.into(), version: version.map(String::from), namespace: String::new(), selector: "", view }
    }
}

/// Where an object stands in its kind's history.
pub(super) struct Header {
    pub name: Name,
    pub resource_version: String,
}

impl Header {
    pub fn read(json: &[u8]) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            namespace: String,
            name: String,
            resource_version: String,
        }
        let Object { metadata } = parse(json)?;
        Ok(Self { name: Name::new(&metadata.namespace, &metadata.name), resource_version: metadata.resource_version })
    }
}

/// Receives what a watch sees.
pub(super) trait Sink: Send + Sync {
    type Item: Send;
    /// If false, only changes matter, and no list is read.
    const LISTS: bool;

    fn read(&self, header: Header, json: &[u8]) -> Option<Self::Item>;
    /// An empty version means that the kind is not served.
    fn listed(&self, items: Vec<Self::Item>, resource_version: &str);
    fn event(&self, item: Self::Item, deleted: bool);
    fn failed(&self, error: &ApiError, is_lasting: bool);
    fn recovered(&self);
}

#[derive(Clone)]
pub struct Watcher {
    client: Client,
    discovery: Arc<Discovery>,
    timing: Timing,
    errors: Arc<AtomicU64>,
}

/// How far one query has got.
struct Cursor {
    resource: Arc<Resource>,
    resource_version: String,
    listed: Instant,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Watcher {
    pub fn new(client: Client, discovery: Arc<Discovery>, timing: Timing) -> Self {
        Self { client, discovery, timing, errors: Arc::default() }
    }

    /// How many lists and watches have failed since the process began.
    pub fn errors(&self) -> u64 {
        self.errors.load(Ordering::Relaxed)
    }

    pub(super) async fn run<S: Sink>(self, query: Query, sink: &S) {
        let (mut cursor, mut failures) = (None, 0);
        loop {
            let began = Instant::now();
            let Err(error) = self.step(&query, &mut cursor, &mut failures, sink).await else {
                // A server that ends every watch at once must not be asked in a tight loop.
                if began.elapsed() < Duration::from_millis(100) {
                    sleep(Duration::from_millis(100)).await;
                }
                continue;
            };
            failures += 1;
            // The cursor outlasts a lost connection and an overloaded server, which a full list would only load further.
            if !matches!(error.code(), None | Some(429 | 503)) {
                cursor = None;
            }
            if error.is_not_found() {
                self.discovery.forget(&query.kind.group);
            }
            // An expired resource version and a withdrawn version are routine.
            if failures > 1 || !matches!(error.code(), Some(404 | 410)) {
                self.errors.fetch_add(1, Ordering::Relaxed);
                tracing::warn!(kind = %query.kind, %error, "watch failed");
            }
            // Every BundleDeployment would otherwise report each restart of the API server.
            let tolerated = if error.is_transient() && !error.is_conversion_failure() { 4 } else { 1 };
            sink.failed(&error, failures > tolerated);
            let most = Duration::from_secs(if error.code() == Some(403) { 30 } else { 5 });
            sleep(backoff::delay(failures, Duration::from_millis(200), most)).await;
        }
    }

    async fn step<S: Sink>(
        &self,
        query: &Query,
        cursor: &mut Option<Cursor>,
        failures: &mut u32,
        sink: &S,
    ) -> Result<(), ApiError> {
        if cursor.as_ref().is_none_or(|cursor| cursor.listed.elapsed() >= self.timing.resync) {
            let mut changes = self.discovery.changes();
            let Some(resource) = self.discovery.resolve_any(&query.kind, query.version.as_deref()).await? else {
                (*cursor, *failures) = (None, 0);
                sink.listed(Vec::new(), "");
                sink.recovered();
                if timeout(self.timing.resync, changes.changed()).await.is_err() {
                    self.discovery.forget(&query.kind.group);
                }
                return Ok(());
            };
            let resource_version = self.list(query, &resource, sink).await?;
            *cursor = Some(Cursor { resource, resource_version, listed: Instant::now() });
        }
        match cursor {
            Some(cursor) => self.follow(query, cursor, failures, sink).await,
            None => Ok(()),
        }
    }

    async fn list<S: Sink>(&self, query: &Query, resource: &Resource, sink: &S) -> Result<String, ApiError> {
        let page_size = match query.view {
            _ if !S::LISTS => 1,
            // A CRD can weigh a megabyte.
            View::Full if resource.is(CRD) => 8,
            View::Full => 100,
            View::Metadata => 250,
        };
        let mut list = List::new(resource, query.view, page_size).within(&query.namespace).labelled(query.selector);
        let mut items = Vec::new();
        while let Some(page) = list.page(&self.client, |json| sink.read(Header::read(json).ok()?, json)).await? {
            if !S::LISTS {
                break;
            }
            items.extend(page.into_iter().flatten());
        }
        sink.listed(items, &list.resource_version);
        Ok(list.resource_version)
    }

    async fn follow<S: Sink>(
        &self,
        query: &Query,
        cursor: &mut Cursor,
        failures: &mut u32,
        sink: &S,
    ) -> Result<(), ApiError> {
        let until_resync = self.timing.resync.saturating_sub(cursor.listed.elapsed());
        let seconds = self.timing.watch_timeout.min(until_resync).as_secs().max(1);
        let request = Request::new(Method::GET, cursor.resource.collection(&query.namespace))
            .param("watch", "true")
            .param("labelSelector", query.selector)
            .param("resourceVersion", &cursor.resource_version)
            .param("allowWatchBookmarks", "true")
            .param("timeoutSeconds", &seconds.to_string())
            .view(query.view);
        let patience = Duration::from_secs(seconds + 3);
        let opened = timeout(DEADLINE.min(patience), self.client.open(request)).await;
        let mut body = opened.unwrap_or_else(|_| Err(no_answer()))?.into_body();
        let (began, mut pending) = (Instant::now(), Vec::new());
        loop {
            // A refusal can also come as the first event, so the watch counts as working once it has lasted.
            let wait = if *failures > 0 { began + Duration::from_millis(500) } else { began + patience };
            let frame = match timeout_at(wait, body.frame()).await {
                Ok(Some(frame)) => frame.map_err(|error| ApiError::Transport(format!("the watch broke: {error}")))?,
                Ok(None) => return Ok(()),
                Err(_) if *failures > 0 => {
                    *failures = 0;
                    sink.recovered();
                    continue;
                }
                Err(_) => return Err(ApiError::Transport("the watch stalled".into())),
            };
            for piece in frame.data_ref().into_iter().flat_map(|data| data.split_inclusive(|byte| *byte == b'\n')) {
                pending.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    cursor.resource_version = deliver(&std::mem::take(&mut pending), sink)?;
                } else if pending.len() > LARGEST_REPLY {
                    return Err(ApiError::Transport("a watch event is too large".into()));
                }
            }
        }
    }
}

fn deliver<S: Sink>(line: &[u8], sink: &S) -> Result<String, ApiError> {
    let event: Event = parse(line)?;
    let json = event.object.get().as_bytes();
    if event.kind == "ERROR" {
        return Err(ApiError::from_status(None, json));
    }
    let header = Header::read(json)?;
    let resource_version = header.resource_version.clone();
    if event.kind != "BOOKMARK"
        && let Some(item) = sink.read(header, json)
    {
        sink.event(item, event.kind == "DELETED");
    }
    Ok(resource_version)
}
