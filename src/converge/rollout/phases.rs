//! Phase gating: which objects may be brought to the current revision now.

use std::collections::HashSet;

use super::survey::{Findings, Request, Survey};
use crate::api::ObjectKey;
use crate::api::kinds::CRD;
use crate::cluster::Topic;
use crate::converge::causes::topics_of;
use crate::converge::decide;
use crate::converge::health::Health;
use crate::converge::live::Live;
use crate::converge::outcome::{Failure, Purpose};
use crate::converge::plan::Desired;
use crate::converge::progress::Progress;
use crate::revision::{AppliedEntry, Item, phase};

/// The tries after which an object is no longer expected to pass in a moment. A deletion is given more.
const TRIES_BEFORE_PASSING: u32 = 2;
const TRIES_WHILE_TERMINATING: u32 = 6;

type Turn = (i32, u32);
const LAST_TURN: Turn = (i32::MAX, u32::MAX);

/// What keeps later objects waiting.
struct Gate<'a> {
    /// The earliest turn that is under way. All later turns wait for it.
    open_turn: Turn,
    /// The objects that keep failing, and those that need one of them. The others go past.
    stuck: HashSet<&'a ObjectKey>,
    first_stuck: Turn,
    /// The dropped webhook configurations that refuse an object.
    refusers: Vec<Item>,
    /// What they refuse.
    refused: Vec<&'a ObjectKey>,
    /// The other objects that are not applied, or not healthy.
    unsettled: Vec<&'a ObjectKey>,
}

