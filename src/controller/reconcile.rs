//! One reconcile of one BundleDeployment: observe, decide, act, write status.

use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::executor::Executor;
use super::status_writer::StatusWriter;
use crate::api::{BundleDeployment, ObjectKey, Spec};
use crate::backoff::Requeue;
use crate::cluster::Subscription;
use crate::inventory::Inventory;
use crate::lifecycle::{Event, Input, Lifecycle, ReconcileContext, Stored, Takeover};
use crate::migrate::rukpak;
use crate::revision::Owner;
use crate::task::Wake;
use crate::text;

pub struct Reconciler {
    context: Arc<Context>,
    wake: Wake,
    lifecycle: Lifecycle,
    executor: Executor,
    subscription: Subscription,
    status: StatusWriter,
    takeover: Option<Box<rukpak::Takeover>>,
}

impl Reconciler {
    pub fn new(context: &Arc<Context>, wake: &Wake, bd: &BundleDeployment, inventory: Inventory) -> Box<Self> {
        Box::new(Self {
            context: context.clone(),
            wake: wake.clone(),
            lifecycle: Lifecycle::new(bd, inventory),
            executor: Executor::new(context, wake),
            subscription: context.shared.cluster.signals.subscribe(wake),
            status: StatusWriter::default(),
            takeover: None,
        })
    }

    /// Returns when to reconcile again if nothing happens before.
    pub async fn reconcile(&mut self, bd: &BundleDeployment, spec: &Arc<Spec>) -> Requeue {
        let (context, mut requeue) = (self.context.clone(), Requeue::default());
        let takeover = self.take_over(bd, spec, &mut requeue).await;

        // Observe.
        let mut cx = ReconcileContext::new(self.observe(&context, bd, spec, takeover));
        self.lifecycle.observe(&cx);
        for outcome in self.executor.finished_jobs(self.lifecycle.wanted_jobs()) {
            self.lifecycle.record(&mut cx, outcome, Instant::now());
        }

        // Decide and act. Subscribing first means that no change is lost between a read and its watch.
        loop {
            self.subscription.set(self.lifecycle.topics(&cx));
            let Some(action) = self.lifecycle.decide(&mut cx) else { break };
            // An uninstall's last action can end this worker, so its Event goes out before.
            self.lifecycle.events(&mut cx).into_iter().for_each(|event| context.events.send(bd, event));
            if let Some(outcome) = self.executor.execute(action, &mut self.lifecycle, bd, spec).await {
                self.lifecycle.record(&mut cx, outcome, Instant::now());
            }
        }
        self.executor.rest(&self.lifecycle);

        // Write status.
        self.lifecycle.events(&mut cx).into_iter().for_each(|event| context.events.send(bd, event));
        if let Some(status) = self.lifecycle.status(&mut cx) {
            self.status.write(&context, bd, status, &mut requeue).await;
        }
        requeue.at(cx.requeue.0);
        requeue
    }

    /// Reads only what the watches hold in memory.
    fn observe<'a>(
        &self,
        context: &'a Context,
        bd: &'a BundleDeployment,
        spec: &'a Arc<Spec>,
        takeover: Takeover,
    ) -> Input<'a> {
        if spec.source.config_maps.is_some() || spec.config.values_from.iter().any(|from| from.config_map.is_some()) {
            context.watch_config_maps();
        }
        // Before the store is looked at, so that a change in between wakes the worker again.
        let (fired, store) = (self.subscription.take_fired(), &context.shared.store);
        let incomplete = self.lifecycle.stored_revisions().filter(|revision| !store.has_whole(revision));
        let stored = Stored {
            has_state: store.has_state(&bd.name),
            has_revisions: !store.ids(&bd.name).is_empty(),
            is_detached: store.is_state_detached(Owner::of(bd)),
            incomplete: incomplete.map(|revision| revision.id.clone()).collect(),
        };
        Input {
            bd,
            spec,
            fleet: &context.fleet,
            now: Instant::now(),
            unix_ms: jiff::Timestamp::now().as_millisecond(),
            fired,
            stored,
            is_fetch_queued: self.executor.is_fetch_queued(),
            takeover,
            requires_service_account: context.settings.require_service_account,
            default_pull_secret: context.settings.sources.pull_secret.as_deref(),
        }
    }

    async fn take_over(&mut self, bd: &BundleDeployment, spec: &Spec, requeue: &mut Requeue) -> Takeover {
        if !rukpak::Takeover::is_needed(bd) {
            self.takeover = None;
            return Takeover::Done;
        }
        let (context, inventory) = (&self.context, self.lifecycle.inventory());
        let site = rukpak::Site { cluster: &context.shared.cluster, scan: &context.rukpak, wake: &self.wake };
        let takeover = self.takeover.get_or_insert_default();
        let mut orphaned = takeover.step(site, (bd, spec), inventory, requeue).await;
        let is_listed = |key: &ObjectKey| inventory.revisions().any(|revision| revision.lists(key));
        orphaned.retain(|key| inventory.current().is_some() && !is_listed(key));
        if !orphaned.is_empty() {
            let names = text::some_of(orphaned, 8, "; ");
            let note = format!("rukpak installed what the bundle lacks, and it stays: {names}");
            context.events.send(bd, Event::warning("LeftByRukpak", note));
        }
        takeover.trouble().map_or(Takeover::Running, Takeover::Failing)
    }
}
