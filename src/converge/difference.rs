//! Names the fields in which two states of an object differ.

use serde_json::Value;

use crate::json::{self, members};

const SERVERS_OWN: [&str; 4] =
    ["/status", "/metadata/managedFields", "/metadata/generation", "/metadata/resourceVersion"];

/// As JSON pointers, which is how `drift.ignore` takes them.
pub fn between(before: &Value, after: &Value) -> Vec<String> {
    let mut found = Vec::new();
    collect(before, after, String::new(), &mut found);
    found
}

fn collect(before: &Value, after: &Value, pointer: String, found: &mut Vec<String>) {
    match (before, after) {
        _ if before == after || SERVERS_OWN.contains(&pointer.as_str()) => {}
        (Value::Object(_), Value::Object(_) | Value::Null) | (Value::Null, Value::Object(_)) => {
            let added = members(after).filter(|(name, _)| before.get(name).is_none());
            for (name, _) in members(before).chain(added) {
                collect(&before[name], &after[name], format!("{pointer}/{}", json::escape_step(name)), found);
            }
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            for (index, (before, after)) in before.iter().zip(after).enumerate() {
                collect(before, after, format!("{pointer}/{index}"), found);
            }
        }
        _ => found.push(pointer),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_innermost_fields_are_named_and_the_servers_own_are_not() {
        let before = json!({"metadata": {"generation": 1, "labels": {"a/b": "c"}}, "same": [{"x": 1}], "longer": [1]});
        let after = json!({"metadata": {"generation": 2}, "same": [{"x": 2}], "longer": [1, 2]});
        let mut found = between(&before, &after);
        found.sort();
        assert_eq!(found, ["/longer", "/metadata/labels/a~1b", "/same/0/x"]);
    }
}
