//! A map that cannot grow without bound.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;

use crate::task::lock;

/// Starts afresh when full. Whatever it holds can be made again, and it is sized so that this is rare.
pub struct Cache<K, V> {
    capacity: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    entries: HashMap<K, (V, usize)>,
    weight: usize,
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(State { entries: HashMap::new(), weight: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        lock(&self.state).entries.get(key).map(|(value, _)| value.clone())
    }

    pub fn insert(&self, key: K, value: V, weight: usize) {
        let mut state = lock(&self.state);
        state.remove(&key);
        if state.weight + weight > self.capacity {
            state.entries.clear();
            state.weight = 0;
        }
        state.weight += weight;
        state.entries.insert(key, (value, weight));
    }

    pub fn remove(&self, key: &K) {
        lock(&self.state).remove(key);
    }
}

impl<K: Eq + Hash, V> State<K, V> {
    fn remove(&mut self, key: &K) {
        self.weight -= self.entries.remove(key).map_or(0, |(_, weight)| weight);
    }
}
