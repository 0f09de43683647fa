//! Collects what is unhealthy among the desired objects.

use std::time::Duration;

use super::survey::Survey;

use crate::api::kinds::NAMESPACE;
use crate::converge::health::{Health, Judged};
use crate::converge::live::Live;
use crate::converge::plan::Desired;

const REACTION_TIME: Duration = Duration::from_secs(3);

impl Survey<'_> {
    pub(super) fn judge_health(&mut self, desired: &Desired, live: Option<&Live>, is_reached: bool) {
        let (item, entry) = (&desired.item, self.last_applied.get(desired.key_hash).unwrap_or_default());
        self.warn_of_rules(desired);
        let is_left_alone = (item.key.is(NAMESPACE) || item.if_absent) && entry.uid == 0;
        let trouble = match live {
            _ if item.ignore_health => return,
            Some(live) if live.terminating => live.lingering(),
            Some(live) => {
                let Judged { health, is_settling } = self.cluster.health(&item.key, live);
                self.findings.progress.repairing |= is_settling;
                // A rule may have put other words in place of those that name a blocking webhook.
                if let Some(trouble) = live.health.trouble() {
                    self.unblock_pods(item, trouble);
                }
                let is_early = self.is_too_early(desired.key_hash, live);
                let Some(trouble) =
                    health.trouble().or(is_early.then_some("its controller may not have seen the change yet"))
                else {
                    return;
                };
                self.findings.progress.failed |= is_reached && matches!(health, Health::Failed(_));
                trouble.into()
            }
            None if !is_reached || (entry.finished && !entry.failed) || is_left_alone => return,
            None if entry.failed => {
                self.findings.progress.failed = true;
                "it failed and was cleaned up; set davit.dev/refresh to run it again".into()
            }
            None if !self.cluster.is_listed(&item.key.kind) => "its state is unknown".into(),
            None => "it is missing".into(),
        };
        self.findings.progress.unhealthy.push(format!("{}: {trouble}", item.key));
    }

    /// A status that names no generation looks healthy until the controller has had a look, if there is a controller.
    fn is_too_early(&mut self, key_hash: u64, live: &Live) -> bool {
        let is_early = self.history.unanswered.get(&key_hash).is_some_and(|(written, evidence)| {
            live.evidence <= *evidence
                && !self.findings.progress.requeue.unless_reached(*written + REACTION_TIME, self.now)
        });
        if !is_early {
            self.history.unanswered.remove(&key_hash);
        }
        is_early
    }

    /// Once in a survey, at the first object that cannot be skipped.
    fn warn_of_rules(&mut self, desired: &Desired) {
        let wanted = &self.goal.plan.wanted;
        if wanted.iter().find(|first| !first.item.optional).is_some_and(|first| first.key_hash == desired.key_hash) {
            let warnings = self.policy.health.warnings(wanted.iter().map(|desired| &desired.item.key));
            self.findings.progress.warnings.extend(warnings);
        }
    }
}
