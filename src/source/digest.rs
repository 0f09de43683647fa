//! Content digests.

use std::fmt;

use sha2::{Digest as _, Sha256, Sha384, Sha512};

use super::error::{Error, quoted};
use crate::text;

/// A well-formed digest, and so safe in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest(String);

impl Digest {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (algorithm, hex) = text.split_once(':').unwrap_or_default();
        let known = matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128));
        if known && hex.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
            return Ok(Self(text.to_owned()));
        }
        Err(Error::permanent(format!(
            "{} is not a digest; expected sha256: and 64 lowercase hexadecimal digits",
            quoted(text)
        )))
    }

    pub fn of(data: &[u8]) -> Self {
        Self(format!("sha256:{}", text::hex(&Sha256::digest(data))))
    }

    /// A mismatch is worth a retry, since the fault lies in a registry or cache and can be mended there.
    pub fn verify(&self, data: &[u8]) -> Result<(), Error> {
        let actual = match self.0.split_once(':') {
            Some(("sha384", _)) => Self(format!("sha384:{}", text::hex(&Sha384::digest(data)))),
            Some(("sha512", _)) => Self(format!("sha512:{}", text::hex(&Sha512::digest(data)))),
            _ => Self::of(data),
        };
        if actual == *self {
            return Ok(());
        }
        Err(Error::transient(format!("the content is corrupt: its digest is {actual}; push the image again")))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
