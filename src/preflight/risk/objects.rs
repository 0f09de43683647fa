//! The two sides of an upgrade.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::ObjectKey;

pub type Objects = BTreeMap<ObjectKey, Value>;

/// What only a cluster can tell about an upgrade.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// The CRDs, roles and ServiceAccounts among those that it writes which exist already.
    pub existing: BTreeSet<ObjectKey>,
    pub recreated: BTreeSet<ObjectKey>,
    /// The dropped objects that the data rule keeps.
    pub released: BTreeSet<ObjectKey>,
    /// The requirements for which davit would install another operator.
    pub providers: Vec<String>,
    /// The selectors of the cluster's aggregating ClusterRoles.
    pub aggregators: Vec<(ObjectKey, Value)>,
}

pub struct Upgrade<'a> {
    pub old: &'a Objects,
    pub new: &'a Objects,
    /// The old version and the new one.
    pub versions: Option<(&'a str, &'a str)>,
    pub effects: &'a Effects,
}

impl Upgrade<'_> {
    /// Whether the object comes into being with this upgrade.
    pub fn creates(&self, key: &ObjectKey) -> bool {
        self.new.contains_key(key) && !self.old.contains_key(key) && !self.effects.existing.contains(key)
    }

    pub fn dropped(&self) -> impl Iterator<Item = (&ObjectKey, &Value)> {
        self.old.iter().filter(|(key, _)| !self.new.contains_key(key))
    }

    /// The object as it was, or else those that it may be a renaming of.
    pub fn predecessors(&self, key: &ObjectKey) -> impl Iterator<Item = (&ObjectKey, &Value)> {
        let namesake = self.old.get_key_value(key);
        let gone = namesake.is_none().then(|| self.dropped()).into_iter().flatten();
        namesake.into_iter().chain(gone.filter(|(other, _)| other.kind == key.kind && other.namespace == key.namespace))
    }
}

/// What a part of the new side is compared with: its namesake, or else those that have gone, since it may be one of
/// them under another name.
pub fn predecessors<'a, K: Ord, V>(name: &K, old: &'a BTreeMap<K, V>, new: &BTreeMap<K, V>) -> Vec<&'a V> {
    match old.get(name) {
        Some(namesake) => vec![namesake],
        None => old.iter().filter(|(name, _)| !new.contains_key(name)).map(|(_, gone)| gone).collect(),
    }
}
