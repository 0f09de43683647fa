//! Keeps a bundle's own webhooks from blocking the bundle, without switching any of them off.
//!
//! A webhook that answers is obeyed: what it refuses waits until the revision's own configuration is in force. One that
//! cannot be reached lets through just what its own repair takes.

use std::sync::Arc;

use super::survey::{Request, Survey};
use crate::api::kinds::SERVICE;
use crate::api::{DriftMode, ObjectKey};
use crate::converge::decide;
use crate::converge::exemptions::{Exempt, Exemptions};
use crate::converge::health::Health;
use crate::converge::outcome::Failure;
use crate::revision::{Item, LastApplied, phase};
use crate::text;

/// After so many tries, an object that comes before the webhooks is taken to be needed by their backend in some way
/// that its manifest does not show.
const TRIES_BEFORE_EXEMPTING: u32 = 6;

impl Survey<'_> {
    fn refusal(&self, key_hash: u64) -> Option<&crate::cluster::ApiError> {
        if let Failure::Api(error) = self.history.failures.cause(key_hash)? { Some(error) } else { None }
    }

    pub(super) fn is_blocked_by_own_webhook(&self, key_hash: u64) -> bool {
        self.refusal(key_hash).is_some_and(|error| {
            let name = error.unreachable_webhook().or(error.refusing_webhook());
            error.is_conversion_failure() || name.is_some_and(|name| self.goal.plan.webhook(name).is_some())
        })
    }

    fn is_dropped(&self, configuration: &Item) -> bool {
        self.goal.plan.obsolete.iter().any(|desired| desired.item.key == configuration.key)
    }

    /// The webhook configuration that refuses the object, if the current revision drops it.
    pub(super) fn dropped_refuser(&self, key_hash: u64) -> Option<Item> {
        let name = self.refusal(key_hash)?.refusing_webhook()?;
        let mut dropped = self.goal.plan.obsolete.iter().map(|desired| &desired.item);
        dropped
            .find(|item| item.webhooks.iter().any(|it| it == name) && self.cluster.live(&item.key).is_some())
            .cloned()
    }

    /// Exempts an object from the unreachable webhook that blocks it, if that webhook cannot recover otherwise.
    pub(super) fn unblock(&mut self, key_hash: u64, blocked: &Item) {
        let Some(name) = self.refusal(key_hash).and_then(|error| error.unreachable_webhook()) else { return };
        let Some(configuration) = self.goal.plan.webhook(name) else { return };
        let backends = configuration.awaits.iter().cloned();
        let is_needed = blocked.key.is(SERVICE)
            || configuration.awaits.contains(&blocked.key)
            || self.history.needs.as_ref().is_some_and(|needs| needs.closure(backends).contains(&blocked.key));
        let tries = self.history.failures.get(key_hash).map_or(0, |failed| failed.tries());
        let may_be_needed = !self.goal.applied && blocked.phase < phase::WEBHOOKS && tries >= TRIES_BEFORE_EXEMPTING;
        if is_needed || may_be_needed || self.is_dropped(&configuration) {
            self.findings.blocked.push((Exempt::Object(blocked.key.clone()), name.to_owned()));
        }
    }

    /// A webhook can block the pods of its own backend. Only the workload's status tells, and only in words.
    pub(super) fn unblock_pods(&mut self, item: &Item, trouble: &str) {
        let name = trouble.split_once("failed calling webhook \"").and_then(|(_, rest)| rest.split('"').next());
        let is_its_own =
            |name: &&str| self.goal.plan.webhook(name).is_some_and(|found| found.awaits.contains(&item.key));
        let may_write = !self.policy.suspended && (!self.goal.applied || self.policy.drift.mode != DriftMode::Report);
        if let Some(name) = name.filter(|_| may_write).filter(is_its_own) {
            self.findings.blocked.push((Exempt::PodsOf(item.key.clone()), name.into()));
        }
    }

    /// Brings each webhook configuration to the exemptions that this survey has found due, which are usually none.
    pub(super) fn settle_exemptions(&mut self) {
        // A refusal names only the first webhook that failed, so the ones before it stay exempt.
        let blocked = std::mem::take(&mut self.findings.blocked);
        self.history.blocked.retain(|(exempt, _)| blocked.iter().any(|(still, _)| still == exempt));
        self.history.blocked.extend(blocked);
        let plan = self.goal.plan;
        for desired in plan.all().filter(|desired| desired.item.key.kind.is_webhook_configuration()) {
            let key = &desired.item.key;
            let Some(live) = self.cluster.live(key).filter(|live| !live.terminating) else { continue };
            let mut due = Exemptions::new();
            let applied = self.last_applied.get(desired.key_hash).and_then(|entry| plan.applied(key, entry.hash));
            let is_here = |name: &String| {
                !live.keep && !live.suspended && applied.as_ref().unwrap_or(&desired.item).webhooks.contains(name)
            };
            for (exempt, name) in self.history.blocked.iter().filter(|(_, name)| is_here(name)) {
                due.entry(name.clone()).or_default().insert(exempt.clone());
            }
            let (request, progress) = (Request::Exempt(Arc::new(due.clone())), &mut self.findings.progress);
            if live.has_exemptions {
                let exempt = text::some_of(due.values().flatten(), 3, ", ");
                let what = if due.is_empty() { "some requests" } else { &exempt };
                progress
                    .warnings
                    .push(format!("{key} lets {what} through unchecked, since its backend cannot be reached"));
            }
            let slot = request.slot(key);
            let is_in_place = if due.is_empty() {
                !live.has_exemptions
            } else {
                live.has_exemptions && self.history.exempted.get(&slot) == Some(&due)
            };
            if is_in_place {
                self.history.failures.remove(slot);
                continue;
            }
            progress
                .warnings
                .extend(self.history.failures.cause(slot).map(|failure| format!("cannot change {key}: {failure}")));
            // Even a suspension does not keep a webhook from being put back.
            if (self.policy.user.is_some() || !self.policy.needs_user) && self.may_send(slot) {
                self.findings.repairs.push((desired.item.clone(), request));
            }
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
