//! Leader election on a Lease.
//!
//! No clocks are compared: a standby measures how long the Lease has stood unchanged, and a leader stops well before
//! that time is up.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::term::Term;
use super::{ApiError, Apply, Client, Resource, View};
use crate::api::ObjectKey;

const NAME: &str = "davit";
const DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A connection that has fallen silent must leave time to try another.
const ATTEMPT: Duration = Duration::from_secs(4);

pub struct Election {
    client: Client,
    resource: Resource,
    key: ObjectKey,
    identity: String,
    term: Term,
}

/// Another process's hold on the Lease, as last seen.
struct OtherHolder {
    spec: LeaseSpec,
    expires: Instant,
}

impl OtherHolder {
    /// A deleted Lease frees nothing: its holder has not heard of that yet.
    fn observe(known: Option<Self>, lease: Option<&Lease>, identity: &str, now: Instant) -> Option<Self> {
        let Some(spec) = lease.map(|lease| lease.spec.clone().unwrap_or_default()) else { return known };
        if ["", identity].contains(&spec.holder_identity.as_deref().unwrap_or_default()) {
            return None;
        }
        let seconds =
            u64::try_from(spec.lease_duration_seconds.unwrap_or(0)).unwrap_or(0).clamp(DURATION.as_secs(), 3600);
        let renewed = || Self { spec: spec.clone(), expires: now + Duration::from_secs(seconds) };
        Some(known.filter(|known| known.spec == spec).unwrap_or_else(renewed))
    }
}

impl Election {
    pub fn new(client: Client, namespace: &str) -> Self {
        let host = std::env::var("POD_NAME").ok().filter(|name| !name.is_empty());
        let host = host.or_else(|| std::fs::read_to_string("/proc/sys/kernel/hostname").ok());
        // A restarted container has the same name, and must not mistake its predecessor's hold for its own.
        let identity = format!("{}_{:016x}", host.as_deref().map_or(NAME, str::trim), fastrand::u64(..));
        let resource = Resource::known(("coordination.k8s.io", "Lease"), "v1", "leases", true);
        // A renewal must not queue behind requests that hang in a webhook.
        let client = client.capped(None);
        Self { client, key: resource.key(namespace, NAME), resource, identity, term: Term::default() }
    }

    pub fn term(&self) -> Term {
        self.term.clone()
    }

