//! Stops all writes while another tool has installed over the bundle's objects, since each would undo the other's.

use super::survey::{Request, Survey};
use crate::converge::causes::topics_of;
use crate::converge::outcome::{Failure, Purpose};
use crate::converge::plan::Desired;

impl Survey<'_> {
    /// Replaces what the survey has found due with a look at whether that tool is still there.
    pub(super) fn yield_to_installer(&mut self) {
        let (plan, mut taken) = (self.goal.plan, Vec::new());
        for desired @ Desired { item, key_hash, .. } in plan.all() {
            if let Some(failure @ Failure::Foreign(installer)) = self.history.failures.cause(*key_hash)
                && installer.owns
                && self.last_applied.get(*key_hash).is_some()
            {
                self.findings.progress.topics.extend(topics_of(&item.key, failure));
                taken.push((desired, format!("davit writes nothing while another tool has {}: {failure}", item.key)));
            }
        }
        let Some((_, cause)) = taken.first() else { return };
        let (findings, cause) = (&mut self.findings, cause.clone());
        (findings.repairs, findings.upgrades) = Default::default();
        let progress = &mut findings.progress;
        (progress.failures, progress.drifted) = (vec![cause], Vec::new());
        (progress.has_yielded, progress.repairing) = (true, false);
        for (Desired { item, key_hash, .. }, _) in taken {
            if self.may_send(*key_hash) {
                self.findings.repairs.push((item.clone(), Request::Write(Purpose::Compare)));
            }
        }
    }
}
