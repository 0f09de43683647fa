//! Strategic merge: a JSON merge patch in which the keyed lists of built-in kinds are merged item by item.

use serde_json::{Value, json};

use super::order::{self, Item};
use crate::api::GroupKind;
use crate::json::{items, members, strings};
use crate::render::merge_keys::{self, KeyedList, Strategy, protocol};
use crate::render::paths::join;
use crate::text::quoted;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";
const SET_ORDER: &str = "$setElementOrder/";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{DIRECTIVE} must be merge, replace or delete")]
    UnknownDirective,
    #[error("{} is replaced as a whole, so {DIRECTIVE} cannot pick an item", quoted(.0))]
    NotKeyed(String),
    #[error("each item of {0} needs its {1}")]
    MissingKey(String, &'static str),
    #[error("$setElementOrder for {} must be a list with the patch's own items, in their order", quoted(.0))]
    Order(String),
}

pub fn merge(kind: &GroupKind, body: &mut Value, patch: &Value) -> Result<(), Error> {
    Merger { kind: kind.pair(), lists: merge_keys::of(kind.pair()) }.mapping("", body, patch)
}

struct Merger<'a> {
    kind: (&'a str, &'a str),
    lists: Vec<KeyedList>,
}

impl Merger<'_> {
    fn mapping(&self, path: &str, value: &mut Value, patch: &Value) -> Result<(), Error> {
        let directive = &patch[DIRECTIVE];
        if !directive.is_null() && directive != "merge" && directive != "replace" {
            return Err(Error::UnknownDirective);
        }
        // The only mapping whose patch strategy is to be replaced.
        let is_atomic = (self.kind, path) == (("policy", "PodDisruptionBudget"), "spec.selector");
        let mut fields = match value.take() {
            Value::Object(fields) if directive != "replace" && !is_atomic => fields,
            _ => Default::default(),
        };
        for (field, change) in members(patch).filter(|(field, _)| ![DIRECTIVE, RETAIN_KEYS].contains(&field.as_str())) {
            if let Some(name) = field.strip_prefix(DELETE_FROM) {
                if let Some(Value::Array(list)) = fields.get_mut(name) {
                    list.retain(|item| !items(change).any(|unwanted| unwanted == item));
                }
            } else if let Some(name) = field.strip_prefix(SET_ORDER) {
                // A list that the patch also changes is ordered as it is merged.
                if let Some(list) = fields.get_mut(name).filter(|list| list.is_array() && patch.get(name).is_none()) {
                    self.list(&join(path, name), list, None, Some(change))?;
                }
            } else if change.is_null() || change[DIRECTIVE] == "delete" {
                fields.remove(field);
            } else {
                let (path, value) = (join(path, field), fields.entry(field).or_insert(Value::Null));
                match change {
                    Value::Object(_) => self.mapping(&path, value, change)?,
                    Value::Array(changes) => {
                        self.list(&path, value, Some(changes), patch.get(format!("{SET_ORDER}{field}")))?
                    }
                    _ => *value = change.clone(),
                }
            }
        }
        if patch[RETAIN_KEYS].is_array() {
            fields.retain(|field, _| strings(&patch[RETAIN_KEYS]).any(|kept| kept == field));
        }
        *value = fields.into();
        Ok(())
    }

    fn list(
        &self,
        path: &str,
        value: &mut Value,
        changes: Option<&[Value]>,
        order: Option<&Value>,
    ) -> Result<(), Error> {
        let keys = self.lists.iter().find(|list| list.path == path && list.strategy == Strategy::Merge);
        let keys = keys.map(|list| list.keys);
        let is_replace = |change: &&Value| **change == json!({DIRECTIVE: "replace"});
        let is_replaced = changes.is_some_and(|changes| keys.is_none() || changes.iter().any(|it| is_replace(&it)));
        let changes = changes.into_iter().flatten().filter(|change| !is_replace(change));
        let (deletions, changes): (Vec<_>, Vec<_>) = changes.partition(|change| change[DIRECTIVE] == "delete");
        let (is_keyed, keys) = (keys.is_some(), keys.unwrap_or_default());
        let mut all = deletions.iter().chain(&changes);
        match keys.first() {
            Some(key) if all.clone().any(|change| change[key].is_null()) => {
                return Err(Error::MissingKey(path.into(), key));
            }
            None if all.any(|change| !change[DIRECTIVE].is_null()) => return Err(Error::NotKeyed(path.into())),
            _ => {}
        }

        let mut list = if is_replaced { Vec::new() } else { Vec::from_iter(items(value).cloned()) };
        let length = list.len();
        list.retain(|item| !deletions.iter().any(|deletion| names(keys, deletion, item)));
        let survivors = list.len();
        for change in &changes {
            let found = find(keys, &list, change).filter(|_| is_keyed);
            if keys.is_empty() {
                list.extend(found.is_none().then(|| (*change).clone()));
                continue;
            }
            let index = found.unwrap_or(list.len());
            list.extend(found.is_none().then_some(Value::Null));
            self.mapping(&join(path, "*"), &mut list[index], change)?;
        }

        // With $setElementOrder, kubectl counts new items as old ones for as many as the patch deleted.
        let (order, old) = match order {
            Some(order) => (checked(keys, order, &changes).ok_or_else(|| Error::Order(path.into()))?, length),
            None if is_replaced => (Vec::new(), 0),
            None => (changes, survivors),
        };
        let item = |(index, value)| {
            let rank = order.iter().position(|named| names(keys, named, &value));
            Item { value, rank, position: (index < old).then_some(index) }
        };
        *value = order::arrange(list.into_iter().enumerate().map(item).collect()).into();
        Ok(())
    }
}

/// The entries of a `$setElementOrder`, if they agree with the order of the patch's own items.
fn checked<'a>(keys: &[&str], order: &'a Value, changes: &[&Value]) -> Option<Vec<&'a Value>> {
    let order = order.as_array()?;
    let mut rest = order.iter();
    let agrees = order.is_empty() || changes.iter().all(|change| rest.any(|named| names(keys, named, change)));
    agrees.then(|| order.iter().collect())
}

/// Whether an item of a patch refers to `item`. Unlike in kubectl, a port's protocol counts if the patch gives one.
fn names(keys: &[&str], change: &Value, item: &Value) -> bool {
    let Some(key) = keys.first() else { return change == item };
    item[key] == change[key] && (change["protocol"].is_null() || protocol(item) == protocol(change))
}

/// The first item that `change` names or, if the list repeats that item, its last copy, which is the one to be applied.
fn find(keys: &[&str], list: &[Value], change: &Value) -> Option<usize> {
    let first = list.iter().find(|item| names(keys, change, item))?;
    let is_same = |item: &Value, key: &&str| match *key {
        "protocol" => protocol(item) == protocol(first),
        key => item[key] == first[key],
    };
    list.iter().rposition(|item| keys.iter().all(|key| is_same(item, key)))
}
