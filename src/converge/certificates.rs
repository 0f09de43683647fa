//! Loads, issues and rotates the certificates of one owner. The rollout writes them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::plan::Plan;
use super::progress::{Activity, Progress};
use super::session::Session;
use crate::api::ObjectKey;
use crate::backoff::{Backoff, Requeue};
use crate::certificate::Material;
use crate::cluster::{ApiError, Resource};
use crate::json::items;
use crate::render::Certificate;
use crate::revision::{Item, LastApplied};

/// How long every API server is given to see a new CA, at most.
const TRUST_LAG: Duration = Duration::from_secs(60);
/// The clock that timers run on stands still while a machine sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Certificates {
    /// Since when every caller has trusted the next CA.
    trusted_since: HashMap<ObjectKey, Instant>,
    backoff: Backoff,
    error: Option<ApiError>,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn unissuable(error: rcgen::Error) -> ApiError {
    ApiError::Internal(format!("cannot issue a certificate: {error}"))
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
        let stored = session.urgent.get_path(Resource::secrets().path(key)).await?;
        let read = |secret| Material::read(&secret, &host).or_else(|| Material::inherit(&secret, &host, now() / 1000));
        let material = match stored.and_then(read) {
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

impl Certificates {
    /// To be called before a rollout runs.
    pub async fn load(&mut self, session: &Session, plan: &Plan, lifetime: Duration) {
        if self.backoff.is_due(Instant::now(), &mut Requeue::default()) {
            match load(session, plan, lifetime).await {
                Ok(()) => (self.backoff, self.error) = Default::default(),
                Err(error) => self.fail(error),
            }
        }
    }

    /// To be called after a rollout has run.
    pub fn rotate(
        &mut self,
        session: &Session,
        plan: &Plan,
        last_applied: &LastApplied,
        lifetime: Duration,
        progress: &mut Progress,
    ) {
        if !session.policy.suspended && self.error.is_none() {
            match self.advance(session, plan, last_applied, lifetime, &mut progress.requeue) {
                Ok(switched) => progress.activities.extend(switched.into_iter().map(Activity::CertificateRotated)),
                Err(error) => self.fail(error),
            }
        }
        if let Some(error) = &self.error {
            let line = format!("cannot load a certificate: {error}");
            progress.failures.insert(0, line.clone());
            progress.warnings.push(line);
            progress.requeue.at(self.backoff.next());
        }
    }

    fn fail(&mut self, error: ApiError) {
        self.backoff.fail(Instant::now(), Duration::from_millis(100), error.longest_backoff());
        self.error = Some(error);
    }

    /// Takes each certificate one step further if the cluster has caught up. Returns the Secrets that were switched.
    fn advance(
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
                if requeue.unless_reached(since + TRUST_LAG.min(lifetime / 12), Instant::now()) {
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
