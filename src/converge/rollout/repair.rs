//! Keeps what has been applied as it was.

use std::sync::Arc;
use std::time::Duration;

use super::webhooks::unready_backend;
use super::{Action, Pass, Rollout, Survey};
use crate::api::kinds::NAMESPACE;
use crate::api::{DriftMode, reason};
use crate::cluster::Topic;
use crate::converge::decide::{self, Sync};
use crate::converge::live::Live;
use crate::converge::plan::Want;
use crate::converge::{Purpose, topics_of};
use crate::revision::{Item, Mark, Trust};

const COMPARE_INTERVAL: Duration = Duration::from_secs(1);

impl Rollout {
    /// Repairs an object to the older entry that it was last brought to.
    pub(super) fn keep_as_it_was(&mut self, pass: &mut Pass<'_>, Want { item, slot, .. }: &Want, survey: &mut Survey) {
        let Some(mark) = pass.ledger.get(*slot) else { return };
        let Some(applied) = pass.plan.applied(&item.key, mark.hash) else { return };
        // A lifted webhook configuration comes back only as the current revision has it.
        if self.setbacks.get(*slot).is_some() && applied.hash != item.hash
            || applied.key.kind.is_webhook_configuration()
                && !pass.applied
                && pass.session.views.get(&item.key).is_none()
        {
            return;
        }
        if mark.trust == Trust::Doubtful {
            // It may have the newer content already, and repair must not take it back.
            match pass.session.views.get(&item.key) {
                Some(live) if (pass.session.fingerprint(&item.key, &live), live.stamp) != (mark.fields, mark.stamp) => {
                    return;
                }
                _ if applied.hash == item.hash && pass.plan.obsolete.iter().all(|want| want.slot != *slot) => return,
                _ => pass.ledger.set(*slot, Mark { trust: Trust::Stored, ..mark }),
            }
        }
        self.keep(pass, *slot, &applied, survey);
    }

    /// Repairs an object that `item` has been applied to.
    pub(super) fn keep(&mut self, pass: &mut Pass<'_>, slot: u64, item: &Item, survey: &mut Survey) {
        let (session, key) = (pass.session, &item.key);
        let (Some(mark), live) = (pass.ledger.get(slot), session.views.get(key)) else { return };
        if session.skips(item) {
            return;
        }
        if key.is(NAMESPACE) && mark.uid == 0 {
            survey.progress.topics.insert(Topic::Namespace(key.name.clone()));
        }
        let sync = match &live {
            // It was left to its owner, and only has to exist.
            _ if key.is(NAMESPACE) && mark.uid == 0 => {
                let is_vacant = !item.if_absent && live.is_none() && session.views.is_complete(&key.kind);
                if session.shared.watches.has_namespace(&key.name) && !is_vacant { Sync::Yes } else { Sync::No }
            }
            Some(live) if live.terminating => return,
            Some(live) if *live.owner != *session.owner() => Sync::No,
            None if !session.views.is_complete(&key.kind) => return,
            live => decide::sync(&mark, live.as_ref().map(|live| (&**live, session.fingerprint(key, live)))),
        };
        let is_suspended = live.as_ref().is_some_and(|live| live.suspended);
        if is_suspended {
            survey.progress.suspended.push(key.clone());
        }
        // A certificate is renewed in mode Report too, since it would expire otherwise.
        let is_outdated = session.keyring.digest(item).is_some_and(|digest| digest != mark.addition);
        if is_outdated && live.is_some() && !is_suspended && !session.policy.suspended {
            return self.repair(pass, slot, item, live.as_deref(), survey);
        }
        if sync == Sync::Yes {
            if let Some(live) = live.filter(|_| mark.trust == Trust::Stored && mark.uid != 0) {
                pass.ledger.set(slot, Mark { stamp: live.stamp, uid: live.uid_hash(), trust: Trust::Fresh, ..mark });
            }
            return self.setbacks.remove(slot);
        }
        let hands_off = if is_suspended || session.policy.suspended {
            Some(reason::SUSPENDED)
        } else {
            // A new revision could not turn healthy with an object missing.
            let is_needed = live.is_none() && !pass.applied;
            (session.policy.drift.mode == DriftMode::Report && !is_needed).then_some(reason::REPORT)
        };
        let must_know = sync == Sync::Unsure || (hands_off.is_some() && live.is_some());
        if must_know && !self.differs(slot, item, &live, survey) {
            return;
        }
        match hands_off {
            Some(reason) => {
                survey.progress.drifted.push((reason, format!("{key} {}", describe_drift(live.as_deref()))))
            }
            None => self.repair(pass, slot, item, live.as_deref(), survey),
        }
    }

    /// Whether a dry run has found a difference. Asks for one if the last is out of date.
    fn differs(&mut self, slot: u64, item: &Item, live: &Option<Arc<Live>>, survey: &mut Survey) -> bool {
        let alarm = &mut survey.progress.alarm;
        let last = self.differences.get(&slot);
        // An edit of a field that is no longer davit's shows only in the version.
        let is_current = last.is_some_and(|last| last.seen == *live);
        let may_ask = !self.in_flight.is_busy(slot) && self.setbacks.may_try(slot, alarm);
        if !is_current && may_ask && last.is_none_or(|last| alarm.due(last.at + COMPARE_INTERVAL)) {
            survey.repairs.push((slot, Action::Write(item.clone(), Purpose::Compare)));
        }
        last.is_some_and(|last| last.differs)
    }

    fn repair(&mut self, pass: &Pass<'_>, slot: u64, item: &Item, live: Option<&Live>, survey: &mut Survey) {
        let (key, progress) = (&item.key, &mut survey.progress);
        if let Some(rival) = self.fights.pause(slot, &mut progress.alarm) {
            let rival = live
                .and_then(|live| live.rival.as_deref())
                .or(rival)
                .map_or("something".into(), |name| format!("field manager \"{name}\""));
            let advice = "so davit repairs it less often; stop it, or list the field in spec.drift.ignore";
            return progress.drifted.push((reason::FIGHT, format!("{rival} keeps changing {key}, {advice}")));
        }
        if let Some(setback) = self.setbacks.get(slot) {
            progress.topics.extend(topics_of(key, &setback.failure));
            if !setback.is_passing() {
                progress
                    .drifted
                    .push((reason::REPAIR_FAILED, format!("{key} cannot be repaired: {}", setback.failure)));
            }
            self.lift_if_in_the_way(pass, slot, item, survey);
        }
        // A webhook that is registered without a backend would refuse whatever it covers.
        let waits = live.is_none()
            && item.key.kind.is_webhook_configuration()
            && (unready_backend(pass, item).is_some()
                || self.setbacks.iter().any(|(slot, _)| self.is_blocked_by_own_webhook(pass, slot)));
        if self.in_flight.is_busy(slot) {
            survey.progress.repairing |= self.setbacks.get(slot).is_none();
        } else if !waits && self.setbacks.may_try(slot, &mut survey.progress.alarm) {
            survey.progress.repairing |= self.setbacks.get(slot).is_none();
            survey.repairs.push((slot, Action::Write(item.clone(), Purpose::Repair)));
        }
    }
}

fn describe_drift(live: Option<&Live>) -> String {
    match live.map(|live| live.rival.as_deref()) {
        None => "is missing or has lost its labels".into(),
        Some(None) => "differs from the bundle".into(),
        Some(Some(rival)) => format!("differs from the bundle (last changed by \"{rival}\")"),
    }
}
