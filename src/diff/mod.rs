//! Compares two sets of objects, without I/O.

mod fold;
pub mod generated;
mod masks;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::api::ObjectKey;
use crate::api::kinds::SECRET;
use crate::api::names::KUBECTL_LAST_APPLIED;
use crate::json::{self, members};
use crate::preflight::risk::{self, Objects, Risk};
use crate::render::{Hidden, to_yaml};
use masks::Masks;

/// The time for diffing one object. After it the diff is still right, but longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);
const BOOKKEEPING: [&[&str]; 7] = [
    &["status"],
    &["metadata", "managedFields"],
    &["metadata", "resourceVersion"],
    &["metadata", "generation"],
    &["metadata", "uid"],
    &["metadata", "creationTimestamp"],
    &["metadata", "annotations", KUBECTL_LAST_APPLIED],
];

#[derive(Default)]
pub struct Sides {
    pub old: Objects,
    pub new: Objects,
    /// The texts in either side that depend on values from Secrets.
    pub secrets: Vec<String>,
    pub risks: Vec<Risk>,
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
    /// The lines of a unified diff. There are none if all its changes are folded.
    pub diff: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    pub risks: Vec<Risk>,
    pub rights_gained: Vec<String>,
    pub crd_losses: Vec<String>,
    /// What was taken out of the diffs, since it repeats across objects.
    #[serde(skip)]
    pub repeated: Vec<String>,
    pub changes: Vec<Change>,
}

/// What becomes of the changes that repeat across objects.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeats {
    Folded,
    Shown,
}

/// A change whose diff has yet to be made of its masked sides.
struct Draft {
    change: Change,
    is_secret: bool,
    old: Option<Value>,
    new: Option<Value>,
}

impl Draft {
    fn pair(&mut self) -> Option<fold::Pair<'_>> {
        let (old, new) = self.old.as_mut().zip(self.new.as_ref())?;
        Some(fold::Pair { name: &self.change.object, is_secret: self.is_secret, old, new })
    }

    fn finish(self) -> Change {
        let [old, new] = [self.old, self.new].map(|side| side.as_ref().map(to_yaml).unwrap_or_default());
        let lines = similar::TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
        let diff = masks::uniform(&lines.unified_diff().to_string());
        Change { diff: diff.split_terminator('\n').map(String::from).collect(), ..self.change }
    }
}

impl Sides {
    pub fn note(&mut self, key: &ObjectKey, note: String) {
        self.notes.insert(key.clone(), note);
    }

    pub fn extend(&mut self, other: Self) {
        self.old.extend(other.old);
        self.new.extend(other.new);
        self.secrets.extend(other.secrets);
        self.notes.extend(other.notes);
    }

    pub fn compare(&self, repeats: Repeats) -> Comparison {
        let keys: BTreeSet<_> = self.old.keys().chain(self.new.keys()).chain(self.notes.keys()).collect();
        let hidden = Hidden::new(&self.secrets);
        let hide = |lines: Vec<String>| lines.iter().map(|line| hidden.hide(line)).collect();
        let mut drafts: Vec<_> = keys.into_iter().filter_map(|key| self.draft(key, &hidden)).collect();
        let pairs = drafts.iter_mut().filter(|_| repeats == Repeats::Folded).filter_map(Draft::pair);
        Comparison {
            risks: self.risks.iter().map(|risk| risk.clone().hiding(&hidden)).collect(),
            rights_gained: hide(risk::rights_gained(&self.old, &self.new)),
            crd_losses: hide(risk::crd_losses(&self.old, &self.new)),
            repeated: fold::fold(pairs.collect()),
            changes: drafts.into_iter().map(Draft::finish).collect(),
        }
    }

