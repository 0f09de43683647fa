//! Answers what `converge` asks about other owners.

use std::time::Instant;

use serde_json::Value;

use super::shipments::shareable;
use super::{Fleet, Member, Members};
use crate::api::ObjectKey;
use crate::api::kinds::NAMESPACE;
use crate::converge::{Installer, Owners};
use crate::revision::{Item, LastApplied};
use crate::task::lock;

impl Members {
    fn heir(&self, asker: &str, key: &ObjectKey) -> Option<String> {
        let leaving = || self.others(asker).find(|(_, member)| member.needs(key)).map(|(name, _)| name.clone());
        self.owner_of(asker, key).or_else(leaving)
    }
}

impl Owners for Fleet {
    fn exists(&self, owner: &str) -> bool {
        lock(&self.0).by_name.contains_key(owner)
    }

    fn owner_of(&self, asker: &str, key: &ObjectKey) -> Option<String> {
        lock(&self.0).owner_of(asker, key)
    }

    fn sharers(&self, asker: &str, key: &ObjectKey) -> Vec<Item> {
        lock(&self.0).shipments.of_others(asker, key)
    }

    fn all_copies(&self, asker: &str, key: &ObjectKey) -> Vec<Item> {
        lock(&self.0).others(asker).filter_map(|(_, member)| member.current.as_ref()?.revision.item(key)).collect()
    }

    fn heir(&self, asker: &str, key: &ObjectKey) -> Option<String> {
        key.is_shareable().then(|| lock(&self.0))?.heir(asker, key)
    }

    fn leave(&self, asker: &str, key: &ObjectKey) -> Option<String> {
        let mut members = key.is_shareable().then(|| lock(&self.0))?;
        let heir = members.heir(asker, key)?;
        members.by_name.get_mut(asker).map(|member| member.left.insert(LastApplied::key_hash(key)));
        Some(heir)
    }

    fn let_go(&self, asker: &str, key: &ObjectKey) {
        if key.is_shareable()
            && let Some(member) = lock(&self.0).by_name.get_mut(asker)
        {
            member.left.insert(LastApplied::key_hash(key));
        }
    }

    fn has_left(&self, owner: &str, key: &ObjectKey) -> bool {
        lock(&self.0).by_name.get(owner).is_some_and(|member| member.left.contains(&LastApplied::key_hash(key)))
    }

    fn has_yielded(&self, asker: &str, owner: &str, key: &ObjectKey) -> bool {
        let members = lock(&self.0);
        let Some(release) = members.by_name.get(owner).and_then(|member| member.current.as_ref()) else { return false };
        release.revision.entry(key).is_none()
            && (members.overlapping.contains(owner)
                || shareable(&release.revision)
                    .any(|entry| entry.essence != 0 && members.rival_of(owner, entry).is_some())
                || members.by_name.get(asker).is_some_and(|member| member.lists(key)))
    }

    fn next_owner(&self, asker: &str, key: &ObjectKey) -> Option<String> {
        let members = lock(&self.0);
        let wants =
            |member: &Member| member.viable_candidate().is_some_and(|release| release.revision.entry(key).is_some());
        members.others(asker).find(|(_, member)| wants(member)).map(|(name, _)| name.clone())
    }

    fn namespace_user(&self, asker: &str, namespace: &str) -> Option<String> {
        let inside = |key: &ObjectKey| key.namespace == namespace || (key.is(NAMESPACE) && key.name == namespace);
        let uses = |member: &Member| {
            let mut entries =
                member.current.iter().chain(&member.candidate).flat_map(|release| &release.revision.entries);
            member.summary.namespace == namespace || entries.any(|entry| inside(&entry.key))
        };
        lock(&self.0).others(asker).find(|(_, member)| uses(member)).map(|(name, _)| name.clone())
    }

    fn undecided_until(&self, asker: &str) -> Option<Instant> {
        lock(&self.0).undecided.iter().filter(|(name, _)| *name != asker).map(|(_, until)| *until).max()
    }

    fn unknown_until(&self, asker: &str) -> Option<Instant> {
        let members = lock(&self.0);
        let is_lost = |name: &str| name != asker && members.by_name.get(name).is_some_and(|it| it.current.is_none());
        members.recovering.iter().filter(|(name, _)| is_lost(name)).map(|(_, until)| *until).max()
    }

    fn installers_of(&self, object: &Value) -> Vec<Installer> {
        let mut installers = crate::olm::installers_of(object);
        installers.retain(|installer| !self.disregards(&installer.key));
        installers
    }
}
