//! Keeps a bundle's own webhooks from blocking the bundle.

use std::sync::Arc;

use super::{Action, Rollout, RolloutInput, Survey};
use crate::api::ObjectKey;
use crate::api::kinds::SERVICE;
use crate::converge::health::Health;
use crate::converge::{Failure, decide};
use crate::revision::{Item, LastApplied, phase};

/// The tries after which an object that the bundle's own webhook blocks is taken to be needed by its backend.
const TRIES_BEFORE_DELETING: u32 = 6;

impl Rollout {
    fn blocking_webhook(&self, input: &RolloutInput<'_>, key_hash: u64) -> Option<Item> {
        let Failure::Api(error) = &self.failures.get(key_hash)?.failure else { return None };
        input.plan.webhook(error.unreachable_webhook().or(error.refusing_webhook())?)
    }

    pub(super) fn is_blocked_by_own_webhook(&self, input: &RolloutInput<'_>, key_hash: u64) -> bool {
        let by_conversion = matches!(self.failures.get(key_hash), Some(backoff) if matches!(&backoff.failure, Failure::Api(error) if error.is_conversion_failure()));
        by_conversion || self.blocking_webhook(input, key_hash).is_some()
    }

    /// A webhook whose backend is broken, or that the current revision drops, must not block what would mend that.
    pub(super) fn delete_webhook_if_blocking(
        &self,
        input: &RolloutInput<'_>,
        key_hash: u64,
        blocked: &Item,
        survey: &mut Survey,
    ) {
        let (Some(webhook), Some(backoff)) = (self.blocking_webhook(input, key_hash), self.failures.get(key_hash))
        else {
            return;
        };
        let unreachable = matches!(&backoff.failure, Failure::Api(error) if error.unreachable_webhook().is_some());
        let successor = input.plan.wanted.iter().find(|desired| desired.item.key == webhook.key);
        let is_outdated = successor.is_none_or(|desired| {
            !decide::is_reached(input.last_applied.get(desired.key_hash).as_ref(), desired.item.hash)
        });
        let is_backend = webhook.awaits.contains(&blocked.key) || (unreachable && blocked.key.is(SERVICE));
        let may_be_needed =
            !input.applied && unreachable && blocked.phase < phase::WEBHOOKS && backoff.count >= TRIES_BEFORE_DELETING;
        let is_earlier = blocked.phase < webhook.phase || successor.is_none();
        if (is_backend && (unreachable || !input.applied)) || (is_outdated && is_earlier) || may_be_needed {
            self.delete_webhook(input, webhook, survey);
        }
    }

    pub(super) fn delete_webhook(&self, input: &RolloutInput<'_>, webhook: Item, survey: &mut Survey) {
        let key_hash = LastApplied::key_hash(&webhook.key);
        let present = input
            .session
            .caches
            .get(&webhook.key)
            .is_some_and(|live| !live.keep && !live.suspended && !live.terminating);
        let queued = survey.repairs.iter().any(|(queued, _)| *queued == key_hash);
        if present
            && !queued
            && !self.in_flight.is_busy(key_hash)
            && self.failures.may_try(key_hash, &mut survey.progress.requeue)
        {
            survey.repairs.push((key_hash, Action::DeleteWebhook(webhook)));
        }
    }
}

pub(super) fn unready_backend<'a>(input: &RolloutInput<'_>, item: &'a Item) -> Option<&'a ObjectKey> {
    item.awaits.iter().find(|key| {
        let Some(backend) = item.revision.entry(key) else { return false };
        // A backend in a later phase cannot come first.
        let is_exempt = backend.ignore_health || backend.phase > item.phase;
        let applied = decide::is_reached(input.last_applied.get(LastApplied::key_hash(key)).as_ref(), backend.hash);
        let healthy =
            input.session.caches.get(key).is_some_and(|live| live.health == Health::Current && !live.terminating);
        let is_current = input.plan.revisions.first().is_some_and(|current| Arc::ptr_eq(current, &item.revision));
        !is_exempt && !(healthy && (applied || !is_current))
    })
}
