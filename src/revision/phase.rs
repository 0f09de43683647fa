//! The order in which objects are applied, and what each waits for.

use serde_json::Value;

use super::converged_hook::Moment;
use crate::api::kinds::*;
use crate::api::{GroupKind, ObjectKey, names};
use crate::json::{items, members, string, strings};
use crate::render::{Object, Order};

const DEFINITIONS: i32 = 10;
const NEEDED_BY_HOOKS: i32 = 12;
pub const HOOKS_BEFORE: i32 = 15;
const TEMPLATED_DEFINITIONS: i32 = 16;
const IDENTITY: i32 = 20;
const BINDINGS: i32 = 25;
const CONFIGURATION: i32 = 30;
const WORKLOADS: i32 = 40;
pub const WEBHOOKS: i32 = 50;
const GUARDED: i32 = 60;
pub const HOOKS_AFTER: i32 = 70;

#[derive(Debug, PartialEq)]
pub struct Position {
    pub phase: i32,
    pub is_own: bool,
    pub awaits: Vec<ObjectKey>,
}

/// An object that routes requests for some resources to a workload.
struct Guard<'a> {
    object: &'a Object,
    backends: Vec<ObjectKey>,
}

/// An object that names its own phase waits for nothing: some backends turn healthy only once they are registered.
pub fn assign(objects: &[Object]) -> Vec<Position> {
    let guards: Vec<_> =
        objects.iter().filter(|it| it.hook.is_none()).filter_map(|object| Guard::of(object, objects)).collect();
    let crds: Vec<_> = objects.iter().filter(|object| object.key.is(CRD)).map(|crd| &crd.body["spec"]).collect();
    let position = |object: &Object| {
        let own = string(&object.body["metadata"]["annotations"][names::PHASE]).trim().parse().ok();
        let own = own.filter(|_| object.hook.is_none());
        if let Some(phase) = own.or_else(|| beside_hooks(object)) {
            return Position { phase, is_own: own.is_some(), awaits: Vec::new() };
        }
        let kind = &object.key.kind;
        if kind.is_built_in() {
            let own = guards.iter().find(|guard| guard.object.key == object.key && !object.key.is(CRD));
            return Position {
                phase: of_built_in(kind),
                is_own: false,
                awaits: own.map(|guard| guard.backends.clone()).unwrap_or_default(),
            };
        }
        let crd = crds.iter().find(|spec| spec["group"] == *kind.group && spec["names"]["kind"] == *kind.kind);
        let plural = crd.map(|spec| string(&spec["names"]["plural"]));
        let guarding: Vec<_> = guards.iter().filter(|guard| guard.covers(kind, plural)).collect();
        let mut awaits: Vec<_> = guarding.iter().flat_map(|guard| guard.backends.clone()).collect();
        awaits.sort();
        awaits.dedup();
        Position { phase: if guarding.is_empty() { CONFIGURATION } else { GUARDED }, is_own: false, awaits }
    };
    objects.iter().map(position).collect()
}

pub fn of_hook(moment: Moment) -> i32 {
    match moment {
        Moment::Before => HOOKS_BEFORE,
        Moment::After => HOOKS_AFTER,
    }
}

fn beside_hooks(object: &Object) -> Option<i32> {
    match (&object.hook, object.order) {
        (Some(hook), _) if hook.events.iter().any(|event| event.is_before_apply()) => Some(HOOKS_BEFORE),
        (Some(_), _) => Some(HOOKS_AFTER),
        (None, Order::ByKind) => None,
        (None, Order::BeforeHooks) => Some(NEEDED_BY_HOOKS),
        (None, Order::AfterHooks) => Some(TEMPLATED_DEFINITIONS),
    }
}

fn of_built_in(kind: &GroupKind) -> i32 {
    match kind.pair() {
        NAMESPACE | CRD => DEFINITIONS,
        SERVICE_ACCOUNT | ROLE | CLUSTER_ROLE => IDENTITY,
        ROLE_BINDING | CLUSTER_ROLE_BINDING => BINDINGS,
        MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS | API_SERVICE => WEBHOOKS,
        SERVICE | ("networking.k8s.io", "Ingress") => WORKLOADS,
        _ if kind.is_workload() => WORKLOADS,
        _ => CONFIGURATION,
    }
}

