//! Restarts the workloads of a ServiceAccount that has been recreated, since their tokens name its old UID.
//!
//! The new UID goes into the pod template, so a restart that is repeated changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::live::Live;
use super::plan::Desired;
use super::{Activity, Plan, Progress, Session};
use crate::api::kinds::SERVICE_ACCOUNT;
use crate::api::{DriftMode, GroupKind, ObjectKey, names, reason};
use crate::backoff;
use crate::cluster::{ApiError, Apply, Resource, View};
use crate::json::string;
use crate::revision::LastApplied;
use crate::task::{Job, Wake};

/// Not davit's own, whose next apply would remove the annotation and restart the pods again.
const MANAGER: &str = "davit-restart";

/// The pods of a workload that wants some.
#[derive(Clone, Debug, PartialEq)]
pub struct Pods {
    account: Box<str>,
    /// The UID of the account that they were last restarted for.
    restarted_for: Box<str>,
}

fn plural(kind: &GroupKind) -> Option<&'static str> {
    match kind.pair() {
        ("apps", "Deployment") => Some("deployments"),
        ("apps", "StatefulSet") => Some("statefulsets"),
        ("apps", "DaemonSet") => Some("daemonsets"),
        _ => None,
    }
}

impl Pods {
    pub fn of(kind: &GroupKind, spec: &Value) -> Option<Box<Self>> {
        plural(kind).filter(|_| spec["replicas"] != 0)?;
        let template = &spec["template"];
        Some(Box::new(Self {
            account: template["spec"]["serviceAccountName"].as_str().unwrap_or("default").into(),
            restarted_for: string(&template["metadata"]["annotations"][names::ACCOUNT_UID]).into(),
        }))
    }
}

struct Account {
    key_hash: u64,
    uid: u64,
    /// The store still has an older UID, from which the next process would conclude that a restart is due.
    unstored: bool,
}

type Outcomes = Vec<(ObjectKey, Result<(), ApiError>)>;

#[derive(Default)]
pub struct Restarts {
    accounts: Vec<Account>,
    /// Each workload's UID, and its account.
    due: BTreeMap<ObjectKey, (Box<str>, ObjectKey)>,
    job: Option<Job<Outcomes>>,
    failures: u32,
    failed: Option<(Instant, String)>,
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
                self.accounts.push(Account { key_hash: *key_hash, uid, unstored: false });
                continue;
            };
            if account.uid != uid && workloads(plan).all(|key| session.caches.is_complete(&key.kind)) {
                (account.uid, account.unstored) = (uid, true);
                let users = users(session, plan, &item.key);
                self.due.extend(users.map(|(key, live)| (key.clone(), (live.uid.clone(), item.key.clone()))));
            }
        }
    }

    /// While nothing runs as an account, an older UID in the store does no harm, and a write is saved.
    fn should_store(&mut self, session: &Session, plan: &Plan) -> bool {
        let is_used = |key_hash| {
            plan.all()
                .any(|desired| desired.key_hash == key_hash && users(session, plan, &desired.item.key).next().is_some())
        };
        let ripe = self
            .accounts
            .iter_mut()
            .filter(|account| account.unstored && self.due.is_empty() && is_used(account.key_hash));
        let ripe: Vec<_> = ripe.collect();
        let any = !ripe.is_empty();
        ripe.into_iter().for_each(|account| account.unstored = false);
        any
    }

    /// Starts the restarts that are due, and tells of those that have ended, and whether to store the ledger now.
    pub fn run(
        &mut self,
        session: &Arc<Session>,
        plan: &Plan,
        last_applied: &LastApplied,
        wake: &Wake,
        progress: &mut Progress,
    ) -> (Vec<Activity>, bool) {
        self.notice(session, plan, last_applied);
        let activities = Job::finished(&mut self.job).map(|outcomes| self.take_in(outcomes.unwrap_or_default()));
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
            (self.failures, self.failed) = (0, None);
        } else if self.job.is_none() && self.failed.as_ref().is_none_or(|(next, _)| progress.requeue.due(*next)) {
            self.job = Some(Job::spawn(wake, restart_all(session.clone(), patches)));
        }
        // A first failure is usually over before anyone could read of it.
        let lasting = self.failed.iter().filter(|_| self.failures > 1);
        progress.drifted.extend(lasting.map(|(_, message)| (reason::REPAIR_FAILED, message.clone())));
        (activities.unwrap_or_default(), self.should_store(session, plan))
    }

    fn take_in(&mut self, outcomes: Outcomes) -> Vec<Activity> {
        let mut activities = Vec::new();
        self.failed = None;
        for (key, outcome) in outcomes {
            match outcome {
                Ok(()) => activities.push(Activity::Restarted(key)),
                Err(error) => {
                    self.failures = self.failures.saturating_add(self.failed.is_none().into());
                    let next =
                        Instant::now() + backoff::delay(self.failures, Duration::from_millis(250), backoff::LONGEST);
                    self.failed =
                        Some((next, format!("{key} cannot be restarted for its new ServiceAccount: {error}")));
                }
            }
        }
        activities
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
                    Err(ApiError::other("admission removed the annotation"))
                }
                _ => Ok(()),
            }
        });
        outcomes.push((key, outcome));
    }
    outcomes
}
