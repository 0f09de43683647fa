//! The steps of one write: try without a read, else read the object, judge whose it is, and apply.

use std::sync::Arc;

use serde_json::{Value, json};

use super::requests::Write;
use super::take_over::AGGREGATION_CONTROLLER;
use crate::api::kinds::{CLUSTER_ROLE, CRD, NAMESPACE, OPERATOR_CONDITION, SECRET, SERVICE_ACCOUNT};
use crate::api::names;
use crate::cluster::{ApiError, Apply, Reply, View};
use crate::converge::clash::Merged;
use crate::converge::live::Live;
use crate::converge::outcome::{Effect, Failure, Purpose, Written};
use crate::converge::ownership::{self, Ownership};
use crate::converge::share::Share;
use crate::converge::{crd_cover, difference, fields, immutable, others_fields, sharing};
use crate::json;

const TRIES: usize = 6;

impl Write<'_> {
    pub(super) async fn run(&self) -> Result<Written, Failure> {
        self.session.refuse_shared_hook(self.item)?;
        Box::pin(self.act_for_others()).await?;
        // Most writes need no read: the watch says enough, and a precondition guards against its lag.
        let watched = self.session.caches.get(&self.item.key);
        let tried_creating = watched.is_none();
        let quick = match watched {
            None if self.item.key.is(NAMESPACE) || self.purpose == Purpose::Compare => None,
            None if self.item.if_absent && self.item.key.is(CRD) => None,
            None => Some(self.restore().await),
            Some(live) if self.needs_reading(&live) => None,
            Some(live) => Some(self.apply(self.body.clone(), ("uid", &live.uid), &live, None).await),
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
                None => self.restore().await.map(Some).map_err(Failure::from),
                Some(reply) => self.update(&reply, &mut adopted).await,
            };
            match outcome {
                Ok(Some(written)) if adopted && written.effect != Effect::Joined => {
                    return Ok(Written { effect: Effect::Adopted, ..written });
                }
                Ok(Some(written)) => return Ok(written),
                Ok(None) => {}
                Err(Failure::Api(error)) if error.is_conflict() => last = Some(error),
                Err(failure) => return Err(failure),
            }
        }
        Err(last.unwrap_or_else(|| ApiError::NotYet("it keeps changing".into())).into())
    }

    fn needs_reading(&self, live: &Live) -> bool {
        self.is_repair()
            || others_fields::has_any(&self.item.key.kind, &self.body)
            || *live.owner != *self.session.owner()
            || live.fields == 0
            || live.patched
            || self.item.runs()
            || !self.item.generated.is_empty()
            || live.terminating
            || !self.ignored(live).is_empty()
            || (self.session.is_strict(&self.item.key) && live.by_hand != 0)
            || self.item.key.is(NAMESPACE)
            || (self.item.key.is(CRD) && live.other_manager.is_some())
            || self.session.may_share(self.item, self.past)
            || (self.item.key.is(CRD)
                && self.session.shared.owners.heir(self.session.owner(), &self.item.key).is_some())
    }

    /// `None` after a preparatory write, which calls for reading the object again.
    async fn update(&self, reply: &Reply, adopted: &mut bool) -> Result<Option<Written>, Failure> {
        let (Self { session, item, .. }, known_uid) = (self, self.past.uid);
        let (mut object, live) = (reply.parse::<Value>()?, Arc::new(session.read(&item.key.kind, &reply.body)?));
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
        let mut share = Share::Own;
        if item.key.is_shareable() {
            share =
                Box::pin(session.share_of((item, &self.body), self.past, (&object, &live), self.is_repair())).await?;
        }
        if share == Share::Leave {
            return Ok(Some(Written::of(Effect::LeftAlone)));
        }
        let installer = if is_namespace { None } else { session.installer_of(&object).await? };
        if let Some(owner) = installer.clone().filter(|installer| installer.owns) {
            return Err(Failure::Foreign(Box::new(owner)));
        }
        match &share {
            // The API server is asked all the same, so that sharing gets nobody past a policy.
            _ if self.purpose == Purpose::Check => {}
            Share::Differs(difference) => return Err(Failure::Differs(difference.clone())),
            Share::Yield(difference) if *live.owner != *difference.owner && !self.is_dry() => {
                session.pass_on(&self.resource, &item.key, &live, &difference.owner).await?;
                return Ok(None);
            }
            Share::Join(_) | Share::Yield(_) => {
                let mut written = Written::of(Effect::Joined);
                if let Share::Yield(difference) = &share {
                    written.warnings.push(format!("the rollback left it as it was, since {difference}"));
                }
                written.live = Some(session.insert_reply(&item.key.kind, &reply.body)?);
                return Ok(Some(written));
            }
            Share::Own | Share::Extend | Share::Leave => {}
        }
        if ownership == Ownership::Unowned && !session.policy.adopt && !is_namespace && !self.is_made_for_it(&object) {
            return Err(Failure::Conflict(ownership));
        }
        *adopted |= ownership != Ownership::Ours;
        let hook_of = |object: &Value| object["metadata"]["annotations"][names::HOOK_OF].clone();
        if item.runs() && hook_of(&object) != hook_of(&self.body) && self.purpose != Purpose::Compare && !live.keep {
            self.check_replacement(&object, &self.body).await?;
            return Ok(Some(if self.is_dry() {
                Written::of(Effect::Recreated)
            } else {
                self.replace(self.body.clone(), &live, false).await?
            }));
        }

        // What others have put on a shared Namespace stays theirs.
        let taking_over = !is_namespace
            && !item.key.is(OPERATOR_CONDITION)
            && live.fields == 0
            && !live.released
            && known_uid != Some(live.uid_hash());
        let strict = session.is_strict(&item.key) && (!is_namespace || live.created);
        let taken_over = self.taken_over(&object, taking_over, strict);
        let mut body = self.body_for(&object, &live, strict).await?;
        if item.key.is(CRD) && matches!(share, Share::Extend | Share::Join(_)) {
            sharing::extend(&mut body, &object, &live);
        } else if item.key.is(CRD) && !self.is_repair() {
            // The check may have counted on the fields of a sharer whose removal has begun since.
            let copies = session.shared.owners.all_copies(session.owner(), &item.key);
            Box::pin(session.extend_by(item, &mut body, copies)).await?;
        }
        if self.purpose == Purpose::Compare {
            return self.compare(body, &object, live, taken_over.is_some() && strict).await.map(Some);
        }
        if let Some(user) = installer.filter(|_| !matches!(share, Share::Join(_)) && self.undoes(&object, &body)) {
            if !self.is_repair() || !live.owner.is_empty() {
                return Err(Failure::Foreign(Box::new(user)));
            }
            // Without its labels the CRD is not watched, and would count as missing.
            let labels = json!({names::OWNER_KIND_LABEL: names::OWNER_KIND, names::OWNER_NAME_LABEL: session.owner()});
            self.patch(&json!({"metadata": {"uid": live.uid, "labels": labels}}), false).await?;
            return Ok(None);
        }
        let mut refusal = None;
        match taken_over {
            Some(entries) if !self.is_dry() => {
                return self.patch(&fields::patch(&object, entries), false).await.map(|_| None).map_err(Failure::from);
            }
            // A dry run cannot take fields over first, so it tries what the apply would then leave.
            Some(entries) if taking_over => {
                object["metadata"]["managedFields"] = entries.into();
                let patch = Merged::new(&object, &body).patch(&[]).into();
                refusal = self.patch(&patch, true).await.err().filter(immutable::is_refused_change);
            }
            _ => {}
        }
        let error = match refusal {
            Some(error) => error,
            None => match self.apply(body.clone(), self.precondition(&live), &live, Some(&object)).await {
                Ok(written) => return Ok(Some(written)),
                Err(error) => error,
            },
        };
        match Box::pin(self.remedy(error, &object, &live, &body)).await {
            // The body holds live values, which the manifest lacks.
            Err(Failure::Api(error)) if item.key.is(SECRET) => Err(error.without_values_of(&body).into()),
            outcome => outcome,
        }
    }

    /// Whether the write would take from a CRD what another tool's operator may need. A repair may change nothing of it.
    fn undoes(&self, object: &Value, body: &Value) -> bool {
        let (live, own) = (&object["spec"], &body["spec"]);
        self.item.key.is(CRD)
            && !if self.is_repair() { crd_cover::is_same(live, own) } else { crd_cover::covers(own, live) }
    }

    /// Each namespace gets a default account before any bundle can make one. The aggregation controller can bring back a
    /// ClusterRole that has just been deleted, and so can OLM the Role and the binding of an OperatorCondition.
    fn is_made_for_it(&self, object: &Value) -> bool {
        let (key, mut entries) = (&self.item.key, fields::entries(object).peekable());
        let condition = self.item.revision.facts.operator.as_ref().map(|operator| &operator.condition);
        let is_its_condition = |owner: &Value| owner["kind"] == OPERATOR_CONDITION.1 && owner["name"] == *key.name;
        (key.is(SERVICE_ACCOUNT) && key.name == "default")
            || (condition.is_some_and(|it| (&it.namespace, &it.name) == (&key.namespace, &key.name))
                && json::items(&object["metadata"]["ownerReferences"]).any(is_its_condition))
            || (key.is(CLUSTER_ROLE)
                && entries.peek().is_some()
                && entries.all(|entry| entry["manager"] == AGGREGATION_CONTROLLER))
    }

    async fn compare(
        &self,
        mut body: Value,
        object: &Value,
        live: Arc<Live>,
        edited: bool,
    ) -> Result<Written, Failure> {
        json::set(&mut body, &["metadata", "resourceVersion"], (*live.resource_version).into());
        let differs = match self.client.apply(&self.resource, &self.item.key, &body, Apply::dry_run(View::Full)).await {
            Ok(reply) => !difference::between(object, &reply.parse()?).is_empty(),
            Err(error) if error.is_invalid() => true,
            Err(error) => return Err(error.into()),
        };
        let effect = if differs || edited { Effect::Changed } else { Effect::Unchanged };
        Ok(Written { live: Some(live), generated: self.remembered(object, object), ..Written::of(effect) })
    }
}
