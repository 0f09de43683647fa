//! What each BundleDeployment needs to know about the others, without I/O.

mod dependencies;
mod owners;
mod release;
mod sharing;
mod shipments;
mod summary;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub use dependencies::Provider;
pub use release::Release;
pub use shipments::Copies;
use shipments::Shipments;
pub use summary::{Prospect, Summary};

use crate::api::ObjectKey;
use crate::api::kinds::{CRD, NAMESPACE};
use crate::render::Requirement;
use crate::revision::{Entry, Item, LastApplied, Revision};
use crate::task::lock;

#[derive(Default)]
struct Member {
    summary: Summary,
    current: Option<Arc<Release>>,
    /// A revision that is being checked, or is held.
    candidate: Option<Arc<Release>>,
    prospect: Prospect,
    /// The key hashes of the shareable objects that its removal is done with.
    left: BTreeSet<u64>,
}

#[derive(Default)]
struct Members {
    by_name: BTreeMap<String, Member>,
    /// Whose current revision lists an object that cannot be shared.
    claims: HashMap<u64, Arc<Revision>>,
    shipments: Shipments,
    /// The members whose current revision lists an object that another has claimed, as during a swap.
    overlapping: BTreeSet<String>,
    /// The members that were edited and have no candidate yet, and until when others wait for them.
    undecided: HashMap<String, Instant>,
    /// The members whose requirements were lost and are being fetched again, and until when others wait for them.
    recovering: HashMap<String, Instant>,
    /// The other tools' objects that a preview takes to be gone.
    disregarded: Vec<ObjectKey>,
}

#[derive(Default)]
pub struct Fleet(Mutex<Members>);

/// What a revision's check assumed about the other BundleDeployments.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// The requirements that others met.
    pub relies_on: Vec<Requirement>,
    /// It may drop what others require.
    pub may_strand: bool,
    /// It may list objects that another has taken meanwhile, as the target of a rollback may.
    pub may_overlap: bool,
    pub copies: Copies,
}

impl Member {
    fn viable_candidate(&self) -> Option<&Release> {
        self.candidate.as_deref().filter(|_| self.prospect != Prospect::Unlikely && !self.summary.deleting)
    }

    fn lists(&self, key: &ObjectKey) -> bool {
        self.current.as_ref().is_some_and(|release| release.revision.entry(key).is_some())
    }

    /// Whether what it runs, or has yet to remove, includes a shareable object.
    fn needs(&self, key: &ObjectKey) -> bool {
        (self.lists(key) || self.current.as_ref().is_some_and(|release| release.unpruned.contains(key)))
            && !self.left.contains(&LastApplied::key_hash(key))
    }

    /// The member's candidate, if that waits for some objects of `release`.
    fn next_owner_of(&self, release: &Release) -> Option<&Release> {
        let is_awaited = |entry: &Entry| !entry.key.is(NAMESPACE) && release.revision.entry(&entry.key).is_some();
        self.viable_candidate().filter(|candidate| candidate.revision.entries.iter().any(is_awaited))
    }
}

/// Namespaces are shared, and so belong to no one alone.
fn exclusive(revision: &Revision) -> impl Iterator<Item = &ObjectKey> {
    revision.entries.iter().map(|entry| &entry.key).filter(|key| !key.is(NAMESPACE) && !key.is_shareable())
}

