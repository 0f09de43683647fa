//! Asks the API server about each new or changed object.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;

use super::changes::Diff;
use super::findings::Findings;
use super::input::Input;
use super::schema;
use crate::api::kinds::{ADMISSION, CRD, NAMESPACE, PRIORITY_CLASS, SECRET, SERVICE, SERVICE_ACCOUNT};
use crate::api::{HoldReason, ObjectKey, Recreate};
use crate::cluster::{ApiError, Topic};
use crate::converge::{Effect, Failure, Ownership, Past, Purpose, topics_of};
use crate::json::{self, items, string};
use crate::revision::Item;

/// Exists on every cluster.
const STAND_IN: &str = "default";

enum Answer {
    Accepted(Effect, Vec<String>),
    /// It can be judged only after the named sibling has been applied.
    Unchecked(String),
    Invalid(String),
    Failed(Failure),
    /// Another check says why it cannot be asked.
    Skipped,
}

/// `explained` holds the CRDs whose refusal another check has put in better words, or will remove.
pub async fn check(
    input: &Input,
    diff: &mut Diff,
    explained: &BTreeSet<ObjectKey>,
    found: &mut Findings,
) -> Result<(), ApiError> {
    let mut effects = Vec::new();
    {
        let (diff, absent, dropped) = (&*diff, &found.absent.clone(), &Arc::from(&diff.dropped[..]));
        let asked = diff.items().chain(diff.shared.values().map(|(item, _)| item));
        let asked: Vec<_> = asked.filter(|item| !found.contested.contains(&item.key)).cloned().collect();
        let answer = |item: Item| async move { (Box::pin(ask(input, diff, absent, dropped, &item)).await, item) };
        let mut answers = input.session.client.width().buffered(asked.into_iter().map(answer).collect());
        while let Some((answer, item)) = answers.next().await {
            let key = &item.key;
            match answer {
                Answer::Accepted(effect, warnings) => {
                    found.warnings.extend(warnings.iter().map(|warning| format!("{key}: {warning}")));
                    effects.push((key.clone(), effect));
                }
                Answer::Unchecked(why) => _ = found.unchecked.insert(format!("{key}: {why}")),
                Answer::Invalid(why) => found.hold(HoldReason::Rejected, format!("{key}: {why}")),
                Answer::Failed(failure) => refuse(input, diff, &item, failure, explained, found)?,
                Answer::Skipped => {}
            }
        }
    }
    for (key, effect) in effects {
        diff.written.entry(key).and_modify(|(_, guess)| *guess = effect);
    }
    Ok(())
}

async fn ask(input: &Input, diff: &Diff, absent: &BTreeSet<String>, dropped: &Arc<[Item]>, item: &Item) -> Answer {
    let (session, key) = (&input.session, &item.key);
    if let Some(owner) = session.shared.owners.owner_of(session.owner(), key).filter(|_| !key.is_shareable()) {
        return Answer::Failed(Failure::Conflict(Ownership::Other(owner)));
    }
    let new_crd = match against_new_crd(input, diff, item).await {
        Ok(NewCrd::Refuses(why)) => return Answer::Invalid(why),
        Ok(verdict) => matches!(verdict, NewCrd::Accepts),
        Err(error) => return Answer::Failed(error.into()),
    };
    if absent.contains(&key.namespace) {
        return in_stand_in(input, item, new_crd).await;
    }
    let past = Past { dropped: dropped.clone(), ..input.past_of(item) };
    let failure = match session.write(item, &past, Purpose::Check).await {
        Ok(written) => return Answer::Accepted(written.effect, written.warnings),
        Err(failure) => failure,
    };
    let is_of_schema = |error: &ApiError| error.is_not_found() || error.is_invalid() || error.is_malformed();
    match &failure {
        Failure::Unserved(api) if input.revision.provides(api) => Answer::Unchecked("its API is not served yet".into()),
        Failure::Unserved(_) if item.hook.is_some() && input.revision.hooks.iter().any(|hook| hook.runs()) => {
            Answer::Unchecked("its API is not served yet".into())
        }
        Failure::Unserved(_) if item.hook.is_none() => Answer::Skipped,
        Failure::Immutable(..)
            if item.policy().deletes_before && !key.kind.holds_data() && !key.is(SECRET) && !item.keep =>
        {
            Answer::Accepted(Effect::Recreated, Vec::new())
        }
        Failure::Api(error) if error.refusing_webhook().is_some() && !key.kind.is_built_in() => {
            match named_sibling(input, diff, item, error).await {
                Some(sibling) => Answer::Unchecked(format!("it can be judged only after {sibling} is in place")),
                None => Answer::Failed(failure),
            }
        }
        Failure::Api(error) if (key.is(SERVICE) || key.is(PRIORITY_CLASS)) && !error.lacks_namespace() => {
            let alike = diff.items().filter(|other| other.key.kind == key.kind && other.key != *key);
            let changed = alike.map(|other| (other.clone(), input.past_of(other))).collect();
            match Box::pin(session.vacating(error, changed)).await {
                Ok(Some(holder)) => Answer::Unchecked(format!("it can be judged only after {holder} has changed")),
                Err(Failure::Api(error)) if error.is_transient() => Answer::Failed(error.into()),
                _ => Answer::Failed(failure),
            }
        }
        Failure::Api(error) if error.lacks_namespace() => in_stand_in(input, item, new_crd).await,
        Failure::Api(error) if new_crd && is_of_schema(error) && !error.is_from_policy() => {
            Answer::Unchecked("its CRD changes first".into())
        }
        Failure::Api(error) if error.is_unavailable() && input.revision.provides(&item.api()) => {
            Answer::Unchecked("its API is not served yet".into())
        }
        _ => Answer::Failed(failure),
    }
}