    fn draft(&self, key: &ObjectKey, hidden: &Hidden) -> Option<Draft> {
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
        Masks::new(hidden).apply(old.as_mut(), new.as_mut());
        let note = self.notes.get(key).map(|note| hidden.hide(note));
        let change = Change { object: hidden.hide(&key.to_string()), action, note, diff: Vec::new() };
        Some(Draft { change, is_secret: key.is(SECRET), old, new })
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

/// A Secret that shows which values differ, but no value. Annotations are masked too, since some tools keep a copy of
/// the whole object in one.
fn masked(secret: &Value, other: Option<&Value>, side: &str) -> Value {
    let mut shown = secret.clone();
    for pointer in ["/data", "/stringData", "/metadata/annotations"] {
        let Some(field) = shown.pointer_mut(pointer) else { continue };
        let Some(values) = field.as_object_mut() else {
            *field = "(hidden)".into();
            continue;
        };
        for (name, value) in values.iter_mut().filter(|(_, value)| *value != generated::GENERATED) {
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

    fn objects(bodies: impl IntoIterator<Item = Value>) -> Objects {
        bodies.into_iter().map(object).map(|object| (object.key, object.body)).collect()
    }

    #[test]
    fn a_value_from_a_secret_is_hidden_in_any_kind() {
        let new = objects([json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"url": "db://hunter2@db"}})]);
        let diff = Sides { new, secrets: vec!["hunter2".into()], ..Sides::default() }
            .compare(Repeats::Shown)
            .changes
            .remove(0)
            .diff;
        assert_eq!(diff.last().unwrap(), "+  url: db://[hidden]@db");
    }

    fn changed_lines(old: Value, new: Value, secrets: &[&str]) -> Vec<String> {
        let [old, new] = [old, new].map(|spec| objects([json!({"apiVersion": "v1", "kind": "Sample", "spec": spec})]));
        let secrets = secrets.iter().map(ToString::to_string).collect();
        let diff = Sides { old, new, secrets, ..Sides::default() }.compare(Repeats::Shown).changes.remove(0).diff;
        diff.into_iter().filter(|line| line.starts_with(['+', '-'])).collect()
    }

    #[test]
    fn a_hidden_value_shows_whether_it_changes() {
        let spec = |key: &str, pin: u8| json!({"key": key, "same": "swordfish", "pin": pin, "other": 7});
        let lines = changed_lines(
            spec("hunter2", 7),
            spec("hunter3", 8),
            &["hunter2", "hunter3", "swordfish", "pin=7", "pin=8"],
        );
        assert_eq!(lines, ["-  key: [hidden]", "+  key: [hidden]", "-  pin: [hidden]", "+  pin: [hidden]"]);
    }

    #[test]
    fn a_whole_value_of_an_older_revision_is_hidden_line_by_line() {
        let key = "-----BEGIN\nhunter2 \"quoted\"\n";
        let lines = changed_lines(
            json!({"a": format!("key: |\n  {}", key.replace('\n', "\n  ")), "b": key}),
            json!({}),
            &[key],
        );
        assert!(
            lines.concat().contains("key: |")
                && !["BEGIN", "hunter", "quoted"].iter().any(|word| lines.concat().contains(word)),
            "{lines:?}"
        );
    }

    #[test]
    fn the_live_value_that_a_hidden_one_replaces_is_hidden_too() {
        let spec = |key: &str| json!({"env": [{"name": "KEY", "value": format!("level: debug\nkey: {key}\n")}]});
        let lines = changed_lines(spec("swordfish"), spec("hunter2"), &["hunter2"]);
        assert_eq!(lines, ["-      [hidden]", "+      key: [hidden]"]);
    }

    #[test]
    fn a_change_of_many_objects_is_said_once_and_no_other_is_lost() {
        let side = |version: &str, key: &str| {
            let labels = json!({"version": version});
            let one = |kind, name: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "data": {"key": key}});
            let mut odd = one("Sample", "odd");
            odd["data"] = json!({"own": version});
            objects(
                ["a", "b", "c"].into_iter().flat_map(|name| [one("Secret", name), one("ConfigMap", name)]).chain([odd]),
            )
        };
        let mut sides = Sides { old: side("1", "hunter2"), new: side("2", "hunter3"), ..Sides::default() };
        let changed = |comparison: &Comparison| {
            let lines = comparison.changes.iter().flat_map(|change| change.diff.clone());
            lines.filter(|line| line.starts_with('+')).collect::<Vec<_>>().join("")
        };
        let folded = sides.compare(Repeats::Folded);
        assert!(folded.repeated[0].starts_with("data.key: \"hunter2\" → \"hunter3\", in ConfigMap"));
        assert_eq!(folded.repeated[1..], ["label version: \"1\" → \"2\", in 7 objects"]);
        assert_eq!(
            (folded.changes.len(), changed(&folded)),
            (7, "+  own: \"2\"".to_owned() + &"+  key: (hidden, new)".repeat(3))
        );
        assert_eq!(changed(&sides.compare(Repeats::Shown)).matches("version").count(), 7);

        sides.secrets = vec!["hunter2".into(), "hunter3".into()];
        let hidden = sides.compare(Repeats::Folded);
        assert_eq!((hidden.repeated.len(), changed(&hidden).matches("[hidden]").count()), (1, 3));
    }

    #[test]
    fn a_secret_shows_which_keys_change_and_no_value() {
        let secret =
            |data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": data});
        let old = objects([secret(json!({"same": "alpha", "other": "bravo"}))]);
        let new = objects([secret(json!({"same": "alpha", "other": "delta", "added": "echo"}))]);
        let diff = Sides { old, new, ..Sides::default() }.compare(Repeats::Shown).changes.remove(0).diff;
        let changed: Vec<_> = diff.iter().filter(|line| line.starts_with(['+', '-'])).collect();
        assert_eq!(changed, ["-  other: (hidden, old)", "+  added: (hidden)", "+  other: (hidden, new)"]);
        assert!(!diff.concat().contains("alpha"));
    }
}
