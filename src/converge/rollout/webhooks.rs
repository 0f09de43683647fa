//! Keeps a bundle's own webhooks from blocking the bundle.

use std::sync::Arc;

use super::{Action, Pass, Rollout, Survey};
use crate::api::ObjectKey;
use crate::api::kinds::SERVICE;
use crate::converge::health::Health;
use crate::converge::{Failure, decide};
use crate::revision::{Item, Ledger, phase};

/// The tries after which an object that the bundle's own webhook blocks is taken to be needed by its backend.
const TRIES_BEFORE_LIFTING: u32 = 6;

impl Rollout {
    fn blocking_webhook(&self, pass: &Pass<'_>, slot: u64) -> Option<Item> {
        let Failure::Api(error) = &self.setbacks.get(slot)?.failure else { return None };
        pass.plan.webhook(error.unreachable_webhook().or(error.refusing_webhook())?)
    }

    pub(super) fn is_blocked_by_own_webhook(&self, pass: &Pass<'_>, slot: u64) -> bool {
        let by_conversion = matches!(self.setbacks.get(slot), Some(setback) if matches!(&setback.failure, Failure::Api(error) if error.is_conversion_failure()));
        by_conversion || self.blocking_webhook(pass, slot).is_some()
    }

    /// A webhook whose backend is broken, or that the current revision drops, must not block what would mend that.
    pub(super) fn lift_if_in_the_way(&self, pass: &Pass<'_>, slot: u64, blocked: &Item, survey: &mut Survey) {
        let (Some(webhook), Some(setback)) = (self.blocking_webhook(pass, slot), self.setbacks.get(slot)) else {
            return;
        };
        let unreachable = matches!(&setback.failure, Failure::Api(error) if error.unreachable_webhook().is_some());
        let successor = pass.plan.wanted.iter().find(|want| want.item.key == webhook.key);
        let is_outdated =
            successor.is_none_or(|want| !decide::is_reached(pass.ledger.get(want.slot).as_ref(), want.item.hash));
        let is_backend = webhook.awaits.contains(&blocked.key) || (unreachable && blocked.key.is(SERVICE));
        let may_be_needed =
            !pass.applied && unreachable && blocked.phase < phase::WEBHOOKS && setback.count >= TRIES_BEFORE_LIFTING;
        let is_earlier = blocked.phase < webhook.phase || successor.is_none();
        if (is_backend && (unreachable || !pass.applied)) || (is_outdated && is_earlier) || may_be_needed {
            self.lift(pass, webhook, survey);
        }
    }

    pub(super) fn lift(&self, pass: &Pass<'_>, webhook: Item, survey: &mut Survey) {
        let slot = Ledger::slot(&webhook.key);
        let present =
            pass.session.views.get(&webhook.key).is_some_and(|live| !live.keep && !live.suspended && !live.terminating);
        let queued = survey.repairs.iter().any(|(queued, _)| *queued == slot);
        if present
            && !queued
            && !self.in_flight.is_busy(slot)
            && self.setbacks.may_try(slot, &mut survey.progress.alarm)
        {
            survey.repairs.push((slot, Action::Lift(webhook)));
        }
    }
}

pub(super) fn unready_backend<'a>(pass: &Pass<'_>, item: &'a Item) -> Option<&'a ObjectKey> {
    item.awaits.iter().find(|key| {
        let Some(backend) = item.revision.entry(key) else { return false };
        // A backend in a later phase cannot come first.
        let is_exempt = backend.ignore_health || backend.phase > item.phase;
        let applied = decide::is_reached(pass.ledger.get(Ledger::slot(key)).as_ref(), backend.hash);
        let healthy =
            pass.session.views.get(key).is_some_and(|live| live.health == Health::Current && !live.terminating);
        let is_current = pass.plan.revisions.first().is_some_and(|current| Arc::ptr_eq(current, &item.revision));
        !is_exempt && !(healthy && (applied || !is_current))
    })
}
