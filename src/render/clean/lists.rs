//! Removes items that repeat a key in a keyed list: a plain create lets them pass, server-side apply does not.

use std::collections::HashMap;

use serde_json::Value;

use super::env;
use crate::render::merge_keys::{self, KeyedList};
use crate::render::paths::{join, visit};
use crate::text;

pub fn remove_duplicates(kind: (&str, &str), body: &mut Value, warn: &mut dyn FnMut(String)) {
    for KeyedList { path, keys, .. } in merge_keys::of(kind) {
        let (parent, field) = path.rsplit_once('.').unwrap_or(("", &path));
        visit(body, parent, &mut |fields, place| {
            if let Some(Value::Array(items)) = fields.get_mut(field) {
                keep_last(items, keys, field == "env", &mut |cause| warn(format!("{} {cause}", join(place, field))));
            }
        });
    }
}

fn keep_last(items: &mut Vec<Value>, fields: &[&str], is_env: bool, warn: &mut dyn FnMut(String)) {
    let keys: Vec<_> = items.iter().map(|item| key(item, fields)).collect();
    let last: HashMap<_, _> = keys.iter().enumerate().filter_map(|(index, key)| Some((key.as_ref()?, index))).collect();
    let mut kept = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        match key {
            Some(key) if last.get(key) != Some(&index) => {
                warn(format!("has {} more than once; the last is used", text::bounded(key, 100)));
            }
            _ => kept.push(index),
        }
    }
    if kept.len() < items.len() {
        if is_env {
            kept = env::order(items, &kept, warn);
        }
        *items = kept.into_iter().filter_map(|index| items.get_mut(index).map(Value::take)).collect();
    }
}

/// `None` for an item that lacks a key field. It is left for the API server to refuse.
fn key(item: &Value, fields: &[&str]) -> Option<String> {
    if fields.is_empty() {
        return item.is_string().then(|| item.to_string());
    }
    let parts = fields.iter().map(|field| match (*field, &item[field]) {
        ("protocol", Value::Null) => Some("protocol \"TCP\"".to_owned()),
        (_, value @ (Value::String(_) | Value::Number(_))) => Some(format!("{field} {value}")),
        _ => None,
    });
    Some(parts.collect::<Option<Vec<_>>>()?.join(" with "))
}
