//! The first step of a pass: from the source to a started revision.

use std::sync::Arc;

use super::bundle_deployment::BundleDeployment;
use super::candidate::Candidate;
use super::worker::{Scene, Worker};
use crate::api::{HoldReason, Spec};
use crate::cluster::{ApiError, Topic};
use crate::revision::Record;

impl Worker {
    /// Follows the source, and starts the candidate once nothing holds it.
    pub async fn choose(&mut self, bd: &BundleDeployment, spec: &Arc<Spec>) {
        let context = self.context.clone();
        self.poller.values.poll(&context, &spec.config.values_from, &self.wake, &mut self.requeue).await;
        let scene = Scene { context: &context, bd, spec, inventory: &self.inventory, wake: &self.wake };
        self.poller.poll(scene, &mut self.requeue);
        let current = self.inventory.state.current().map(|record| record.id.clone());
        if let Some(same) = self.poller.candidate.take_if(|candidate| Some(&candidate.revision.id) == current.as_ref())
        {
            if self.storing.is_due(&mut self.requeue) {
                let outcome = self.inventory.confirm(&context, bd, same.revision.clone(), same.origin.clone()).await;
                self.storing.note(outcome, &mut self.requeue);
            }
            if self.inventory.satisfies(&self.poller.spec_hash(spec)) {
                self.wake.notify_one();
            } else {
                self.poller.candidate = Some(same);
            }
        } else if let Some(mut candidate) = self.poller.candidate.take() {
            if spec.suspend {
                candidate.reconsider();
            }
            let may_start = !spec.suspend && candidate.poll(scene, &mut self.requeue);
            match if may_start { self.start(bd, spec, &mut candidate).await } else { Ok(false) } {
                Ok(true) => self.wake.notify_one(),
                outcome => {
                    if may_start {
                        context.shared.fleet.set_current(&bd.name, self.inventory.release());
                        candidate.postpone(&context, outcome.err().filter(|error| !error.is_conflict()), &self.wake);
                    }
                    // A verdict may have made a fetch due.
                    if may_start || candidate.is_held() && self.poller.may_forgo_current(spec) {
                        self.wake.notify_one();
                    }
                    self.poller.candidate = Some(candidate);
                }
            }
        }
        self.tell_the_fleet(bd, spec);
    }

    fn tell_the_fleet(&mut self, bd: &BundleDeployment, spec: &Spec) {
        let context = &self.context;
        if let Some(listing) = self.poller.running.take() {
            self.inventory.relist(context, &bd.name, *listing);
        }
        let is_decided = !self.poller.is_fetching() && (self.poller.error.is_none() || !bd.was_held_for_an_object());
        if self.poller.candidate.is_some() || is_decided {
            let is_news = context
                .shared
                .fleet
                .set_candidate(&bd.name, self.poller.candidate.as_ref().map(|candidate| candidate.release.clone()));
            if is_news {
                context.shared.cluster.signals.publish(&Topic::Fleet);
            }
        }
        if spec.suspend || self.poller.has_an_answer() || self.inventory.knows_requirements(spec) {
            context.shared.fleet.set_recovering(&bd.name, None);
        }
    }

    /// False if it has to be checked again first.
    async fn start(&mut self, bd: &BundleDeployment, spec: &Spec, candidate: &mut Candidate) -> Result<bool, ApiError> {
        // A dependent has a say even if it waits to be installed or has lost its store, and so has yet to be fetched.
        let is_operator = self.inventory.current().is_some_and(|current| current.facts.operator.is_some());
        if is_operator && self.context.shared.fleet.may_demand_more(&bd.name) {
            return Ok(false);
        }
        let may_strand = spec.upgrade.waives(HoldReason::RequiredByOthers, &candidate.revision.id);
        if !self.end_teardown(bd, spec).await
            || !self.context.shared.fleet.claim(&candidate.release, &candidate.relies, may_strand)
        {
            return Ok(false);
        }
        self.set_finalizer(bd, true).await?;
        let state = &self.inventory.state;
        let takes_over = || candidate.result.as_ref().is_some_and(|result| result.finds_a_workload);
        let upgrade = state.installed.is_some() || state.current().map_or_else(takes_over, |record| record.upgrade);
        let mut record = Record { origin: candidate.origin.clone(), upgrade, ..Record::default() };
        candidate.result.iter().flat_map(|result| &result.warnings).for_each(|warning| record.warn(warning.clone()));
        // Objects that are there before the first revision were installed under a state that is lost.
        self.inventory.suspects_strays |=
            self.inventory.state.current().is_none() && candidate.finds_own_objects(&bd.name);
        self.inventory.start(&self.context, bd, candidate.revision.clone(), record, None).await?;
        tracing::info!(name = bd.name, revision = candidate.revision.id, "revision started");
        self.permit = candidate.permit.take();
        // While the candidate still keeps the new kinds' watches running.
        self.session(bd, spec).await;
        Ok(true)
    }
}
