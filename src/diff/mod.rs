//! Compares two sets of objects, without I/O.

mod crds;
mod rights;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::api::ObjectKey;
use crate::api::kinds::SECRET;
use crate::cluster::redact;
use crate::json::{self, members};
use crate::render::to_yaml;

pub type Objects = BTreeMap<ObjectKey, Value>;

/// After this the diff is still right, but longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);
const BOOKKEEPING: [&[&str]; 7] = [
    &["status"],
    &["metadata", "managedFields"],
    &["metadata", "resourceVersion"],
    &["metadata", "generation"],
    &["metadata", "uid"],
    &["metadata", "creationTimestamp"],
    &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"],
];

#[derive(Default)]
pub struct Sides {
    pub old: Objects,
    pub new: Objects,
    /// Values from Secrets that objects of other kinds hold.
    pub secrets: Vec<String>,
    notes: BTreeMap<ObjectKey, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Change,
    Delete,
    Keep,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub object: String,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The lines of a unified diff.
    pub diff: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub rights_gained: Vec<String>,
    pub crd_losses: Vec<String>,
    pub changes: Vec<Change>,
}

impl Sides {
    pub fn note(&mut self, key: &ObjectKey, note: String) {
        self.notes.insert(key.clone(), note);
    }

    pub fn extend(&mut self, other: Self) {
        self.old.extend(other.old);
        self.new.extend(other.new);
        self.notes.extend(other.notes);
    }

    pub fn compare(&self) -> Comparison {
        let keys: BTreeSet<_> = self.old.keys().chain(self.new.keys()).chain(self.notes.keys()).collect();
        Comparison {
            rights_gained: rights::gained(&self.old, &self.new),
            crd_losses: crds::lost(&self.old, &self.new),
            changes: keys.into_iter().filter_map(|key| self.change(key)).collect(),
        }
    }

    fn change(&self, key: &ObjectKey) -> Option<Change> {
        let (mut old, mut new) = (self.old.get(key).map(content), self.new.get(key).map(content));
        let action = match (&old, &new) {
            (None, None) => Action::Keep,
            (None, _) => Action::Create,
            (_, None) => Action::Delete,
            _ if old == new => return None,
            _ => Action::Change,
        };
        if key.is(SECRET) {
            (old, new) = (
                old.as_ref().map(|secret| masked(secret, new.as_ref(), "old")),
                new.as_ref().map(|secret| masked(secret, old.as_ref(), "new")),
            );
        }
        let [old, new] = [old, new].map(|side| side.as_ref().map(to_yaml).unwrap_or_default());
        let lines = similar::TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
        let diff = redact(&lines.unified_diff().to_string(), &serde_json::json!({"values": self.secrets}));
        let diff = diff.split_terminator('\n').map(String::from).collect();
        Some(Change { object: key.to_string(), action, note: self.notes.get(key).cloned(), diff })
    }
}

fn content(object: &Value) -> Value {
    let mut object = object.clone();
    for path in BOOKKEEPING {
        json::remove(&mut object, path);
    }
    if members(&object["metadata"]["annotations"]).next().is_none() {
        json::remove(&mut object, &["metadata", "annotations"]);
    }
    object
}

/// Shows which values differ, and none of them. Some tools keep a copy of the whole object in an annotation.
fn masked(secret: &Value, other: Option<&Value>, side: &str) -> Value {
    let mut shown = secret.clone();
    for pointer in ["/data", "/stringData", "/metadata/annotations"] {
        let Some(field) = shown.pointer_mut(pointer) else { continue };
        let Some(values) = field.as_object_mut() else {
            *field = "(hidden)".into();
            continue;
        };
        for (name, value) in values {
            let twin = other.and_then(|other| other.pointer(pointer)?.get(name));
            let differs = twin.is_some_and(|twin| twin != value);
            *value = if differs { format!("(hidden, {side})") } else { "(hidden)".into() }.into();
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::testing::object;

    pub fn objects(bodies: impl IntoIterator<Item = Value>) -> Objects {
        bodies.into_iter().map(object).map(|object| (object.key, object.body)).collect()
    }

    #[test]
    fn a_value_from_a_secret_is_hidden_in_any_kind() {
        let new = objects([json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"url": "db://hunter2@db"}})]);
        let diff = Sides { new, secrets: vec!["hunter2".into()], ..Sides::default() }.compare().changes.remove(0).diff;
        assert_eq!(diff.last().unwrap(), "+  url: db://[hidden]@db");
    }

    #[test]
    fn a_secret_shows_which_keys_change_and_no_value() {
        let secret =
            |data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": data});
        let old = objects([secret(json!({"same": "alpha", "other": "bravo"}))]);
        let new = objects([secret(json!({"same": "alpha", "other": "delta", "added": "echo"}))]);
        let diff = Sides { old, new, ..Sides::default() }.compare().changes.remove(0).diff;
        let changed: Vec<_> = diff.iter().filter(|line| line.starts_with(['+', '-'])).collect();
        assert_eq!(changed, ["-  other: (hidden, old)", "+  added: (hidden)", "+  other: (hidden, new)"]);
        assert!(!diff.concat().contains("alpha"));
    }
}
