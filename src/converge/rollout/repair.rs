//! Keeps what has been applied as it was.

use std::sync::Arc;
use std::time::Duration;

use super::webhooks::unready_backend;
use super::{Action, Rollout, RolloutInput, Survey};
use crate::api::kinds::NAMESPACE;
use crate::api::{DriftMode, reason};
use crate::cluster::Topic;
use crate::converge::decide::{self, Sync};
use crate::converge::live::Live;
use crate::converge::plan::Desired;
use crate::converge::{Purpose, topics_of};
use crate::revision::{AppliedEntry, Item, Trust};

const COMPARE_INTERVAL: Duration = Duration::from_secs(1);

impl Rollout {
    /// Repairs an object to the older entry that it was last brought to.
    pub(super) fn keep_as_it_was(
        &mut self,
        input: &mut RolloutInput<'_>,
        Desired { item, key_hash, .. }: &Desired,
        survey: &mut Survey,
    ) {
        let Some(entry) = input.last_applied.get(*key_hash) else { return };
        let Some(applied) = input.plan.applied(&item.key, entry.hash) else { return };
        // A lifted webhook configuration comes back only as the current revision has it.
        if self.failures.get(*key_hash).is_some() && applied.hash != item.hash
            || applied.key.kind.is_webhook_configuration()
                && !input.applied
                && input.session.caches.get(&item.key).is_none()
        {
            return;
        }
        if entry.trust == Trust::Doubtful {
            // It may have the newer content already, and repair must not take it back.
            match input.session.caches.get(&item.key) {
                Some(live)
                    if (input.session.fingerprint(&item.key, &live), live.stamp) != (entry.fields, entry.stamp) =>
                {
                    return;
                }
                _ if applied.hash == item.hash
                    && input.plan.obsolete.iter().all(|desired| desired.key_hash != *key_hash) =>
                {
                    return;
                }
                _ => input.last_applied.set(*key_hash, AppliedEntry { trust: Trust::Stored, ..entry }),
            }
        }
        self.keep(input, *key_hash, &applied, survey);
    }

    /// Repairs an object that `item` has been applied to.
    pub(super) fn keep(&mut self, input: &mut RolloutInput<'_>, key_hash: u64, item: &Item, survey: &mut Survey) {
        let (session, key) = (input.session, &item.key);
        let (Some(entry), live) = (input.last_applied.get(key_hash), session.caches.get(key)) else { return };
        if session.skips(item) {
            return;
        }
        if key.is(NAMESPACE) && entry.uid == 0 {
            survey.progress.topics.insert(Topic::Namespace(key.name.clone()));
        }
        let sync = match &live {
            // It was left to its owner, and only has to exist.
            _ if key.is(NAMESPACE) && entry.uid == 0 => {
                let is_vacant = !item.if_absent && live.is_none() && session.caches.is_complete(&key.kind);
                if session.shared.watches.has_namespace(&key.name) && !is_vacant { Sync::Yes } else { Sync::No }
            }
            Some(live) if live.terminating => return,
            Some(live) if *live.owner != *session.owner() => Sync::No,
            None if !session.caches.is_complete(&key.kind) => return,
            live => decide::sync(&entry, live.as_ref().map(|live| (&**live, session.fingerprint(key, live)))),
        };
        let is_suspended = live.as_ref().is_some_and(|live| live.suspended);
        if is_suspended {
            survey.progress.suspended.push(key.clone());
        }
        // A certificate is renewed in mode Report too, since it would expire otherwise.
        let is_outdated = session.keyring.digest(item).is_some_and(|digest| digest != entry.addition);
        if is_outdated && live.is_some() && !is_suspended && !session.policy.suspended {
            return self.repair(input, key_hash, item, live.as_deref(), survey);
        }
        if sync == Sync::Yes {
            if let Some(live) = live.filter(|_| entry.trust == Trust::Stored && entry.uid != 0) {
                input.last_applied.set(
                    key_hash,
                    AppliedEntry { stamp: live.stamp, uid: live.uid_hash(), trust: Trust::Fresh, ..entry },
                );
            }
            return self.failures.remove(key_hash);
        }
        let hands_off = if is_suspended || session.policy.suspended {
            Some(reason::SUSPENDED)
        } else {
            // A new revision could not turn healthy with an object missing.
            let is_needed = live.is_none() && !input.applied;
            (session.policy.drift.mode == DriftMode::Report && !is_needed).then_some(reason::REPORT)
        };
        let must_know = sync == Sync::Unsure || (hands_off.is_some() && live.is_some());
        if must_know && !self.differs(key_hash, item, &live, survey) {
            return;
        }
        match hands_off {
            Some(reason) => {
                survey.progress.drifted.push((reason, format!("{key} {}", describe_drift(live.as_deref()))))
            }
            None => self.repair(input, key_hash, item, live.as_deref(), survey),
        }
    }

