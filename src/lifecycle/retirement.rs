//! When to retire the records of the Helm releases that have been taken over.

use std::time::Instant;

use super::action::{Action, Step};
use super::context::ReconcileContext;
use super::events::Event;
use super::retry::Retry;
use crate::cluster::ApiError;
use crate::helm;
use crate::inventory::Inventory;
use crate::render::HookEvent;
use crate::revision::HelmRelease;

#[derive(Default)]
pub struct Retirement(Retry);

impl Retirement {
    /// Not before every object is davit's, so that a takeover which fails leaves a release that works.
    pub fn decide(&self, cx: &mut ReconcileContext<'_>, inventory: &Inventory) -> Option<Action> {
        // Post hooks begin once the objects are applied, and may never end.
        let is_post = |event: &HookEvent| matches!(event, HookEvent::PostInstall | HookEvent::PostUpgrade);
        let is_taken_over = inventory.state.current().is_some_and(|it| it.applied || it.hooks.keys().any(is_post));
        let release = inventory.state.helm_releases.first().filter(|_| is_taken_over && !cx.spec.suspend)?;
        cx.is_due(&self.0.backoff).then(|| Action::Await(Step::Retire(release.clone())))
    }

    pub fn record(
        &mut self,
        cx: &mut ReconcileContext<'_>,
        (release, outcome): (HelmRelease, Result<(), ApiError>),
        inventory: &mut Inventory,
        now: Instant,
    ) {
        if self.0.record(outcome, now).is_some() {
            let (HelmRelease { namespace, name }, command) = (&release, helm::restore_command(&release));
            let note = format!("Helm no longer sees its release {namespace}/{name}; to give it back, run: {command}");
            cx.events.push(Event::normal("HelmReleaseRetired", note));
            inventory.state.helm_releases.remove(&release);
        }
    }

    pub fn trouble(&self, inventory: &Inventory) -> Option<String> {
        let (HelmRelease { namespace, name }, error) =
            inventory.state.helm_releases.first().zip(self.0.error.as_ref())?;
        Some(format!(
            "cannot retire Helm's release {namespace}/{name}, so helm uninstall would still delete its objects: {error}"
        ))
    }
}
