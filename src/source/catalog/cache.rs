//! The catalogs that have been read, and the work on them that is under way.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use quick_cache::sync::Cache;

use crate::catalog::Catalog;
use crate::limiter::Limiter;
use crate::limits::CatalogLimits;
use crate::source::error::{Error, Retry};
use crate::source::flights::Flights;
use crate::source::registry::Access;
use crate::task::lock;

/// A reference and who asks for it, so that nobody reads a catalog through another's login.
pub type Key = (String, Access);
type Outcome = Result<Arc<Catalog>, Error>;

pub struct Catalogs {
    pub(super) limits: CatalogLimits,
    pub(super) polls: Flights<Key, Result<String, Error>>,
    pub(super) pulls: Flights<Key, Outcome>,
    pub(super) readers: Limiter,
    /// Each lives for as long as a caller holds it.
    in_use: Mutex<HashMap<Key, Weak<Catalog>>>,
    /// Images that can never be read, so that a poll does not download them again.
    refused: Cache<Key, Error>,
}

impl Catalogs {
    pub fn new(limits: CatalogLimits) -> Self {
        Self {
            limits,
            polls: Flights::default(),
            pulls: Flights::default(),
            readers: Limiter::new(2, Duration::from_secs(2)),
            in_use: Mutex::default(),
            refused: Cache::new(32),
        }
    }

    pub(super) fn get(&self, key: &Key) -> Option<Outcome> {
        lock(&self.in_use).get(key).and_then(Weak::upgrade).map(Ok).or_else(|| self.refused.get(key).map(Err))
    }

    pub(super) fn insert(&self, key: Key, outcome: &Outcome) {
        match outcome {
            Ok(catalog) => {
                let mut in_use = lock(&self.in_use);
                in_use.retain(|_, other| other.strong_count() > 0);
                in_use.insert(key, Arc::downgrade(catalog));
            }
            Err(error) if error.retry == Retry::Never => self.refused.insert(key, error.clone()),
            Err(_) => {}
        }
    }
}
