//! Lets concurrent callers share one piece of work.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OnceCell;

use crate::task::lock;

pub struct Flights<K, V>(Mutex<HashMap<K, Weak<OnceCell<V>>>>);

impl<K, V> Default for Flights<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Flights<K, V> {
    /// Waits for the work that is under way for this key, or starts it. If its caller is cancelled, a waiter restarts it.
    pub async fn share<F: Future<Output = V>>(&self, key: &K, work: impl FnOnce() -> F) -> V {
        let flight = {
            let mut flights = lock(&self.0);
            flights.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let flight = Arc::default();
                flights.retain(|_, other| other.strong_count() > 0);
                flights.insert(key.clone(), Arc::downgrade(&flight));
                flight
            })
        };
        let lead = || async {
            // Boxed, so that those who only wait take little memory.
            let outcome = Box::pin(work()).await;
            lock(&self.0).remove(key);
            outcome
        };
        flight.get_or_init(lead).await.clone()
    }
}
