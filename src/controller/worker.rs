//! The task of one BundleDeployment: reconcile, then sleep until a watch, a job or a timer wakes it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::time::{sleep, timeout_at};

use super::context::Context;
use super::reconcile::Reconciler;
use super::status_writer::StatusWriter;
use crate::api::BundleDeployment;
use crate::backoff::Requeue;
use crate::inventory::Inventory;
use crate::lifecycle::{self, Retry};
use crate::task::{Panicked, Wake};

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(5);

struct Worker {
    context: Arc<Context>,
    wake: Wake,
    /// The inventory that was read at start-up, until the reconciler takes it.
    opened: Option<Box<Inventory>>,
    opening: Retry,
    /// `None` until the inventory has been read.
    reconciler: Option<Box<Reconciler>>,
    /// For a BundleDeployment that cannot be reconciled at all.
    breakdowns: StatusWriter,
}

pub async fn run(context: Arc<Context>, name: String, uid: String, wake: Wake, opened: Option<Box<Inventory>>) {
    let (opening, reconciler, breakdowns) = Default::default();
    let mut worker = Worker { context, wake, opened, opening, reconciler, breakdowns };
    while let Some(bd) = worker.context.latest(&name, &uid) {
        let began = Instant::now();
        // Boxed, so that a sleeping worker holds no room for a reconcile.
        let outcome = AssertUnwindSafe(Box::pin(worker.work(&bd))).catch_unwind().await;
        worker.context.metrics.reconciled(began.elapsed());
        drop(bd);
        match outcome {
            Ok(requeue) => worker.sleep(requeue).await,
            // The state in memory may be half changed, so it is read again from the store.
            Err(_) => {
                worker.reconciler = None;
                worker.opening.record::<()>(Err(Panicked.into()), Instant::now());
                sleep(PAUSE_AFTER_PANIC).await;
            }
        }
    }
}

impl Worker {
    async fn work(&mut self, bd: &BundleDeployment) -> Requeue {
        if self.reconciler.is_none() && self.opening.backoff.is_due(Instant::now(), &mut Requeue::default()) {
            let inventory = match self.opened.take() {
                Some(inventory) => Ok(*inventory),
                None => self.context.open(bd).await,
            };
            let inventory = self.opening.record(inventory, Instant::now());
            self.reconciler = inventory.map(|inventory| Reconciler::new(&self.context, &self.wake, bd, inventory));
        }
        let cause = match (&mut self.reconciler, &bd.spec, &self.opening.error) {
            (Some(reconciler), Ok(spec), _) => return reconciler.reconcile(bd, spec).await,
            (_, Err(cause), _) => cause.to_string(),
            (None, _, Some(error)) => format!("cannot read the stored revisions: {error}"),
            (None, _, None) => return Requeue::default(),
        };
        let mut requeue = Requeue(self.opening.backoff.next());
        let status = lifecycle::status_of_breakdown(bd, &cause, jiff::Timestamp::now().as_millisecond());
        self.breakdowns.write(&self.context, bd, status, &mut requeue).await;
        requeue
    }

    async fn sleep(&self, requeue: Requeue) {
        match requeue.0.filter(|moment| moment.saturating_duration_since(Instant::now()) <= self.context.longest_timer)
        {
            Some(moment) => {
                let _counted = self.context.metrics.requeued();
                let _ = timeout_at(moment.into(), self.wake.notified()).await;
            }
            None => self.wake.notified().await,
        }
    }
}
