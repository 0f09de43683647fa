//! HTTP exchanges: connections, proxies, redirects and deadlines.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue, Method};
use quick_cache::sync::Cache;
use reqwest::{Client, Url};

use super::access::Access;
use super::address::{Origin, Referral, RemoteResolver, Route, host, is_local};
use super::failure::Failure;
use super::reply::Reply;
use super::tls;
use crate::net::proxy::{Proxies, ip_address};
use crate::source::error::Error;
use crate::text;

const CONNECT: Duration = Duration::from_secs(10);
const MOST_REDIRECTS: usize = 10;
/// An upload may take a second longer for each time this many bytes.
const SLOWEST_UPLOAD_BYTES: u64 = 32 << 10;
const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub route: Route,
    /// These follow redirects to any server.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// With its media type.
    pub body: Option<(&'static str, Bytes)>,
    /// The answer will be checked against a digest, so it may come over any connection.
    pub verified: bool,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, route: Route::Any, headers: Vec::new(), body: None, verified: false }
    }

    pub(super) fn referred(method: Method, Referral { url, route }: Referral) -> Self {
        Self { route, ..Self::new(method, url) }
    }

    pub fn with_form<'a>(self, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut encoder = self.url.clone();
        encoder.query_pairs_mut().clear().extend_pairs(fields);
        Self { body: Some((FORM, encoder.query().unwrap_or_default().to_owned().into())), ..self }
    }
}

/// Connections are shared by callers who trust alike. They carry no credentials of their own.
#[derive(PartialEq, Eq, Hash)]
struct Pool {
    certificate_data: Option<String>,
    insecure: bool,
    proxy: Option<Url>,
    route: Route,
}

pub struct Transport {
    pools: Cache<Pool, Client>,
    pub proxies: Proxies,
    /// How long a server may send nothing.
    pub silence: Duration,
}

impl Default for Transport {
    fn default() -> Self {
        Self { pools: Cache::new(64), proxies: Proxies::from_environment(), silence: Duration::from_secs(20) }
    }
}

impl Transport {
    /// Follows redirects. `authorization` goes only to the origin that the request names.
    pub async fn send(
        &self,
        request: &Request,
        authorization: Option<&HeaderValue>,
        access: &Access,
    ) -> Result<Reply, Failure> {
        let mut hop = request.clone();
        for _ in 0..=MOST_REDIRECTS {
            let same_origin = hop.url.origin() == request.url.origin();
            let reply = self.exchange(&hop, authorization.filter(|_| same_origin), access).await?;
            if !matches!(reply.status().as_u16(), 301 | 302 | 303 | 307 | 308) {
                return Ok(reply);
            }
            let next = reply.origin().referral(reply.header(&LOCATION).unwrap_or_default(), hop.verified)?;
            // A POST with a body is a login form.
            if hop.method == Method::POST && hop.body.is_some() && next.url.origin() != request.url.origin() {
                return Err(Error::transient(format!("refusing to pass a login on to {}", host(&next.url))).into());
            }
            (hop.url, hop.route) = (next.url, next.route);
            reply.discard().await;
        }
        Err(Error::transient(format!("{} redirects more than {MOST_REDIRECTS} times", host(&request.url))).into())
    }

    /// Follows no redirect.
    pub async fn exchange(
        &self,
        request: &Request,
        authorization: Option<&HeaderValue>,
        access: &Access,
    ) -> Result<Reply, Failure> {
        let Request { method, url, route, .. } = request;
        let route = &if access.remote_only { Route::RemoteOnly } else { *route };
        if access.remote_only && ip_address(url).is_some_and(is_local) {
            let cause = "is a loopback or link-local address, to which a remote source may not refer";
            return Err(Error::transient(format!("{} {cause}", host(url))).into());
        }
        let proxy = if *route == Route::Direct { Ok(None) } else { self.proxies.for_url(url) };
        let proxy = proxy.map_err(|error| Error::transient(error.to_string()))?;
        let is_direct = proxy.is_none();
        let mut builder = self.client(proxy, *route, access)?.request(method.clone(), url.clone());
        let mut patience = self.silence;
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        if let Some(authorization) = authorization {
            builder = builder.header(AUTHORIZATION, authorization);
        }
        if let Some((media_type, body)) = &request.body {
            builder = builder.header(CONTENT_TYPE, *media_type).body(body.clone());
            patience += Duration::from_secs(body.len() as u64 / SLOWEST_UPLOAD_BYTES);
        } else if method == Method::POST {
            builder = builder.header(CONTENT_LENGTH, 0);
        }
        let late = |_| Error::transient(format!("timed out: {} gave no answer in {patience:?}", host(url)));
        let sent = tokio::time::timeout(patience, builder.send()).await.map_err(late)?;
        let response = sent.map_err(|error| Failure::of(url, &error))?;
        let is_local = is_direct && response.remote_addr().is_some_and(|address| is_local(address.ip()));
        Ok(Reply::new(response, Origin { url: url.clone(), route: *route, is_local }, self.silence))
    }

    fn client(&self, proxy: Option<Url>, route: Route, access: &Access) -> Result<Client, Error> {
        let pool = Pool {
            certificate_data: access.certificate_data.clone(),
            insecure: access.insecure_skip_tls_verify,
            // Only the proxy is dialled then, and it may well be on this machine.
            route: if proxy.is_some() { Route::Any } else { route },
            proxy,
        };
        if let Some(client) = self.pools.get(&pool) {
            return Ok(client);
        }
        let unusable = |error: reqwest::Error| Error::transient(text::with_causes(&error.without_url()));
        let builder = Client::builder()
            .tls_backend_preconfigured(tls::config(access)?)
            .user_agent(concat!("davit/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT)
            .pool_max_idle_per_host(16)
            .no_proxy();
        let builder = match &pool.proxy {
            Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.clone()).map_err(unusable)?),
            None if route == Route::RemoteOnly => builder.dns_resolver(Arc::new(RemoteResolver)),
            None => builder,
        };
        let client = builder.build().map_err(unusable)?;
        self.pools.insert(pool, client.clone());
        Ok(client)
    }
}
