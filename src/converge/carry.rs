//! Which live values an object's replacement takes over, since no manifest has them. It does no I/O.

use serde_json::Value;

use super::ignore::REPLICAS;
use super::others_fields;
use crate::api::GroupKind;
use crate::api::kinds::{CONFIG_MAP, SECRET};
use crate::json::{self, escape_step};
use crate::revision::Generated;

/// The live values at these pointers that differ from the manifest's.
pub fn differing<'a>(body: &Value, live: &Value, pointers: impl IntoIterator<Item = &'a String>) -> Generated {
    let differs = |pointer: &String| {
        let value = live.pointer(pointer).filter(|value| body.pointer(pointer) != Some(*value))?;
        Some((pointer.clone(), value.clone()))
    };
    pointers.into_iter().filter_map(differs).collect()
}

/// `ignored` are the pointers that are left to others.
pub fn live_values(kind: &GroupKind, body: &Value, live: &Value, ignored: &[String]) -> Generated {
    let can_be_set = |pointer: &&String| match &json::steps(pointer)[..] {
        [first, second, ..] if first == "metadata" => second == "labels" || second == "annotations",
        steps => steps.first().is_some_and(|first| first != "status"),
    };
    let mut pointers = Vec::from_iter(ignored.iter().filter(can_be_set).cloned());
    // Whoever has scaled it, an update would leave the count alone.
    if kind.is_workload() && body.pointer(REPLICAS).is_none() && live.pointer(REPLICAS).is_some_and(|it| *it != 1) {
        pointers.push(REPLICAS.into());
    }
    // Kubernetes fills a token's Secret anew.
    if matches!(kind.pair(), SECRET | CONFIG_MAP) && live["type"] != others_fields::TOKEN_TYPE {
        for field in ["data", "binaryData"] {
            let keys = others_fields::others_keys(field, body, live);
            let added = keys.map(|key| format!("/{field}/{}", escape_step(key)));
            pointers.extend(added.filter(|pointer| is_left_open(kind, body, pointer)));
        }
    }
    differing(body, live, &pointers)
}

/// Whether the manifest has no value there, or only a placeholder.
pub fn is_left_open(kind: &GroupKind, body: &Value, pointer: &str) -> bool {
    body.pointer(pointer).is_none_or(|value| value == "" && kind.pair() == SECRET)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::kinds::{Kind, STATEFUL_SET};

    fn carried(kind: Kind, body: Value, live: Value, ignored: &[&str]) -> Vec<String> {
        let ignored = Vec::from_iter(ignored.iter().map(|pointer| pointer.to_string()));
        live_values(&kind.into(), &body, &live, &ignored).into_keys().collect()
    }

    #[test]
    fn replicas_are_carried_unless_the_manifest_decides_them() {
        let with = |replicas: u32| json!({"metadata": {"uid": "u"}, "spec": {"replicas": replicas}});
        assert_eq!(carried(STATEFUL_SET, json!({}), with(3), &["/metadata/uid"]), [REPLICAS]);
        assert_eq!(carried(STATEFUL_SET, with(2), with(3), &[REPLICAS]), [REPLICAS]);
        assert!(carried(STATEFUL_SET, with(2), with(3), &[]).is_empty());
    }

    #[test]
    fn added_keys_are_carried_and_only_a_secret_has_placeholders() {
        let body = json!({"data": {"own": "new", "blank": ""}});
        let live = json!({"data": {"own": "old", "blank": "filled", "added": "x"}});
        assert_eq!(carried(SECRET, body.clone(), live.clone(), &[]), ["/data/added", "/data/blank"]);
        assert_eq!(carried(CONFIG_MAP, body, live, &[]), ["/data/added"]);
    }
}
