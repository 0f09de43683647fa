//! Helm's hooks: which objects are hooks, in which order they run, and what has to be there before them.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::origin::is_from_crds;
use crate::api::kinds::{CRD, NAMESPACE};
use crate::api::names::HELM_HOOK;
use crate::api::{GroupKind, ObjectKey};
use crate::json::string;
use crate::render::hook::{Event, Hook};
use crate::render::object::{Object, Order};
use crate::render::options::Options;

const WEIGHT: &str = "helm.sh/hook-weight";
const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";

fn words(list: &Value) -> Vec<String> {
    list.as_str().into_iter().flat_map(|list| list.split(',')).map(|word| word.trim().to_ascii_lowercase()).collect()
}

fn events(annotations: &Value) -> Vec<Event> {
    let named = words(&annotations[HELM_HOOK]);
    Event::ALL.into_iter().filter(|event| named.iter().any(|name| name == event.name())).collect()
}

/// Whether a manifest is a hook that never runs, such as a test.
pub fn is_idle(fields: &Map<String, Value>) -> bool {
    let annotations = fields.get("metadata").map(|metadata| &metadata["annotations"]);
    annotations.is_some_and(|annotations| annotations[HELM_HOOK].is_string() && events(annotations).is_empty())
}

/// Gives a hook that has only a `generateName` a name, by which it is found again after a restart.
pub fn name(fields: &mut Map<String, Value>) {
    let Some(Value::Object(metadata)) = fields.get_mut("metadata") else { return };
    let is_hook = metadata.get("annotations").is_some_and(|annotations| annotations[HELM_HOOK].is_string());
    if is_hook
        && metadata.get("name").is_none_or(Value::is_null)
        && let Some(Value::String(prefix)) = metadata.remove("generateName")
    {
        metadata.insert("name".into(), prefix.trim_end_matches(['-', '.']).into());
    }
}

fn read(object: &Object) -> Option<Hook> {
    let annotations = &object.body["metadata"]["annotations"];
    let policies = words(&annotations[DELETE_POLICY]);
    let has = |policy: &str| policies.iter().any(|named| named == policy);
    annotations[HELM_HOOK].is_string().then(|| Hook {
        events: events(annotations),
        weight: string(&annotations[WEIGHT]).parse().unwrap_or(0),
        deletes_before: policies.is_empty() || has("before-hook-creation"),
        deletes_on_success: has("hook-succeeded"),
        deletes_on_failure: has("hook-failed"),
        expires: Hook::runs(&object.key) && object.body["spec"]["ttlSecondsAfterFinished"].is_number(),
    })
}

/// Marks the hooks, and puts them last, in Helm's order.
pub fn sort_out(objects: &mut Vec<Object>, options: &Options) {
    // Helm never applies the annotations in crds/.
    for object in objects.iter_mut().filter(|object| !is_from_crds(object)) {
        object.hook = read(object);
    }
    let before = if options.release.is_upgrade { Event::PreUpgrade } else { Event::PreInstall };
    merge_twins(objects, before);
    order_definitions(objects, before, options);
    objects.retain(|object| object.hook.as_ref().is_none_or(|hook| !hook.events.is_empty()));
    // Helm prints hooks by kind, and keeps that order among those of one weight and name.
    objects.sort_by_cached_key(|object| object.hook.as_ref().map(|hook| (hook.weight, object.key.name.clone())));
}

/// Some charts ship an account or a Secret twice, so that their hooks have it early. Running that hook would delete what
/// the release uses, so the ordinary object comes early instead.
fn merge_twins(objects: &mut [Object], before: Event) {
    let ordinary: HashSet<_> = objects.iter().filter(|it| it.hook.is_none()).map(|it| it.key.clone()).collect();
    let mut early = HashSet::new();
    for object in objects.iter_mut().filter(|it| ordinary.contains(&it.key) && !Hook::runs(&it.key)) {
        let Some(hook) = &mut object.hook else { continue };
        if hook.events.contains(&before) {
            early.insert(object.key.clone());
        }
        hook.events.retain(|event| *event == Event::PostDelete && !is_definition(&object.key));
    }
    objects.iter_mut().filter(|it| early.contains(&it.key)).for_each(|object| object.order = Order::BeforeHooks);
}

fn is_definition(key: &ObjectKey) -> bool {
    key.is(CRD) || key.is(NAMESPACE)
}

