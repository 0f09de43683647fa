//! Starts, wakes and stops the workers as their BundleDeployments come, change and go.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::worker;
use crate::backoff;
use crate::cluster::{Name, Topic};
use crate::fleet::Prospect;
use crate::inventory::Inventory;
use crate::task::{Task, Wake};

struct Running {
    uid: String,
    wake: Wake,
    _task: Task,
}

pub struct Dispatcher {
    context: Arc<Context>,
    workers: HashMap<String, Running>,
    /// By UID, until their workers start.
    opened: HashMap<String, Inventory>,
}

impl Dispatcher {
    /// Reads every inventory: all BundleDeployments' objects have to be known before any worker decides whose an
    /// object is.
    pub async fn open(context: Arc<Context>) -> Self {
        let mut opened = HashMap::new();
        for (_, bd) in context.deployments.starting_with("", "").into_iter().filter(|(_, bd)| bd.needs_worker()) {
            // What a held revision wants and requires is not stored, so the others wait until it is fetched again.
            let awaits_install = !bd.deleting && bd.status.pending.is_some() && bd.status.current.is_none();
            if bd.was_held_for_an_object() || awaits_install {
                context.fleet.set_undecided(&bd.name, Instant::now() + backoff::LONGEST);
            }
            // On a failure its worker tries again, and reports it.
            let Ok(inventory) = context.open(&bd).await else { continue };
            if !bd.deleting && bd.spec.as_ref().is_ok_and(|spec| !inventory.knows_requirements(spec)) {
                context.fleet.set_recovering(&bd.name, Instant::now() + backoff::LONGEST);
            }
            opened.insert(bd.uid.clone(), inventory);
        }
        context.shared.store.end_preload();
        Self { context, workers: HashMap::new(), opened }
    }

    pub fn dispatch(&mut self, name: &str) {
        let (context, signals) = (&self.context, &self.context.shared.cluster.signals);
        let bd = context.deployments.get(&Name::new("", name)).filter(|bd| bd.needs_worker());
        if let Some(running) = self.workers.get(name) {
            if bd.as_ref().is_some_and(|bd| bd.uid == running.uid) {
                return running.wake.notify_one();
            }
            self.workers.remove(name);
            context.shared.watches.unregister(name);
            context.fleet.set_current(name, None);
            context.fleet.set_candidate(name, None, Prospect::default());
            signals.publish(&Topic::Deployment(name.into()));
            signals.publish(&Topic::Fleet);
        }
        if let Some(bd) = bd {
            let (wake, opened) = (Wake::default(), self.opened.remove(&bd.uid).map(Box::new));
            context.shared.watches.register(name, &wake);
            let task = Task::spawn(worker::run(context.clone(), name.into(), bd.uid.clone(), wake.clone(), opened));
            self.workers.insert(name.into(), Running { uid: bd.uid.clone(), wake, _task: task });
        }
    }
}
