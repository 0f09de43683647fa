//! One HTTP exchange with the API server.
//!
//! kube supplies the kubeconfig, TLS and authentication. This adds what its typed API lacks: a deadline, a bound on
//! the reply, impersonation per request, and the server's warnings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, header};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::error::ApiError;
use super::term::Term;
use super::traffic::{Lane, Quota, Traffic};
use super::unreachable::unreachable;
use crate::limiter::Width;

/// A little over the 30 s that the slowest admission webhook may take.
pub(super) const DEADLINE: Duration = Duration::from_secs(35);
pub(super) const LARGEST_REPLY: usize = 256 << 20;
const THROTTLED_TRIES: u32 = 3;
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    impersonated: Option<Arc<str>>,
    traffic: Arc<Traffic>,
    lane: Lane,
    quota: Option<Arc<Quota>>,
    term: Option<Term>,
    is_read_only: bool,
}

/// How much of an object the server should send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    Full,
    Metadata,
}

#[derive(Clone)]
pub(super) struct Request {
    method: Method,
    uri: String,
    accept: &'static str,
    body: Option<(&'static str, Bytes)>,
}

pub struct Reply {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

pub(super) fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, UNRESERVED)
}

impl Request {
    pub fn new(method: Method, path: String) -> Self {
        Self { method, uri: path, accept: "application/json", body: None }
    }

    /// An empty value is left out.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            let separator = if self.uri.contains('?') { '&' } else { '?' };
            self.uri = format!("{}{separator}{name}={}", self.uri, escape(value));
        }
        self
    }

    pub fn dry_run(self, dry_run: bool) -> Self {
        self.param("dryRun", if dry_run { "All" } else { "" })
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn view(mut self, view: View) -> Self {
        if view == View::Metadata {
            self.accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
        }
        self
    }

    pub fn list_view(mut self, view: View) -> Self {
        if view == View::Metadata {
            self.accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        }
        self
    }

    pub fn body(mut self, content_type: &'static str, body: &serde_json::Value) -> Self {
        self.body = Some((content_type, fit_for_yaml(body.to_string()).into()));
        self
    }
}

/// The server reads an apply as YAML, which refuses these characters or folds them as line breaks.
fn fit_for_yaml(json: String) -> String {
    let is_special = |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(is_special) {
        return json;
    }
    json.chars().map(|c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

impl Reply {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        parse(&self.body)
    }

    pub fn metadata(&self) -> Result<ObjectMeta, ApiError> {
        metadata_of(&self.body)
    }
}

/// The metadata of an object of any kind.
pub fn metadata_of(json: &[u8]) -> Result<ObjectMeta, ApiError> {
    #[derive(serde::Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }
    parse(json).map(|Object { metadata }| metadata)
}

/// The API server accepts deeper objects than serde_json's default of 128 levels.
pub fn parse<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T, ApiError> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    if nests_at_most(json, 1024) {
        reader.disable_recursion_limit();
    }
    T::deserialize(&mut reader).map_err(unreadable)
}

/// serde's own message can quote a value, and so is left out.
pub(super) fn unreadable(error: serde_json::Error) -> ApiError {
    ApiError::Transport(format!("unreadable JSON ({:?} error at byte {})", error.classify(), error.column()))
}

fn nests_at_most(json: &[u8], levels: usize) -> bool {
    let (mut depth, mut quoted, mut escaped) = (0usize, false, false);
    json.iter().all(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth <= levels
    })
}

impl Client {
    pub(super) fn over(inner: kube::Client) -> Self {
        let (traffic, lane) = (Traffic::new(None).into(), Lane::Rollouts);
        Self { inner, impersonated: None, traffic, lane, quota: None, term: None, is_read_only: false }
    }

    /// A client with at most so many requests under way, watches aside.
    pub fn capped(self, most: Option<usize>) -> Self {
        Self { traffic: Traffic::new(most).into(), ..self }
    }

    /// How many requests the API server takes at once just now.
    pub fn width(&self) -> &Arc<Width> {
        &self.traffic.width
    }

    /// Waits until the requests that are queued for rollouts and records now have been sent.
    pub async fn take_turn(&self) {
        for lane in [Lane::Rollouts, Lane::Records] {
            drop(self.traffic.acquire(lane, None).await);
        }
    }

    /// A client that sends only reads and dry runs.
    pub fn read_only(&self) -> Self {
        Self { is_read_only: true, ..self.clone() }
    }

    /// A client that sends nothing outside `term`.
    pub fn during(&self, term: Term) -> Self {
        Self { term: Some(term), ..self.clone() }
    }

    /// A client that shares this one's connections and has only `user`'s rights.
    pub fn acting_as(&self, user: Option<String>) -> Self {
        Self { impersonated: user.map(Arc::from), ..self.clone() }
    }

