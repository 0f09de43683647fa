//! The first step of a pass: from the source to a started revision.

use std::sync::Arc;

use super::seen::Seen;
use super::vetting::Candidate;
use super::worker::{Scene, Worker};
use crate::api::{HoldReason, Spec};
use crate::cluster::{ApiError, Topic};
use crate::revision::Record;

impl Worker {
    /// Follows the source, and starts the candidate once nothing holds it.
    pub async fn choose(&mut self, seen: &Seen, spec: &Arc<Spec>) {
        let context = self.context.clone();
        self.seeker.values.tend(&context, &spec.config.values_from, &self.wake, &mut self.alarm).await;
        let scene = Scene { context: &context, seen, spec, inventory: &self.inventory, wake: &self.wake };
        self.seeker.tend(scene, &mut self.alarm);
        let current = self.inventory.state.current().map(|record| record.id.clone());
        if let Some(same) = self.seeker.candidate.take_if(|candidate| Some(&candidate.revision.id) == current.as_ref())
        {
            if self.storing.is_due(&mut self.alarm) {
                let outcome = self.inventory.confirm(&context, seen, same.revision.clone(), same.origin.clone()).await;
                self.storing.note(outcome, &mut self.alarm);
            }
            if self.inventory.satisfies(&self.seeker.wish(spec)) {
                self.wake.notify_one();
            } else {
                self.seeker.candidate = Some(same);
            }
        } else if let Some(mut candidate) = self.seeker.candidate.take() {
            if spec.suspend {
                candidate.reconsider();
            }
            let may_start = !spec.suspend && candidate.tend(scene, &mut self.alarm);
            match if may_start { self.start(seen, spec, &mut candidate).await } else { Ok(false) } {
                Ok(true) => self.wake.notify_one(),
                outcome => {
                    if may_start {
                        context.shared.fleet.set_current(&seen.name, self.inventory.release());
                        candidate.postpone(&context, outcome.err().filter(|error| !error.is_conflict()), &self.wake);
                    }
                    // A verdict may have made a fetch due.
                    if may_start || candidate.is_held() && self.seeker.may_forgo_current(spec) {
                        self.wake.notify_one();
                    }
                    self.seeker.candidate = Some(candidate);
                }
            }
        }
        self.tell_the_fleet(seen, spec);
    }

    fn tell_the_fleet(&mut self, seen: &Seen, spec: &Spec) {
        let context = &self.context;
        if let Some(listing) = self.seeker.running.take() {
            self.inventory.relist(context, &seen.name, *listing);
        }
        let is_decided = !self.seeker.is_fetching() && (self.seeker.error.is_none() || !seen.was_held_for_an_object());
        if self.seeker.candidate.is_some() || is_decided {
            let is_news = context
                .shared
                .fleet
                .set_candidate(&seen.name, self.seeker.candidate.as_ref().map(|candidate| candidate.release.clone()));
            if is_news {
                context.shared.cluster.signals.publish(&Topic::Fleet);
            }
        }
        if spec.suspend || self.seeker.has_an_answer() || self.inventory.knows_requirements(spec) {
            context.shared.fleet.set_recovering(&seen.name, None);
        }
    }

    /// False if it has to be checked again first.
    async fn start(&mut self, seen: &Seen, spec: &Spec, candidate: &mut Candidate) -> Result<bool, ApiError> {
        // A dependent has a say even if it waits to be installed or has lost its store, and so has yet to be fetched.
        let is_operator = self.inventory.current().is_some_and(|current| current.facts.operator.is_some());
        if is_operator && self.context.shared.fleet.may_demand_more(&seen.name) {
            return Ok(false);
        }
        let may_strand = spec.upgrade.waives(HoldReason::RequiredByOthers, &candidate.revision.id);
        if !self.end_teardown(seen, spec).await
            || !self.context.shared.fleet.claim(&candidate.release, &candidate.relies, may_strand)
        {
            return Ok(false);
        }
        self.set_finalizer(seen, true).await?;
        let state = &self.inventory.state;
        let takes_over = || candidate.verdict.as_ref().is_some_and(|verdict| verdict.finds_a_workload);
        let upgrade = state.installed.is_some() || state.current().map_or_else(takes_over, |record| record.upgrade);
        let mut record = Record { origin: candidate.origin.clone(), upgrade, ..Record::default() };
        candidate.verdict.iter().flat_map(|verdict| &verdict.warnings).for_each(|warning| record.warn(warning.clone()));
        // Objects that are there before the first revision were installed under a state that is lost.
        self.inventory.suspects_strays |=
            self.inventory.state.current().is_none() && candidate.finds_own_objects(&seen.name);
        self.inventory.start(&self.context, seen, candidate.revision.clone(), record, None).await?;
        tracing::info!(name = seen.name, revision = candidate.revision.id, "revision started");
        self.seat = candidate.seat.take();
        // While the candidate still keeps the new kinds' watches running.
        self.session(seen, spec).await;
        Ok(true)
    }
}
