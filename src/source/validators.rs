//! Remembers how to ask a web server whether a download has changed.

use http::{HeaderName, HeaderValue};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

/// A hash of the URL and the login.
pub type Key = [u8; 32];
/// The header that makes a request conditional.
pub type Condition = (HeaderName, HeaderValue);

#[derive(Clone)]
pub struct Validator {
    pub condition: Condition,
    /// Of the content that the server gave last.
    pub sha256: String,
}

pub struct Validators(pub Cache<Key, Validator, Size>);

impl Default for Validators {
    fn default() -> Self {
        Self(Cache::with_weighter(64, 4 << 20, Size))
    }
}

#[derive(Clone)]
pub struct Size;

impl Weighter<Key, Validator> for Size {
    fn weight(&self, _: &Key, validator: &Validator) -> u64 {
        256 + validator.condition.1.len() as u64
    }
}
