//! Content digests.

use std::fmt;
use std::io::BufRead;

use sha2::{Digest as _, Sha256, Sha384, Sha512};

use super::error::Error;
use super::spool::disk_error;
use crate::text::quoted;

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
        Self(format!("sha256:{}", hex::encode(Sha256::digest(data))))
    }

    /// The algorithm and the hexadecimal digits.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').unwrap_or_default()
    }

    pub fn verify(&self, data: &[u8]) -> Result<(), Error> {
        let mut hasher = self.hasher();
        hasher.update(data);
        self.check(hasher)
    }

    pub fn verify_stream(&self, stream: impl BufRead) -> Result<(), Error> {
        self.check(self.hasher().read(stream)?)
    }

    pub fn hasher(&self) -> Hasher {
        match self.0.split_once(':') {
            Some(("sha384", _)) => Hasher::Sha384(Sha384::new()),
            Some(("sha512", _)) => Hasher::Sha512(Sha512::new()),
            _ => Hasher::sha256(),
        }
    }

    /// A mismatch is worth a retry, since the fault lies in a registry or cache and can be mended there.
    pub fn check(&self, hasher: Hasher) -> Result<(), Error> {
        let actual = hasher.finish();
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

/// Hashes content that comes in pieces.
pub enum Hasher {
    Sha256(Sha256),
    Sha384(Sha384),
    Sha512(Sha512),
}

impl Hasher {
    pub fn sha256() -> Self {
        Self::Sha256(Sha256::new())
    }

    pub fn read(mut self, mut stream: impl BufRead) -> Result<Self, Error> {
        while let chunk @ [_, ..] = stream.fill_buf().map_err(disk_error)? {
            self.update(chunk);
            let count = chunk.len();
            stream.consume(count);
        }
        Ok(self)
    }

    pub fn finish(self) -> Digest {
        Digest(match self {
            Self::Sha256(state) => format!("sha256:{}", hex::encode(state.finalize())),
            Self::Sha384(state) => format!("sha384:{}", hex::encode(state.finalize())),
            Self::Sha512(state) => format!("sha512:{}", hex::encode(state.finalize())),
        })
    }

    pub fn update(&mut self, data: &[u8]) {
        match self {
            Self::Sha256(state) => state.update(data),
            Self::Sha384(state) => state.update(data),
            Self::Sha512(state) => state.update(data),
        }
    }
}
