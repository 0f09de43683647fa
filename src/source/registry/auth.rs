//! Answers a registry's challenge.

use std::time::{Duration, Instant};

use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, Method};
use serde::Deserialize;

use super::access::Access;
use super::address::{Referral, host};
use super::login::Login;
use super::reply::Reply;
use super::transport::{Request, Transport};
use crate::source::error::Error;

const TOKEN_REPLY_BYTES: u64 = 128 << 10;

#[derive(Clone)]
pub enum Challenge {
    Basic,
    Bearer(Box<TokenService>),
}

#[derive(Clone)]
pub struct TokenService {
    realm: Referral,
    service: Option<String>,
    /// What the registry says that the request needs, separated by spaces.
    scopes: String,
}

/// The answer to a challenge.
#[derive(Clone)]
pub struct Grant {
    pub challenge: Challenge,
    pub header: HeaderValue,
    expires: Option<Instant>,
}

#[derive(Deserialize)]
struct TokenReply {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<serde_json::Value>,
}

impl Grant {
    pub fn expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Instant::now())
    }

    pub fn weight(&self) -> usize {
        let challenge = match &self.challenge {
            Challenge::Basic => 0,
            Challenge::Bearer(it) => {
                it.realm.url.as_str().len() + it.service.as_ref().map_or(0, String::len) + it.scopes.len()
            }
        };
        size_of::<Self>() + self.header.len() + challenge
    }
}

impl Challenge {
    /// Prefers Bearer, which keeps the password from the registry itself.
    pub fn of(reply: &Reply) -> Result<Option<Self>, Error> {
        let headers = reply.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut basic = None;
        for offer in headers.flat_map(|header| http_auth::ChallengeParser::new(header).map_while(Result::ok)) {
            let parameter = |wanted: &str| {
                offer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, v)| v.to_unescaped())
            };
            if offer.scheme.eq_ignore_ascii_case("bearer") {
                let realm = reply.origin().referral(&parameter("realm").unwrap_or_default(), false)?;
                let (service, scopes) = (parameter("service"), parameter("scope").unwrap_or_default());
                return Ok(Some(Self::Bearer(Box::new(TokenService { realm, service, scopes }))));
            } else if offer.scheme.eq_ignore_ascii_case("basic") {
                basic = Some(Self::Basic);
            }
        }
        Ok(basic)
    }

    /// A cloud's login goes to the registry's own host and to no other, whatever token service that names.
    pub fn check_realm(&self, registry: &str, access: &Access) -> Result<(), Error> {
        let is_of_cloud = access.login.as_ref().is_some_and(Login::is_of_cloud);
        match self {
            Self::Bearer(service) if is_of_cloud && service.realm.url.origin().ascii_serialization() != registry => {
                let host = host(&service.realm.url);
                Err(Error::transient(format!("refusing to pass a cloud's token on to {host}; use a pullSecret")))
            }
            _ => Ok(()),
        }
    }

    /// Whether logging in can get further than the last request did.
    pub fn is_answerable(&self, access: &Access, already_answered: bool) -> bool {
        matches!(self, Self::Bearer(_)) || (access.login.is_some() && !already_answered)
    }

    pub async fn answer(self, transport: &Transport, scope: &str, access: &Access) -> Result<Grant, Error> {
        let basic = access.login.as_ref().map(|login| credential("Basic", &login.basic())).transpose()?;
        let Self::Bearer(service) = &self else {
            let header = basic.ok_or_else(|| Error::transient(remedy(access)))?;
            return Ok(Grant { challenge: self, header, expires: None });
        };
        let request = service.request(scope, access.login.as_ref());
        let basic = basic.filter(|_| request.body.is_none());
        let reply = transport.send(&request, basic.as_ref(), access).await?;
        if !reply.status().is_success() {
            let remedy = if matches!(reply.status().as_u16(), 400 | 401 | 403) { remedy(access) } else { "" };
            return Err(reply.refusal(remedy, &access.login.as_ref().map(Login::secrets).unwrap_or_default()).await);
        }
        let unusable = |fault| Error::transient(format!("the token service at {} sent {fault}", host(&request.url)));
        let body = reply.read(TOKEN_REPLY_BYTES, None).await?.ok_or_else(|| unusable("more than 128 KiB"))?;
        let reply: TokenReply = serde_json::from_slice(&body).map_err(|_| unusable("something other than a token"))?;
        let token = reply.token.into_iter().chain(reply.access_token).find(|token| !token.is_empty());
        let header = credential("Bearer", &token.ok_or_else(|| unusable("no token"))?)?;
        // The protocol's default is a minute. A token is renewed after nine tenths of its life.
        let seconds = reply.expires_in.and_then(|value| value.as_u64()).filter(|seconds| *seconds > 0).unwrap_or(60);
        let expires = Instant::now().checked_add(Duration::from_millis(seconds.saturating_mul(900)));
        Ok(Grant { challenge: self, header, expires })
    }
}

impl TokenService {
    /// Asks for the challenge's scopes and for `scope`, as Docker does, so that the token serves later requests too.
    fn request(&self, scope: &str, login: Option<&Login>) -> Request {
        let mut scopes: Vec<_> = self.scopes.split_whitespace().collect();
        if !scopes.contains(&scope) {
            scopes.push(scope);
        }
        let service = self.service.as_deref().map(|service| ("service", service)).into_iter();
        let Some(token) = login.and_then(Login::identity_token) else {
            let mut request = Request::referred(Method::GET, self.realm.clone());
            request.url.query_pairs_mut().extend_pairs(service.chain(scopes.iter().map(|scope| ("scope", *scope))));
            return request;
        };
        let scopes = scopes.join(" ");
        let oauth =
            [("scope", &*scopes), ("grant_type", "refresh_token"), ("client_id", "davit"), ("refresh_token", token)];
        Request::referred(Method::POST, self.realm.clone()).with_form(service.chain(oauth))
    }
}

pub fn credential(scheme: &str, value: &str) -> Result<HeaderValue, Error> {
    let header = HeaderValue::try_from(format!("{scheme} {value}"));
    let mut header = header.map_err(|_| Error::transient("the token has characters that no header can hold"))?;
    header.set_sensitive(true);
    Ok(header)
}

pub fn remedy(access: &Access) -> &'static str {
    match access.login {
        Some(ref login) if login.is_of_cloud() => "allow the cloud identity to pull from this repository",
        Some(_) => "check the credentials, and that they have rights on this repository",
        None => {
            "no credentials match this image: check its name, or give a pullSecret or provider (or run docker login)"
        }
    }
}
