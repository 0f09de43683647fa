//! Keeps a bundle's own webhooks from blocking the bundle.

use std::sync::Arc;

use super::survey::{Request, Survey};
use crate::api::kinds::SERVICE;
use crate::api::{DriftMode, ObjectKey};
use crate::converge::decide;
use crate::converge::health::Health;
use crate::converge::outcome::Failure;
use crate::revision::{Item, LastApplied, phase};

/// The tries after which an object that the bundle's own webhook blocks is taken to be needed by its backend.
const TRIES_BEFORE_DELETING: u32 = 6;

impl Survey<'_> {
    fn blocking_webhook(&self, key_hash: u64) -> Option<Item> {
        let Failure::Api(error) = self.history.failures.cause(key_hash)? else { return None };
        self.goal.plan.webhook(error.unreachable_webhook().or(error.refusing_webhook())?)
    }

    pub(super) fn is_blocked_by_own_webhook(&self, key_hash: u64) -> bool {
        matches!(self.history.failures.cause(key_hash), Some(Failure::Api(error)) if error.is_conversion_failure())
            || self.blocking_webhook(key_hash).is_some()
    }

    /// A webhook whose backend is broken, or that the current revision drops, must not block its own fix.
    pub(super) fn delete_webhook_if_blocking(&mut self, key_hash: u64, blocked: &Item) {
        let Some((webhook, failed)) = self.blocking_webhook(key_hash).zip(self.history.failures.get(key_hash)) else {
            return;
        };
        let unreachable = matches!(&failed.failure, Failure::Api(error) if error.unreachable_webhook().is_some());
        let successor = self.goal.plan.wanted.iter().find(|desired| desired.item.key == webhook.key);
        let is_outdated = successor.is_none_or(|desired| {
            !decide::is_reached(self.last_applied.get(desired.key_hash).as_ref(), desired.item.hash)
        });
        let is_backend = webhook.awaits.contains(&blocked.key) || (unreachable && blocked.key.is(SERVICE));
        let may_be_needed = !self.goal.applied
            && unreachable
            && blocked.phase < phase::WEBHOOKS
            && failed.tries() >= TRIES_BEFORE_DELETING;
        let is_earlier = blocked.phase < webhook.phase || successor.is_none();
        if (is_backend && (unreachable || !self.goal.applied)) || (is_outdated && is_earlier) || may_be_needed {
            self.delete_webhook(webhook);
        }
    }

    pub(super) fn unblock_pods(&mut self, item: &Item, trouble: &str) {
        // A webhook can block the pods of its own backend.
        let webhook = trouble
            .split_once("failed calling webhook \"")
            .and_then(|(_, rest)| self.goal.plan.webhook(rest.split('"').next()?));
        let may_write = !self.policy.suspended && (!self.goal.applied || self.policy.drift.mode != DriftMode::Report);
        if let Some(webhook) = webhook.filter(|webhook| may_write && webhook.awaits.contains(&item.key)) {
            self.delete_webhook(webhook);
        }
    }

    pub(super) fn delete_webhook(&mut self, webhook: Item) {
        let may_go =
            self.cluster.live(&webhook.key).is_some_and(|live| !live.keep && !live.suspended && !live.terminating);
        let is_queued = self.findings.repairs.iter().any(|(queued, _)| queued.key == webhook.key);
        if may_go && !is_queued && self.may_send(LastApplied::key_hash(&webhook.key)) {
            self.findings.repairs.push((webhook, Request::DeleteWebhook));
        }
    }

    /// A workload that has to be healthy before the object is applied, and is not.
    pub(super) fn unready_backend<'a>(&self, item: &'a Item) -> Option<&'a ObjectKey> {
        item.awaits.iter().find(|key| {
            let Some(backend) = item.revision.entry(key) else { return false };
            // A backend in a later phase cannot come first.
            let is_exempt = backend.ignore_health || backend.phase > item.phase;
            let applied = decide::is_reached(self.last_applied.get(LastApplied::key_hash(key)).as_ref(), backend.hash);
            let healthy =
                self.cluster.live(key).is_some_and(|live| live.health == Health::Current && !live.terminating);
            let current = self.goal.plan.revisions.first();
            let is_current = current.is_some_and(|current| Arc::ptr_eq(current, &item.revision));
            !is_exempt && !(healthy && (applied || !is_current))
        })
    }
}
