//! Phase gating: which objects may be brought to the current revision now.

use super::survey::{Findings, Request, Survey};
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

impl Survey<'_> {
    pub fn run(mut self) -> Findings {
        let plan = self.goal.plan;
        // The earliest turn that is not finished. Later turns wait for it.
        let mut open_turn = (i32::MAX, u32::MAX);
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
                    (open_turn, complete) = (open_turn.min(*turn), false);
                }
            } else {
                complete = false;
                if !(*turn <= open_turn && self.advance(desired)) {
                    self.keep_as_it_was(desired);
                }
                open_turn = self.blocks_after(desired).map_or(open_turn, |turn| open_turn.min(turn));
            }
            self.judge_health(desired, live.as_deref(), is_reached);
        }
        if !self.goal.pruning {
            plan.obsolete.iter().for_each(|desired| self.keep_as_it_was(desired));
        }
        self.findings.progress.complete = complete;
        self.findings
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

    /// The last turn that may go ahead while this object is not applied. `None` if it holds nothing back.
    fn blocks_after(&self, Desired { key_hash, turn, .. }: &Desired) -> Option<(i32, u32)> {
        if self.goal.rollback && self.history.failures.get(*key_hash).is_some_and(|failed| !failed.is_transient()) {
            return None;
        }
        // An object that the bundle's own webhook blocks must not hold back the fix for that webhook's backend.
        Some(if self.is_blocked_by_own_webhook(*key_hash) { (*turn).max((phase::WEBHOOKS - 1, 0)) } else { *turn })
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
            self.delete_webhook_if_blocking(*key_hash, item);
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