/// The new object of the same revision that a webhook's refusal names, or else the refused resource itself.
async fn named_sibling<'a>(input: &Input, diff: &'a Diff, item: &Item, error: &ApiError) -> Option<&'a ObjectKey> {
    let body = input.session.shared.store.body(item).await.ok()?;
    let named = json::texts(&body["spec"]);
    let is_near = |key: &ObjectKey| {
        *key != item.key
            && !key.is(NAMESPACE)
            && !key.is(CRD)
            && (key.namespace == item.key.namespace || key.namespace.is_empty() || item.key.namespace.is_empty())
    };
    let mut new =
        diff.written.iter().filter(|(key, (_, effect))| *effect == Effect::Created && is_near(key)).map(|(key, _)| key);
    new.find(|key| error.mentions(&key.name) || named.contains(key.name.as_str()))
}

enum NewCrd {
    Absent,
    Accepts,
    Refuses(String),
}

/// Validates a resource against its CRD, if this revision changes that.
async fn against_new_crd(input: &Input, diff: &Diff, item: &Item) -> Result<NewCrd, ApiError> {
    if item.key.kind.is_built_in() || !input.revision.provides(&item.api()) {
        return Ok(NewCrd::Absent);
    }
    let store = &input.session.shared.store;
    let Some(crd) = input.revision.facts.crds.iter().find(|(kind, _)| *kind == item.key.kind) else {
        return Ok(NewCrd::Absent);
    };
    let Some((crd, _)) = diff.written.get(&ObjectKey::new(CRD, "", &crd.1)) else { return Ok(NewCrd::Absent) };
    let (crd, body) = (store.body(crd).await?, store.body(item).await?);
    let version = items(&crd["spec"]["versions"]).find(|version| string(&version["name"]) == item.version);
    let Some(schema) = version.map(|version| schema::Schema::new(&version["schema"]["openAPIV3Schema"])) else {
        return Ok(NewCrd::Absent);
    };
    let unknown = schema.losses(&body, None).into_iter().map(|path| format!("{path} is not declared in its CRD"));
    // A mutating webhook may yet supply what is missing.
    let faults =
        if item.awaits.is_empty() { super::shipped::faults(input, item, &schema, &body).await } else { Vec::new() };
    Ok(unknown.chain(faults).next().map_or(NewCrd::Accepts, NewCrd::Refuses))
}

/// Another namespace has other policies, so there only a fault of the object itself counts.
async fn in_stand_in(input: &Input, item: &Item, new_crd: bool) -> Answer {
    if input.revision.entry(&ObjectKey::new(NAMESPACE, "", &item.key.namespace)).is_none() {
        return Answer::Skipped;
    }
    match input.session.check_in(item, STAND_IN).await {
        Err(Failure::Api(error))
            if !new_crd && !item.optional && (error.is_malformed() || error.is_invalid_field()) =>
        {
            Answer::Failed(error.into())
        }
        _ => Answer::Unchecked(format!("namespace {} does not exist yet", item.key.namespace)),
    }
}

