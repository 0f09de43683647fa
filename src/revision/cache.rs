//! Recently used parts of stored revisions, within a fixed size.

use bytes::Bytes;
use quick_cache::{Weighter, unsync};

const MOST_BYTES: u64 = 12 << 20;

pub struct Cache(unsync::Cache<String, Bytes, BySize>);

struct BySize;

impl Weighter<String, Bytes> for BySize {
    fn weight(&self, name: &String, part: &Bytes) -> u64 {
        (name.len() + part.len()) as u64
    }
}

impl Default for Cache {
    fn default() -> Self {
        Self(unsync::Cache::with_weighter(MOST_BYTES, BySize))
    }
}

impl Cache {
    pub fn get(&mut self, name: &str) -> Option<Bytes> {
        self.0.get(name).cloned()
    }

    pub fn put(&mut self, name: String, part: Bytes) {
        self.0.insert(name, part);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_takes_new_parts_and_keeps_its_bound() {
        let (mut cache, part) = (Cache::default(), Bytes::from(vec![0; 1 << 20]));
        let names = Vec::from_iter((0..40).map(|index| format!("part-{index}")));
        for name in &names {
            cache.put(name.clone(), part.clone());
            assert!(cache.get(name).is_some(), "{name}");
        }
        assert_eq!(names.iter().filter_map(|name| cache.get(name)).count(), 11);
        cache.remove("part-39");
        assert_eq!(cache.get("part-39"), None);
    }
}
