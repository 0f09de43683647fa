//! Keeps the store in step with the inventory in memory.

use std::collections::BTreeSet;
use std::time::Instant;

use super::action::{Action, Step};
use super::context::{Input, ReconcileContext};
use super::retry::Retry;
use crate::api::names::FINALIZER;
use crate::cluster::{ApiError, Topic};
use crate::converge::Unsaved;
use crate::inventory::{Inventory, Stage};

/// What has to be put right before the state is saved, found anew by each reconcile.
#[derive(Debug, PartialEq)]
enum Chore {
    /// A backup has brought the store back after its BundleDeployment.
    Reopen,
    StoreRevision(String),
    /// Without its ownerReference, as after a restore, any deletion would look like an orphaning one.
    AttachState,
    /// A restored or replaced BundleDeployment has objects, and may have no finalizer.
    AddFinalizer,
}

#[derive(Default)]
pub struct Storage {
    /// The next one is last.
    chores: Vec<Chore>,
    /// A part of the store has come or gone since the inventory was read.
    has_changed: bool,
    unsaved: Unsaved,
    /// Revisions in the store that the state does not list: trimmed ones, and those whose start failed.
    garbage: BTreeSet<String>,
    pub writes: Retry,
    /// Apart from the writes, so that a Secret which cannot be deleted keeps nothing from being saved.
    deletes: Retry,
}

impl Storage {
    pub fn topic(input: &Input<'_>) -> Topic {
        Topic::Stored(input.bd.name.clone())
    }

    pub fn errors(&self) -> impl Iterator<Item = &ApiError> {
        self.writes.error.iter().chain(&self.deletes.error).filter(|error| !error.is_conflict())
    }

    pub fn observe(&mut self, cx: &ReconcileContext<'_>, inventory: &mut Inventory) {
        let stored = &cx.stored;
        self.has_changed = inventory.current().is_none() && (self.has_changed || cx.has_fired([Self::topic(cx)]));

        if !stored.has_state {
            inventory.mark_unsaved();
        }
        let lacks_finalizer = inventory.state.current().is_some() && !cx.bd.has_finalizer(FINALIZER);
        let chores = [lacks_finalizer.then_some(Chore::AddFinalizer), stored.is_detached.then_some(Chore::AttachState)];
        let incomplete = stored.incomplete.iter().cloned().map(Chore::StoreRevision);
        let reopen = (self.has_changed && stored.has_state).then_some(Chore::Reopen);
        self.chores = chores.into_iter().flatten().chain(incomplete).chain(reopen).collect();
    }

    pub fn store_again(&mut self, id: &str) {
        self.chores.push(Chore::StoreRevision(id.into()));
    }

    pub fn next_chore(&mut self, cx: &mut ReconcileContext<'_>, inventory: &Inventory) -> Option<Action> {
        if self.chores.is_empty() || !cx.is_due(&self.writes.backoff) {
            return None;
        }
        Some(match self.chores.pop()? {
            Chore::Reopen => Action::Await(Step::Reopen),
            Chore::StoreRevision(id) => match inventory.revision(&id) {
                Some(revision) => Action::Await(Step::StoreRevision(revision.clone())),
                None => return self.next_chore(cx, inventory),
            },
            Chore::AttachState => Action::Await(Step::AttachState),
            Chore::AddFinalizer => Action::Await(Step::AddFinalizer),
        })
    }

    pub fn note_unsaved(&mut self, unsaved: Unsaved) {
        self.unsaved = self.unsaved.max(unsaved);
    }

    pub fn save(&mut self, cx: &mut ReconcileContext<'_>, inventory: &mut Inventory) -> Option<Action> {
        let is_needed = match self.unsaved {
            Unsaved::Facts => true,
            Unsaved::Applies if inventory.stage() != Stage::Applying => true,
            Unsaved::Applies | Unsaved::Nothing => !inventory.is_saved(),
        };
        if !is_needed || !cx.is_due(&self.writes.backoff) {
            return None;
        }
        self.garbage.extend(inventory.state.trim());
        Some(Action::Await(Step::SaveState))
    }

    /// Only once the stored state is known not to list it. `spared` is the candidate, which may yet start.
    pub fn collect_garbage(
        &mut self,
        cx: &mut ReconcileContext<'_>,
        inventory: &Inventory,
        spared: Option<&str>,
    ) -> Option<Action> {
        self.garbage.retain(|id| inventory.state.record(id).is_none());
        let Some(id) = self.garbage.iter().find(|id| Some(id.as_str()) != spared) else {
            self.deletes = Retry::default();
            return None;
        };
        (inventory.is_saved() && cx.is_due(&self.deletes.backoff))
            .then(|| Action::Await(Step::DeleteRevision(id.clone())))
    }

    /// An error of a write that is no longer needed must not stay in the status.
    pub fn forget_stale_error(&mut self, cx: &ReconcileContext<'_>) {
        if self.writes.backoff.next().is_some_and(|next| next <= cx.now) {
            self.writes = Retry::default();
        }
    }

    pub fn saved(&mut self, outcome: Result<(), ApiError>, inventory: &mut Inventory, now: Instant) {
        if self.writes.record(outcome, now).is_some() {
            self.unsaved = Unsaved::Nothing;
            inventory.state.last_applied.mark_stored();
            inventory.mark_saved();
        } else {
            inventory.mark_unsaved();
        }
    }

    pub fn started(&mut self, inventory: &mut Inventory, dropped: Vec<String>) {
        inventory.mark_saved();
        (self.unsaved, self.writes) = Default::default();
        self.garbage.extend(dropped);
    }

    /// The revision may be stored by now, and even the state, if only the reply was lost.
    pub fn start_failed(&mut self, id: &str, inventory: &mut Inventory) {
        self.garbage.insert(id.into());
        inventory.mark_unsaved();
    }

    /// Returns the inventory, if it has the current revision.
    pub fn reopened(&mut self, outcome: Result<Box<Inventory>, ApiError>, now: Instant) -> Option<Box<Inventory>> {
        let inventory = self.writes.record(outcome, now)?;
        self.has_changed = false;
        inventory.current().is_some().then_some(inventory)
    }

    pub fn deleted(&mut self, id: &str, outcome: Result<(), ApiError>, now: Instant) {
        if self.deletes.record(outcome, now).is_some() {
            self.garbage.remove(id);
        }
    }
}
