//! The state and the live revisions in memory, and the changes that can be made to them. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::leftovers;
use crate::api::kinds::CRD;
use crate::api::{ObjectKey, Spec};
use crate::converge::Plan;
use crate::fleet::{Claim, Release};
use crate::render::HookEvent;

use crate::revision::{
    HelmRelease, HookRun, Item, LastApplied, Listing, Origin, Record, Revision, RolledBack, SpecHash, State,
};

#[derive(Clone, Default)]
pub struct Inventory {
    pub state: State,
    /// The live revisions, but for those that are lost.
    loaded: BTreeMap<String, Arc<Revision>>,
    pub plan: Arc<Plan>,
    /// The current revision as other BundleDeployments see it. It is replaced whenever they should look again.
    pub release: Option<Arc<Release>>,
    /// The state in the store; `None` if that is missing or in doubt.
    saved: Option<Arc<State>>,
    /// Something was lost, so there may be objects that no revision lists.
    pub has_lost: bool,
}

/// How far the current revision has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// There is no current revision, or it is lost.
    Empty,
    Applying,
    AwaitingHealth,
    /// What only older revisions list is due to go.
    Pruning,
    Settled,
}

/// A revision that is to become the current one, by an upgrade or a rollback.
pub struct Start {
    pub revision: Arc<Revision>,
    pub record: Record,
    pub claim: Claim,
    /// For a rollback: the revision that it leaves.
    pub rolled_back: Option<RolledBack>,
    /// Objects that were deleted to make way for it, and must not be repaired.
    pub vacated: Vec<ObjectKey>,
    /// The releases whose objects it takes over.
    pub helm_releases: Vec<HelmRelease>,
}

/// The state without its last-applied record, which has its own rules for saving.
fn snapshot(state: &State) -> Arc<State> {
    let State { records, installed, rolled_back, stray_kinds, sightings, helm_releases, leftovers, last_applied: _ } =
        state;
    Arc::new(State {
        records: records.clone(),
        installed: installed.clone(),
        rolled_back: rolled_back.clone(),
        stray_kinds: stray_kinds.clone(),
        sightings: sightings.clone(),
        leftovers: leftovers.clone(),
        helm_releases: helm_releases.clone(),
        last_applied: LastApplied::default(),
    })
}

/// That the current revision has turned healthy needs no save, since status records it.
fn is_same(saved: &State, state: &State) -> bool {
    let State { records, installed, rolled_back, stray_kinds, sightings, helm_releases, leftovers, last_applied: _ } =
        state;
    let has_same_records = match (saved.records.split_last(), records.split_last()) {
        (Some((was, older_were)), Some((is, older))) if (was.healthy, was.proven) != (is.healthy, is.proven) => {
            older_were == older && *is == Record { healthy: is.healthy, proven: is.proven, ..was.clone() }
        }
        _ => saved.records == *records,
    };
    has_same_records
        && saved.helm_releases == *helm_releases
        && saved.leftovers == *leftovers
        && (&saved.installed, &saved.rolled_back, &saved.stray_kinds) == (installed, rolled_back, stray_kinds)
        && saved.sightings == *sightings
}

impl Inventory {
    pub fn stored(state: State) -> Self {
        Self { saved: Some(snapshot(&state)), state, ..Self::default() }
    }

    pub fn unstored(state: State) -> Self {
        Self { has_lost: state.current().is_some(), state, ..Self::default() }
    }

    pub fn live_ids(&self) -> impl Iterator<Item = &str> {
        self.state.records.iter().map(|record| record.id.as_str()).filter(|id| self.state.is_live(id))
    }

    pub fn with_revisions(mut self, loaded: BTreeMap<String, Arc<Revision>>) -> Self {
        self.loaded = loaded;
        self.replan();
        self
    }

    pub fn revisions(&self) -> impl Iterator<Item = &Arc<Revision>> {
        self.loaded.values()
    }

    pub fn revision(&self, id: &str) -> Option<&Arc<Revision>> {
        self.loaded.get(id)
    }

    pub fn current(&self) -> Option<&Arc<Revision>> {
        self.revision(&self.state.current()?.id)
    }

    pub fn stage(&self) -> Stage {
        match self.current().and(self.state.current()) {
            None => Stage::Empty,
            Some(record) if !record.applied => Stage::Applying,
            Some(record) if (record.healthy || record.pruning) && self.has_unpruned() => Stage::Pruning,
            Some(record) if !record.healthy => Stage::AwaitingHealth,
            Some(_) => Stage::Settled,
        }
    }

    /// Whether the current revision is at hand, and is made from what the spec asks for.
    pub fn satisfies(&self, spec_hash: &SpecHash) -> bool {
        self.current().is_some() && self.state.current().is_some_and(|record| spec_hash.is_met_by(&record.origin))
    }

    /// What it requires of others is told by the current revision and, if it follows a catalog, by its listing there.
    pub fn knows_requirements(&self, spec: &Spec) -> bool {
        let is_listed = |record: &Record| spec.source.catalog.is_none() || record.origin.listing.is_some();
        self.state.current().is_none_or(|record| self.current().is_some() && is_listed(record))
    }

    /// The hooks that the current revision has yet to get past.
    pub fn due_hooks(&self) -> Option<HookEvent> {
        let (revision, record) = self.current().zip(self.state.current()).filter(|(_, record)| !record.applied)?;
        let is_due =
            |event: &HookEvent| revision.has_hooks(*event) && !record.hooks.get(event).is_some_and(HookRun::is_done);
        record.occasion().events().into_iter().find(is_due)
    }