impl<'a> Guard<'a> {
    fn of(object: &'a Object, all: &[Object]) -> Option<Self> {
        let (body, spec) = (&object.body, &object.body["spec"]);
        let services: Vec<_> = match object.key.kind.pair() {
            MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS => {
                items(&body["webhooks"]).map(|hook| &hook["clientConfig"]["service"]).collect()
            }
            API_SERVICE => vec![&spec["service"]],
            CRD if spec["conversion"]["strategy"] == "Webhook" => {
                vec![&spec["conversion"]["webhook"]["clientConfig"]["service"]]
            }
            _ => return None,
        };
        let mut backends: Vec<_> = services.into_iter().flat_map(|service| backends(service, all)).collect();
        backends.sort();
        backends.dedup();
        Some(Self { object, backends })
    }

    /// The plural is known only if the bundle defines the kind.
    fn covers(&self, kind: &GroupKind, plural: Option<&str>) -> bool {
        let (body, spec) = (&self.object.body, &self.object.body["spec"]);
        match self.object.key.kind.pair() {
            API_SERVICE => spec["group"] == *kind.group,
            CRD => spec["group"] == *kind.group && spec["names"]["kind"] == *kind.kind,
            _ => items(&body["webhooks"]).flat_map(|hook| items(&hook["rules"])).any(|rule| {
                strings(&rule["apiGroups"]).any(|group| group == "*" || group == kind.group)
                    && strings(&rule["resources"])
                        .any(|name| name.starts_with('*') || plural.is_none_or(|plural| plural == name))
            }),
        }
    }
}

/// The bundle's workloads behind one of its Services. If none matches, one of them may be about to start it.
fn backends(reference: &Value, all: &[Object]) -> Vec<ObjectKey> {
    let key = ObjectKey::new(SERVICE, string(&reference["namespace"]), string(&reference["name"]));
    let Some(service) = all.iter().find(|object| object.key == key) else { return Vec::new() };
    let selector = &service.body["spec"]["selector"];
    if members(selector).next().is_none() {
        return Vec::new();
    }
    let workloads = all.iter().filter(|object| object.key.kind.is_workload() && object.key.kind.group != "batch");
    let workloads = workloads.filter(|workload| workload.hook.is_none());
    let selected = workloads.clone().filter(|workload| {
        let pod = if workload.key.is(POD) { &workload.body } else { &workload.body["spec"]["template"] };
        workload.key.namespace == key.namespace
            && members(selector).all(|(name, value)| pod["metadata"]["labels"][name] == *value)
    });
    let selected: Vec<_> = selected.map(|workload| workload.key.clone()).collect();
    if selected.is_empty() { workloads.map(|workload| workload.key.clone()).collect() } else { selected }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::testing::object;

    #[test]
    fn only_a_webhook_and_what_it_guards_wait_for_its_backend() {
        let workload = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "n"}, "spec": {"template": {"metadata": {"labels": {"app": name}}}}});
        let hook = json!({"clientConfig": {"service": {"namespace": "n", "name": "s"}}, "rules": [{"apiGroups": ["a.example"], "resources": ["*"]}]});
        let objects = [
            workload("backend"),
            workload("other"),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s", "namespace": "n"}, "spec": {"selector": {"app": "backend"}}}),
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "webhooks": [hook]}),
            json!({"apiVersion": "a.example/v1", "kind": "Guarded"}),
            json!({"apiVersion": "b.example/v1", "kind": "Free"}),
            json!({"apiVersion": "a.example/v1", "kind": "Guarded", "metadata": {"annotations": {"davit.dev/phase": "-5"}}}),
        ]
        .map(object);
        let found: Vec<_> = assign(&objects).into_iter().map(|position| (position.phase, position.awaits)).collect();
        let backend = || vec![objects[0].key.clone()];
        assert_eq!(
            found,
            [(40, vec![]), (40, vec![]), (40, vec![]), (50, backend()), (60, backend()), (30, vec![]), (-5, vec![])]
        );
    }
}