impl Members {
    fn others<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a String, &'a Member)> {
        self.by_name.iter().filter(move |(other, _)| *other != name)
    }

    fn set_current(&mut self, name: &str, release: Option<Arc<Release>>) {
        let Some(member) = self.by_name.get_mut(name) else { return };
        for key_hash in member.current.iter().flat_map(|old| exclusive(&old.revision)).map(LastApplied::key_hash) {
            if self.claims.get(&key_hash).is_some_and(|claim| claim.owner == name) {
                self.claims.remove(&key_hash);
            }
        }
        let id = |release: &Option<Arc<Release>>| release.as_ref().map(|release| release.revision.id.clone());
        if id(&member.current) != id(&release) {
            member.left.clear();
        }
        member.current.iter().for_each(|old| self.shipments.remove(&old.revision));
        release.iter().filter(|_| !member.summary.uninstalling).for_each(|new| self.shipments.add(&new.revision));
        member.current = release;
        for name in std::mem::take(&mut self.overlapping).into_iter().chain([name.into()]) {
            let member = self.by_name.get(&name).filter(|member| !member.summary.uninstalling);
            let Some(revision) = member.and_then(|member| Some(&member.current.as_ref()?.revision)) else { continue };
            for key in exclusive(revision) {
                if self.claims.entry(LastApplied::key_hash(key)).or_insert_with(|| revision.clone()).owner != name {
                    self.overlapping.insert(name.clone());
                }
            }
        }
    }

    fn owner_of(&self, asker: &str, key: &ObjectKey) -> Option<String> {
        if key.is_shareable() {
            return self.shipments.of_others(asker, key).first().map(|copy| copy.revision.owner.clone());
        }
        let claim = self.claims.get(&LastApplied::key_hash(key))?;
        (claim.owner != asker && claim.entry(key).is_some()).then(|| claim.owner.clone())
    }

    /// Another member that lists the object, and cannot share it with this copy.
    fn rival_of(&self, asker: &str, own: &Entry) -> Option<String> {
        if !own.key.is_shareable() {
            return self.owner_of(asker, &own.key);
        }
        let differs = |copy: &Item| !own.key.is(CRD) && copy.content_hash() != own.content_hash();
        self.shipments.of_others(asker, &own.key).into_iter().find(differs).map(|copy| copy.revision.owner.clone())
    }

    fn operators<'a>(&'a self, asker: &'a str) -> impl Iterator<Item = &'a Arc<Revision>> {
        let staying = self.others(asker).filter(|(_, member)| !member.summary.uninstalling);
        staying
            .filter_map(|(_, member)| Some(&member.current.as_ref()?.revision))
            .filter(|it| it.facts.operator.is_some())
    }

    /// Whether another member's operator reconciles some of the same resources.
    fn has_second_watcher(&self, revision: &Revision) -> bool {
        let Some(own) = revision.facts.operator.as_ref().and_then(|it| it.tenancy.watch.as_ref()) else { return false };
        let mut others =
            self.operators(&revision.owner).filter_map(|it| it.facts.operator.as_ref()?.tenancy.watch.as_ref());
        others.any(|other| own.overlap(other).is_some())
    }

    /// A chain of `next` steps from `from` to `to`, without `from`.
    fn path(&self, from: &str, to: &str, next: impl Fn(&str, &Member) -> Vec<String>) -> Option<Vec<String>> {
        let (mut seen, mut open) = (BTreeSet::new(), vec![(from.to_owned(), Vec::new())]);
        while let Some((name, chain)) = open.pop() {
            for step in self.by_name.get(&name).map(|member| next(&name, member)).unwrap_or_default() {
                let chain = [chain.as_slice(), std::slice::from_ref(&step)].concat();
                if step == to {
                    return Some(chain);
                }
                if seen.insert(step.clone()) {
                    open.push((step, chain));
                }
            }
        }
        None
    }
}

impl Fleet {
    /// Returns whether anything has changed.
    pub fn describe(&self, name: &str, summary: Summary) -> bool {
        let mut members = lock(&self.0);
        let is_new = !members.by_name.contains_key(name);
        let member = members.by_name.entry(name.into()).or_default();
        let before = std::mem::replace(&mut member.summary, summary);
        let (has_changed, current) = (before != member.summary, member.current.clone());
        if before.uninstalling != member.summary.uninstalling {
            members.set_current(name, current);
        }
        has_changed || is_new
    }

    pub fn remove(&self, name: &str) {
        let mut members = lock(&self.0);
        members.set_current(name, None);
        members.by_name.remove(name);
        members.recovering.remove(name);
        members.undecided.remove(name);
    }

