//! Helm's hooks: when each is applied, and which are left out.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::api::kinds::{CRD, JOB, NAMESPACE, POD};
use crate::json::string;
use crate::render::object::{Hook, Moment, Object};
use crate::render::report::Warnings;

const HOOK: &str = "helm.sh/hook";
const WEIGHT: &str = "helm.sh/hook-weight";

/// Gives a hook that has only a `generateName` a name to converge on.
pub fn name(fields: &mut Map<String, Value>) {
    let Some(Value::Object(metadata)) = fields.get_mut("metadata") else { return };
    let is_hook = metadata.get("annotations").is_some_and(|annotations| annotations[HOOK].is_string());
    if is_hook
        && metadata.get("name").is_none_or(Value::is_null)
        && let Some(Value::String(prefix)) = metadata.remove("generateName")
    {
        metadata.insert("name".into(), prefix.trim_end_matches(['-', '.']).into());
    }
}

/// Marks the hooks, and removes those that never run.
pub fn sort_out(objects: &mut Vec<Object>, warnings: &mut Warnings) {
    objects.retain_mut(|object| {
        let annotations = &object.body["metadata"]["annotations"];
        let Some(events) = annotations[HOOK].as_str().map(str::to_ascii_lowercase) else { return true };
        let has = |event: &str| events.split(',').any(|named| named.trim() == event);
        let moment = |occasion: &str| {
            let (before, after) = (has(&format!("pre-{occasion}")), has(&format!("post-{occasion}")));
            before.then_some(Moment::Before).or(after.then_some(Moment::After))
        };
        let hook = Hook {
            install: moment("install"),
            upgrade: moment("upgrade"),
            rollback: moment("rollback"),
            weight: string(&annotations[WEIGHT]).parse().unwrap_or(0),
            runs: object.key.is(JOB) || object.key.is(POD),
        };
        let is_twice = |occasion: &&str| has(&format!("pre-{occasion}")) && has(&format!("post-{occasion}"));
        let mut warn = |cause: &str| warnings.add(&object.origin, format_args!("{}: {cause}", object.key));
        if moment("delete").is_some() && (hook.runs || hook.first_moment().is_none()) {
            warn("davit runs no delete hooks");
        }
        if hook.runs && ["install", "upgrade", "rollback"].iter().any(is_twice) {
            warn("a hook runs once for each revision, so this one runs before the other objects and not after them");
        }
        // CRDs and Namespaces keep their own phase, which comes before all hooks.
        object.hook = (!object.key.is(CRD) && !object.key.is(NAMESPACE)).then_some(hook);
        hook.first_moment().is_some()
    });
    merge_twins(objects);
}

/// Some charts ship an account or a Secret twice, so that their hooks have it early.
fn merge_twins(objects: &mut Vec<Object>) {
    let ordinary = objects.iter().filter(|object| object.hook.is_none());
    let mut twins: HashMap<_, _> = ordinary.map(|object| (object.key.clone(), None)).collect();
    objects.retain(|object| match (object.hook.filter(|hook| !hook.runs), twins.get_mut(&object.key)) {
        (Some(hook), Some(twin)) => {
            *twin = Some(hook).filter(|hook| hook.first_moment() == Some(Moment::Before));
            false
        }
        _ => true,
    });
    for object in objects {
        object.hook = object.hook.or(twins.get(&object.key).copied().flatten());
    }
}
