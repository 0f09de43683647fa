//! Lists every right that the service account lacks, at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::TryStreamExt;
use serde_json::{Value, json};

use super::changes::Diff;
use super::findings::{Findings, PreflightResult};
use super::input::Input;
use super::rules;
use crate::api::kinds::*;
use crate::api::{Changes, DeletionPolicy, HoldReason, ObjectKey, Spec, StorageMigration};
use crate::cluster::{ApiError, Client, Resource, Topic, View};
use crate::converge::{Effect, Failure, Past, Plan, Purpose, Session};
use crate::json::items;
use crate::render::Hook;
use crate::revision::Item;
use crate::text;

const FORBIDDEN: HoldReason = HoldReason::Forbidden;
const REVIEWS: &str = "/apis/authorization.k8s.io/v1";
/// Rights that are granted name by name are looked for only among so many objects of a kind.
const MOST_NAMES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    namespace: String,
    group: String,
    resource: String,
}

struct Audit<'a> {
    session: &'a Session,
    /// For each scope and verb, the names that it is needed for. An empty name means all.
    needs: BTreeMap<(Scope, &'static str), BTreeSet<String>>,
    held: HashMap<String, Vec<Value>>,
    may_recreate: BTreeMap<Scope, bool>,
    escalations: Vec<String>,
}

type Verbs = &'static [&'static str];

pub fn to_write(effect: Effect) -> Verbs {
    if effect == Effect::Created { &["get", "create", "patch"] } else { &["get", "patch"] }
}

pub fn to_run(key: &ObjectKey, hook: &Hook) -> Verbs {
    let is_replaced = Hook::runs(key) || (hook.deletes_before && !key.is(SECRET));
    let is_deleted = (is_replaced || hook.deletes_on_success) && !key.kind.holds_data();
    if is_deleted { &["get", "create", "patch", "delete"] } else { to_write(Effect::Created) }
}

pub fn to_check_instances(migrates: bool) -> Verbs {
    if migrates { &["list", "patch"] } else { &["list"] }
}

pub fn to_remove(key: &ObjectKey, is_released: bool, purges: bool) -> Verbs {
    match key.kind.pair() {
        _ if is_released => &["patch"],
        CRD => &["get", "patch", "delete"],
        _ if key.kind.holds_data() && !purges => &["patch"],
        _ => &["delete"],
    }
}

pub fn to_remove_instances(purges: bool) -> Verbs {
    if purges { &["list", "delete"] } else { &["list"] }
}

/// Returns whether there is an account that the other checks can act as.
pub async fn check(input: &Input, diff: &Diff, found: &mut Findings) -> Result<bool, ApiError> {
    if !has_account(&input.session, &input.spec, found).await? {
        return Ok(false);
    }
    if input.spec.service_account_name.is_none() {
        return Ok(true);
    }
    if let Some(line) = input.revision.observed.get().and_then(|observed| observed.missing_rights(&input.spec)) {
        found.hold(FORBIDDEN, line);
        found.topics.extend(Topic::rights());
    }
    let mut audit = Audit::new(&input.session);
    for (item, effect) in diff
        .written
        .values()
        .chain(diff.shared.values())
        .filter(|(item, _)| !(item.if_absent && input.session.shared.watches.has_namespace(&item.key.name)))
    {
        // Sharing grants nothing: a newcomer needs what it would take to create the object.
        let is_new = input.past_of(item).uid.is_none();
        if is_new && !input.session.sharers(&item.key).is_empty() {
            audit.need_for(item, to_write(Effect::Created)).await?;
        }
        let effect = if is_new && diff.shared.contains_key(&item.key) { &Effect::Created } else { effect };
        audit.need_for(item, to_write(*effect)).await?;
        if item.hook.is_some() {
            audit.need_for(item, to_run(&item.key, item.policy())).await?;
        } else if *effect != Effect::Created {
            audit.need_to_recreate(item, &input.past_of(item)).await?;
        }
        if item.key.is(CRD) && *effect != Effect::Created {
            let migrates = input.spec.upgrade.storage_migration == StorageMigration::Automatic;
            audit.need_for_instances(&item.key, to_check_instances(migrates));
            if migrates {
                audit.need(
                    Scope { resource: "customresourcedefinitions/status".into(), ..Scope::of(&Resource::crds(), "") },
                    &["patch"],
                    &item.key.name,
                );
            }
        }
        if item.key.kind.group == RBAC {
            audit.check_escalation(item).await?;
        }
    }
    for item in &diff.dropped {
        audit.need_to_remove(item, DeletionPolicy::Delete).await?;
    }
    audit.report(&input.spec, found).await?;
    Ok(true)
}

