//! HTTP exchanges: connections, proxies, redirects and deadlines.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue, Method};
use reqwest::{Client, Url};

use super::cache::Cache;
use super::reply::Reply;
use super::{Access, tls};
use crate::source::Error;
use crate::text;

const CONNECT: Duration = Duration::from_secs(10);
const MOST_REDIRECTS: usize = 10;
/// An upload is given a second for each of these.
const SLOWEST_UPLOAD_BYTES: u64 = 32 << 10;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub accept: Option<&'static str>,
    /// Asks for the content only if it has changed.
    pub condition: Option<(HeaderName, HeaderValue)>,
    /// With its media type.
    pub body: Option<(&'static str, Bytes)>,
    /// The answer will be checked against a digest, so it may come over any connection.
    pub verified: bool,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, accept: None, condition: None, body: None, verified: false }
    }
}

/// An exchange that brought no answer.
pub struct Failure {
    pub error: Error,
    /// The server answered a TLS handshake with something else.
    pub not_tls: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, not_tls: false }
    }
}

/// Connections are shared by callers who trust alike. They carry no credentials of their own.
#[derive(PartialEq, Eq, Hash)]
struct Pool {
    certificate_data: Option<String>,
    insecure: bool,
    loopback: bool,
}

pub struct Transport {
    pools: Cache<Pool, Client>,
    /// How long a server may send nothing.
    pub silence: Duration,
}

impl Default for Transport {
    fn default() -> Self {
        Self { pools: Cache::new(64), silence: Duration::from_secs(20) }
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
        for count in 0..=MOST_REDIRECTS {
            let at_home = hop.url.origin() == request.url.origin();
            let sent = self.exchange(&hop, authorization.filter(|_| at_home), access).await;
            let reply = sent.map_err(|failure| Failure { not_tls: failure.not_tls && count == 0, ..failure })?;
            if !matches!(reply.status().as_u16(), 301 | 302 | 303 | 307 | 308) {
                return Ok(reply);
            }
            let next = referral(&hop.url, reply.header(&LOCATION).unwrap_or_default(), hop.verified)?;
            // Of all bodies, only a login form holds a secret.
            if hop.method == Method::POST && hop.body.is_some() && next.origin() != request.url.origin() {
                return Err(Error::transient(format!("refusing to pass a login on to {}", host(&next))).into());
            }
            hop.url = next;
            reply.discard().await;
        }
        Err(Error::transient(format!("{} redirects more than {MOST_REDIRECTS} times", host(&request.url))).into())
    }

    async fn exchange(
        &self,
        request: &Request,
        authorization: Option<&HeaderValue>,
        access: &Access,
    ) -> Result<Reply, Failure> {
        let mut builder = self.client(&request.url, access)?.request(request.method.clone(), request.url.clone());
        let mut patience = self.silence;
        if let Some(accept) = request.accept {
            builder = builder.header(ACCEPT, accept);
        }
        if let Some((name, value)) = &request.condition {
            builder = builder.header(name, value);
        }
        if let Some(authorization) = authorization {
            builder = builder.header(AUTHORIZATION, authorization);
        }
        if let Some((media_type, body)) = &request.body {
            builder = builder.header(CONTENT_TYPE, *media_type).body(body.clone());
            patience += Duration::from_secs(body.len() as u64 / SLOWEST_UPLOAD_BYTES);
        } else if request.method == Method::POST {
            builder = builder.header(CONTENT_LENGTH, 0);
        }
        match tokio::time::timeout(patience, builder.send()).await {
            Ok(Ok(response)) => Ok(Reply::new(response, self.silence)),
            Ok(Err(error)) => Err(explain(&request.url, &error)),
            Err(_) => {
                Err(Error::transient(format!("timed out: {} gave no answer in {patience:?}", host(&request.url)))
                    .into())
            }
        }
    }

