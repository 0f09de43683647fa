//! Puts one word in the place of what a chart makes up on each run, so that it does not show as a change.

use serde_json::Value;

pub const GENERATED: &str = "(generated)";

/// `again` is the same object from another run.
pub fn mark(value: &mut Value, again: &Value) {
    match (value, again) {
        (Value::Object(fields), Value::Object(others)) => {
            for (name, field) in fields {
                others.get(name).into_iter().for_each(|other| mark(field, other));
            }
        }
        (Value::Array(items), Value::Array(others)) => {
            items.iter_mut().zip(others).for_each(|(item, other)| mark(item, other));
        }
        (value, again) if value == again => {}
        // The other lines of a configuration file can still change.
        (Value::String(text), Value::String(other)) if text.lines().count() == other.lines().count() => {
            let lines = text.split('\n').zip(other.split('\n').chain(std::iter::repeat("")));
            *text = Vec::from_iter(lines.map(|(line, other)| if line == other { line } else { GENERATED })).join("\n");
        }
        (value, _) => *value = GENERATED.into(),
    }
}

pub fn mark_at(mut object: Value, pointers: &[String]) -> Value {
    for pointer in pointers {
        object.pointer_mut(pointer).into_iter().for_each(|value| *value = GENERATED.into());
    }
    object
}