pub async fn for_uninstall(
    session: &Session,
    spec: &Spec,
    plan: &Plan,
    policy: DeletionPolicy,
) -> Result<PreflightResult, ApiError> {
    let mut found = Findings::default();
    if has_account(session, spec, &mut found).await? && spec.service_account_name.is_some() {
        let mut audit = Audit::new(session);
        for desired in plan.everything().filter(|desired| session.caches.get(&desired.item.key).is_some()) {
            audit.need_to_remove(&desired.item, policy).await?;
        }
        let current = plan.revisions.first().filter(|it| !spec.upgrade.waives(HoldReason::HookFailed, &it.id));
        for hook in current.into_iter().flat_map(|revision| revision.hook_items()) {
            if hook.policy().events.iter().any(|event| event.is_of_deletion()) {
                audit.need_for(&hook, to_run(&hook.key, hook.policy())).await?;
            }
        }
        audit.report(spec, &mut found).await?;
    }
    if found.has(FORBIDDEN) {
        found.hold(FORBIDDEN, "or set spec.deletionPolicy to Orphan to leave the objects in place".into());
    }
    Ok(found.into_result(Changes::default()))
}

async fn has_account(session: &Session, spec: &Spec, found: &mut Findings) -> Result<bool, ApiError> {
    let required = session.policy.needs_user;
    let Some(name) = &spec.service_account_name else {
        if required {
            found.hold(FORBIDDEN, "this controller acts only as a service account; set spec.serviceAccountName".into());
        }
        return Ok(!required);
    };
    // The API server lets anyone be impersonated, even an account that has been deleted.
    let (resource, key) =
        (Resource::service_accounts(), ObjectKey::new(SERVICE_ACCOUNT, &spec.install_namespace, name));
    let exists = session.shared.cluster.client.get(&resource, &key, View::Metadata).await?.is_some();
    if !exists {
        found.hold(FORBIDDEN, format!("{key} does not exist; create it"));
        found.topics.insert(Topic::Object(key));
    }
    Ok(exists)
}

/// Asks the API server whether the client's user may do this.
pub async fn is_allowed(client: &Client, attributes: Value) -> Result<bool, ApiError> {
    let spec = json!({"resourceAttributes": attributes});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec});
    Ok(client.review(&format!("{REVIEWS}/selfsubjectaccessreviews"), &review).await?["status"]["allowed"] == true)
}

impl Scope {
    fn of(resource: &Resource, namespace: &str) -> Self {
        Self { namespace: namespace.into(), group: resource.kind.group.clone(), resource: resource.plural.clone() }
    }

    fn roles(kind: &str, namespace: &str) -> Self {
        Self { namespace: namespace.into(), group: RBAC.into(), resource: format!("{}s", kind.to_lowercase()) }
    }
}

fn qualified(resource: &str, group: &str) -> String {
    if group.is_empty() { resource.into() } else { format!("{resource}.{group}") }
}

fn place(namespace: &str) -> String {
    if namespace.is_empty() { "cluster-wide".into() } else { format!("in namespace {namespace}") }
}

impl<'a> Audit<'a> {
    fn new(session: &'a Session) -> Self {
        Self {
            session,
            needs: BTreeMap::new(),
            held: HashMap::new(),
            may_recreate: BTreeMap::new(),
            escalations: Vec::new(),
        }
    }