    /// Whether a refresh has been asked for since the current revision's chart was rendered.
    pub fn is_render_due(&self, refresh: &str) -> bool {
        let rendered_for = self.current().and(self.state.current()).and_then(|record| record.rendered_for.as_deref());
        rendered_for.is_some_and(|earlier| earlier != refresh)
    }

    /// For a chart whose state does not tell. That is not worth a write.
    pub fn assume_rendered_for(&mut self, refresh: &str) {
        let is_unknown = self.state.current().is_some_and(|record| record.rendered_for.is_none());
        if is_unknown && self.current().is_some_and(|revision| revision.is_chart()) {
            let was_saved = self.is_saved();
            self.state.current_mut().into_iter().for_each(|record| record.rendered_for = Some(refresh.into()));
            if was_saved {
                self.mark_saved();
            }
        }
    }

    pub fn has_unpruned(&self) -> bool {
        self.state.records.iter().rev().skip(1).any(|record| !record.pruned)
    }

    pub fn is_saved(&self) -> bool {
        self.state.records.is_empty() || self.saved.as_ref().is_some_and(|saved| is_same(saved, &self.state))
    }

    pub fn mark_saved(&mut self) {
        self.saved = Some(snapshot(&self.state));
    }

    pub fn mark_unsaved(&mut self) {
        self.saved = None;
    }

    /// To be called after any change to which revisions are live.
    fn replan(&mut self) {
        let current = self.state.current().map(|record| record.id.clone());
        let is_lost = |record: &Record| {
            !record.pruned && !self.loaded.contains_key(&record.id) && Some(&record.id) != current.as_ref()
        };
        for record in self.state.records.iter_mut().filter(|record| is_lost(record)) {
            (record.pruned, record.proven, self.has_lost) = (true, false, true);
        }
        self.loaded.retain(|id, _| self.state.is_live(id));
        self.plan = Arc::new(Plan::new(&self.state, &self.loaded));
        self.renew_release();
    }

    fn renew_release(&mut self) {
        let current = self.current().zip(self.state.current());
        self.release = current.map(|(revision, record)| self.release_of(revision, record));
    }

    pub fn release_of(&self, revision: &Arc<Revision>, record: &Record) -> Arc<Release> {
        let kept = record.newer_crds.iter().filter_map(|(crd, id)| Some((crd, &self.loaded.get(id)?.facts)));
        let apis = kept.flat_map(|(crd, facts)| {
            facts.provides.iter().filter(|api| facts.crds.iter().any(|(kind, name)| (kind, name) == (&api.kind, &*crd)))
        });
        let running = self.plan.all().map(|desired| &desired.item.key);
        let unpruned = running.filter(|key| key.is_shareable() && revision.entry(key).is_none());
        Release::keeping(revision, &record.origin, apis.cloned().collect(), unpruned.cloned().collect())
    }

    /// A revision has gone from the store, and too little of it is in memory to store it again.
    pub fn lose(&mut self, id: &str) {
        self.loaded.remove(id);
        let older = self.state.records.iter_mut().rev().skip(1);
        older.filter(|record| record.id == id).for_each(|record| record.proven = false);
        self.replan();
    }

    /// Takes in a catalog's listing of the current revision, unless it has one.
    pub fn relist(&mut self, listing: Listing) {
        if let Some(record) = self.state.current_mut().filter(|record| record.origin.listing.is_none()) {
            record.origin.listing = Some(listing);
            self.renew_release();
        }
    }

    /// The current revision has been pulled again after its loss.
    pub fn restore(&mut self, revision: Arc<Revision>) {
        self.loaded.insert(revision.id.clone(), revision);
        self.replan();
    }

    /// The spec resolves to the current revision, though its reference or its source may have changed.
    pub fn confirm(&mut self, origin: Origin) {
        self.state.rolled_back = None;
        if let Some(record) = self.state.current_mut().filter(|record| record.origin != origin) {
            record.origin = origin;
            self.renew_release();
        }
    }

    /// The inventory as it will be once the start is stored, and the ids that leave its history.
    pub fn after(
        &self,
        Start { revision, record, rolled_back, vacated, helm_releases, .. }: &Start,
    ) -> (Self, Vec<String>) {
        let mut next = self.clone();
        next.state.helm_releases.extend(helm_releases.iter().cloned());
        if self.stage() == Stage::Pruning {
            // An earlier process may have deleted some of these since the last save, and repair must not undo that.
            self.plan.obsolete.iter().for_each(|desired| next.state.last_applied.abandon(desired.key_hash));
        }
        vacated.iter().for_each(|key| next.state.last_applied.abandon(LastApplied::key_hash(key)));
        next.state.leftovers = leftovers::after(&self.state.leftovers, self.current().map(|it| &**it), revision);
        next.state.start(record.clone());
        next.state.rolled_back.clone_from(rolled_back);
        next.restore(revision.clone());
        let dropped = next.state.trim();
        (next, dropped)
    }

    /// The CRDs of a rollback's target that a newer revision has changed: each as it is now, and as the target has it.
    pub fn newer_crds(&self, target: &Arc<Revision>) -> Vec<(Item, Item)> {
        let applied =
            |key: &ObjectKey| self.plan.applied(key, self.state.last_applied.get(LastApplied::key_hash(key))?.hash);
        let crds = target.items().filter(|item| item.key.is(CRD));
        crds.filter_map(|older| Some((applied(&older.key).filter(|newer| newer.hash != older.hash)?, older))).collect()
    }

    /// Nothing is left that only an older revision lists.
    pub fn mark_pruned(&mut self) {
        if let Some((current, older)) = self.state.records.split_last_mut() {
            current.pruning = false;
            older.iter_mut().for_each(|record| record.pruned = true);
        }
        self.replan();
    }
}