    fn client(&self, url: &Url, access: &Access) -> Result<Client, Error> {
        let pool = Pool {
            certificate_data: access.certificate_data.clone(),
            insecure: access.insecure_skip_tls_verify,
            loopback: is_loopback(url),
        };
        if let Some(client) = self.pools.get(&pool) {
            return Ok(client);
        }
        let builder = Client::builder()
            .tls_backend_preconfigured(tls::config(access)?)
            .user_agent(concat!("davit/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT)
            .pool_max_idle_per_host(16);
        let builder = if pool.loopback { builder.no_proxy() } else { builder };
        let client = builder.build().map_err(|error| Error::transient(text::with_causes(&error)))?;
        self.pools.insert(pool, client.clone(), 1);
        Ok(client)
    }
}

/// Checks an address that a server sends us to: a redirect, a token service or an upload location.
pub fn referral(from: &Url, location: &str, may_downgrade: bool) -> Result<Url, Error> {
    let to = from.join(location).ok().filter(|to| !location.is_empty() && matches!(to.scheme(), "http" | "https"));
    let to = to.ok_or_else(|| Error::transient(format!("{} refers to an address that is not valid", host(from))))?;
    let refusal = if from.scheme() == "https" && to.scheme() == "http" && !may_downgrade {
        "it would leave HTTPS for HTTP"
    } else if is_local(&to) && !is_local(from) {
        "that is a loopback or link-local address"
    } else {
        return Ok(to);
    };
    Err(Error::transient(format!("{} refers to {}, which is refused: {refusal}", host(from), host(&to))))
}

/// The only part of a URL that goes into messages. The rest may hold a signature.
pub fn host(url: &Url) -> String {
    let host = text::bounded(url.host_str().unwrap_or_default(), 260);
    url.port().map_or_else(|| host.clone(), |port| format!("{host}:{port}"))
}

fn address(url: &Url) -> Option<IpAddr> {
    Some(url.host_str()?.trim_matches(['[', ']']).parse::<IpAddr>().ok()?.to_canonical())
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost") || address(url).is_some_and(|address| address.is_loopback())
}

fn is_local(url: &Url) -> bool {
    is_loopback(url)
        || address(url).is_some_and(|address| match address {
            IpAddr::V4(address) => address.is_link_local() || address.is_unspecified(),
            IpAddr::V6(address) => address.is_unicast_link_local() || address.is_unspecified(),
        })
}

/// The innermost cause. An I/O error's `source` skips the error that it wraps, so that one is asked for by name.
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|error| Some(error.get_ref()? as _));
    wrapped.or_else(|| error.source()).map_or(error, root_cause)
}

fn explain(url: &Url, error: &reqwest::Error) -> Failure {
    use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
    let (host, cause) = (host(url), root_cause(error));
    let tls = cause.downcast_ref::<rustls::Error>();
    let hung_up = cause.to_string().contains("handshake eof")
        || cause
            .downcast_ref::<std::io::Error>()
            .is_some_and(|io| matches!(io.kind(), ConnectionReset | UnexpectedEof));
    let not_tls = matches!(tls, Some(rustls::Error::InvalidMessage(_)));
    let message = match tls {
        Some(rustls::Error::InvalidCertificate(_)) => format!(
            "the TLS certificate of {host} is not trusted ({cause}); give its CA in certificateData (or --ca-file), \
             or mend the certificate"
        ),
        _ if not_tls => format!("{host} does not speak TLS; if that is intended, set plainHTTP (or --plain-http)"),
        _ if error.is_timeout() => format!("timed out: cannot connect to {host} in {CONNECT:?}"),
        _ if error.is_connect() => format!("cannot connect to {host}: {cause}"),
        _ => format!("the request to {host} failed: {cause}"),
    };
    Failure { error: Error::transient(message), not_tls: not_tls || (error.is_connect() && hung_up) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_server_cannot_refer_to_this_machine_or_to_http() {
        let from = Url::parse("https://registry.example/v2/").unwrap();
        assert_eq!(referral(&from, "/token", false).unwrap().as_str(), "https://registry.example/token");
        assert!(referral(&from, "http://cdn.example/blob", true).is_ok());
        for refused in ["http://cdn.example/", "https://localhost/", "https://[::ffff:127.0.0.1]/", "file:///x", ""] {
            assert!(referral(&from, refused, false).is_err(), "{refused}");
        }
        assert!(referral(&from, "https://[fe80::1]/", true).is_err());
    }
}