    fn need(&mut self, scope: Scope, verbs: &[&'static str], name: &str) {
        for verb in verbs {
            self.needs.entry((scope.clone(), verb)).or_default().insert(name.into());
        }
    }

    async fn need_for(&mut self, item: &Item, verbs: &[&'static str]) -> Result<(), ApiError> {
        let key = &item.key;
        let served = self.session.shared.cluster.discovery.resolve_any(&key.kind, Some(&item.version)).await?;
        let defined = item
            .revision
            .facts
            .crds
            .iter()
            .find(|(kind, _)| *kind == key.kind)
            .and_then(|(_, name)| name.split('.').next());
        if let Some(plural) = served.as_ref().map(|resource| resource.plural.as_str()).or(defined) {
            self.need(
                Scope { namespace: key.namespace.clone(), group: key.kind.group.clone(), resource: plural.into() },
                verbs,
                &key.name,
            );
        }
        Ok(())
    }

    /// Only a dry run shows that a change is immutable, and it is spared if the account has the rights anyway.
    async fn need_to_recreate(&mut self, item: &Item, past: &Past) -> Result<(), ApiError> {
        let Ok(resource) = self.session.resource(&item.api()).await else { return Ok(()) };
        let scope = Scope::of(&resource, &item.key.namespace);
        if !self.may_recreate.contains_key(&scope) {
            let may = self.may(&scope, "delete", "").await? && self.may(&scope, "create", "").await?;
            self.may_recreate.insert(scope.clone(), may);
        }
        if self.may_recreate.get(&scope) == Some(&true) {
            return Ok(());
        }
        let is_recreated = match Box::pin(self.session.write(item, past, Purpose::Check)).await {
            Ok(written) => written.effect == Effect::Recreated,
            Err(Failure::Api(error)) => {
                error.is_forbidden() && error.server_message().contains("cannot create resource")
            }
            Err(_) => false,
        };
        if is_recreated {
            self.need(scope.clone(), &["delete"], &item.key.name);
            self.need(scope, &["create"], "");
        }
        Ok(())
    }

    fn need_for_instances(&mut self, crd: &ObjectKey, verbs: &[&'static str]) {
        if let Some((resource, group)) = crd.name.split_once('.') {
            self.need(Scope { namespace: String::new(), group: group.into(), resource: resource.into() }, verbs, "");
        }
    }

    async fn need_to_remove(&mut self, item: &Item, policy: DeletionPolicy) -> Result<(), ApiError> {
        let (key, purges) = (&item.key, policy == DeletionPolicy::Purge);
        let Some(live) = self.session.caches.get(key) else { return Ok(()) };
        let is_released = item.keep
            || live.keep
            || (!purges && item.hook.as_ref().is_some_and(|hook| hook.stays(key)))
            || self.session.shared.owners.next_owner(self.session.owner(), key).is_some();
        if key.is(CRD) && !is_released {
            self.need_for_instances(key, to_remove_instances(purges));
        }
        self.need_for(item, to_remove(key, is_released, purges)).await
    }

    async fn may(&self, scope: &Scope, verb: &str, name: &str) -> Result<bool, ApiError> {
        let (resource, subresource) = scope.resource.split_once('/').unwrap_or((&scope.resource, ""));
        let attributes = json!({"namespace": scope.namespace, "group": scope.group, "resource": resource, "subresource": subresource, "verb": verb, "name": name});
        is_allowed(&self.session.client, attributes).await
    }

    async fn uncovered(&mut self, namespace: &str, role: &Value) -> Result<Vec<rules::Grant>, ApiError> {
        if !self.held.contains_key(namespace) {
            // A review needs a namespace. In one that cannot exist, only cluster-wide rights show.
            let spec = json!({"namespace": if namespace.is_empty() { "-" } else { namespace }});
            let review =
                json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview", "spec": spec});
            let status =
                &self.session.client.review(&format!("{REVIEWS}/selfsubjectrulesreviews"), &review).await?["status"];
            self.held.insert(
                namespace.into(),
                items(&status["resourceRules"]).chain(items(&status["nonResourceRules"])).cloned().collect(),
            );
        }
        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        let wanted =
            if role["aggregationRule"].is_object() && role["rules"].is_null() { &everything } else { &role["rules"] };
        Ok(rules::uncovered(self.held.get(namespace).map_or(&[], Vec::as_slice), items(wanted)))
    }

    /// RBAC lets nobody grant more than they hold, unless they may escalate the role or bind it.
    async fn check_escalation(&mut self, item: &Item) -> Result<(), ApiError> {
        let (store, key) = (&self.session.shared.store, &item.key);
        let body = store.body(item).await?;
        let (verb, role_key) =
            if key.kind.is_binding() { ("bind", key.bound_role(&body)) } else { ("escalate", key.clone()) };
        let scope = Scope::roles(&role_key.kind.kind, &key.namespace);
        if self.may(&scope, verb, &role_key.name).await? {
            return Ok(());
        }
        let shipped =
            item.revision.item(&role_key).or_else(|| item.revision.hook_items().find(|it| it.key == role_key));
        let role = match &shipped {
            Some(role) => Some(store.body(role).await?),
            None => {
                let resource =
                    Resource::known(role_key.kind.clone(), "v1", &scope.resource, !role_key.namespace.is_empty());
                self.session.shared.cluster.client.get_value(&resource, &role_key).await?
            }
        };
        let lacking = match &role {
            Some(role) => Some(self.uncovered(&key.namespace, role).await?),
            None => None,
        };
        let alternative = match lacking {
            Some(lacking) if lacking.is_empty() => return Ok(()),
            // The rules of a role that the bundle does not ship were read with the controller's rights, so are not shown.
            Some(lacking) if shipped.is_some() && verb == "escalate" => format!(" (or itself {})", describe(lacking)),
            Some(_) => " (or itself all that this role grants)".into(),
            None => String::new(),
        };
        self.escalations.push(format!(
            "{verb} {} {} {}{alternative}",
            qualified(&scope.resource, RBAC),
            role_key.name,
            place(&key.namespace)
        ));
        Ok(())
    }

    async fn lacks(&self, scope: &Scope, verb: &str, names: &BTreeSet<String>) -> Result<bool, ApiError> {
        if self.may(scope, verb, "").await? {
            return Ok(false);
        }
        for name in names.iter().take(MOST_NAMES) {
            // To the authorizer, a Namespace lies inside itself.
            let own = Scope { namespace: name.clone(), ..scope.clone() };
            if name.is_empty()
                || !self.may(if scope.resource == "namespaces" { &own } else { scope }, verb, name).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn report(self, spec: &Spec, found: &mut Findings) -> Result<(), ApiError> {
        let asked: Vec<_> = self.needs.iter().map(|((scope, verb), names)| self.lacks(scope, verb, names)).collect();
        let answers: Vec<_> = self.session.client.width().buffered(asked).try_collect().await?;
        let mut missing = BTreeMap::<_, Vec<_>>::new();
        for ((scope, verb), _) in self.needs.keys().zip(answers).filter(|(_, lacks)| *lacks) {
            missing.entry(scope).or_default().push(*verb);
        }
        let line = |(scope, verbs): (&Scope, Vec<&str>)| {
            format!("{} {} {}", verbs.join(", "), qualified(&scope.resource, &scope.group), place(&scope.namespace))
        };
        let lines: Vec<_> = missing.into_iter().map(line).chain(self.escalations).collect();
        if !lines.is_empty() {
            let account =
                format!("{}/{}", spec.install_namespace, spec.service_account_name.as_deref().unwrap_or_default());
            found.hold(FORBIDDEN, format!("grant ServiceAccount {account} the rights to: {}", lines.join("; ")));
            found.topics.extend(Topic::rights());
        }
        Ok(())
    }
}

fn describe(grants: Vec<rules::Grant>) -> String {
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for grant in grants {
        verbs.entry(qualified(&grant.resource, &grant.group.unwrap_or_default())).or_default().insert(grant.verb);
    }
    text::some_of(
        verbs.into_iter().map(|(thing, verbs)| format!("{} {thing}", Vec::from_iter(verbs).join("/"))),
        40,
        ", ",
    )
}
