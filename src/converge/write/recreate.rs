//! Deletes an object and creates it again, for a change that no update can make.

use std::time::Duration;

use serde_json::Value;

use super::requests::Write;
use super::volumes::Resize;
use crate::api::DeletionPolicy;
use crate::api::kinds::{SECRET, STATEFUL_SET};
use crate::cluster::ApiError;
use crate::converge::carry;
use crate::converge::immutable::{self, Subject};
use crate::converge::live::Live;
use crate::converge::outcome::{Effect, Failure, Written};
use crate::revision::{Carried, Generated};
use crate::text;

/// An orphaning deletion ends only once the garbage collector has acted.
const CREATE_TRIES: u32 = 20;
const CREATE_PAUSE: Duration = Duration::from_millis(150);
const TOO_MUCH_TO_CARRY: &str =
    "what others have put in it is too large to store while it is recreated; give it a new name, or delete it by hand";

impl Write<'_> {
    /// `error` is the API server's refusal of the update.
    pub(super) async fn recreate(
        &self,
        error: ApiError,
        object: &Value,
        live: &Live,
        body: &Value,
    ) -> Result<Written, Failure> {
        let (key, is_marked) = (&self.item.key, live.keep || self.item.keep);
        let resize = if key.is(STATEFUL_SET) { self.plan_resize(object, body).await? } else { None };
        let Resize { is_only_change, shrinks, growing, staying, refusal } = resize.unwrap_or_default();
        // Claims cannot shrink, but that must not keep a rollback from bringing the old pods back.
        let only_resizes = is_only_change && (self.past.is_rollback || (!shrinks && refusal.is_none()));
        let keeps_pods = immutable::keeps_pods(&key.kind, object, body);
        let subject = Subject { kind: &key.kind, live: object, is_marked, keeps_pods, only_resizes };
        if let Some(remedy) = immutable::objection(subject, self.session.policy.recreate) {
            return Err(Failure::Immutable(refusal.filter(|_| is_only_change).unwrap_or(error), remedy));
        }
        let carried = self.to_carry(object, live);
        if !Carried::fit([&carried]) {
            return Err(Failure::Immutable(error, TOO_MUCH_TO_CARRY));
        }
        let replacement = self.carrying(&carried);
        self.check_replacement(object, &replacement).await?;
        let mut written = Written::of(Effect::Recreated);
        if !self.is_dry() {
            if self.past.is_recorded && !self.is_stored(&carried) {
                return Err(Failure::MustStore(carried.into()));
            }
            // The claims come first: until the StatefulSet is replaced, the next try finds the same work to do.
            for (claim, size) in &growing {
                self.grow(claim, size, false).await?;
            }
            written = self.replace(replacement, live, keeps_pods).await?;
            self.share_keys(&carried).await?;
        }
        if !staying.is_empty() {
            written.warnings.push(format!("these keep their size: {}", text::some_of(staying, 5, ", ")));
        }
        Ok(written)
    }

    fn to_carry(&self, object: &Value, live: &Live) -> Generated {
        let generated = self.item.generated.iter().filter(|at| object.pointer(at).is_some_and(|value| value != ""));
        let kept = Vec::from_iter(self.ignored(live).into_iter().chain(generated.cloned()));
        carry::live_values(&self.item.key.kind, &self.body, object, &kept)
    }

    /// Whether a process that finds the object gone would create it with just these values.
    fn is_stored(&self, values: &Generated) -> bool {
        self.past.carried.as_ref().map_or(values.is_empty(), |carried| carried.is_stored && *carried.values == *values)
    }

    /// Nothing is deleted unless a dry run accepts what takes its place.
    pub(super) async fn check_replacement(&self, object: &Value, body: &Value) -> Result<(), ApiError> {
        match self.client.create(&self.resource, &self.item.key.namespace, body, true).await {
            Err(error) if !immutable::is_only_in_the_way(&error, object) => {
                Err(if self.item.key.is(SECRET) { error.without_values_of(body) } else { error })
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn replace(&self, body: Value, live: &Live, keeps_pods: bool) -> Result<Written, Failure> {
        let Self { session, resource, item, .. } = self;
        let orphans = if keeps_pods {
            true
        } else if !item.key.kind.is_workload() {
            session.owned_data(&item.key, live, DeletionPolicy::Delete).await?.is_some()
        } else if session.has_detached_claims(resource, &item.key, live, DeletionPolicy::Delete).await? {
            false
        } else {
            return Err(Failure::Recreating);
        };
        session
            .delete(resource, (&item.key, &item.revision), live, if orphans { "Orphan" } else { "Background" })
            .await?;
        for _ in 0..if orphans { CREATE_TRIES } else { 1 } {
            match self.create(body.clone()).await {
                Ok(written) => return Ok(Written { effect: Effect::Recreated, ..written }),
                Err(error) if error.is_conflict() || error.is_invalid() => tokio::time::sleep(CREATE_PAUSE).await,
                Err(error) => return Err(error.into()),
            }
        }
        Err(Failure::Recreating)
    }
}
