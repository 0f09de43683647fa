//! Reading and changing JSON of any shape without a panic.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

/// The items of a list; nothing for anything else.
pub fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// The members of an object; nothing for anything else.
pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A string, or a number as it is written.
pub fn scalar(value: &Value) -> Option<String> {
    value.as_str().map(String::from).or(value.as_number().map(ToString::to_string))
}

pub fn strings(value: &Value) -> impl Iterator<Item = &str> + Clone {
    items(value).filter_map(Value::as_str)
}

/// Every string in a value, at any depth.
pub fn texts(value: &Value) -> BTreeSet<&str> {
    items(value).chain(members(value).map(|(_, inner)| inner)).flat_map(texts).chain(value.as_str()).collect()
}

pub fn get<'a>(root: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(root, |value, step| value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?)))
}

/// The steps of a JSON pointer.
pub fn steps(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

pub fn escape_step(step: &str) -> String {
    step.replace('~', "~0").replace('/', "~1")
}

fn child<'a>(value: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    match value {
        Value::Object(fields) => fields.get_mut(step),
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        _ => None,
    }
}

/// Sets a value, adding the objects that lead to it. Does nothing if a scalar or the end of a list is in the way.
pub fn set(root: &mut Value, path: &[impl AsRef<str>], value: Value) {
    let Some((step, rest)) = path.split_first() else {
        *root = value;
        return;
    };
    if root.is_null() {
        *root = Map::new().into();
    }
    if let Value::Object(fields) = root {
        fields.entry(step.as_ref()).or_insert(Value::Null);
    }
    if let Some(next) = child(root, step.as_ref()) {
        set(next, rest, value);
    }
}

pub fn remove(root: &mut Value, path: &[impl AsRef<str>]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    match parents.iter().try_fold(root, |value, step| child(value, step.as_ref()))? {
        Value::Object(fields) => fields.remove(last.as_ref()),
        Value::Array(items) => last.as_ref().parse().ok().filter(|index| *index < items.len()).map(|i| items.remove(i)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn setting_adds_objects_and_stops_at_anything_else() {
        let mut value = json!({"list": [{}], "text": "t"});
        for pointer in ["/a/b~1c", "/list/0/x", "/list/1/x", "/text/x"] {
            set(&mut value, &steps(pointer), json!(1));
        }
        assert_eq!(value, json!({"a": {"b/c": 1}, "list": [{"x": 1}], "text": "t"}));
        assert_eq!(remove(&mut value, &["list", "1"]), None);
        assert_eq!(remove(&mut value, &["list", "0"]), Some(json!({"x": 1})));
    }
}
