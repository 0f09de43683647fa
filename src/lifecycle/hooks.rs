//! When the hooks of an install, an upgrade or a rollback take their next step.

use super::action::{Action, Step};
use super::context::ReconcileContext;
use crate::converge::{Batch, Progress};
use crate::inventory::Inventory;
use crate::render::HookEvent;
use crate::revision::HookRun;

/// Once in a reconcile, if all that comes before the hooks is applied.
pub fn decide(cx: &mut ReconcileContext<'_>, inventory: &Inventory) -> Option<Action> {
    let is_cause_gone = cx.hooks_turn.take()?;
    let (event, revision, record) = (inventory.due_hooks()?, inventory.current()?, inventory.state.current()?);
    Some(Action::Await(Step::RunHooks(Box::new(Batch {
        event,
        started: record.started,
        hooks: revision.hooks_of(event),
        run: record.hooks.get(&event).cloned().unwrap_or_default(),
        // A step that a restart did not know of could run a hook twice.
        may_act: inventory.is_saved() && !cx.spec.suspend && !cx.lacks_account(),
        refresh: cx.bd.refresh.clone(),
        is_waived: false,
        patience: None,
        is_cause_gone,
    }))))
}

pub fn record(
    cx: &mut ReconcileContext<'_>,
    inventory: &mut Inventory,
    event: HookEvent,
    hooks: Progress,
    run: Option<HookRun>,
) {
    inventory.state.current_mut().zip(run).into_iter().for_each(|(record, run)| _ = record.hooks.insert(event, run));
    cx.requeue.at(hooks.requeue.0);
    if let Some(applied) = &mut cx.applied {
        let progress = &mut applied.progress;
        progress.waiting.splice(..0, hooks.waiting);
        progress.failures.splice(..0, hooks.failures);
        progress.is_stalled |= hooks.is_stalled;
    }
}
