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
                keep_last(items, keys, Repeats::of(field, keys), &mut |cause| {
                    warn(format!("{} {cause}", join(place, field)))
                });
            }
        });
    }
}

/// What a repeated item means to Kubernetes.
#[derive(Clone, Copy, PartialEq)]
enum Repeats {
    /// The last one counts.
    Override,
    /// The last variable counts, but those between may refer to an earlier one.
    Variables,
    /// The host names of each count.
    HostAliases,
    /// Each is the same container port, so the name or host port of any counts.
    Ports,
}

impl Repeats {
    fn of(list: &str, keys: &[&str]) -> Self {
        match (list, keys) {
            ("env", _) => Self::Variables,
            ("hostAliases", _) => Self::HostAliases,
            (_, ["containerPort", ..]) => Self::Ports,
            _ => Self::Override,
        }
    }

    /// Moves what still counts of an item into its next repetition. Returns whether nothing is lost.
    fn carry_over(self, earlier: &mut Value, later: &mut Value) -> bool {
        let (Value::Object(earlier), Value::Object(later)) = (earlier, later) else { return false };
        match self {
            Self::Override | Self::Variables => false,
            Self::HostAliases => {
                let lists = [earlier.remove("hostnames"), later.remove("hostnames")];
                let mut names = lists.into_iter().flatten().filter_map(|list| match list {
                    Value::Array(names) => Some(names),
                    _ => None,
                });
                let mut all = names.next().unwrap_or_default();
                all.extend(names.flatten());
                later.insert("hostnames".into(), all.into());
                true
            }
            Self::Ports => {
                let agrees = earlier.iter().all(|(key, value)| later.get(key).is_none_or(|own| own == value));
                std::mem::take(earlier).into_iter().for_each(|(key, value)| _ = later.entry(key).or_insert(value));
                agrees
            }
        }
    }
}

fn keep_last(items: &mut Vec<Value>, fields: &[&str], repeats: Repeats, warn: &mut dyn FnMut(String)) {
    let keys: Vec<_> = items.iter().map(|item| key(item, fields)).collect();
    let (mut previous, mut is_dropped) = (HashMap::new(), vec![false; items.len()]);
    for (index, key) in keys.iter().enumerate().filter_map(|(index, key)| Some((index, key.as_ref()?))) {
        let Some(earlier) = previous.insert(key, index) else { continue };
        is_dropped[earlier] = true;
        if !items.get_disjoint_mut([earlier, index]).is_ok_and(|[earlier, later]| repeats.carry_over(earlier, later)) {
            warn(format!("has {} more than once; the last is used", text::bounded(key, 100)));
        }
    }
    let mut kept = Vec::from_iter((0..items.len()).filter(|index| !is_dropped[*index]));
    if kept.len() < items.len() {
        if repeats == Repeats::Variables {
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
