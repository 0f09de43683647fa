//! What should exist and what should go, as the stored revisions say.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::api::ObjectKey;
use crate::api::kinds::CRD;
use crate::render::Hook;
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
    /// What hooks may have made. It is neither repaired nor pruned, and matters only to an uninstall.
    pub leftovers: Vec<Desired>,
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
        let unpruned = || records().filter(|(record, _)| !record.pruned);
        let current = state.current().and_then(|record| loaded.get(&record.id));
        let made_by_hooks = current.into_iter().flat_map(|current| made_by_hooks(current, state));
        let mut leftovers = Vec::from_iter(made_by_hooks.map(Desired::new));
        // Hooks that were to be deleted once they had succeeded, and whose revision was replaced before that.
        let unfinished = unpruned().skip(1).filter(|(record, _)| !record.applied).flat_map(|(_, it)| it.hook_items());
        let is_wanted =
            |key: &ObjectKey| leftovers.iter().any(|it| it.item.key == *key && !it.item.policy().deletes_on_success);
        let unfinished = unfinished.filter(|hook| hook.policy().deletes_on_success && !is_wanted(&hook.key));
        let dropped = unpruned().flat_map(|(_, revision)| revision.items());
        let events = state.current().map(|record| record.occasion().events());
        let is_spent =
            |hook: &Hook| hook.deletes_on_success && !events.iter().flatten().any(|it| hook.events.contains(it));
        // A converged hook has outlived its delete policy, and goes now unless it is about to run again.
        let is_left_alone = |item: &Item| {
            let mut hooks = leftovers.iter().filter(|leftover| leftover.item.key == item.key);
            hooks.any(|hook| item.converged_hook.is_none() || !is_spent(hook.item.policy()))
        };
        let dropped = dropped.filter(|item| !is_left_alone(item));
        let obsolete =
            dropped.chain(unfinished).map(Desired::new).filter(|desired| seen.insert(desired.key_hash)).collect();
        leftovers.retain(|desired| seen.insert(desired.key_hash));
        Self { wanted, obsolete, leftovers, revisions: records().map(|(_, revision)| revision.clone()).collect() }
    }

    /// All that an uninstall deletes or releases.
    pub fn everything(&self) -> impl Iterator<Item = &Desired> {
        self.all().chain(&self.leftovers)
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

fn made_by_hooks(current: &Arc<Revision>, state: &State) -> Vec<Item> {
    let earlier = (!state.leftovers.is_empty()).then(|| Revision::of_leftovers(&current.owner, &state.leftovers));
    let earlier = earlier.and_then(Result::ok).map(Arc::new);
    [Some(current), earlier.as_ref()].into_iter().flatten().flat_map(Revision::hook_items).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::render::{HookEvent, Object};
    use crate::revision::{Record, testing};

    fn account(name: &str) -> Object {
        testing::object(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}))
    }

    fn names(objects: &[Desired]) -> Vec<&str> {
        objects.iter().map(|desired| desired.item.key.name.as_str()).collect()
    }

    #[test]
    fn converged_hooks_are_wanted_until_the_next_revision_which_prunes_the_spent_ones() {
        let mut old =
            Arc::into_inner(testing::of_objects("old", ["again", "kept", "spent"].map(account).into())).unwrap();
        let stored = json!({"install": "Before", "upgrade": null, "rollback": null, "weight": 0, "runs": false});
        old.entries.iter_mut().for_each(|entry| entry.converged_hook = serde_json::from_value(stored.clone()).unwrap());
        let hook = |name, event, deletes_on_success| {
            account(name).with_hook(Hook { events: vec![event], deletes_on_success, ..Hook::default() })
        };
        let hooks = vec![
            hook("again", HookEvent::PreUpgrade, true),
            hook("kept", HookEvent::PreInstall, false),
            hook("spent", HookEvent::PreInstall, true),
        ];
        let loaded = [("old".into(), Arc::new(old)), ("new".into(), testing::of_objects("new", hooks))].into();
        let mut state = State::default();
        state.start(Record { id: "old".into(), started: 1, ..Record::default() });
        assert_eq!(names(&Plan::new(&state, &loaded).wanted), ["again", "kept", "spent"]);

        state.start(Record { id: "new".into(), started: 2, upgrade: true, ..Record::default() });
        let plan = Plan::new(&state, &loaded);
        assert_eq!(
            [&plan.wanted, &plan.obsolete, &plan.leftovers].map(|it| names(it)),
            [&[][..], &["spent"], &["again", "kept"]]
        );
    }
}
