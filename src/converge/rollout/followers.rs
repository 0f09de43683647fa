//! Leaves the repair of a shared object to the owner that holds it.

use std::time::Duration;

use super::survey::Survey;
use crate::api::DriftMode;
use crate::api::kinds::CRD;
use crate::cluster::Topic;
use crate::converge::live::Live;
use crate::converge::progress::Unsaved;
use crate::revision::{AppliedEntry, Item};

/// How long the holder has to restore a deleted object from its copy, which may be the newest.
const HOLDER_PATIENCE: Duration = Duration::from_secs(3);

#[derive(PartialEq)]
pub(super) enum Duty {
    /// The object is this owner's to repair.
    Own,
    None,
    /// A CRD has been created again, and may lack what this owner's copy has.
    Verify,
}

impl Survey<'_> {
    pub(super) fn duty(&mut self, key_hash: u64, item: &Item, entry: AppliedEntry, live: Option<&Live>) -> Duty {
        let (key, progress) = (&item.key, &mut self.findings.progress);
        let Some(live) = live else {
            if !entry.joined || !self.cluster.is_anothers(key) || !self.cluster.is_listed(&key.kind) {
                return Duty::Own;
            }
            let since = *self.history.missing_since.entry(key_hash).or_insert(self.now);
            let is_overdue = progress.requeue.unless_reached(since + HOLDER_PATIENCE, self.now);
            progress.repairing |= !is_overdue;
            return if is_overdue { Duty::Own } else { Duty::None };
        };
        self.history.missing_since.remove(&key_hash);
        if *live.owner == *self.policy.owner || !self.cluster.is_shipped_by(key, &live.owner) {
            return Duty::Own;
        }
        progress.topics.insert(Topic::Deployment(live.owner.to_string()));
        let is_new = entry.uid != live.uid_hash();
        let may_write = !self.policy.suspended && self.policy.drift.mode != DriftMode::Report && !live.suspended;
        if is_new && key.is(CRD) && may_write && !live.terminating {
            return Duty::Verify;
        }
        // The old UID of a CRD stays on record until it has been verified.
        let uid = if key.is(CRD) { entry.uid } else { live.uid_hash() };
        if uid != entry.uid || !entry.joined {
            self.last_applied.set(key_hash, AppliedEntry::joined(entry.hash, uid));
            progress.unsaved = Unsaved::Facts;
        }
        self.history.failures.remove(key_hash);
        Duty::None
    }
}
