//! The stored parts that were used last, within a fixed size.

use std::collections::HashMap;

use bytes::Bytes;

const MOST_BYTES: usize = 12 << 20;

#[derive(Default)]
pub struct Cache {
    parts: HashMap<String, (u64, Bytes)>,
    bytes: usize,
    clock: u64,
}

impl Cache {
    pub fn get(&mut self, name: &str) -> Option<Bytes> {
        let (used, part) = self.parts.get_mut(name)?;
        self.clock += 1;
        *used = self.clock;
        Some(part.clone())
    }

    pub fn put(&mut self, name: String, part: Bytes) {
        self.remove(&name);
        self.clock += 1;
        self.bytes += part.len();
        self.parts.insert(name, (self.clock, part));
        if self.bytes > MOST_BYTES {
            let mut by_age: Vec<_> = self.parts.iter().map(|(name, (used, _))| (*used, name.clone())).collect();
            by_age.sort();
            // Making some room saves sorting again for the next part.
            for (_, name) in by_age {
                if self.bytes > MOST_BYTES / 8 * 7 {
                    self.remove(&name);
                }
            }
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.bytes -= self.parts.remove(name).map_or(0, |(_, part)| part.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_part_goes() {
        let (mut cache, part) = (Cache::default(), Bytes::from(vec![0; MOST_BYTES / 3 + 1]));
        cache.put("a".into(), part.clone());
        cache.put("b".into(), part.clone());
        cache.get("a");
        cache.put("c".into(), part);
        assert_eq!(["a", "b", "c"].map(|name| cache.get(name).is_some()), [true, false, true]);
    }
}