/// A templated CRD or Namespace waits for the hooks like all else, unless they cannot be created without it. One that is
/// a hook itself becomes an ordinary object, so that it passes the checks that protect its content.
fn order_definitions(objects: &mut [Object], before: Event, options: &Options) {
    let hooks = || objects.iter().filter_map(|object| Some((&object.key, &object.hook.as_ref()?.events)));
    let has_hooks = hooks().any(|(_, events)| events.contains(&before) || events.contains(&Event::PreRollback));
    let first = Vec::from_iter(hooks().filter(|(_, events)| events.contains(&before)).map(|(key, _)| key.clone()));
    let is_upgrade = options.release.is_upgrade;
    for object in objects.iter_mut().filter(|object| is_definition(&object.key) && !is_from_crds(object)) {
        let hook = object.hook.take_if(|hook| hook.events.iter().any(|event| !event.is_of_deletion()));
        let (name, spec) = (&object.key.name, &object.body["spec"]);
        let is_needed = |key: &ObjectKey| match object.key.kind.pair() {
            NAMESPACE => key.namespace == *name && !(is_upgrade && *name == options.namespace),
            _ => !is_upgrade && key.kind == GroupKind::new(string(&spec["group"]), string(&spec["names"]["kind"])),
        };
        let is_early = hook.is_some_and(|hook| hook.events.contains(&before)) || first.iter().any(is_needed);
        if has_hooks && !is_early && object.order == Order::ByKind {
            object.order = Order::AfterHooks;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::render::Release;
    use crate::revision::testing::object;

    fn plain(api_version: &str, kind: &str, name: &str) -> Object {
        let namespace = if matches!(kind, "Namespace" | "CustomResourceDefinition") { "" } else { "app" };
        object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}))
    }

    fn hook(kind: &str, name: &str, annotations: Value) -> Object {
        let mut hook = plain("v1", kind, name);
        hook.body["metadata"]["annotations"] = annotations;
        hook
    }

    fn sorted(mut objects: Vec<Object>, release: Release) -> Vec<Object> {
        sort_out(&mut objects, &Options { namespace: "app".into(), release, ..Options::default() });
        objects
    }

    #[test]
    fn hooks_go_by_weight_then_name_and_are_replaced_by_default() {
        let objects = vec![
            hook("Secret", "b", json!({HELM_HOOK: "Pre-Install, post-delete"})),
            hook("Pod", "a", json!({HELM_HOOK: "pre-install,test", DELETE_POLICY: "hook-failed, hook-succeeded"})),
            hook("Pod", "z", json!({HELM_HOOK: "pre-upgrade", WEIGHT: "-1"})),
            hook("Pod", "never", json!({HELM_HOOK: "test"})),
            plain("v1", "ConfigMap", "y"),
        ];
        let objects = sorted(objects, Release::INSTALL);
        assert_eq!(Vec::from_iter(objects.iter().map(|object| &object.key.name)), ["y", "z", "a", "b"]);
        let [a, b] = [2, 3].map(|index| objects[index].hook.clone().unwrap());
        assert_eq!((a.deletes_before, a.deletes_on_success, a.deletes_on_failure), (false, true, true));
        assert_eq!((b.deletes_before, b.events), (true, vec![Event::PreInstall, Event::PostDelete]));
    }

    #[test]
    fn only_what_a_hook_needs_comes_before_it() {
        let crd = |origin: &str| Object {
            origin: format!("the output of {origin}:1"),
            ..plain("apiextensions.k8s.io/v1", "CustomResourceDefinition", origin)
        };
        let orders = |release| {
            let objects = vec![
                crd("shop/charts/db/crds/a.yaml"),
                crd("shop/templates/crds/b.yaml"),
                plain("v1", "Namespace", "app"),
                plain("v1", "ServiceAccount", "twin"),
                hook("ServiceAccount", "twin", json!({HELM_HOOK: "pre-install"})),
                hook("Pod", "migrate", json!({HELM_HOOK: "pre-install,pre-upgrade"})),
            ];
            Vec::from_iter(sorted(objects, release).iter().map(|object| object.order))
        };
        use Order::*;
        assert_eq!(orders(Release::INSTALL), [ByKind, AfterHooks, ByKind, BeforeHooks, ByKind]);
        assert_eq!(orders(Release::FIRST_UPGRADE), [ByKind, AfterHooks, AfterHooks, ByKind, ByKind]);
    }
}
