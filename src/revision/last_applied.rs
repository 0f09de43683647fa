//! What was last applied to each object, and how the object looked afterwards.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::ObjectKey;
use crate::hash;

/// Five long numbers, a short one, and a byte of flags.
const ROW_BYTES: usize = 45;
/// What fits into a Secret beside the rest of the state. An object without a row is simply applied again.
const MOST_ROWS: usize = 21_000;

/// For the values of all objects that are being recreated at one time.
const MOST_CARRIED_BYTES: usize = 512 << 10;

const FINISHED: u8 = 1;
const FAILED: u8 = 2;
const DOUBTFUL: u8 = 4;
const JOINED: u8 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AppliedEntry {
    /// Of the entry that was applied.
    pub hash: u64,
    /// Of the fields that davit owned afterwards. If it changes, one of them was touched.
    pub fields: u64,
    /// Of the UID and generation. If it changes, something may have been touched.
    pub stamp: u64,
    pub uid: u64,
    /// Of the certificate that was added to the entry.
    pub addition: u32,
    /// A Job has ended, and is not to run again.
    pub finished: bool,
    pub failed: bool,
    /// Another owner holds the object, so `fields` and `stamp` say nothing.
    pub joined: bool,
    pub trust: Trust,
}

impl AppliedEntry {
    pub fn joined(hash: u64, uid: u64) -> Self {
        Self { hash, uid, joined: true, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trust {
    /// Made by this process.
    #[default]
    Fresh,
    /// Read from the store, which does not follow each repair.
    Stored,
    /// Stored while a newer entry was due, which may have been applied before the process ended.
    Doubtful,
}

/// The live values in the place of those that rendering made up, or that are left to others, by JSON pointer.
pub type Generated = BTreeMap<String, Value>;

/// The live values that an object's replacement is to have.
#[derive(Clone, Debug, PartialEq)]
pub struct Carried {
    pub values: Arc<Generated>,
    /// They would outlast a crash, so the object may be deleted.
    pub is_stored: bool,
}

impl Carried {
    pub fn fit<'a>(all: impl IntoIterator<Item = &'a Generated>) -> bool {
        all.into_iter().map(|values| json!(values).to_string().len()).sum::<usize>() <= MOST_CARRIED_BYTES
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LastApplied {
    entries: HashMap<u64, AppliedEntry>,
    /// No revision has these, so they are what a deleted object is restored with.
    generated: BTreeMap<u64, Arc<Generated>>,
    carried: BTreeMap<u64, Carried>,
}

impl LastApplied {
    pub fn key_hash(key: &ObjectKey) -> u64 {
        hash::short([&key.kind.group, &key.kind.kind, &key.namespace, &key.name])
    }

    pub fn get(&self, key_hash: u64) -> Option<AppliedEntry> {
        self.entries.get(&key_hash).copied()
    }

    pub fn set(&mut self, key_hash: u64, entry: AppliedEntry) {
        self.entries.insert(key_hash, entry);
    }

    pub fn remove(&mut self, key_hash: u64) {
        self.entries.remove(&key_hash);
        self.generated.remove(&key_hash);
        self.carried.remove(&key_hash);
    }

    pub fn carried(&self, key_hash: u64) -> Option<Carried> {
        self.carried.get(&key_hash).cloned()
    }

    /// Returns whether there is room. If not, the object has to wait until others have been recreated.
    pub fn carry(&mut self, key_hash: u64, values: Arc<Generated>) -> bool {
        let others = self.carried.iter().filter(|(other, _)| **other != key_hash).map(|(_, it)| &*it.values);
        let fits = Carried::fit(others.chain([&*values]));
        if fits {
            self.carried.insert(key_hash, Carried { values, is_stored: false });
        }
        fits
    }

    /// Returns whether there were any.
    pub fn forget_carried(&mut self, key_hash: u64) -> bool {
        self.carried.remove(&key_hash).is_some()
    }

    pub fn mark_stored(&mut self) {
        self.carried.values_mut().for_each(|carried| carried.is_stored = true);
    }

    pub(super) fn encode_carried(&self) -> Vec<u8> {
        Value::from_iter(self.carried.iter().map(|(key_hash, it)| json!([key_hash, *it.values]))).to_string().into()
    }

    pub fn generated(&self, key_hash: u64) -> Option<Arc<Generated>> {
        self.generated.get(&key_hash).cloned()
    }

    /// Returns whether that is news.
    pub fn set_generated(&mut self, key_hash: u64, values: Generated) -> bool {
        let values = Arc::new(values);
        self.generated.insert(key_hash, values.clone()) != Some(values)
    }

    /// As many as fit into `room` bytes, the smallest first.
    pub(super) fn encode_generated(&self, mut room: usize) -> Vec<u8> {
        let mut all: Vec<_> =
            self.generated.iter().map(|(key_hash, values)| json!([key_hash, **values]).to_string()).collect();
        all.sort_by_key(String::len);
        all.retain(|row| room.checked_sub(row.len() + 1).inspect(|left| room = *left).is_some());
        format!("[{}]", all.join(",")).into()
    }

    /// Repair leaves the object alone from now on, and a later revision applies it anew. Its UID still proves ownership.
    pub fn abandon(&mut self, key_hash: u64) {
        let uid = self.get(key_hash).map_or(0, |entry| entry.uid);
        self.set(key_hash, AppliedEntry { uid, ..AppliedEntry::default() });
    }

    /// Lets failed Jobs that are gone run again.
    pub fn forget_failures(&mut self) {
        self.entries.retain(|_, entry| !entry.failed);
    }

    /// `due` gives the hash that is wanted for each key hash.
    pub(super) fn encode(&self, due: &HashMap<u64, u64>) -> Vec<u8> {
        let mut rows: Vec<_> = self.entries.iter().collect();
        rows.sort_by_key(|(key_hash, entry)| (!entry.finished, **key_hash));
        let mut bytes = Vec::new();
        for (key_hash, entry) in rows.into_iter().take(MOST_ROWS) {
            let doubtful = entry.trust == Trust::Doubtful || due.get(key_hash).is_some_and(|hash| *hash != entry.hash);
            bytes.extend(
                [*key_hash, entry.hash, entry.fields, entry.stamp, entry.uid].into_iter().flat_map(u64::to_be_bytes),
            );
            bytes.extend(entry.addition.to_be_bytes());
            let flags =
                [(entry.finished, FINISHED), (entry.failed, FAILED), (doubtful, DOUBTFUL), (entry.joined, JOINED)];
            bytes.push(flags.iter().filter(|(set, _)| *set).map(|(_, bit)| bit).sum());
        }
        bytes
    }

    pub(super) fn decode(bytes: &[u8], generated: &[u8], carried: &[u8]) -> Self {
        let row = |row: &[u8; ROW_BYTES]| {
            let (&[key_hash, hash, fields, stamp, uid], &[a, b, c, d, flags]) = row.as_chunks::<8>() else {
                return None;
            };
            let [key_hash, hash, fields, stamp, uid] = [key_hash, hash, fields, stamp, uid].map(u64::from_be_bytes);
            let trust = if flags & DOUBTFUL == 0 { Trust::Stored } else { Trust::Doubtful };
            Some((
                key_hash,
                AppliedEntry {
                    hash,
                    fields,
                    stamp,
                    uid,
                    addition: u32::from_be_bytes([a, b, c, d]),
                    finished: flags & FINISHED != 0,
                    failed: flags & FAILED != 0,
                    joined: flags & JOINED != 0,
                    trust,
                },
            ))
        };
        let [generated, carried]: [Vec<(u64, Generated)>; 2] =
            [generated, carried].map(|json| serde_json::from_slice(json).unwrap_or_default());
        let stored = |(key_hash, values)| (key_hash, Carried { values: Arc::new(values), is_stored: true });
        Self {
            entries: bytes.as_chunks().0.iter().filter_map(row).collect(),
            generated: generated.into_iter().map(|(key_hash, values)| (key_hash, values.into())).collect(),
            carried: carried.into_iter().map(stored).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_is_about_to_be_outdated_reads_back_as_doubtful() {
        let entry = AppliedEntry {
            hash: 1,
            fields: 2,
            stamp: 3,
            uid: 4,
            addition: 5,
            finished: true,
            joined: true,
            ..AppliedEntry::default()
        };
        let mut last_applied =
            LastApplied { entries: HashMap::from([(7, entry), (8, entry)]), ..LastApplied::default() };
        for (key_hash, length) in [(7, 10), (8, 100)] {
            last_applied.set_generated(key_hash, [("/data/k".into(), "x".repeat(length).into())].into());
        }
        let read = LastApplied::decode(
            &last_applied.encode(&HashMap::from([(7, 1), (8, 9)])),
            &last_applied.encode_generated(100),
            b"",
        );
        assert_eq!((read.generated(7), read.generated(8)), (last_applied.generated(7), None));
        assert_eq!(read.get(7), Some(AppliedEntry { trust: Trust::Stored, ..entry }));
        assert_eq!(read.get(8), Some(AppliedEntry { trust: Trust::Doubtful, ..entry }));
    }

    #[test]
    fn carried_values_are_bounded_and_count_as_stored_only_once_they_are() {
        let values = Arc::new(Generated::from([("/data/k".into(), "x".repeat(MOST_CARRIED_BYTES / 2).into())]));
        let mut last_applied = LastApplied::default();
        assert_eq!([1, 1, 2].map(|key_hash| last_applied.carry(key_hash, values.clone())), [true, true, false]);
        assert!(!last_applied.carried(1).unwrap().is_stored);
        last_applied.mark_stored();
        assert!(LastApplied::decode(b"", b"", &last_applied.encode_carried()) == last_applied);
    }
}