fn refuse(
    input: &Input,
    diff: &Diff,
    item: &Item,
    failure: Failure,
    explained: &BTreeSet<ObjectKey>,
    found: &mut Findings,
) -> Result<(), ApiError> {
    let key = &item.key;
    let reason = match &failure {
        Failure::Conflict(Ownership::Other(owner)) if input.fleet.can_swap(input.session.owner(), owner, key) => {
            found.swaps = true;
            found.unchecked.insert(format!("{key}: BundleDeployment {owner} gives it up in exchange"));
            return Ok(());
        }
        // The revision may raise the quota, and then nothing has to go first.
        Failure::InTheWay(error, _)
            if !error.is_from_policy()
                && let Some(sibling) = awaited_sibling(input, diff, item, error) =>
        {
            found.unchecked.insert(format!("{key}: it can be judged only after {sibling}"));
            return Ok(());
        }
        Failure::InTheWay(_, blocker) if may_displace(input, diff, blocker) => {
            found.unchecked.insert(format!("{key}: it replaces {blocker}, which is deleted first"));
            return Ok(());
        }
        Failure::InTheWay(_, blocker) => {
            found.in_the_way.push((**blocker).clone());
            HoldReason::Rejected
        }
        Failure::Conflict(_) | Failure::Differs(_) | Failure::Foreign(_) => HoldReason::OwnershipConflict,
        // Converging waits until its predecessor has gone, and nothing else need wait for that.
        Failure::Terminating(cause) if !key.is(CRD) && !key.is(NAMESPACE) => {
            found.unchecked.insert(format!("{key}: {cause}"));
            return Ok(());
        }
        Failure::Terminating(_) | Failure::Unserved(_) | Failure::Recreating | Failure::MustStore(_) => {
            HoldReason::RequirementsNotMet
        }
        Failure::Api(error) | Failure::Immutable(error, _) if explained.contains(key) && is_about_storage(error) => {
            return Ok(());
        }
        Failure::Immutable(..) => {
            found.in_the_way.push(key.clone());
            HoldReason::Rejected
        }
        Failure::Api(error) if error.is_forbidden() && found.has(HoldReason::Forbidden) => return Ok(()),
        Failure::Api(error) if let Some(sibling) = awaited_sibling(input, diff, item, error) => {
            found.unchecked.insert(format!("{key}: it can be judged only after {sibling}"));
            return Ok(());
        }
        Failure::Api(error) if error.is_forbidden() => HoldReason::Forbidden,
        Failure::Api(error)
            if error.is_transient() && error.unreachable_webhook().is_none() && !error.is_conversion_failure() =>
        {
            return Err(error.clone().context(key));
        }
        Failure::Api(_) => HoldReason::Rejected,
    };
    let advice = match failure {
        Failure::Conflict(Ownership::Other(_)) => "; it is handed over once that one drops it or is deleted",
        _ => "",
    };
    found.hold(reason, format!("{key}: {failure}{advice}"));
    match failure {
        // The owner announces when it lets go, which spares a watch on the whole kind.
        Failure::Conflict(Ownership::Other(owner)) => found.topics.extend([Topic::Deployment(owner), Topic::Fleet]),
        failure => found.topics.extend(topics_of(key, &failure)),
    }
    Ok(())
}

fn may_displace(input: &Input, diff: &Diff, key: &ObjectKey) -> bool {
    let is_marked = diff.dropped.iter().any(|item| item.key == *key && item.keep)
        || input.session.caches.get(key).is_some_and(|live| live.keep);
    input.spec.upgrade.recreate == Recreate::Workloads && !is_marked && !key.kind.holds_data()
}

fn is_about_storage(error: &ApiError) -> bool {
    !error.causes().is_empty()
        && error
            .causes()
            .iter()
            .all(|cause| cause.field.starts_with("status.storedVersions") || cause.field == "spec.scope")
}

/// The part of this same revision that may turn a refusal into consent.
fn awaited_sibling(input: &Input, diff: &Diff, item: &Item, error: &ApiError) -> Option<String> {
    if error.is_conversion_failure() && input.revision.facts.provides.iter().any(|api| api.kind == item.key.kind) {
        return Some("its conversion webhook is running".into());
    }
    if let Some(webhook) =
        error.unreachable_webhook().or(error.refusing_webhook()).and_then(|name| input.plan.webhook(name))
    {
        let successor = input.revision.entry(&webhook.key);
        let changes = diff.touches(&webhook.key)
            || successor.into_iter().flat_map(|entry| &entry.awaits).any(|key| diff.touches(key));
        // A new configuration waits for its backend, so it cannot help the backend in.
        let is_backend = successor.is_some_and(|entry| entry.awaits.contains(&item.key));
        let is_judged_later = !is_backend && (item.phase > webhook.phase || diff.touches(&webhook.key));
        return (error.unreachable_webhook().is_some() || (changes && is_judged_later))
            .then(|| format!("the backend of {} is running", webhook.key));
    }
    if !(matches!(error.code(), Some(403 | 404 | 422)) || error.is_from_policy()) || error.is_invalid_field() {
        return None;
    }
    let decides = |sibling: &&Item| {
        let key = &sibling.key;
        let is_missing = ["not found", "was found"].iter().any(|words| error.server_message().contains(words));
        let same_place = key.namespace.is_empty() || key.namespace == item.key.namespace;
        same_place
            && sibling.phase <= item.phase
            && match key.kind.pair() {
                NAMESPACE => key.name == item.key.namespace && error.server_message().contains("violates PodSecurity"),
                ("", "ResourceQuota")
                | (ADMISSION, "ValidatingAdmissionPolicy" | "ValidatingAdmissionPolicyBinding") => {
                    error.mentions(&key.name)
                }
                ("", "LimitRange") => error.server_message().contains(" per "),
                SERVICE => false,
                _ => is_missing && error.mentions(&key.name),
            }
    };
    let sibling =
        diff.items().filter(|sibling| sibling.key != item.key).find(decides).map(|sibling| sibling.key.clone());
    let default_account = || {
        error
            .server_message()
            .contains("serviceaccount \"default\" not found")
            .then(|| ObjectKey::new(SERVICE_ACCOUNT, &item.key.namespace, "default"))
    };
    sibling.or_else(default_account).map(|key| format!("{key} is in place"))
}
