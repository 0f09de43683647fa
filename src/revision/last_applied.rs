//! What was last applied to each object, and how the object looked afterwards.

use std::collections::HashMap;

use crate::api::ObjectKey;
use crate::hash;

/// Five long numbers, a short one, and a byte of flags.
const ROW_BYTES: usize = 45;
/// What fits into a Secret beside the rest of the state. An object without a row is simply applied again.
const MOST_ROWS: usize = 21_000;

const FINISHED: u8 = 1;
const FAILED: u8 = 2;
const DOUBTFUL: u8 = 4;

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
    pub trust: Trust,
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LastApplied(HashMap<u64, AppliedEntry>);

impl LastApplied {
    pub fn key_hash(key: &ObjectKey) -> u64 {
        hash::short([&key.kind.group, &key.kind.kind, &key.namespace, &key.name])
    }

    pub fn get(&self, key_hash: u64) -> Option<AppliedEntry> {
        self.0.get(&key_hash).copied()
    }

    pub fn set(&mut self, key_hash: u64, entry: AppliedEntry) {
        self.0.insert(key_hash, entry);
    }

    pub fn remove(&mut self, key_hash: u64) {
        self.0.remove(&key_hash);
    }

    /// Repair leaves the object alone from now on, and a later revision applies it anew. Its UID still proves ownership.
    pub fn abandon(&mut self, key_hash: u64) {
        let uid = self.get(key_hash).map_or(0, |entry| entry.uid);
        self.set(key_hash, AppliedEntry { uid, ..AppliedEntry::default() });
    }

    /// Lets failed Jobs that are gone run again.
    pub fn forget_failures(&mut self) {
        self.0.retain(|_, entry| !entry.failed);
    }

    /// `due` gives the hash that is wanted for each key hash.
    pub(super) fn encode(&self, due: &HashMap<u64, u64>) -> Vec<u8> {
        let mut rows: Vec<_> = self.0.iter().collect();
        rows.sort_by_key(|(key_hash, entry)| (!entry.finished, **key_hash));
        let mut bytes = Vec::new();
        for (key_hash, entry) in rows.into_iter().take(MOST_ROWS) {
            let doubtful = entry.trust == Trust::Doubtful || due.get(key_hash).is_some_and(|hash| *hash != entry.hash);
            bytes.extend(
                [*key_hash, entry.hash, entry.fields, entry.stamp, entry.uid].into_iter().flat_map(u64::to_be_bytes),
            );
            bytes.extend(entry.addition.to_be_bytes());
            let flags = [(entry.finished, FINISHED), (entry.failed, FAILED), (doubtful, DOUBTFUL)];
            bytes.push(flags.iter().filter(|(set, _)| *set).map(|(_, bit)| bit).sum());
        }
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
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
                    trust,
                },
            ))
        };
        Self(bytes.as_chunks().0.iter().filter_map(row).collect())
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
            ..AppliedEntry::default()
        };
        let last_applied = LastApplied(HashMap::from([(7, entry), (8, entry)]));
        let read = LastApplied::decode(&last_applied.encode(&HashMap::from([(7, 1), (8, 9)])));
        assert_eq!(read.get(7), Some(AppliedEntry { trust: Trust::Stored, ..entry }));
        assert_eq!(read.get(8), Some(AppliedEntry { trust: Trust::Doubtful, ..entry }));
    }
}