    /// Whether a dry run has found a difference. Asks for one if the last is out of date.
    fn differs(&mut self, key_hash: u64, item: &Item, live: &Option<Arc<Live>>, survey: &mut Survey) -> bool {
        let requeue = &mut survey.progress.requeue;
        let last = self.differences.get(&key_hash);
        // An edit of a field that is no longer davit's shows only in the version.
        let is_current = last.is_some_and(|last| last.seen == *live);
        let may_ask = !self.in_flight.is_busy(key_hash) && self.failures.may_try(key_hash, requeue);
        if !is_current && may_ask && last.is_none_or(|last| requeue.due(last.at + COMPARE_INTERVAL)) {
            survey.repairs.push((key_hash, Action::Write(item.clone(), Purpose::Compare)));
        }
        last.is_some_and(|last| last.differs)
    }

    fn repair(
        &mut self,
        input: &RolloutInput<'_>,
        key_hash: u64,
        item: &Item,
        live: Option<&Live>,
        survey: &mut Survey,
    ) {
        let (key, progress) = (&item.key, &mut survey.progress);
        if let Some(other_manager) = self.conflicts.pause(key_hash, &mut progress.requeue) {
            let other_manager = live
                .and_then(|live| live.other_manager.as_deref())
                .or(other_manager)
                .map_or("something".into(), |name| format!("field manager \"{name}\""));
            let advice = "so davit repairs it less often; stop it, or list the field in spec.drift.ignore";
            return progress.drifted.push((reason::FIGHT, format!("{other_manager} keeps changing {key}, {advice}")));
        }
        if let Some(backoff) = self.failures.get(key_hash) {
            progress.topics.extend(topics_of(key, &backoff.failure));
            if !backoff.is_transient() {
                progress
                    .drifted
                    .push((reason::REPAIR_FAILED, format!("{key} cannot be repaired: {}", backoff.failure)));
            }
            self.delete_webhook_if_blocking(input, key_hash, item, survey);
        }
        // A webhook that is registered without a backend would refuse whatever it covers.
        let waits = live.is_none()
            && item.key.kind.is_webhook_configuration()
            && (unready_backend(input, item).is_some()
                || self.failures.iter().any(|(key_hash, _)| self.is_blocked_by_own_webhook(input, key_hash)));
        if self.in_flight.is_busy(key_hash) {
            survey.progress.repairing |= self.failures.get(key_hash).is_none();
        } else if !waits && self.failures.may_try(key_hash, &mut survey.progress.requeue) {
            survey.progress.repairing |= self.failures.get(key_hash).is_none();
            survey.repairs.push((key_hash, Action::Write(item.clone(), Purpose::Repair)));
        }
    }
}

fn describe_drift(live: Option<&Live>) -> String {
    match live.map(|live| live.other_manager.as_deref()) {
        None => "is missing or has lost its labels".into(),
        Some(None) => "differs from the bundle".into(),
        Some(Some(other_manager)) => format!("differs from the bundle (last changed by \"{other_manager}\")"),
    }
}
