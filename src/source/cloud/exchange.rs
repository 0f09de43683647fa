//! What the logins of all clouds are made of: an identity, the environment, and calls to token services.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use http::{HeaderValue, Method};
use reqwest::Url;
use serde_json::Value;

use crate::source::error::Error;
use crate::source::registry::{Access, Request, Transport, host};
use crate::text;

const REPLY_BYTES: u64 = 128 << 10;

pub type Environment = dyn Fn(&str) -> Option<String> + Send + Sync;

/// Whose cloud identity logs in.
pub enum Identity<'a> {
    /// The one that the platform gives davit's pod.
    Controller,
    Account(ServiceAccount<'a>),
}

pub struct ServiceAccount<'a> {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
    pub issuer: Box<dyn TokenIssuer + 'a>,
}

/// Gets tokens of one ServiceAccount from the API server.
pub trait TokenIssuer: Send + Sync {
    fn token<'a>(&'a self, audience: &'a str) -> BoxFuture<'a, Result<String, Error>>;
}

/// A registry login that a cloud has given out.
pub struct Issued {
    pub username: String,
    pub password: String,
    pub lifetime: Duration,
}

pub struct Exchange<'a> {
    pub transport: &'a Transport,
    pub access: &'a Access,
    pub environment: &'a Environment,
}

impl ServiceAccount<'_> {
    pub(super) fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn required_annotation(&self, name: &str) -> Result<&str, Error> {
        self.annotation(name)
            .ok_or_else(|| Error::transient(format!("it has no cloud identity; annotate it with {name}")))
    }
}

impl Exchange<'_> {
    pub fn variable(&self, name: &str) -> Option<String> {
        (self.environment)(name).filter(|value| !value.is_empty())
    }

    /// The content of the file that a variable names. The kubelet renews such a token in place.
    pub fn token_file(&self, variable: &str) -> Result<Option<String>, Error> {
        let Some(path) = self.variable(variable) else { return Ok(None) };
        let mut token = String::new();
        let read = std::fs::File::open(&path).and_then(|file| file.take(REPLY_BYTES).read_to_string(&mut token));
        read.map_err(|error| Error::transient(format!("cannot read {variable}, {path}: {error}")))?;
        Ok(Some(token.trim().into()))
    }

    /// The body of a success. No redirect is followed, and a refusal is quoted without `secrets`.
    pub async fn call(&self, request: &Request, secrets: &[&str], remedy: &str) -> Result<String, Error> {
        let reply = self.transport.exchange(request, None, self.access).await?;
        let (host, status, retry) = (host(&request.url), reply.status(), reply.retry());
        let body =
            reply.read(REPLY_BYTES, None).await?.and_then(|body| String::from_utf8(body).ok()).unwrap_or_default();
        if status.is_success() {
            return Ok(body);
        }
        let secrets = secrets.iter().filter(|secret| !secret.is_empty());
        let said = secrets.fold(complaint(&body), |said, secret| said.replace(secret, "***"));
        let said = if said.is_empty() { said } else { format!(" ({})", text::bounded(&said, 400)) };
        let remedy = if status.is_client_error() && status != 429 { format!("; {remedy}") } else { String::new() };
        Err(Error::new(format!("{host} answered {status}{said}{remedy}"), retry))
    }

    /// As `call`. What is not JSON reads as null, so that `field` names what is missing.
    pub async fn call_json(&self, request: &Request, secrets: &[&str], remedy: &str) -> Result<Value, Error> {
        Ok(serde_json::from_str(&self.call(request, secrets, remedy).await?).unwrap_or_default())
    }
}

pub fn request(method: Method, url: &str, headers: &[(&'static str, &str)]) -> Result<Request, Error> {
    let url = Url::parse(url)
        .map_err(|error| Error::transient(format!("the token service's address is not valid: {error}")))?;
    let mut request = Request::new(method, url);
    for (name, value) in headers {
        let mut value = HeaderValue::from_str(value)
            .map_err(|_| Error::transient("a token has characters that no header can hold"))?;
        value.set_sensitive(true);
        request.headers.push((http::HeaderName::from_static(name), value));
    }
    Ok(request)
}

pub fn field<'a>(reply: &'a Value, name: &str) -> Result<&'a str, Error> {
    reply[name].as_str().filter(|value| !value.is_empty()).ok_or_else(|| lacks(name))
}

pub fn lacks(name: &str) -> Error {
    Error::transient(format!("the token service's answer has no {name}"))
}

/// The text of the first XML element of that name. AWS's answers have neither attributes nor nesting where this reads.
pub fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim())
}

/// The time from now until a Unix time.
pub fn until(seconds: f64) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Duration::try_from_secs_f64(seconds).unwrap_or_default().saturating_sub(now)
}

/// The code and message of an error, in each cloud's format.
fn complaint(body: &str) -> String {
    const FIELDS: [&str; 7] =
        ["/__type", "/code", "/error", "/message", "/error_description", "/error/message", "/errors/0/message"];
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let in_json = FIELDS.iter().filter_map(|pointer| json.pointer(pointer)?.as_str());
    let parts: Vec<_> = in_json.chain(["Code", "Message"].iter().filter_map(|name| element(body, name))).collect();
    // Azure appends ids and times, which would change the status with each attempt.
    let said = parts.join(": ");
    ["Trace ID", "CorrelationId"].iter().fold(&*said, |said, id| said.split(id).next().unwrap_or(said)).trim().into()
}
