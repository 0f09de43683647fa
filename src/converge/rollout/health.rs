//! Collects what is unhealthy among the desired objects.

use super::survey::Survey;

use crate::api::kinds::NAMESPACE;
use crate::converge::health::Health;
use crate::converge::live::Live;
use crate::converge::plan::Desired;

impl Survey<'_> {
    pub(super) fn judge_health(&mut self, desired: &Desired, live: Option<&Live>, is_reached: bool) {
        let (item, entry) = (&desired.item, self.last_applied.get(desired.key_hash).unwrap_or_default());
        let is_shared_namespace = item.key.is(NAMESPACE) && entry.uid == 0;
        let trouble = match live {
            _ if item.ignore_health => return,
            Some(live) if live.terminating => live.lingering(),
            Some(live) => {
                let Some(trouble) = live.health.trouble() else { return };
                self.findings.progress.failed |= is_reached && matches!(live.health, Health::Failed(_));
                self.unblock_pods(item, trouble);
                trouble.into()
            }
            None if !is_reached || (entry.finished && !entry.failed) || is_shared_namespace => return,
            None if entry.failed => {
                self.findings.progress.failed = true;
                "it failed and was cleaned up; set davit.dev/refresh to run it again".into()
            }
            None if !self.cluster.is_listed(&item.key.kind) => "its state is unknown".into(),
            None => "it is missing".into(),
        };
        self.findings.progress.unhealthy.push(format!("{}: {trouble}", item.key));
    }
}
