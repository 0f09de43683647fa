//! What a revision would create, change and delete.

use std::collections::BTreeMap;

use super::Input;
use crate::api::{Changes, ObjectKey};
use crate::converge::{Effect, is_reached};
use crate::revision::{Item, LastApplied, Occasion};
use crate::text;

const MOST_NAMED: usize = 20;

pub struct Diff {
    /// The objects that would be written. Until a dry run says better, the effect is what the watches suggest.
    pub written: BTreeMap<ObjectKey, (Item, Effect)>,
    /// The objects that it would use as they are, since they are another's too.
    pub shared: BTreeMap<ObjectKey, (Item, Effect)>,
    pub dropped: Vec<Item>,
}

impl Diff {
    pub fn new(input: &Input) -> Self {
        // Whether a first revision is a takeover, and so an upgrade, is known only after its check.
        let is_live = |item: Item| input.session.caches.get(&item.key).is_some();
        let may_take_over = input.session.policy.adopt || input.revision.items().any(is_live);
        let occasions: &[_] = match (&input.installed_version, may_take_over) {
            (Some(_), _) => &[Occasion::Upgrade],
            (None, false) => &[Occasion::Install],
            (None, true) => &[Occasion::Install, Occasion::Upgrade],
        };
        let is_due = |item: &Item| occasions.iter().any(|occasion| item.turn(*occasion).is_some());
        let changed = |item: &Item| {
            let entry = input.last_applied.get(LastApplied::key_hash(&item.key));
            let is_missing =
                entry.is_some_and(|entry| !entry.finished) && input.session.caches.get(&item.key).is_none();
            is_due(item) && !input.session.skips(item) && (is_missing || !is_reached(entry.as_ref(), item.hash))
        };
        let guess = |item: Item| {
            let effect = if input.session.caches.get(&item.key).is_some() { Effect::Changed } else { Effect::Created };
            (item.key.clone(), (item, effect))
        };
        let running = input.plan.all().map(|desired| &desired.item);
        let is_dropped =
            |item: &&Item| !input.revision.lists(&item.key) && (item.converged_hook.is_none() || item.runs());
        let release = input.revision.observed.get().map(|observed| observed.release);
        let occasion = if release.is_some_and(|it| !it.is_upgrade) { Occasion::Install } else { Occasion::Upgrade };
        let hooks = occasion.events().into_iter().flat_map(|event| input.revision.hooks_of(event));
        Self {
            written: hooks.chain(input.revision.items().filter(changed)).map(guess).collect(),
            shared: BTreeMap::new(),
            dropped: running.filter(is_dropped).cloned().collect(),
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.written.values().map(|(item, _)| item)
    }

    pub fn finds_a_workload(&self) -> bool {
        self.written
            .values()
            .any(|(item, effect)| *effect != Effect::Created && item.key.kind.is_workload() && !item.runs())
    }

    pub fn touches(&self, key: &ObjectKey) -> bool {
        self.written.contains_key(key) || self.dropped.iter().any(|item| item.key == *key)
    }

    pub fn summary(&self) -> Changes {
        let (mut create, mut change) = (Vec::new(), Vec::new());
        for (key, (_, effect)) in &self.written {
            match effect {
                Effect::Created => create.push(key.to_string()),
                Effect::Changed | Effect::Unchanged => change.push(key.to_string()),
                Effect::Adopted => change.push(format!("{key} (taken over)")),
                Effect::Recreated => change.push(format!("{key} (recreated)")),
                Effect::LeftAlone | Effect::Joined => {}
            }
        }
        let mut delete: Vec<_> = self.dropped.iter().map(|item| item.key.to_string()).collect();
        delete.sort();
        Changes {
            summary: format!("{} to create, {} to change, {} to delete", create.len(), change.len(), delete.len()),
            create: text::listed(&create, MOST_NAMED),
            change: text::listed(&change, MOST_NAMED),
            delete: text::listed(&delete, MOST_NAMED),
        }
    }
}
