//! Whose current revisions list each shareable object.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::api::ObjectKey;
use crate::api::kinds::CRD;
use crate::revision::{Entry, Item, LastApplied, Revision};

/// By key hash.
#[derive(Default)]
pub struct Shipments(HashMap<u64, Vec<Arc<Revision>>>);

/// The copies that others ship of a revision's objects, each as its key hash and its content hash.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Copies(BTreeSet<(u64, u64)>);

pub fn shareable(revision: &Revision) -> impl Iterator<Item = &Entry> {
    revision.entries.iter().filter(|entry| entry.key.is_shareable())
}

impl Shipments {
    pub fn add(&mut self, revision: &Arc<Revision>) {
        for entry in shareable(revision) {
            let revisions = self.0.entry(LastApplied::key_hash(&entry.key)).or_default();
            revisions.reserve_exact(1);
            revisions.push(revision.clone());
        }
    }

    pub fn remove(&mut self, revision: &Revision) {
        for key_hash in shareable(revision).map(|entry| LastApplied::key_hash(&entry.key)) {
            let Some(revisions) = self.0.get_mut(&key_hash) else { continue };
            revisions.retain(|other| other.owner != revision.owner);
            if revisions.is_empty() {
                self.0.remove(&key_hash);
            }
        }
    }

    /// In the order of their owners' names.
    pub fn of_others(&self, asker: &str, key: &ObjectKey) -> Vec<Item> {
        let revisions = key.is_shareable().then(|| self.0.get(&LastApplied::key_hash(key))).flatten();
        let others = revisions.into_iter().flatten().filter(|revision| revision.owner != asker);
        let mut copies: Vec<_> = others.filter_map(|revision| revision.item(key)).collect();
        copies.sort_by(|a, b| a.revision.owner.cmp(&b.revision.owner));
        copies
    }

    pub fn copies(&self, revision: &Revision) -> Copies {
        let copies = shareable(revision).flat_map(|entry| self.of_others(&revision.owner, &entry.key));
        Copies(copies.map(|copy| (LastApplied::key_hash(&copy.key), copy.content_hash())).collect())
    }

    /// Whether a check that has `seen` these still holds. Equal copies may have come, so that many can start at once.
    pub fn is_as(&self, seen: &Copies, revision: &Revision) -> bool {
        shareable(revision).all(|own| {
            let (key_hash, now) = (LastApplied::key_hash(&own.key), self.of_others(&revision.owner, &own.key));
            let is_known = |hash| hash == own.content_hash() || seen.0.contains(&(key_hash, hash));
            let before = || seen.0.range((key_hash, 0)..=(key_hash, u64::MAX)).map(|(_, hash)| *hash);
            // A CRD was checked with the fields of the others' copies added.
            let stays = |hash| hash == own.content_hash() || now.iter().any(|copy| copy.content_hash() == hash);
            now.iter().all(|copy| is_known(copy.content_hash()))
                && (before().next().is_none() || !now.is_empty())
                && (!own.key.is(CRD) || before().all(stays))
        })
    }
}
