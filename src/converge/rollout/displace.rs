//! Removes a dropped object before pruning would, where it keeps the current revision from being applied.

use super::survey::{Request, Survey};
use crate::api::Recreate;
use crate::converge::outcome::Failure;
use crate::converge::progress::Unsaved;
use crate::revision::{Item, LastApplied};

impl Survey<'_> {
    /// The dropped object that the API server has named as the cause of a failure.
    pub(super) fn clear_the_way(&mut self, key_hash: u64) {
        let Some(Failure::InTheWay(_, key)) = self.history.failures.cause(key_hash) else { return };
        if let Some(blocker) = self.goal.plan.obsolete.iter().find(|desired| desired.item.key == **key) {
            // What a rollback drops has never been healthy.
            self.displace(&blocker.item, self.policy.recreate == Recreate::Workloads || self.goal.rollback);
        }
    }

    /// Once the blocker is gone, by davit's hand or a person's, repair must not put it back.
    pub(super) fn displace(&mut self, blocker: &Item, may_delete: bool) {
        let (key, key_hash) = (&blocker.key, LastApplied::key_hash(&blocker.key));
        let live = self.cluster.live(key);
        let is_protected = blocker.keep || key.kind.holds_data();
        let deletes = may_delete && live.as_ref().is_some_and(|live| !is_protected && !live.keep && !live.terminating);
        let is_gone = live.is_none() && self.cluster.is_listed(&key.kind);
        if (deletes || is_gone) && self.last_applied.get(key_hash).is_some_and(|entry| entry.hash != 0) {
            self.last_applied.abandon(key_hash);
            self.findings.progress.unsaved = Unsaved::Facts;
            self.history.failures.reset_backoff(self.now);
        }
        let is_queued = self.findings.repairs.iter().any(|(queued, _)| queued.key == *key);
        if deletes && !is_queued && self.may_send(key_hash) {
            self.findings.repairs.push((blocker.clone(), Request::Remove));
        }
    }
}
