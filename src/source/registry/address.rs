//! Keeps a remote server from sending davit to this machine, or to a cloud's metadata service.

use std::net::{IpAddr, SocketAddr};

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::net::proxy::ip_address;
use crate::source::error::Error;
use crate::text;

/// Which addresses a request may be sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// The user named the host, or a server on this machine did.
    Any,
    /// A remote server named the host, so it may not resolve to a loopback or link-local address.
    RemoteOnly,
    /// The host is a service on the node, which no proxy could reach.
    Direct,
}

/// An address that a server sends davit to: a redirect, a token service, a next page or an upload location.
#[derive(Clone, Debug)]
pub struct Referral {
    pub url: Url,
    pub route: Route,
}

/// Where an answer came from.
pub struct Origin {
    pub url: Url,
    pub route: Route,
    /// The address that was dialled is loopback or link-local.
    pub is_local: bool,
}

impl Origin {
    pub fn referral(&self, location: &str, may_downgrade: bool) -> Result<Referral, Error> {
        let from = &self.url;
        let url = from.join(location).ok().filter(|to| !location.is_empty() && matches!(to.scheme(), "http" | "https"));
        let invalid = || Error::transient(format!("{} refers to an address that is not valid", host(from)));
        let url = url.ok_or_else(invalid)?;
        let route = match self.is_local {
            _ if url.origin() == from.origin() => self.route,
            true => Route::Any,
            false => Route::RemoteOnly,
        };
        let refusal = if from.scheme() == "https" && url.scheme() == "http" && !may_downgrade {
            "it would leave HTTPS for HTTP"
        } else if route == Route::RemoteOnly && ip_address(&url).is_some_and(is_local) {
            "that is a loopback or link-local address"
        } else {
            return Ok(Referral { url, route });
        };
        Err(Error::transient(format!("{} refers to {}, which is refused: {refusal}", host(from), host(&url))))
    }
}

/// The only part of a URL that goes into messages. The rest may hold a signature.
pub fn host(url: &Url) -> String {
    let host = text::bounded(url.host_str().unwrap_or_default(), 260);
    url.port().map_or_else(|| host.clone(), |port| format!("{host}:{port}"))
}

pub fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_link_local() || address.is_unspecified(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unicast_link_local() || address.is_unspecified(),
    }
}

/// The resolver for `Route::RemoteOnly`. The addresses that it returns are the ones dialled, so a name cannot pass
/// the check with one answer and then connect with another.
pub struct RemoteResolver;

#[derive(Debug, thiserror::Error)]
#[error("a remote server refers to it, and it resolves to a loopback or link-local address, which is refused")]
struct ResolvesLocally;

impl Resolve for RemoteResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let all = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let remote: Vec<SocketAddr> = all.filter(|address| !is_local(address.ip())).collect();
            if remote.is_empty() { Err(ResolvesLocally.into()) } else { Ok(Box::new(remote.into_iter()) as Addrs) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_server_cannot_refer_to_this_machine_or_to_http() {
        let from = Origin { url: "https://registry.example/v2/".parse().unwrap(), route: Route::Any, is_local: false };
        let own = from.referral("/token", false).unwrap();
        assert_eq!((own.url.as_str(), own.route), ("https://registry.example/token", Route::Any));
        assert_eq!(from.referral("http://cdn.example/blob", true).unwrap().route, Route::RemoteOnly);
        for refused in ["http://cdn.example/", "https://0x7f.1/", "https://[::ffff:127.0.0.1]/", "file:///x", ""] {
            assert!(from.referral(refused, false).is_err(), "{refused}");
        }
        assert!(from.referral("https://[fe80::1]/", true).is_err());
    }
}
