//! A server's answer, read within bounds.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, StatusCode};
use reqwest::{Response, Url};
use serde::Deserialize;

use super::address::{Origin, host};
use super::failure::root_cause;
use crate::source::budget::Lease;
use crate::source::error::{Error, Retry};
use crate::source::spool::Spool;
use crate::text;

const ERROR_BYTES: u64 = 16 << 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Reply {
    response: Response,
    origin: Origin,
    silence: Duration,
}

#[derive(Deserialize)]
struct Complaints {
    errors: Vec<Complaint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Complaint {
    code: String,
    message: String,
}

impl Reply {
    pub(super) fn new(response: Response, origin: Origin, silence: Duration) -> Self {
        Self { response, origin, silence }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// Where the answer came from, after redirects.
    pub fn url(&self) -> &Url {
        &self.origin.url
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub fn header(&self, name: &HeaderName) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    /// The body, or `None` as soon as it is known to be longer than `most`.
    pub async fn read(mut self, most: u64, lease: Option<&Lease>) -> Result<Option<Vec<u8>>, Error> {
        if self.response.content_length().is_some_and(|length| length > most) {
            return Ok(None);
        }
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if (body.len() + chunk.len()) as u64 > most {
                return Ok(None);
            }
            lease.map_or(Ok(()), |lease| lease.grow(chunk.len() as u64))?;
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body))
    }

    /// Appends the body to `spool`. Returns its length, or `None` as soon as that is known to be more than `most`.
    pub async fn spool(mut self, most: u64, spool: &mut Spool) -> Result<Option<u64>, Error> {
        if self.response.content_length().is_some_and(|length| length > most) {
            return Ok(None);
        }
        let mut length = 0;
        while let Some(chunk) = self.chunk().await? {
            length += chunk.len() as u64;
            if length > most {
                return Ok(None);
            }
            spool.append(&chunk).await?;
        }
        Ok(Some(length))
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let fault = match tokio::time::timeout(self.silence, self.response.chunk()).await {
            Ok(Ok(chunk)) => return Ok(chunk),
            Ok(Err(error)) => root_cause(&error).to_string(),
            Err(_) => format!("timed out after {:?} of silence", self.silence),
        };
        Err(Error::transient(format!("the download from {} broke off: {fault}", host(self.url()))))
    }

    /// Reads a short body to its end, which lets the connection be used again.
    pub async fn discard(self) {
        self.short_body().await;
    }

    /// The body, if it is short and comes quickly.
    async fn short_body(self) -> Option<Vec<u8>> {
        tokio::time::timeout(Duration::from_secs(2), self.read(ERROR_BYTES, None)).await.ok()?.ok()?
    }

    pub fn retry(&self) -> Retry {
        self.header(&RETRY_AFTER).and_then(|value| pause(value, SystemTime::now())).map_or(Retry::Backoff, Retry::After)
    }

    /// As `refusal`, for a server that is no registry. Its body is not quoted, since it may repeat the URL.
    pub fn bare_refusal(&self) -> Error {
        let remedy = if matches!(self.status().as_u16(), 401 | 403) { "; check the username and password" } else { "" };
        let message = format!("{} answered {}{remedy}", host(self.url()), self.status());
        Error::new(message, self.retry())
    }

    /// Describes an unwanted status. Only a registry's own error format is quoted, and none of `secrets`.
    pub async fn refusal(self, remedy: &str, secrets: &[String]) -> Error {
        let retry = self.retry();
        let mut message = format!("{} answered {}", host(self.url()), self.status());
        let complaints = self.short_body().await.and_then(|body| serde_json::from_slice::<Complaints>(&body).ok());
        if let Some(Complaint { code, message: detail }) = complaints.and_then(|all| all.errors.into_iter().next()) {
            let secrets = secrets.iter().filter(|secret| !secret.is_empty());
            let said = secrets.fold(format!("{code}: {detail}"), |said, secret| said.replace(secret, "***"));
            message += &format!(" ({})", text::bounded(&said, 300));
        }
        if !remedy.is_empty() {
            message += &format!("; {remedy}");
        }
        Error::new(message, retry)
    }
}

/// Reads `Retry-After`. A pause of zero is ignored, and a very long one is cut.
fn pause(value: &str, now: SystemTime) -> Option<Duration> {
    let asked = match value.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?,
    };
    Some(asked.min(LONGEST_PAUSE)).filter(|pause| !pause.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:00 GMT").unwrap();
        let seconds = |value| pause(value, now).map(|pause| pause.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Sun, 06 Nov 1994 08:49:37 GMT"), Some(37));
        assert_eq!(seconds("18446744073709551615"), Some(3600));
        for useless in ["0", "-1", "soon", "Sun, 06 Nov 1994 08:00:00 GMT"] {
            assert_eq!(seconds(useless), None);
        }
    }
}