    pub fn set_current(&self, name: &str, release: Option<Arc<Release>>) {
        lock(&self.0).set_current(name, release);
    }

    /// Makes a revision current, unless the others have changed since its check so that `claim` no longer holds.
    pub fn claim(&self, release: &Arc<Release>, claim: &Claim) -> bool {
        let (mut members, revision) = (lock(&self.0), &release.revision);
        let free = (claim.may_overlap
            || (exclusive(revision).all(|key| members.owner_of(&revision.owner, key).is_none())
                && members.shipments.is_as(&claim.copies, revision)
                && !members.has_second_watcher(revision)))
            && claim.relies_on.iter().all(|needed| members.meets(needed))
            && (claim.may_strand || members.users(&revision.owner, Some(&**release)).is_empty());
        if free {
            members.set_current(&revision.owner, Some(release.clone()));
        }
        free
    }

    /// Returns whether anything has changed.
    pub fn set_candidate(&self, name: &str, release: Option<Arc<Release>>, prospect: Prospect) -> bool {
        let mut members = lock(&self.0);
        let Some(member) = members.by_name.get_mut(name) else { return false };
        let is_news = member.candidate.as_ref().map(Arc::as_ptr) != release.as_ref().map(Arc::as_ptr)
            || member.prospect != prospect;
        (member.candidate, member.prospect) = (release, prospect);
        is_news
    }

    pub fn set_undecided(&self, name: &str, until: Instant) {
        let mut members = lock(&self.0);
        let known = members.undecided.entry(name.into()).or_insert(until);
        *known = until.max(*known);
    }

    /// Returns whether others were waiting for that.
    pub fn set_decided(&self, name: &str) -> bool {
        lock(&self.0).undecided.remove(name).is_some()
    }

    pub fn set_recovering(&self, name: &str, until: Instant) {
        lock(&self.0).recovering.insert(name.into(), until);
    }

    /// Returns whether others were waiting for that.
    pub fn set_recovered(&self, name: &str) -> bool {
        lock(&self.0).recovering.remove(name).is_some()
    }

    /// Until when another BundleDeployment may yet turn out to require something.
    pub fn demands_unknown_until(&self, asker: &str) -> Option<Instant> {
        let members = lock(&self.0);
        members
            .undecided
            .iter()
            .chain(&members.recovering)
            .filter(|(name, _)| *name != asker)
            .map(|(_, until)| *until)
            .max()
    }

    pub fn disregard(&self, installers: Vec<ObjectKey>) {
        lock(&self.0).disregarded = installers;
    }

    pub fn summary(&self, name: &str) -> Option<Summary> {
        lock(&self.0).by_name.get(name).map(|member| member.summary.clone())
    }

    /// Whether `owner` is about to drop the object, and waits only for objects that others drop in turn, `asker` last.
    pub fn can_swap(&self, asker: &str, owner: &str, key: &ObjectKey) -> bool {
        let members = lock(&self.0);
        let drops = |name: &str, key: &ObjectKey| {
            let only_waits =
                |member: &Member| matches!(member.prospect, Prospect::OnlyConflicts | Prospect::OnlySharers);
            let member = members.by_name.get(name).filter(|member| name == asker || only_waits(member));
            member.and_then(|member| member.candidate.as_ref()).is_some_and(|next| next.revision.entry(key).is_none())
        };
        let awaited = |name: &str, member: &Member| {
            let wanted = member.candidate.iter().flat_map(|next| &next.revision.entries);
            let holders: Vec<_> =
                wanted.filter_map(|entry| Some((members.rival_of(name, entry)?, &entry.key))).collect();
            let is_all_dropped = holders.iter().all(|(holder, key)| drops(holder, key));
            holders.into_iter().filter(|_| is_all_dropped).map(|(holder, _)| holder).collect()
        };
        drops(owner, key) && members.path(owner, asker, awaited).is_some()
    }
}
