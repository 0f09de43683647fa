//! Dotted paths into objects, and the paths of the templates in built-in kinds.

use serde_json::{Map, Value};

pub type Fields = Map<String, Value>;

/// Calls `action` with each mapping at a dotted path, and its place. A `*` stands for every item of a list.
pub fn visit(value: &mut Value, path: &str, action: &mut dyn FnMut(&mut Fields, &str)) {
    fn descend(value: &mut Value, path: &str, place: &str, action: &mut dyn FnMut(&mut Fields, &str)) {
        let (step, rest) = path.split_once('.').unwrap_or((path, ""));
        match (step, value) {
            ("", Value::Object(fields)) => action(fields, place),
            ("*", Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    descend(item, rest, &format!("{place}[{index}]"), action);
                }
            }
            (_, Value::Object(fields)) => {
                if let Some(field) = fields.get_mut(step) {
                    descend(field, rest, &join(place, step), action);
                }
            }
            _ => {}
        }
    }
    descend(value, path, "", action);
}

pub fn join(path: &str, field: &str) -> String {
    if path.is_empty() { field.into() } else { format!("{path}.{field}") }
}

/// Where a kind has something with `metadata` of its own. The first is the pod template, if there is one.
pub fn templates(kind: (&str, &str)) -> &'static [&'static str] {
    match kind {
        ("", "PodTemplate") => &["template"],
        ("", "ReplicationController") | ("apps", "Deployment" | "DaemonSet" | "ReplicaSet") | ("batch", "Job") => {
            &["spec.template"]
        }
        ("apps", "StatefulSet") => &["spec.template", "spec.volumeClaimTemplates.*"],
        ("batch", "CronJob") => &["spec.jobTemplate.spec.template", "spec.jobTemplate"],
        _ => &[],
    }
}

/// The path of the pod spec, for a built-in kind that has one.
pub fn pod_spec(kind: (&str, &str)) -> Option<String> {
    let pod = if kind == ("", "Pod") { "" } else { templates(kind).first()? };
    Some(join(pod, "spec"))
}
