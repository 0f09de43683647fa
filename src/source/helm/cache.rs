//! The indexes that have been read, shared by all who follow the same repository with the same login.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use quick_cache::{Weighter, unsync};
use reqwest::Url;

use super::index::Index;
use crate::source::error::Error;
use crate::source::flights::Flights;
use crate::source::registry::Access;
use crate::source::validators::Condition;
use crate::task::lock;

const MOST_BYTES: u64 = 24 << 20;
/// For the answers that an index remembers.
const INDEX_COST: u64 = 64 << 10;

/// The index's address and who asks for it, so that nobody reads an index through another's login.
pub type Key = (Url, Access);

/// An index as the server last gave it.
#[derive(Clone)]
pub struct Snapshot {
    pub index: Arc<Index>,
    pub sha256: String,
    pub condition: Option<Condition>,
    /// It came from a loopback or link-local address.
    pub is_local: bool,
    /// Until then a poll does not ask the server.
    pub fresh_until: Instant,
}

pub struct Indexes {
    pub(super) polls: Flights<Key, Result<Snapshot, Error>>,
    snapshots: Mutex<unsync::Cache<Key, Snapshot, BySize>>,
}

struct BySize;

impl Weighter<Key, Snapshot> for BySize {
    fn weight(&self, _: &Key, snapshot: &Snapshot) -> u64 {
        INDEX_COST + snapshot.index.bytes as u64
    }
}

impl Default for Indexes {
    fn default() -> Self {
        Self { polls: Flights::default(), snapshots: Mutex::new(unsync::Cache::with_weighter(MOST_BYTES, BySize)) }
    }
}

impl Indexes {
    pub(super) fn get(&self, key: &Key) -> Option<Snapshot> {
        lock(&self.snapshots).get(key).cloned()
    }

    pub(super) fn insert(&self, key: Key, snapshot: Snapshot) {
        lock(&self.snapshots).insert(key, snapshot);
    }
}
