//! Finds the objects that have drifted from what was applied to them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::followers::Duty;
use super::survey::{Request, Survey};
use crate::api::kinds::{CRD, NAMESPACE};
use crate::api::{DriftMode, ObjectKey, reason};
use crate::cluster::Topic;
use crate::converge::causes::topics_of;
use crate::converge::decide::{self, Sync};
use crate::converge::live::Live;
use crate::converge::outcome::Purpose;
use crate::converge::plan::Desired;
use crate::converge::progress::Unsaved;
use crate::revision::{AppliedEntry, Item, Trust};
use crate::text;

const COMPARE_INTERVAL: Duration = Duration::from_secs(1);

impl Survey<'_> {
    /// Repairs an object to the manifest of an older revision, which is the last that was applied to it.
    pub(super) fn keep_as_it_was(&mut self, Desired { item, key_hash, .. }: &Desired) {
        let Some(entry) = self.last_applied.get(*key_hash) else { return };
        let Some(applied) = self.goal.plan.applied(&item.key, entry.hash) else { return };
        let live = self.cluster.live(&item.key);
        let is_failing_to_upgrade = self.history.failures.get(*key_hash).is_some() && applied.hash != item.hash;
        // A webhook configuration that was deleted comes back only as the current revision has it.
        if is_failing_to_upgrade || (item.key.kind.is_webhook_configuration() && !self.goal.applied && live.is_none()) {
            return;
        }
        if entry.trust == Trust::Doubtful {
            // An earlier process may have applied the newer manifest already, and repair must not undo that.
            let has_changed = live.is_some_and(|live| {
                (self.cluster.fingerprint(&item.key, &live), live.stamp) != (entry.fields, entry.stamp)
            });
            let is_obsolete = || self.goal.plan.obsolete.iter().any(|desired| desired.key_hash == *key_hash);
            if has_changed || (applied.hash == item.hash && !is_obsolete()) {
                return;
            }
            self.last_applied.set(*key_hash, AppliedEntry { trust: Trust::Stored, ..entry });
        }
        self.keep(*key_hash, &applied);
    }

    /// Repairs an object that `item` has been applied to.
    pub(super) fn keep(&mut self, key_hash: u64, item: &Item) {
        let Some(entry) = self.last_applied.get(key_hash).filter(|_| !self.cluster.skips(item)) else { return };
        let (key, live) = (&item.key, self.cluster.live(&item.key));
        match self.duty(key_hash, item, entry, live.as_deref()) {
            Duty::Own => {}
            Duty::None => return,
            Duty::Verify => return self.repair(key_hash, item, live.as_deref()),
        }
        let Some(sync) = self.sync(item, &entry, live.as_deref()) else { return };
        let is_annotated = live.as_ref().is_some_and(|live| live.suspended);
        if is_annotated {
            self.findings.progress.suspended.push(key.clone());
        }
        let is_suspended = is_annotated || self.policy.suspended;
        // A certificate is renewed in mode Report too, since it would expire otherwise.
        let is_outdated = self.cluster.certificate_digest(item).is_some_and(|digest| digest != entry.addition);
        if is_outdated && live.is_some() && !is_suspended {
            return self.repair(key_hash, item, live.as_deref());
        }
        if sync == Sync::Yes {
            if let Some(live) = live.as_ref().filter(|_| entry.trust == Trust::Stored && entry.uid != 0) {
                let fresh = AppliedEntry { stamp: live.stamp, uid: live.uid_hash(), trust: Trust::Fresh, ..entry };
                if fresh.uid != entry.uid {
                    self.findings.progress.unsaved = Unsaved::Facts;
                }
                self.last_applied.set(key_hash, fresh);
            }
            // An earlier release did not record generated values, and a comparison reads them.
            if live.is_some() && !item.generated.is_empty() && self.last_applied.generated(key_hash).is_none() {
                self.differs(key_hash, item, &live);
                return;
            }
            return self.history.failures.remove(key_hash);
        }
        if live.is_none() && self.goal.paused.contains(key) {
            return self.findings.progress.vacated.push(key.clone());
        }
        // A new revision could not turn healthy with an object missing, so even mode Report creates it.
        let only_reports = self.policy.drift.mode == DriftMode::Report && (live.is_some() || self.goal.applied);
        let hands_off = if is_suspended { Some(reason::SUSPENDED) } else { only_reports.then_some(reason::REPORT) };
        let needs_comparing = sync == Sync::Unsure || (hands_off.is_some() && live.is_some());
        if needs_comparing && !self.differs(key_hash, item, &live) {
            return;
        }
        match hands_off {
            Some(reason) => {
                self.findings.progress.drifted.push((reason, format!("{key} {}", describe_drift(live.as_deref()))))
            }
            None => self.repair(key_hash, item, live.as_deref()),
        }
    }

    /// `None` while nothing can be said or done.
    fn sync(&mut self, item: &Item, entry: &AppliedEntry, live: Option<&Live>) -> Option<Sync> {
        let key = &item.key;
        Some(match live {
            // A Namespace that davit found, and has not written to, only has to exist.
            _ if key.is(NAMESPACE) && entry.uid == 0 => {
                self.findings.progress.topics.insert(Topic::Namespace(key.name.clone()));
                let is_vacant = !item.if_absent && live.is_none() && self.cluster.is_listed(&key.kind);
                if self.cluster.has_namespace(&key.name) && !is_vacant { Sync::Yes } else { Sync::No }
            }
            // So does a chart's CRD that is nobody's.
            _ if key.is(CRD) && item.if_absent && entry.uid == 0 && live.is_none_or(|live| live.fields == 0) => {
                if self.cluster.has_crd(&key.name)? && !self.policy.adopt { Sync::Yes } else { Sync::No }
            }
            Some(live) if live.terminating => return None,
            Some(live) if *live.owner != *self.policy.owner => Sync::No,
            None if !self.cluster.is_listed(&key.kind) => return None,
            live => decide::sync(entry, live.map(|live| (live, self.cluster.fingerprint(key, live)))),
        })
    }

    /// Whether the last dry run found a difference. Asks for another if that one is out of date.
    fn differs(&mut self, key_hash: u64, item: &Item, live: &Option<Arc<Live>>) -> bool {
        let may_send = self.may_send(key_hash);
        let (last, requeue) = (self.history.comparisons.get(&key_hash), &mut self.findings.progress.requeue);
        // An edit of a field that is no longer davit's shows only in the resource version.
        let is_current = last.is_some_and(|last| last.of == *live);
        if !is_current
            && may_send
            && last.is_none_or(|last| requeue.unless_reached(last.at + COMPARE_INTERVAL, self.now))
        {
            self.findings.repairs.push((item.clone(), Request::Write(Purpose::Compare)));
        }
        last.is_some_and(|last| last.differs)
    }

    fn repair(&mut self, key_hash: u64, item: &Item, live: Option<&Live>) {
        let (key, progress) = (&item.key, &mut self.findings.progress);
        if let Some(conflict) = self.history.conflicts.paused(key_hash, self.now, &mut progress.requeue) {
            let manager = live.and_then(|live| live.other_manager.as_deref()).or(conflict.manager.as_deref());
            let manager = manager.map_or("something".into(), |name| format!("field manager \"{name}\""));
            return progress
                .drifted
                .push((reason::FIGHT, format!("{manager} keeps {}", describe_fight(key, &conflict.fields))));
        }
        let failed = self.history.failures.get(key_hash);
        let is_first_try = failed.is_none();
        if let Some(failed) = failed {
            progress.topics.extend(topics_of(key, &failed.failure));
            if !failed.is_transient() {
                progress.drifted.push((reason::REPAIR_FAILED, format!("{key} cannot be repaired: {}", failed.failure)));
            }
            self.unblock(key_hash, item);
        }
        // A webhook that is registered without a backend would refuse whatever it covers.
        let waits = live.is_none()
            && key.kind.is_webhook_configuration()
            && (self.unready_backend(item).is_some()
                || self.history.failures.keys().any(|key_hash| self.is_blocked_by_own_webhook(key_hash)));
        let sends = !waits && self.may_send(key_hash);
        self.findings.progress.repairing |= is_first_try && (sends || self.is_busy(key_hash));
        if sends {
            self.findings.repairs.push((item.clone(), Request::Write(Purpose::Repair)));
        }
    }
}

fn describe_fight(key: &ObjectKey, fields: &[String]) -> String {
    if fields.is_empty() {
        return format!(
            "changing {key}, so davit repairs it less often; stop it, or list the field in spec.drift.ignore"
        );
    }
    let (named, paths) = (text::some_of(fields, 8, ", "), json!(fields[..fields.len().min(8)]));
    let (kind, name) = (&key.kind.kind, json!(key.name));
    format!(
        "changing {key} at {named}, so davit repairs it less often; stop it, or add this to spec.drift.ignore: {{target: {{kind: {kind}, name: {name}}}, paths: {paths}}}"
    )
}

fn describe_drift(live: Option<&Live>) -> String {
    match live.map(|live| live.other_manager.as_deref()) {
        None => "is missing or has lost its labels".into(),
        Some(None) => "differs from the bundle".into(),
        Some(Some(manager)) => format!("differs from the bundle (last changed by \"{manager}\")"),
    }
}