    /// Waits to become the leader, and returns the Lease. Tells `standing_by` whether each look at it worked.
    pub async fn win(&self, standing_by: impl Fn(bool)) -> Lease {
        tracing::info!(identity = self.identity, "waiting for the Lease");
        let (mut holder, mut failures) = (None, 0u32);
        loop {
            match in_time(self.contend(&mut holder)).await {
                Ok(Some(lease)) => {
                    tracing::info!(identity = self.identity, "leading");
                    return lease;
                }
                Err(error) if !error.is_conflict() => {
                    if failures.is_multiple_of(20) {
                        tracing::warn!(%error, "cannot read or take the Lease");
                    }
                    failures = failures.wrapping_add(1);
                }
                _ => failures = 0,
            }
            standing_by(failures == 0);
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn contend(&self, holder: &mut Option<OtherHolder>) -> Result<Option<Lease>, ApiError> {
        let lease = self.read().await?;
        *holder = OtherHolder::observe(holder.take(), lease.as_ref(), &self.identity, Instant::now());
        if holder.as_ref().is_some_and(|holder| Instant::now() < holder.expires) {
            return Ok(None);
        }
        self.claim(lease.as_ref()).await.map(Some)
    }

    /// Renews the Lease for as long as that works, and then says why it did not.
    pub async fn keep(&self, lease: Lease) -> String {
        let (mut known, mut cause) = (Some(lease), "the process did not run in time".to_owned());
        while let Some(end) = self.term.end().filter(|_| self.term.is_running()) {
            let pause = if known.is_some() { RENEW_INTERVAL } else { POLL_INTERVAL };
            let renewal = async {
                sleep(pause).await;
                in_time(self.renew(known.take())).await
            };
            match timeout_at(end, renewal).await {
                Ok(Ok(Some(lease))) => known = Some(lease),
                Ok(Ok(None)) => {
                    cause = "another process holds it".into();
                    break;
                }
                Ok(Err(error)) => {
                    tracing::warn!(%error, "cannot renew the Lease");
                    cause = error.to_string();
                }
                Err(_) => break,
            }
        }
        self.term.set_end(None);
        format!("lost the Lease {}/{NAME}: {cause}", self.key.namespace)
    }

    /// `None` if it is no longer this process's to renew.
    async fn renew(&self, known: Option<Lease>) -> Result<Option<Lease>, ApiError> {
        let lease = match known {
            Some(lease) => Some(lease),
            None => self.read().await?,
        };
        if lease.as_ref().is_some_and(|lease| !self.holds(lease)) {
            return Ok(None);
        }
        self.claim(lease.as_ref()).await.map(Some)
    }

    /// Ends the term, and lets a standby take over at once.
    pub async fn resign(&self) {
        self.term.set_end(None);
        let release = async {
            // A renewal that was cut short may still arrive.
            while let Some(lease) = self.read().await?.filter(|lease| self.holds(lease)) {
                match self.write(&lease, json!({"holderIdentity": null})).await {
                    Err(error) if error.is_conflict() => {}
                    outcome => return outcome.map(drop),
                }
            }
            Ok(())
        };
        if let Err(error) = in_time(release).await {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    fn holds(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref()) == Some(&self.identity)
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        self.client.get_path(self.resource.path(&self.key)).await
    }

    /// The term counts from before the request, since a standby may see the write before its answer is in.
    async fn claim(&self, lease: Option<&Lease>) -> Result<Lease, ApiError> {
        let (sent, now) = (Instant::now(), Some(MicroTime(k8s_openapi::jiff::Timestamp::now())));
        let mut spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            renew_time: now.clone(),
            ..LeaseSpec::default()
        };
        if lease.is_none_or(|lease| !self.holds(lease)) {
            let before = lease.and_then(|lease| lease.spec.as_ref()?.lease_transitions);
            spec.lease_transitions = Some(before.and_then(|count| count.checked_add(1)).unwrap_or(0));
            spec.acquire_time = now;
        }
        let written = match lease {
            Some(lease) => self.write(lease, json!(spec)).await?,
            None => {
                let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
                let lease = Lease { metadata, spec: Some(spec) };
                let created = self.client.create(&self.resource, &self.key.namespace, &json!(lease), false).await?;
                Lease { metadata: created.metadata()?, ..lease }
            }
        };
        self.term.set_end(Some(sent + RENEW_DEADLINE));
        Ok(written)
    }

    /// Fails if the Lease has changed since it was read.
    async fn write(&self, lease: &Lease, spec: serde_json::Value) -> Result<Lease, ApiError> {
        let patch = json!({"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec});
        self.client.patch(self.resource.path(&self.key), &patch, Apply::write(View::Full)).await?.parse()
    }
}

async fn in_time<T>(attempt: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(ATTEMPT, attempt).await.unwrap_or_else(|_| Err(ApiError::Transport("the API server did not answer".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_holders_time_runs_from_its_last_change_and_outlasts_the_lease() {
        let lease = |holder: &str, renewed| {
            let renew_time = Some(MicroTime(k8s_openapi::jiff::Timestamp::constant(renewed, 0)));
            let spec = LeaseSpec { holder_identity: Some(holder.into()), renew_time, ..LeaseSpec::default() };
            Lease { spec: Some(spec), ..Lease::default() }
        };
        let (start, later) = (Instant::now(), Instant::now() + RENEW_INTERVAL);
        let after = |next: Option<Lease>| {
            let first = OtherHolder::observe(None, Some(&lease("other", 1)), "me", start);
            OtherHolder::observe(first, next.as_ref(), "me", later).map(|holder| holder.expires)
        };
        assert_eq!(after(Some(lease("other", 1))), Some(start + DURATION));
        assert_eq!(after(None), Some(start + DURATION));
        assert_eq!(after(Some(lease("other", 2))), Some(later + DURATION));
        assert_eq!((after(Some(lease("", 1))), after(Some(lease("me", 1)))), (None, None));
    }
}
