//! What a worker has to tell at the end of a pass.

use std::time::Duration;

use super::bundle_deployment::BundleDeployment;
use super::poller::Problem;
use super::status::{self, Next};
use super::worker::Worker;
use crate::api::Spec;
use crate::converge::Session;
use crate::source::Retry;
use crate::task::Job;
use crate::text;

impl Worker {
    pub fn warnings(&self, spec: &Spec) -> Vec<String> {
        let shown = self.poller.candidate.as_deref().filter(|candidate| candidate.is_held());
        let facts = shown
            .map(|candidate| &candidate.revision)
            .or(self.inventory.current())
            .map(|revision| &revision.facts.warnings);
        let recorded = self.inventory.state.current().map(|record| &record.warnings);
        let from_server = shown.and_then(|candidate| Some(&candidate.result.as_ref()?.warnings)).or(recorded);
        let mut warnings: Vec<_> = facts.into_iter().chain(from_server).flatten().cloned().collect();
        warnings
            .extend(self.storing.error.iter().map(|error| format!("cannot write to the store of revisions: {error}")));
        warnings.extend(self.takeover.iter().filter_map(|takeover| takeover.trouble()));
        warnings.extend(self.certifying.error.iter().map(|error| format!("cannot load a certificate: {error}")));
        warnings
            .extend(spec.config.unknown.keys().map(|key| format!("spec.config.{key} is unknown, and has no effect")));
        warnings
    }

    pub fn strays(&mut self, bd: &BundleDeployment, session: &Session) -> Vec<String> {
        let inventory = &mut self.inventory;
        if let Some(outcome) = Job::finished(&mut self.stray_scan) {
            match outcome {
                Some(Ok(kinds)) => inventory.state.stray_kinds.extend(kinds),
                _ => inventory.suspects_strays = true,
            }
            inventory.unsaved = true;
            self.wake.notify_one();
            return bd.status.strays.clone();
        }
        if inventory.current().is_none() {
            return bd.status.strays.clone();
        }
        if self.stray_scan.is_none() && std::mem::take(&mut inventory.suspects_strays) {
            let (context, name) = (self.context.clone(), bd.name.clone());
            self.stray_scan = Some(Job::spawn(&self.wake, async move {
                let kinds = context.strays.kinds(&context.shared, &name).await;
                if kinds.is_err() {
                    tokio::time::sleep(Duration::from_secs(10)).await;
                }
                kinds
            }));
        }
        let mut strays = Vec::new();
        let before = inventory.state.stray_kinds.len();
        inventory.state.stray_kinds.retain(|kind| {
            let found = session.strays(kind, &inventory.plan);
            let keep = !found.is_empty() || !session.caches.is_complete(kind);
            strays.extend(found);
            keep
        });
        inventory.unsaved |= inventory.state.stray_kinds.len() != before;
        text::listed(strays, 20)
    }

    pub fn fetch_error(&self, satisfied: bool) -> Option<String> {
        match (&self.poller.error, &self.poller.problem) {
            (Some(error), _) => Some(error.message.clone()),
            (_, Some(Problem::Unreadable(cause))) => Some(cause.clone()),
            (_, Some(Problem::Invalid(cause))) if satisfied => {
                Some(format!("the source has moved to a bundle that is not valid: {cause}"))
            }
            _ => None,
        }
    }

    pub fn next(&self, spec: &Spec) -> Next {
        let poller = &self.poller;
        let Some(candidate) = poller.candidate.as_deref().filter(|_| !spec.suspend) else {
            return match (&poller.problem, &poller.error) {
                _ if spec.suspend => Next::Suspended,
                (Some(Problem::Invalid(cause)), _) => Next::Failed(cause.clone()),
                (Some(Problem::Unreadable(cause)), _) => Next::Unfetched { cause: cause.clone(), permanent: true },
                (_, Some(error)) => {
                    Next::Unfetched { cause: error.message.clone(), permanent: error.retry == Retry::Never }
                }
                _ if poller.is_blank() || !self.inventory.satisfies(&self.poller.spec_hash(spec)) => {
                    Next::Working("fetching the bundle".into())
                }
                _ => Next::Nothing,
            };
        };
        let id = &candidate.revision.id;
        match (&candidate.result, &candidate.trouble) {
            (Some(result), _) if candidate.is_held() => {
                let mut pending = status::pending(id, &candidate.origin, result);
                pending.manual_steps_url =
                    candidate.revision.facts.manual_steps_url.as_deref().map(|url| text::bounded(url, 2000));
                Next::Held { pending: Box::new(pending), needs_person: result.needs_person }
            }
            (_, Some(error)) if error.is_transient() => {
                Next::Delayed(format!("revision {id} cannot start yet: {error}"))
            }
            (_, Some(error)) => Next::Failed(format!("revision {id} cannot start: {error}")),
            (Some(result), None) if !result.migrations.is_empty() => Next::Delayed(format!(
                "migrating the storage of {}",
                text::some_of(result.migrations.iter().map(|migration| &migration.crd.name), 5, ", ")
            )),
            _ => Next::Working(format!("checking revision {id}")),
        }
    }
}
