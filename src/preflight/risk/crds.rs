//! The versions and fields that CRDs lose.

use serde_json::Value;

use super::objects::Objects;
use crate::api::kinds::CRD;
use crate::json::{items, members, string};

pub fn lost(old: &Objects, new: &Objects) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, before) in old.iter().filter(|(key, _)| key.is(CRD)) {
        let Some(after) = new.get(key) else {
            lines.push(format!("{}: the whole CRD", key.name));
            continue;
        };
        for version in items(&before["spec"]["versions"]) {
            let name = string(&version["name"]);
            let mut losses = Vec::new();
            match items(&after["spec"]["versions"]).find(|other| other["name"] == name) {
                None => losses.push(format!("version {name}")),
                Some(next) if version["served"] == true && next["served"] != true => {
                    losses.push(format!("version {name} is no longer served"));
                }
                Some(next) => {
                    let [before, after] = [version, next].map(|version| &version["schema"]["openAPIV3Schema"]);
                    fields(before, after, &format!("{name} "), &mut losses);
                }
            }
            lines.extend(losses.iter().map(|loss| format!("{}: {loss}", key.name)));
        }
    }
    lines
}

fn fields(old: &Value, new: &Value, path: &str, losses: &mut Vec<String>) {
    const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
    if let Some((before, after)) = old["type"].as_str().zip(new["type"].as_str())
        && before != after
        && (before, after) != ("integer", "number")
    {
        return losses.push(format!("{path} changes from {before} to {after}"));
    }
    let is_open = |schema: &Value| {
        schema[OPEN] == true || schema["additionalProperties"].is_object() || schema["additionalProperties"] == true
    };
    if is_open(old) && !is_open(new) {
        losses.push(format!("{path}.* (fields that the schema does not name)"));
    }
    for (name, before) in members(&old["properties"]) {
        match new["properties"].get(name) {
            Some(after) => fields(before, after, &format!("{path}.{name}"), losses),
            None if is_open(new) => {}
            None => losses.push(format!("{path}.{name}")),
        }
    }
    for (part, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        if old[part].is_object() && new[part].is_object() {
            fields(&old[part], &new[part], &format!("{path}{step}"), losses);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_lost_unless_its_parent_keeps_unknown_ones() {
        let with = |names: Value| json!({"type": "object", "properties": names});
        let old =
            with(json!({"a": {"items": with(json!({"x": {}}))}, "b": with(json!({"y": {}})), "c": {"type": "string"}}));
        let open = json!({"x-kubernetes-preserve-unknown-fields": true});
        let new = with(json!({"a": {"items": with(json!({}))}, "b": open, "c": {"type": "integer"}}));
        let mut losses = Vec::new();
        fields(&old, &new, "", &mut losses);
        assert_eq!(losses, [".a[].x", ".c changes from string to integer"]);
    }
}
