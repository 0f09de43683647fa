//! Loads, issues and rotates the certificates of one BundleDeployment. The rollout writes them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::inventory::now;
use crate::api::ObjectKey;
use crate::certificate::Material;
use crate::cluster::{ApiError, Resource};
use crate::converge::{Plan, Session};
use crate::json::items;
use crate::render::Certificate;
use crate::revision::{Item, LastApplied};
use crate::task::Requeue;

/// How long every API server is given to see a new CA, at most.
const TRUST_LAG: Duration = Duration::from_secs(60);
/// The clock that timers run on stands still while a machine sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Rotations {
    /// Since when every caller has trusted the next CA.
    trusted_since: HashMap<ObjectKey, Instant>,
}

fn unissuable(error: rcgen::Error) -> ApiError {
    ApiError::other(format!("cannot issue a certificate: {error}"))
}

fn in_use(plan: &Plan) -> BTreeMap<&ObjectKey, &Certificate> {
    plan.revisions
        .iter()
        .rev()
        .flat_map(|revision| revision.certificates())
        .map(|found| (&found.secret, found))
        .collect()
}

/// Makes sure that the keyring has every certificate of the plan.
pub async fn load(session: &Session, plan: &Plan, lifetime: Duration) -> Result<(), ApiError> {
    let certificates = in_use(plan);
    // The Service that a rolled-back revision's CRD names is pruned with that revision.
    let detour = |item: &Item| {
        let current = plan.revisions.first().filter(|current| current.id != item.revision.id)?;
        let own = current.certificates().iter().find(|own| own.trusted_by.contains(&item.key))?;
        Some((item.key.clone(), (own.secret.clone(), own.service.clone())))
    };
    session.keyring.set_detours(plan.wanted.iter().filter_map(|desired| detour(&desired.item)).collect());
    session.keyring.retain(|secret| certificates.contains_key(secret));
    for (key, certificate) in certificates.into_iter().filter(|(key, _)| session.keyring.get(key).is_none()) {
        let host = format!("{}.{}", certificate.service, key.namespace);
        let stored = session.urgent.get_value(&Resource::secrets(), key).await?;
        let material = match stored.and_then(|secret| Material::read(&secret, &host)) {
            Some(material) => material,
            None => Material::issue(&host, &trusted_now(session, certificate).await?, now() / 1000, lifetime)
                .map_err(unissuable)?,
        };
        session.keyring.set(key, material);
    }
    Ok(())
}

async fn trusted_now(session: &Session, certificate: &Certificate) -> Result<Vec<String>, ApiError> {
    let mut bundles = Vec::new();
    for key in &certificate.trusted_by {
        let Some(resource) = session.shared.cluster.discovery.resolve(&key.kind, "v1").await? else { continue };
        let caller = session.urgent.get_value(&resource, key).await?.unwrap_or(Value::Null);
        let admission = items(&caller["webhooks"]).map(|webhook| &webhook["clientConfig"]);
        let holders = admission.chain([&caller["spec"], &caller["spec"]["conversion"]["webhook"]["clientConfig"]]);
        bundles.extend(holders.filter_map(|holder| holder["caBundle"].as_str()).map(String::from));
    }
    Ok(bundles)
}

impl Rotations {
    /// Takes each certificate one step further if the cluster has caught up. Returns the Secrets that were switched.
    pub fn advance(
        &mut self,
        session: &Session,
        plan: &Plan,
        last_applied: &LastApplied,
        lifetime: Duration,
        requeue: &mut Requeue,
    ) -> Result<Vec<ObjectKey>, ApiError> {
        let keyring = &session.keyring;
        // An object that is not there yet gets the right content when it comes.
        let has_caught_up = |key: &ObjectKey| {
            let entry = last_applied.get(LastApplied::key_hash(key)).filter(|_| session.caches.get(key).is_some());
            entry
                .and_then(|entry| Some(keyring.digest(&plan.applied(key, entry.hash)?) == Some(entry.addition)))
                .unwrap_or(true)
        };
        let mut switched = Vec::new();
        for (key, certificate) in in_use(plan) {
            let Some(material) = keyring.get(key).filter(|_| has_caught_up(key)) else { continue };
            if keyring.publish(key) {
                requeue.at(Instant::now());
            }
            let left = material.renews_at(lifetime).saturating_mul(1000).saturating_sub(now());
            if !material.is_rotating() {
                if left <= 0 {
                    keyring.set(key, material.prepare(now() / 1000, lifetime).map_err(unissuable)?);
                }
                requeue.at(Instant::now() + Duration::from_millis(left.try_into().unwrap_or(0)).min(LONGEST_SLEEP));
            } else if certificate.trusted_by.iter().all(has_caught_up) {
                let since = *self.trusted_since.entry(key.clone()).or_insert_with(Instant::now);
                if requeue.due(since + TRUST_LAG.min(lifetime / 12)) {
                    self.trusted_since.remove(key);
                    keyring.set(key, material.switch());
                    requeue.at(Instant::now());
                    switched.push(key.clone());
                }
            }
        }
        Ok(switched)
    }
}
