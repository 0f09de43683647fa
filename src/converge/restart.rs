//! Restarts the workloads of a ServiceAccount that has been recreated, since their tokens name its old UID.
//!
//! The new UID goes into the pod template, so a restart that is repeated changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::live::Live;
use super::plan::{Desired, Plan};
use super::pods::plural;
use super::progress::{Activity, Progress, Unsaved};
use super::session::Session;
use crate::api::kinds::SERVICE_ACCOUNT;
use crate::api::{DriftMode, ObjectKey, names, reason};
use crate::backoff::{self, Backoff};
use crate::cluster::{ApiError, Apply, Resource, View};
use crate::json::string;
use crate::revision::LastApplied;
use crate::task::{Job, Wake};

/// Not davit's own, whose next apply would remove the annotation and restart the pods again.
const MANAGER: &str = "davit-restart";

struct Account {
    key_hash: u64,
    uid: u64,
}

type Outcomes = Vec<(ObjectKey, Result<(), ApiError>)>;

#[derive(Default)]
pub struct Restarts {
    accounts: Vec<Account>,
    /// Each workload's UID, and its account.
    due: BTreeMap<ObjectKey, (Box<str>, ObjectKey)>,
    job: Option<Job<Outcomes>>,
    backoff: Backoff,
    failure: Option<String>,
    is_save_postponed: bool,
}

/// The workloads whose pods run as an account.
fn users<'a>(
    session: &'a Session,
    plan: &'a Plan,
    account: &'a ObjectKey,
) -> impl Iterator<Item = (&'a ObjectKey, Arc<Live>)> {
    let beside = workloads(plan).filter(|key| key.namespace == account.namespace);
    beside.filter_map(|key| Some((key, session.caches.get(key)?))).filter(|(_, live)| {
        *live.owner == *session.owner() && live.pods.as_ref().is_some_and(|pods| *pods.account == *account.name)
    })
}

fn workloads(plan: &Plan) -> impl Iterator<Item = &ObjectKey> {
    plan.all().map(|desired| &desired.item.key).filter(|key| plural(&key.kind).is_some())
}

impl Restarts {
    /// Compares the accounts' UIDs with those of the last call.
    pub fn notice(&mut self, session: &Session, plan: &Plan, last_applied: &LastApplied) {
        self.accounts.retain(|account| last_applied.get(account.key_hash).is_some());
        for Desired { item, key_hash, .. } in plan.all().filter(|desired| desired.item.key.is(SERVICE_ACCOUNT)) {
            let Some(uid) = last_applied.get(*key_hash).map(|entry| entry.uid).filter(|uid| *uid != 0) else {
                continue;
            };
            let Some(account) = self.accounts.iter_mut().find(|account| account.key_hash == *key_hash) else {
                self.accounts.push(Account { key_hash: *key_hash, uid });
                continue;
            };
            if account.uid != uid && workloads(plan).all(|key| session.caches.is_complete(&key.kind)) {
                account.uid = uid;
                let users = users(session, plan, &item.key);
                self.due.extend(users.map(|(key, live)| (key.clone(), (live.uid.clone(), item.key.clone()))));
            }
        }
    }

    /// Starts the restarts that are due, and reports those that have ended.
    pub fn run(
        &mut self,
        session: &Arc<Session>,
        plan: &Plan,
        last_applied: &LastApplied,
        wake: &Wake,
        progress: &mut Progress,
    ) {
        self.notice(session, plan, last_applied);
        if let Some(outcomes) = Job::finished(&mut self.job) {
            self.record(outcomes.unwrap_or_default(), progress);
        }
        let mut patches = Vec::new();
        let may_write = !session.policy.suspended && session.policy.drift.mode != DriftMode::Report;
        self.due.retain(|key, (uid, account)| {
            let Some(live) = session.caches.get(key).filter(|live| live.uid == *uid) else { return false };
            let Some(pods) = live.pods.as_ref().filter(|pods| *pods.account == *account.name) else { return false };
            let Some(account) = session.caches.get(account) else { return true };
            let is_due = pods.restarted_for != account.uid;
            if is_due && may_write && !live.suspended {
                let template = json!({"metadata": {"annotations": {names::ACCOUNT_UID: account.uid}}});
                patches.push((key.clone(), json!({"metadata": {"uid": uid}, "spec": {"template": template}})));
            }
            is_due
        });
        if patches.is_empty() {
            (self.backoff, self.failure) = Default::default();
        } else if self.job.is_none() && self.backoff.is_due(Instant::now(), &mut progress.requeue) {
            self.job = Some(Job::spawn(wake, restart_all(session.clone(), patches)));
        }
        // A first failure is usually over before anyone could read of it.
        let lasting = self.failure.iter().filter(|_| self.backoff.failures() > 1);
        progress.drifted.extend(lasting.map(|message| (reason::REPAIR_FAILED, message.clone())));
        // While the store has the account's old UID, the next process would still find that a restart is due.
        if progress.unsaved == Unsaved::Applies && self.job.is_some() {
            (progress.unsaved, self.is_save_postponed) = (Unsaved::Nothing, true);
        } else if self.job.is_none() && self.failure.is_none() && std::mem::take(&mut self.is_save_postponed) {
            progress.unsaved = progress.unsaved.max(Unsaved::Applies);
        }
    }

    fn record(&mut self, outcomes: Outcomes, progress: &mut Progress) {
        self.failure = None;
        for (key, outcome) in outcomes {
            match outcome {
                Ok(()) => progress.activities.push(Activity::Restarted(key)),
                Err(error) => {
                    self.failure = Some(format!("{key} cannot be restarted for its new ServiceAccount: {error}"))
                }
            }
        }
        if self.failure.is_some() {
            self.backoff.fail(Instant::now(), Duration::from_millis(250), backoff::LONGEST);
        }
    }
}

async fn restart_all(session: Arc<Session>, patches: Vec<(ObjectKey, Value)>) -> Outcomes {
    let mut outcomes = Vec::new();
    for (key, patch) in patches {
        let resource = Resource::known(key.kind.clone(), "v1", plural(&key.kind).unwrap_or_default(), true);
        let reply = session.urgent.patch_as(MANAGER, resource.path(&key), &patch, Apply::write(View::Full)).await;
        let outcome = reply.and_then(|reply| session.insert_reply(&key.kind, &reply.body)).and_then(|live| {
            let wanted = string(&patch["spec"]["template"]["metadata"]["annotations"][names::ACCOUNT_UID]);
            match &live.pods {
                Some(pods) if *pods.restarted_for != *wanted => {
                    Err(ApiError::Internal("admission removed the annotation".into()))
                }
                _ => Ok(()),
            }
        });
        outcomes.push((key, outcome));
    }
    outcomes
}
