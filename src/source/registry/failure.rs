//! Why an exchange brought no answer.

use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};

use reqwest::Url;

use super::address::host;
use crate::source::error::Error;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server answered a TLS handshake with something else.
    #[error("{host} does not speak TLS")]
    NotTls { host: String },
    /// Some servers that do not speak TLS answer a handshake this way.
    #[error("cannot connect to {host}: it closed the connection")]
    HungUp { host: String },
    #[error("the TLS certificate of {host} is not trusted ({cause})")]
    Untrusted { host: String, cause: String },
    #[error(transparent)]
    Other(#[from] Error),
}

impl Failure {
    pub(super) fn of(url: &Url, error: &reqwest::Error) -> Self {
        let (host, cause) = (host(url), root_cause(error));
        let hung_up = cause.to_string().contains("handshake eof")
            || cause
                .downcast_ref()
                .is_some_and(|io: &std::io::Error| matches!(io.kind(), ConnectionReset | UnexpectedEof));
        let message = match cause.downcast_ref::<rustls::Error>() {
            Some(rustls::Error::InvalidCertificate(_)) => return Self::Untrusted { host, cause: cause.to_string() },
            Some(rustls::Error::InvalidMessage(_)) => return Self::NotTls { host },
            _ if error.is_connect() && hung_up => return Self::HungUp { host },
            _ if error.is_timeout() => format!("timed out: cannot connect to {host}"),
            _ if error.is_connect() => format!("cannot connect to {host}: {cause}"),
            _ => format!("the request to {host} failed: {cause}"),
        };
        Error::transient(message).into()
    }

    /// Whether the server at `url` itself, and not one that it redirects to, may speak only HTTP.
    pub(super) fn suggests_http(&self, url: &Url) -> bool {
        matches!(self, Self::NotTls { host: failed } | Self::HungUp { host: failed } if *failed == host(url))
    }

    pub fn with_remedy(&self, remedy: &str) -> Error {
        Error::transient(format!("{self}; {remedy}"))
    }
}

/// With the remedies that a registry has.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotTls { .. } => failure.with_remedy("if that is intended, set plainHTTP (or --plain-http)"),
            Failure::Untrusted { .. } => {
                failure.with_remedy("give its CA in certificateData (or --ca-file), or mend the certificate")
            }
            Failure::HungUp { .. } => Self::transient(failure.to_string()),
            Failure::Other(error) => error,
        }
    }
}

/// The innermost cause. An I/O error's `source` skips the error that it wraps, so that one is taken with `get_ref`.
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|error| Some(error.get_ref()? as _));
    wrapped.or_else(|| error.source()).map_or(error, root_cause)
}