impl Survey<'_> {
    pub fn run(mut self) -> Findings {
        let (plan, (stuck, refusers, refused, unsettled)) = (self.goal.plan, Default::default());
        let mut gate = Gate { open_turn: LAST_TURN, first_stuck: LAST_TURN, stuck, refusers, refused, unsettled };
        let mut complete = true;
        for desired in &plan.wanted {
            let Desired { item, key_hash, turn } = desired;
            if self.is_skipped(desired) {
                continue;
            }
            let (entry, live) = (self.last_applied.get(*key_hash), self.cluster.live(&item.key));
            let is_upgrading = self.history.in_flight.get(key_hash) == Some(&Request::Write(Purpose::Upgrade));
            let is_reached = decide::is_reached(entry.as_ref(), item.hash) && !is_upgrading;
            if is_reached {
                self.keep(*key_hash, item);
                let progress = &mut self.findings.progress;
                if !self.goal.applied && is_awaited(item, entry.unwrap_or_default(), live.as_deref(), progress) {
                    gate.open_turn = gate.open_turn.min(*turn);
                    complete &= turn.0 > self.goal.last_phase;
                }
            } else if turn.0 > self.goal.last_phase {
                self.keep_as_it_was(desired);
            } else {
                complete = false;
                self.pass_gate(desired, &mut gate);
            }
            let unhealthy = self.findings.progress.unhealthy.len();
            self.judge_health(desired, live.as_deref(), is_reached);
            gate.unsettled
                .extend((is_reached && self.findings.progress.unhealthy.len() > unhealthy).then_some(&item.key));
        }
        // Without the dropped configuration, the revision's own rules are in force.
        if !gate.refusers.is_empty() && !self.policy.suspended && !self.could_settle_further(&gate) {
            gate.refusers.iter().for_each(|refuser| self.displace(refuser, true));
        }
        if !self.goal.pruning {
            let is_held_by_another = |key: &ObjectKey| {
                key.is_shareable() && self.cluster.live(key).is_some_and(|live| *live.owner != *self.policy.owner)
            };
            let is_own = |key: &ObjectKey| !self.cluster.is_anothers(key) && !is_held_by_another(key);
            let own: Vec<_> = plan.obsolete.iter().filter(|desired| is_own(&desired.item.key)).collect();
            own.into_iter().for_each(|desired| self.keep_as_it_was(desired));
        }
        self.settle_exemptions();
        self.yield_to_installer();
        self.findings.progress.complete = complete;
        self.findings
    }

    /// What needs a refused object cannot settle before that is let in. A new webhook is waited for even so, since it
    /// may be what takes the dropped one's place.
    fn could_settle_further(&self, gate: &Gate<'_>) -> bool {
        let is_new_webhook = |Desired { item, key_hash, .. }: &&Desired| {
            item.key.kind.is_webhook_configuration()
                && !decide::is_reached(self.last_applied.get(*key_hash).as_ref(), item.hash)
        };
        let new_webhooks = Vec::from_iter(self.goal.plan.wanted.iter().filter(is_new_webhook).map(|it| &it.item));
        gate.unsettled.iter().any(|key| {
            let needed = self.history.needs.as_ref().map(|needs| needs.closure([(*key).clone()])).unwrap_or_default();
            !gate.refused.iter().any(|refused| needed.contains(*refused))
                || new_webhooks.iter().any(|webhook| webhook.key == **key || webhook.awaits.contains(*key))
        })
    }

    /// Advances an object that is not applied yet if it may go, and notes what has to wait for it.
    fn pass_gate<'a>(&mut self, desired: &'a Desired, gate: &mut Gate<'a>) {
        let Desired { item, key_hash, turn } = desired;
        let mut needed = self.history.needs.iter().flat_map(|needs| needs.of(&item.key));
        let is_behind = gate.first_stuck < *turn && (item.is_ordered() || needed.any(|key| gate.stuck.contains(key)));
        drop(needed);
        let may_go = *turn <= gate.open_turn && !is_behind;
        if !(may_go && self.advance(desired)) {
            self.keep_as_it_was(desired);
        }
        let refuser = self.dropped_refuser(*key_hash);
        gate.unsettled.extend((may_go && refuser.is_none()).then_some(&item.key));
        gate.refused.extend(refuser.is_some().then_some(&item.key));
        gate.refusers.extend(refuser);
        let failed = self.history.failures.get(*key_hash);
        let is_stuck = failed.is_some_and(|failed| {
            let is_going = matches!(failed.failure, Failure::Terminating(_) | Failure::Recreating);
            failed.tries() >= if is_going { TRIES_WHILE_TERMINATING } else { TRIES_BEFORE_PASSING }
        });
        if self.goal.rollback && failed.is_some_and(|failed| !failed.is_transient()) {
            // An object that cannot go back keeps nothing else from it.
        } else if self.is_blocked_by_own_webhook(*key_hash) {
            // The webhook's new backend and configuration may be what lets it through.
            gate.open_turn = gate.open_turn.min((*turn).max((phase::WEBHOOKS, 0)));
        } else if (is_stuck || is_behind) && !item.is_ordered() && self.history.needs.is_some() {
            gate.stuck.insert(&item.key);
            gate.first_stuck = gate.first_stuck.min(*turn);
        } else {
            gate.open_turn = gate.open_turn.min(*turn);
        }
    }

    /// Whether the object is optional, and the cluster does not serve its API. If so, status says that.
    fn is_skipped(&mut self, Desired { item, key_hash, .. }: &Desired) -> bool {
        let lacks_version = matches!(self.history.failures.cause(*key_hash), Some(Failure::Unserved(_)));
        let is_skipped = self.cluster.skips(item) || (item.optional && lacks_version);
        if is_skipped {
            let progress = &mut self.findings.progress;
            progress.skipped.push(format!("{}: the cluster does not serve {}", item.key, item.api()));
            progress.topics.insert(Topic::Group(item.key.kind.group.clone()));
        }
        is_skipped
    }

    /// Takes an object towards the current revision. False if it has to wait.
    fn advance(&mut self, Desired { item, key_hash, .. }: &Desired) -> bool {
        if self.policy.suspended {
            return false;
        }
        if let Some(failed) = self.history.failures.get(*key_hash) {
            let progress = &mut self.findings.progress;
            let list = if failed.is_transient() { &mut progress.waiting } else { &mut progress.failures };
            list.push(format!("{}: {}", item.key, failed.failure));
            progress.topics.extend(topics_of(&item.key, &failed.failure));
            self.unblock(*key_hash, item);
            self.clear_the_way(*key_hash);
        }
        if self.is_busy(*key_hash) {
            return true;
        }
        if let Some(backend) = self.unready_backend(item) {
            self.findings.progress.waiting.push(format!("{} waits for {backend} to be healthy", item.key));
            return false;
        }
        if !self.may_send(*key_hash) {
            return false;
        }
        // After the loss of the state there is no entry, and it is still a repair if the revision was applied.
        let purpose = if self.goal.applied { Purpose::Repair } else { Purpose::Upgrade };
        self.findings.upgrades.push((item.clone(), Request::Write(purpose)));
        true
    }
}

/// Whether later turns must still wait for an object that has been applied. If so, `progress` says why.
fn is_awaited(item: &Item, entry: AppliedEntry, live: Option<&Live>, progress: &mut Progress) -> bool {
    let (key, health) = (&item.key, live.map(|live| &live.health));
    if key.is(CRD) && health.is_some_and(|health| *health != Health::Current) {
        progress.waiting.push(format!("waiting for {key} to be established"));
    } else if !item.runs() || item.ignore_health || (entry.finished && !entry.failed) {
        return false;
    } else if entry.failed {
        progress
            .failures
            .push(format!("the hook {key} failed; once it is gone, set davit.dev/refresh to run it again"));
    } else if let Some(Health::Failed(cause)) = health {
        progress.failures.push(format!("the hook {key} failed ({cause}); delete it to run it again"));
    } else {
        progress.waiting.push(format!("waiting for the hook {key} to complete"));
    }
    true
}
