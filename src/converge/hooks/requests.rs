//! The requests that hooks are made of. Each can be repeated after a restart.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::ObjectKey;
use crate::api::kinds::{POD, SECRET};
use crate::cluster::{Apply, List, Resource, View};
use crate::converge::health::Health;
use crate::converge::live::Live;
use crate::converge::outcome::{Failure, Purpose};
use crate::converge::ownership::{self, Ownership};
use crate::converge::past::Past;
use crate::converge::session::Session;
use crate::json::string;
use crate::revision::Item;

const TTL: &str = "/spec/ttlSecondsAfterFinished";
/// For a Job whose end davit has yet to store. It outlasts any downtime, and still cleans up after a davit that is gone.
const LONG_TTL_SECONDS: u64 = 30 * 24 * 3600;

pub enum Verdict {
    Passed,
    /// With what to tell the user meanwhile.
    Pending(String),
    Failed(String),
}

/// A Job that vanished as soon as it ended would have to run again, so its own time to live is set only afterwards.
pub fn postpone_expiry(item: &Item, body: &mut Value) {
    if let Some(ttl) = body.pointer_mut(TTL).filter(|_| item.policy().expires) {
        *ttl = ttl.as_u64().unwrap_or_default().max(LONG_TTL_SECONDS).into();
    }
}

impl Session {
    /// From the API server, since a watch may still show the object of an earlier run.
    async fn find_hook(&self, item: &Item) -> Result<Option<(Arc<Resource>, Live)>, Failure> {
        let resource = self.shared.cluster.discovery.resolve_any(&item.key.kind, Some(&item.version)).await?;
        let Some(resource) = resource else { return Ok(None) };
        let view = if item.runs() { View::Full } else { View::Metadata };
        let Some(reply) = self.client.get(&resource, &item.key, view).await? else { return Ok(None) };
        Ok(Some((resource, self.read(&item.key.kind, &reply.body)?)))
    }

    pub(super) async fn is_hook_gone(&self, item: &Item) -> Result<Verdict, Failure> {
        Ok(if self.find_hook(item).await?.is_none() { Verdict::Passed } else { Verdict::Pending(String::new()) })
    }

    /// A Secret is updated in place, so that no crash can lose what was generated or what a Job has put there.
    pub(super) async fn put_hook(&self, item: &Item) -> Result<Verdict, Failure> {
        if item.policy().deletes_before
            && !item.key.is(SECRET)
            && let pending @ Verdict::Pending(_) = self.clear_hook(item).await?
        {
            return Ok(pending);
        }
        self.write(item, &Past::default(), Purpose::Upgrade).await.map(|_| Verdict::Passed)
    }

    /// Deletes what has the hook's name, unless that is data.
    pub(super) async fn clear_hook(&self, item: &Item) -> Result<Verdict, Failure> {
        let Some((resource, live)) = self.find_hook(item).await? else { return Ok(Verdict::Passed) };
        self.refuse_shared_hook(item)?;
        match ownership::judge(self.owner(), &item.key, &live, None, &*self.shared.owners) {
            Ownership::Ours | Ownership::Free => {}
            Ownership::Unowned if self.policy.adopt => {}
            others => return Err(Failure::Conflict(others)),
        }
        self.delete_hook(item, &resource, &live).await
    }

    async fn delete_hook(&self, item: &Item, resource: &Resource, live: &Live) -> Result<Verdict, Failure> {
        let key = &item.key;
        if live.terminating {
            return Ok(Verdict::Pending(format!("waiting for the hook {key} to go: {}", live.lingering())));
        }
        let is_data = key.kind.holds_data() || item.keep || live.keep;
        if !item.runs() && (is_data || self.owned_data(key, live, Default::default()).await?.is_some()) {
            return Ok(Verdict::Passed);
        }
        self.rule_out_owned_data(key, live, Default::default()).await?;
        self.delete(resource, (key, &item.revision), live, "Background").await?;
        self.is_hook_gone(item).await
    }

    pub(super) async fn run_hook(&self, item: &Item) -> Result<Verdict, Failure> {
        let key = &item.key;
        let running = || Verdict::Pending(format!("waiting for the hook {key} to complete"));
        let Some((_, live)) = self.find_hook(item).await?.filter(|(_, live)| *live.owner == *self.owner()) else {
            self.write(item, &Past::default(), Purpose::Upgrade).await?;
            return Ok(if item.ignore_health { Verdict::Passed } else { running() });
        };
        Ok(match &live.health {
            _ if item.ignore_health => Verdict::Passed,
            Health::Current => Verdict::Passed,
            Health::Failed(cause) => {
                let pod = if key.is(POD) { Some(key.name.clone()) } else { self.last_pod(key, &live).await };
                let pod = pod.map(|pod| match item.policy().deletes_on_failure {
                    true => format!(" in pod {pod}, which its hook-delete-policy deletes"),
                    false => format!("; see: kubectl logs -n {} {pod}", key.namespace),
                });
                Verdict::Failed(format!("the hook {key} failed ({cause}){}", pod.unwrap_or_default()))
            }
            _ => running(),
        })
    }

    /// With the controller's rights, since only a name is shown.
    async fn last_pod(&self, job: &ObjectKey, live: &Live) -> Option<String> {
        let (pods, selector) = (Resource::pods(), format!("batch.kubernetes.io/controller-uid={}", live.uid));
        let mut list = List::new(&pods, View::Metadata, 100).within(&job.namespace).labelled(&selector);
        let page = list.values(&self.shared.cluster.client).await.ok()??;
        let last = page.iter().map(|pod| &pod["metadata"]).max_by_key(|pod| string(&pod["creationTimestamp"]))?;
        Some(string(&last["name"]).into())
    }

    /// Deletes the hooks that are paired with true, and lets the others expire as their chart says.
    pub(super) async fn tidy_hooks(&self, hooks: &[(Item, bool)]) -> Result<Verdict, Failure> {
        for (item, deletes) in hooks.iter().filter(|(item, deletes)| *deletes || item.policy().expires) {
            let found = self.find_hook(item).await?;
            let Some((resource, live)) = found.filter(|(_, live)| *live.owner == *self.owner()) else { continue };
            if !deletes {
                let ttl = self.shared.store.body(item).await?.pointer(TTL).cloned();
                let patch = json!({"metadata": {"uid": live.uid}, "spec": {"ttlSecondsAfterFinished": ttl}});
                self.client.patch(resource.path(&item.key), &patch, Apply::write(View::Metadata)).await?;
            } else if let pending @ Verdict::Pending(_) = self.delete_hook(item, &resource, &live).await? {
                return Ok(pending);
            }
        }
        Ok(Verdict::Passed)
    }
}
