//! Authenticated requests to one repository, and what is remembered between them.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use reqwest::Url;
use tokio::time::timeout;

use super::access::Access;
use super::address::host;
use super::auth::{self, Challenge, Grant};
use super::failure::Failure;
use super::login::Login;
use super::reply::Reply;
use super::transport::{Request, Transport};
use crate::limiter::Limiter;
use crate::net::proxy::is_loopback;
use crate::source::error::Error;
use crate::source::reference::ImageRef;

/// A burst reuses this many connections to a registry instead of opening one for each bundle.
const PERMITS: usize = 16;

pub struct Registries {
    pub(in crate::source) transport: Transport,
    /// For a whole resolution or pull, waiting included.
    pub(in crate::source) deadline: Duration,
    /// Work that takes longer goes on without its permit, so a pull that hangs holds up no other.
    pub(in crate::source) lease: Duration,
    hosts: Cache<String, Arc<Host>>,
    grants: Cache<GrantKey, Grant, Size>,
}

struct Host {
    limiter: Limiter,
    /// It is on loopback, and was found not to speak TLS.
    plain: AtomicBool,
}

/// The login is part of the key, so that no caller gains access through another's token.
#[derive(Clone, PartialEq, Eq, Hash)]
struct GrantKey {
    origin: String,
    scope: String,
    login: Option<Login>,
}

#[derive(Clone)]
struct Size;

impl Weighter<GrantKey, Grant> for Size {
    fn weight(&self, key: &GrantKey, grant: &Grant) -> u64 {
        let login = key.login.iter().flat_map(Login::parts).map(str::len).sum::<usize>();
        (grant.weight() + key.scope.len() + login) as u64
    }
}

impl Default for Registries {
    fn default() -> Self {
        Self {
            transport: Transport::default(),
            deadline: Duration::from_secs(600),
            lease: Duration::from_millis(500),
            hosts: Cache::new(1024),
            grants: Cache::with_weighter(64, 4 << 20, Size),
        }
    }
}

impl Registries {
    /// `actions` are those of a token's scope.
    pub fn repository<'a>(&'a self, image: &'a ImageRef, access: &'a Access, actions: &str) -> Repository<'a> {
        let new =
            || Ok::<_, Infallible>(Arc::new(Host { limiter: Limiter::new(PERMITS, self.lease), plain: false.into() }));
        let Ok(host) = self.hosts.get_or_insert_with(image.host(), new);
        let scope = format!("repository:{}:{actions}", image.repository());
        Repository { registries: self, host, image, access, scope }
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let late = || Error::transient(format!("timed out: not done after {:?}", self.deadline));
        timeout(self.deadline, work).await.map_err(|_| late())?
    }
}

/// One caller's view of one repository.
pub struct Repository<'a> {
    registries: &'a Registries,
    host: Arc<Host>,
    image: &'a ImageRef,
    access: &'a Access,
    scope: String,
}

