//! Authenticated requests to one repository, and what is remembered between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;
use oci_client::Reference;
use reqwest::Url;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::auth::{self, Challenge, Grant};
use super::cache::Cache;
use super::reply::Reply;
use super::transport::{Failure, Request, Transport, is_loopback};
use super::{Access, Login};
use crate::source::Error;

/// A burst reuses this many connections to a registry instead of opening one for each bundle.
const TURNS: usize = 16;

pub struct Registries {
    pub(in crate::source) transport: Transport,
    /// For a whole resolution or pull, waiting included.
    pub(in crate::source) deadline: Duration,
    /// Work that takes longer goes on without its turn, so a pull that hangs holds up no other.
    pub(in crate::source) turn: Duration,
    hosts: Cache<String, Arc<Host>>,
    grants: Cache<GrantKey, Grant>,
}

struct Host {
    turns: Semaphore,
    /// It is on loopback, and was found not to speak TLS.
    plain: AtomicBool,
}

/// A grant is used again only by a caller who could have got the same one.
#[derive(Clone, PartialEq, Eq, Hash)]
struct GrantKey {
    origin: String,
    scope: String,
    login: Option<Login>,
}

impl Default for Registries {
    fn default() -> Self {
        Self {
            transport: Transport::default(),
            deadline: Duration::from_secs(600),
            turn: Duration::from_millis(500),
            hosts: Cache::new(1024),
            grants: Cache::new(4 << 20),
        }
    }
}

impl Registries {
    /// `actions` are those of a token's scope.
    pub fn repository<'a>(&'a self, location: &'a Reference, access: &'a Access, actions: &str) -> Repository<'a> {
        let name = location.resolve_registry().to_owned();
        let host = self.hosts.get(&name).unwrap_or_else(|| {
            let host = Arc::new(Host { turns: Semaphore::new(TURNS), plain: AtomicBool::new(false) });
            self.hosts.insert(name, host.clone(), 1);
            host
        });
        let scope = format!("repository:{}:{actions}", location.repository());
        Repository { registries: self, host, location, access, scope }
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
    location: &'a Reference,
    access: &'a Access,
    scope: String,
}

impl Repository<'_> {
    /// The work is made only when its turn comes, so that a long queue takes little memory.
    pub async fn in_turn<F: Future>(&self, work: impl FnOnce() -> F) -> F::Output {
        let turn = self.host.turns.acquire().await;
        let mut work = Box::pin(work());
        if let Ok(done) = timeout(self.registries.turn, &mut work).await {
            return done;
        }
        drop(turn);
        work.await
    }

    fn url(&self, path: &str) -> Result<Url, Error> {
        let scheme = if self.access.plain_http || self.host.plain.load(Relaxed) { "http" } else { "https" };
        self.url_with(scheme, path)
    }

    /// `path` is relative to the repository, and made of checked tags and digests.
    fn url_with(&self, scheme: &str, path: &str) -> Result<Url, Error> {
        let (registry, repository) = (self.location.resolve_registry(), self.location.repository());
        Url::parse(&format!("{scheme}://{registry}/v2/{repository}/{path}"))
            .map_err(|error| Error::permanent(format!("the registry's address is not valid: {error}")))
    }

    /// Sends the request that `prepare` makes for `path`. A loopback registry that does not speak TLS gets HTTP.
    pub(super) async fn request(&self, path: &str, prepare: impl Fn(Url) -> Request) -> Result<Reply, Error> {
        let request = prepare(self.url(path)?);
        let (outcome, not_tls) = match self.authenticated(&request).await {
            Ok(reply) => (Ok(reply), false),
            Err(failure) => (Err(failure.error), failure.not_tls),
        };
        if not_tls && is_loopback(&request.url) {
            self.host.plain.store(true, Relaxed);
            return self.send(&prepare(self.url_with("http", path)?)).await;
        }
        // The registry may have come back with TLS, to which plain HTTP gets a 400 or no answer.
        if outcome.as_ref().map_or(true, |reply| reply.status() == StatusCode::BAD_REQUEST) {
            self.host.plain.store(false, Relaxed);
        }
        outcome
    }

    /// Sends to an address that the registry gave. If that is another server's, it gets no credentials.
    pub(super) async fn follow(&self, request: &Request) -> Result<Reply, Error> {
        let scheme = if self.access.plain_http || is_loopback(&request.url) { request.url.scheme() } else { "https" };
        if request.url.origin() == self.url_with(scheme, "")?.origin() {
            return self.send(request).await;
        }
        self.registries.transport.send(request, None, self.access).await.map_err(|failure| failure.error)
    }

    async fn send(&self, request: &Request) -> Result<Reply, Error> {
        self.authenticated(request).await.map_err(|failure| failure.error)
    }

    /// Logs in when challenged. If a token is then refused, logs in again once: registries answer an expired one
    /// with 400, 401 or 403.
    async fn authenticated(&self, request: &Request) -> Result<Reply, Failure> {
        let key = self.grant_key(&request.url);
        let mut grant = self.registries.grants.get(&key);
        if let Some(expired) = grant.take_if(|grant| grant.expired()) {
            grant = Some(self.log_in(&key, expired.challenge).await?);
        }
        let mut renewed = false;
        loop {
            let header = grant.as_ref().map(|grant| &grant.header);
            let reply = self.registries.transport.send(request, header, self.access).await?;
            // A challenge from where a redirect led must not draw out the credentials.
            let at_home = reply.url().origin() == request.url.origin();
            if renewed || !at_home || !matches!(reply.status().as_u16(), 400 | 401 | 403) {
                return Ok(reply);
            }
            let sent = grant.map(|grant| grant.challenge);
            let sent_password = matches!(sent, Some(Challenge::Basic));
            renewed = sent.is_some();
            let challenge = Challenge::of(&reply)?.or(sent);
            let Some(challenge) = challenge.filter(|it| it.is_answerable(self.access, sent_password)) else {
                return Ok(reply);
            };
            reply.discard().await;
            grant = Some(self.log_in(&key, challenge).await?);
        }
    }

    async fn log_in(&self, key: &GrantKey, challenge: Challenge) -> Result<Grant, Error> {
        self.registries.grants.remove(key);
        let answer = challenge.answer(&self.registries.transport, &self.scope, self.access).await;
        let grant = answer.map_err(|error| error.context("cannot log in"))?;
        let weight = grant.weight() + key.scope.len() + key.login.as_ref().map_or(0, |login| login.basic().len());
        self.registries.grants.insert(key.clone(), grant.clone(), weight);
        Ok(grant)
    }

    fn grant_key(&self, url: &Url) -> GrantKey {
        let origin = url.origin().ascii_serialization();
        GrantKey { origin, scope: self.scope.clone(), login: self.access.login.clone() }
    }

    /// Passes a success on, and turns any other answer into an error.
    pub(super) async fn accept(&self, reply: Reply) -> Result<Reply, Error> {
        let remedy = match reply.status().as_u16() {
            200..=299 => return Ok(reply),
            401 | 403 => auth::remedy(self.access),
            404 => "check the reference, and that the image has been pushed",
            429 => "the registry limits the rate of requests",
            _ => "",
        };
        let mut secrets = self.access.login.as_ref().map(Login::secrets).unwrap_or_default();
        let grant = self.registries.grants.get(&self.grant_key(reply.url()));
        secrets.extend(grant.and_then(|grant| Some(grant.header.to_str().ok()?.split_once(' ')?.1.to_owned())));
        Err(reply.refusal(remedy, &secrets).await)
    }
}
