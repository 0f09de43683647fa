//! What should exist and what should go, as the stored revisions say.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::api::ObjectKey;
use crate::api::kinds::CRD;
use crate::revision::{Item, LastApplied, Revision, State};

/// An object of the plan.
#[derive(Clone)]
pub struct Desired {
    pub item: Item,
    pub key_hash: u64,
    /// Its phase, and its step in that.
    pub turn: (i32, u32),
}

#[derive(Default)]
pub struct Plan {
    /// In the order of their phases.
    pub wanted: Vec<Desired>,
    /// What only older revisions list, each as the newest of them has it.
    pub obsolete: Vec<Desired>,
    /// The live revisions, newest first.
    pub revisions: Vec<Arc<Revision>>,
}

impl Desired {
    pub fn new(item: Item) -> Self {
        Self { key_hash: LastApplied::key_hash(&item.key), turn: (item.phase, item.step), item }
    }
}

impl Plan {
    /// `loaded` holds the live revisions that are not lost.
    pub fn new(state: &State, loaded: &BTreeMap<String, Arc<Revision>>) -> Self {
        let mut wanted = Vec::new();
        if let Some((record, revision)) = state.current().and_then(|record| Some((record, loaded.get(&record.id)?))) {
            let newer = |item: &Item| {
                loaded.get(record.newer_crds.get(&item.key.name).filter(|_| item.key.is(CRD))?)?.item(&item.key)
            };
            let items = revision.items().map(|item| newer(&item).unwrap_or(item));
            wanted.extend(
                items.filter_map(|item| Some(Desired { turn: item.turn(record.occasion())?, ..Desired::new(item) })),
            );
        }
        wanted.sort_by_key(|desired| desired.turn);
        let mut seen: HashSet<_> = wanted.iter().map(|desired| desired.key_hash).collect();
        let records = || state.records.iter().rev().filter_map(|record| Some((record, loaded.get(&record.id)?)));
        let unpruned = records().filter(|(record, _)| !record.pruned).flat_map(|(_, revision)| revision.items());
        let obsolete = unpruned.map(Desired::new).filter(|desired| seen.insert(desired.key_hash)).collect();
        Self { wanted, obsolete, revisions: records().map(|(_, revision)| revision.clone()).collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Desired> {
        self.wanted.iter().chain(&self.obsolete)
    }

    /// The hash that is wanted for each key hash.
    pub fn due(&self) -> HashMap<u64, u64> {
        self.wanted.iter().map(|desired| (desired.key_hash, desired.item.hash)).collect()
    }

    /// The entry that an object was last brought to.
    pub fn applied(&self, key: &ObjectKey, hash: u64) -> Option<Item> {
        self.revisions.iter().filter_map(|revision| revision.item(key)).find(|item| item.hash == hash)
    }

    /// The configuration that registers one of the bundle's admission webhooks.
    pub fn webhook(&self, name: &str) -> Option<Item> {
        let registers = |item: &Item| item.webhooks.iter().any(|webhook| webhook == name);
        self.revisions.iter().flat_map(|revision| revision.items()).find(registers)
    }
}
