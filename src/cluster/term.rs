//! How long a leader may act.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use crate::task::lock;

/// The moment until which a process may send requests.
#[derive(Clone, Default)]
pub struct Term(Arc<Mutex<Option<Instant>>>);

impl Term {
    pub fn is_running(&self) -> bool {
        self.end().is_some_and(|end| Instant::now() < end)
    }

    pub(super) fn end(&self) -> Option<Instant> {
        *lock(&self.0)
    }

    pub(super) fn set_end(&self, end: Option<Instant>) {
        *lock(&self.0) = end;
    }
}