impl Repository<'_> {
    /// The future is built only once there is a permit, so that a long queue takes little memory.
    pub async fn with_permit<F: Future>(&self, work: impl FnOnce() -> F) -> F::Output {
        let _permit = self.host.limiter.acquire().await;
        Box::pin(work()).await
    }

    fn url(&self, path: &str) -> Result<Url, Error> {
        let scheme = if self.access.plain_http || self.host.plain.load(Relaxed) { "http" } else { "https" };
        self.url_with(scheme, path)
    }

    /// `path` is relative to the repository, and made of checked tags and digests.
    fn url_with(&self, scheme: &str, path: &str) -> Result<Url, Error> {
        let (registry, repository) = (self.image.host(), self.image.repository());
        Url::parse(&format!("{scheme}://{registry}/v2/{repository}/{path}"))
            .map_err(|error| Error::permanent(format!("the registry's address is not valid: {error}")))
    }

    /// Sends the request that `prepare` makes for `path`. A loopback registry that does not speak TLS gets HTTP.
    pub(super) async fn request(&self, path: &str, prepare: impl Fn(Url) -> Request) -> Result<Reply, Error> {
        let request = prepare(self.url(path)?);
        let outcome = self.authenticated(&request).await;
        if is_loopback(&request.url) && outcome.as_ref().is_err_and(|failure| failure.suggests_http(&request.url)) {
            self.host.plain.store(true, Relaxed);
            return Ok(self.authenticated(&prepare(self.url_with("http", path)?)).await?);
        }
        // The registry may have come back with TLS, to which plain HTTP gets a 400 or no answer.
        if outcome.as_ref().map_or(true, |reply| reply.status() == StatusCode::BAD_REQUEST) {
            self.host.plain.store(false, Relaxed);
        }
        Ok(outcome?)
    }

    /// Sends to an address that the registry gave. If that is another server's, it gets no credentials.
    pub(super) async fn follow(&self, request: &Request) -> Result<Reply, Error> {
        let scheme = if self.access.plain_http || is_loopback(&request.url) { request.url.scheme() } else { "https" };
        if request.url.origin() == self.url_with(scheme, "")?.origin() {
            return Ok(self.authenticated(request).await?);
        }
        Ok(self.send_as(request, &self.access.anonymous()).await?)
    }

    /// A server that the registry redirects to may ask for a token too, as registries behind a vanity name do. It
    /// gets an anonymous one, since the credentials are for the registry alone.
    async fn authenticated(&self, request: &Request) -> Result<Reply, Failure> {
        let reply = self.send_as(request, self.access).await?;
        if reply.status() != StatusCode::UNAUTHORIZED || reply.url().origin() == request.url.origin() {
            return Ok(reply);
        }
        let redirected = Request { url: reply.url().clone(), route: reply.origin().route, ..request.clone() };
        reply.discard().await;
        Box::pin(self.send_as(&redirected, &self.access.anonymous())).await
    }

    /// Logs in when challenged. If a token is then refused, logs in again once: registries answer an expired one
    /// with 400, 401 or 403.
    async fn send_as(&self, request: &Request, access: &Access) -> Result<Reply, Failure> {
        let key = self.grant_key(&request.url, access);
        let mut grant = self.registries.grants.get(&key);
        if let Some(expired) = grant.take_if(|grant| grant.expired()) {
            grant = Some(self.log_in(&key, expired.challenge, access).await?);
        }
        let mut renewed = false;
        loop {
            let header = grant.as_ref().map(|grant| &grant.header);
            let reply = self.registries.transport.send(request, header, access).await?;
            // A challenge from where a redirect led must not draw out the credentials.
            let same_origin = reply.url().origin() == request.url.origin();
            if renewed || !same_origin || !matches!(reply.status().as_u16(), 400 | 401 | 403) {
                return Ok(reply);
            }
            let sent = grant.map(|grant| grant.challenge);
            let sent_password = matches!(sent, Some(Challenge::Basic));
            renewed = sent.is_some();
            let challenge = Challenge::of(&reply)?.or(sent);
            let Some(challenge) = challenge.filter(|it| it.is_answerable(access, sent_password)) else {
                return Ok(reply);
            };
            reply.discard().await;
            grant = Some(self.log_in(&key, challenge, access).await?);
        }
    }

    async fn log_in(&self, key: &GrantKey, challenge: Challenge, access: &Access) -> Result<Grant, Error> {
        self.registries.grants.remove(key);
        challenge.check_realm(&key.origin, access)?;
        let answer = challenge.answer(&self.registries.transport, &self.scope, access).await;
        let grant = answer.map_err(|error| error.context("cannot log in"))?;
        self.registries.grants.insert(key.clone(), grant.clone());
        Ok(grant)
    }

    fn grant_key(&self, url: &Url, access: &Access) -> GrantKey {
        GrantKey { origin: url.origin().ascii_serialization(), scope: self.scope.clone(), login: access.login.clone() }
    }

    /// Passes a success on, and turns any other answer into an error.
    pub(super) async fn accept(&self, reply: Reply) -> Result<Reply, Error> {
        let remedy = match reply.status().as_u16() {
            200..=299 => return Ok(reply),
            401 if !host(reply.url()).eq_ignore_ascii_case(self.image.host().trim_end_matches(":443")) => {
                "credentials follow no redirect, so name that registry in the reference"
            }
            401 | 403 => auth::remedy(self.access),
            404 => "check the reference, and that the image has been pushed",
            429 => "the registry limits the rate of requests",
            _ => "",
        };
        let mut secrets = self.access.login.as_ref().map(Login::secrets).unwrap_or_default();
        let grant = self.registries.grants.get(&self.grant_key(reply.url(), self.access));
        secrets.extend(grant.and_then(|grant| Some(grant.header.to_str().ok()?.split_once(' ')?.1.to_owned())));
        Err(reply.refusal(remedy, &secrets).await)
    }
}