    pub fn in_lane(&self, lane: Lane) -> Self {
        Self { lane, quota: None, ..self.clone() }
    }

    /// A client for one owner, whose requests take turns with those of the others in its lane.
    pub fn with_own_quota(&self) -> Self {
        Self { quota: Some(self.traffic.quota(self.lane).into()), ..self.clone() }
    }

    pub fn impersonated(&self) -> Option<&str> {
        self.impersonated.as_deref()
    }

    /// Sends a request and reads its whole reply.
    pub(super) async fn call(&self, request: Request) -> Result<Reply, ApiError> {
        let _permit = self.traffic.acquire(self.lane, self.quota.as_deref()).await;
        // Boxed: every caller's future would otherwise hold room for this one.
        let exchange = Box::pin(async {
            let (head, body) = self.open(request).await?.into_parts();
            let warnings =
                head.headers.get_all(header::WARNING).iter().map(|value| warning_text(value.as_bytes())).collect();
            Ok(Reply { body: read(body, LARGEST_REPLY).await?, warnings })
        });
        tokio::time::timeout(DEADLINE, exchange).await.unwrap_or_else(|_| Err(no_answer()))
    }

    /// Sends a request and returns once the headers of a successful reply are in. The caller sets the deadline.
    pub(super) async fn open(&self, request: Request) -> Result<http::Response<Body>, ApiError> {
        if self.is_read_only && request.method != Method::GET && !request.uri.contains("dryRun=All") {
            return Err(ApiError::Internal("a preview changes nothing".into()));
        }
        let mut tries = 0;
        loop {
            tries += 1;
            if self.term.as_ref().is_some_and(|term| !term.is_running()) {
                return Err(ApiError::Transport("this process is not the leader".into()));
            }
            let sent = Instant::now();
            let response = self.inner.send(self.build(request.clone())?).await.map_err(|error| unreachable(&error))?;
            let status = response.status();
            if status.is_success() {
                self.traffic.replied(sent.elapsed(), false);
                return Ok(response);
            }
            let pause = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let error = ApiError::from_status(Some(status.as_u16()), &read(response.into_body(), 8 << 20).await?);
            // A read also gets 429 while the cache of a new kind fills, which is no sign of load.
            let is_throttled = error.is_unanswered() && !error.is_from_policy() && request.method != Method::GET;
            self.traffic.replied(sent.elapsed(), is_throttled);
            if !error.is_unanswered() || tries == THROTTLED_TRIES {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_secs(pause.unwrap_or(1u64).min(8))).await;
        }
    }

    fn build(&self, request: Request) -> Result<http::Request<Body>, ApiError> {
        let mut builder =
            http::Request::builder().method(request.method).uri(request.uri).header(header::ACCEPT, request.accept);
        if let Some(user) = self.impersonated() {
            builder = builder.header("Impersonate-User", user);
        }
        let built = match request.body {
            Some((content_type, body)) => builder.header(header::CONTENT_TYPE, content_type).body(body.into()),
            None => builder.body(Body::empty()),
        };
        built.map_err(|error| ApiError::Internal(format!("cannot form the request: {error}")))
    }
}

pub(super) fn no_answer() -> ApiError {
    ApiError::Transport(format!("the API server did not answer within {} s", DEADLINE.as_secs()))
}

async fn read(body: Body, most: usize) -> Result<Bytes, ApiError> {
    let collected = Limited::new(body, most).collect().await;
    Ok(collected
        .map_err(|error| ApiError::Transport(format!("cannot read the API server's reply: {error}")))?
        .to_bytes())
}

/// A header reads `299 - "text"`.
fn warning_text(header: &[u8]) -> String {
    let header = String::from_utf8_lossy(header);
    let quoted = header.split_once('"').map_or(&*header, |(_, rest)| rest.strip_suffix('"').unwrap_or(rest));
    quoted.replace("\\\"", "\"").replace("\\\\", "\\")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn parameters_stay_text() {
        let request = Request::new(Method::GET, "/api".into()).param("a", "x&b=y z").param("empty", "").param("c", "1");
        assert_eq!(request.uri, "/api?a=x%26b%3Dy%20z&c=1");
    }

    #[test]
    fn deep_json_is_read_and_absurd_json_refused() {
        let nested = |levels| format!("{}\"[[\\\"[\"{}", "[".repeat(levels), "]".repeat(levels));
        assert!(parse::<Value>(nested(300).as_bytes()).is_ok());
        assert!(parse::<Value>(nested(100_000).as_bytes()).is_err());
    }

    #[test]
    fn a_warning_loses_its_header_syntax() {
        assert_eq!(warning_text(br#"299 - "unknown field \"x\"""#), "unknown field \"x\"");
    }
}
