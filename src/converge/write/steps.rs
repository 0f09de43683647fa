//! The steps of one write: try without a read, else read the object, judge whose it is, and apply.

use std::sync::Arc;

use serde_json::Value;

use super::requests::Write;
use crate::api::kinds::{CRD, NAMESPACE, SECRET};
use crate::api::names;
use crate::cluster::{ApiError, Apply, Reply, View};
use crate::converge::fields;
use crate::converge::live::Live;
use crate::converge::outcome::{Effect, Failure, Purpose, Written};
use crate::converge::owners::Installer;
use crate::converge::ownership::{self, Ownership};
use crate::json;

const TRIES: usize = 6;

impl Write<'_> {
    pub(super) async fn run(&self, known_uid: Option<u64>) -> Result<Written, Failure> {
        // Most writes need no read: the watch says enough, and a precondition guards against its lag.
        let watched = self.session.caches.get(&self.item.key);
        let tried_creating = watched.is_none();
        let quick = match watched {
            None if self.item.key.is(NAMESPACE) || self.purpose == Purpose::Compare => None,
            None => Some(self.create(self.body.clone()).await),
            Some(live) if self.needs_reading(&live) => None,
            Some(live) => Some(self.apply(self.body.clone(), ("uid", &live.uid), &live).await),
        };
        let mut last = match quick {
            Some(Ok(written)) => return Ok(written),
            Some(Err(error)) if error.is_unanswered() || error.unreachable_webhook().is_some() => {
                return Err(error.into());
            }
            Some(Err(error)) => Some(error),
            None => None,
        };
        let mut adopted = false;
        for _ in 0..TRIES {
            let outcome = match self.client.get(&self.resource, &self.item.key, View::Full).await? {
                None if self.purpose == Purpose::Compare => {
                    return Ok(Written::of(Effect::Created));
                }
                None if let Some(error) = last.take_if(|error| tried_creating && !error.is_conflict()) => {
                    Err(error.into())
                }
                None => self.create(self.body.clone()).await.map(Some).map_err(Failure::from),
                Some(reply) => self.update(&reply, known_uid, &mut adopted).await,
            };
            match outcome {
                Ok(Some(written)) if adopted => return Ok(Written { effect: Effect::Adopted, ..written }),
                Ok(Some(written)) => return Ok(written),
                Ok(None) => {}
                Err(Failure::Api(error)) if error.is_conflict() => last = Some(error),
                Err(failure) => return Err(failure),
            }
        }
        Err(last.unwrap_or_else(|| ApiError::NotYet("it keeps changing".into())).into())
    }

    fn needs_reading(&self, live: &Live) -> bool {
        self.purpose == Purpose::Compare
            || *live.owner != *self.session.owner()
            || live.fields == 0
            || live.patched
            || self.item.runs()
            || !self.item.generated.is_empty()
            || live.terminating
            || !self.ignored(live).is_empty()
            || (self.session.is_strict(&self.item.key) && live.by_hand != 0)
            || self.item.key.is(NAMESPACE)
            || (self.item.key.is(CRD) && self.is_repair())
    }

    /// `None` after a preparatory write, which calls for reading the object again.
    async fn update(
        &self,
        reply: &Reply,
        known_uid: Option<u64>,
        adopted: &mut bool,
    ) -> Result<Option<Written>, Failure> {
        let Self { session, item, .. } = self;
        let (object, live) = (reply.parse::<Value>()?, Arc::new(session.read(&item.key.kind, &reply.body)?));
        let ownership = ownership::judge(session.owner(), &item.key, &live, known_uid, &*session.shared.owners);
        let is_namespace = item.key.is(NAMESPACE);
        let is_shared = matches!(ownership, Ownership::Other(_))
            || (item.if_absent && ownership != Ownership::Ours && !live.created);
        if is_namespace && is_shared && !live.terminating {
            return Ok(Some(Written::of(Effect::LeftAlone)));
        }
        if matches!(ownership, Ownership::Other(_)) && !is_namespace {
            return Err(Failure::Conflict(ownership));
        }
        if live.terminating {
            return Err(Failure::Terminating(live.lingering()));
        }
        if ownership != Ownership::Ours
            && !is_namespace
            && let Some(installer) = self.installer_of(&object).await?
        {
            return Err(Failure::Foreign(Box::new(installer)));
        }
        // Kubernetes makes a default account in each namespace before any bundle can.
        if ownership == Ownership::Unowned && !session.policy.adopt && !is_namespace && !self.is_made_by_kubernetes() {
            return Err(Failure::Conflict(ownership));
        }
        *adopted |= ownership != Ownership::Ours;
        let hook_of = |object: &Value| object["metadata"]["annotations"][names::HOOK_OF].clone();
        if item.runs() && hook_of(&object) != hook_of(&self.body) && self.purpose != Purpose::Compare && !live.keep {
            return self.replace(&object, &live, &self.body).await.map(Some);
        }

        // What others have put on a shared Namespace stays theirs.
        let taking_over = !is_namespace
            && !item.key.is(crate::api::kinds::OPERATOR_CONDITION)
            && live.fields == 0
            && !live.released
            && known_uid != Some(live.uid_hash());
        let strict = session.is_strict(&item.key) && (!is_namespace || live.created);
        let managers = session.shared.watches.managers();
        let taken_over = fields::take_over(&object, |name| {
            (taking_over && managers.is_installer(name)) || (strict && managers.is_manual(name))
        });
        let body = self.body_for(&object, &live, strict);
        if self.purpose == Purpose::Compare {
            return self.compare(body, &object, live, taken_over.is_some() && strict).await.map(Some);
        }
        if let Some(entries) = taken_over.filter(|_| !self.is_dry()) {
            return self.patch(&fields::patch(&object, entries), false).await.map(|_| None).map_err(Failure::from);
        }
        match self.apply(body.clone(), self.precondition(&live), &live).await {
            Ok(written) => Ok(Some(written)),
            Err(error) => match self.remedy(error, &object, &live, &body).await {
                // The body holds live values, which the manifest lacks.
                Err(Failure::Api(error)) if item.key.is(SECRET) => Err(error.without_values_of(&body).into()),
                outcome => outcome,
            },
        }
    }

    /// The other tool's object that owns this one, if that still exists.
    async fn installer_of(&self, object: &Value) -> Result<Option<Installer>, ApiError> {
        let (cluster, owners) = (&self.session.shared.cluster, &self.session.shared.owners);
        for installer in owners.installers_of(object) {
            if let Some(resource) = cluster.discovery.resolve_any(&installer.key.kind, None).await?
                && cluster.client.get(&resource, &installer.key, View::Metadata).await?.is_some()
            {
                return Ok(Some(installer));
            }
        }
        Ok(None)
    }

    fn is_made_by_kubernetes(&self) -> bool {
        self.item.key.is(crate::api::kinds::SERVICE_ACCOUNT) && self.item.key.name == "default"
    }

    async fn compare(
        &self,
        mut body: Value,
        object: &Value,
        live: Arc<Live>,
        edited: bool,
    ) -> Result<Written, Failure> {
        let content = |mut object: Value| {
            for path in [
                &["status"][..],
                &["metadata", "managedFields"],
                &["metadata", "generation"],
                &["metadata", "resourceVersion"],
            ] {
                json::remove(&mut object, path);
            }
            object
        };
        json::set(&mut body, &["metadata", "resourceVersion"], (*live.resource_version).into());
        let differs = match self.client.apply(&self.resource, &self.item.key, &body, Apply::dry_run(View::Full)).await {
            Ok(reply) => content(reply.parse()?) != content(object.clone()),
            Err(error) if error.is_invalid() => true,
            Err(error) => return Err(error.into()),
        };
        Ok(Written {
            effect: if differs || edited { Effect::Changed } else { Effect::Unchanged },
            live: Some(live),
            ..Written::of(Effect::Unchanged)
        })
    }
}
