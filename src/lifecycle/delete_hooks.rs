//! A chart's delete hooks. How far they have got is kept on the BundleDeployment, since a foreground deletion removes the
//! state Secret at once.

use serde::{Deserialize, Serialize};

use super::action::{Action, Step};
use super::context::{Input, ReconcileContext, Removal};
use crate::api::{BundleDeployment, Hold, HoldReason, id_of};
use crate::converge::{Batch, Progress};
use crate::inventory::Inventory;
use crate::preflight::PreflightResult;
use crate::render::HookEvent;
use crate::revision::{HookRun, HookRuns};

/// With the UID, so that the annotation means nothing on a copy.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    uid: String,
    runs: HookRuns,
}

pub struct DeleteHooks {
    note: Note,
    is_saved: bool,
}

impl DeleteHooks {
    pub fn resume(bd: &BundleDeployment) -> Self {
        let note = serde_json::from_str::<Note>(&bd.delete_hooks).ok().filter(|note| note.uid == bd.uid);
        Self { note: note.unwrap_or_else(|| Note { uid: bd.uid.clone(), runs: HookRuns::new() }), is_saved: true }
    }

    pub fn runs(&self) -> &HookRuns {
        &self.note.runs
    }

    pub fn has_begun(&self, event: HookEvent) -> bool {
        self.note.runs.contains_key(&event)
    }

    pub fn is_due(&self, event: HookEvent, inventory: &Inventory) -> bool {
        let is_done = self.is_saved && self.note.runs.get(&event).is_some_and(HookRun::is_done);
        !is_done
            && !inventory.state.is_taking_over()
            && inventory.current().is_some_and(|revision| revision.has_hooks(event))
    }

    /// A reconcile takes the hooks at most one step further.
    pub fn decide(
        &self,
        cx: &ReconcileContext<'_>,
        event: HookEvent,
        inventory: &Inventory,
        is_cause_gone: &mut bool,
    ) -> Option<Action> {
        if !self.is_saved {
            return Some(Action::Await(Step::NoteDeleteHooks(serde_json::json!(self.note).to_string())));
        }
        let revision = inventory.current().filter(|_| matches!(cx.removal, Removal::NotRun))?;
        Some(Action::Await(Step::RunHooks(Box::new(Batch {
            event,
            started: 0,
            hooks: revision.hooks_of(event),
            run: self.note.runs.get(&event).cloned().unwrap_or_default(),
            may_act: true,
            refresh: cx.bd.refresh.clone(),
            is_waived: cx.spec.upgrade.waives(HoldReason::HookFailed, &revision.id),
            patience: Some(cx.spec.upgrade.timeout()),
            is_cause_gone: std::mem::take(is_cause_gone),
        }))))
    }

    pub fn advanced(&mut self, event: HookEvent, run: HookRun) {
        self.note.runs.insert(event, run);
        self.is_saved = false;
    }

    pub fn saved(&mut self) {
        self.is_saved = true;
    }
}

/// What holds the deletion, if a hook has failed.
pub fn hold(input: &Input<'_>, inventory: &Inventory, progress: &Progress) -> Option<Box<PreflightResult>> {
    let (failure, id) = (progress.failures.first()?, id_of(&inventory.current()?.id));
    let message = format!(
        "{failure}; to uninstall {} without that hook, add {{reason: HookFailed, revision: {id}}} to spec.upgrade.waive",
        input.bd.name
    );
    let holds = vec![Hold::new(HoldReason::HookFailed, message)];
    Some(Box::new(PreflightResult { holds, needs_person: true, ..PreflightResult::default() }))
}
