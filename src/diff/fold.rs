//! Takes the changes that repeat across objects out of their diffs, and says each once.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::masks;
use crate::json;
use crate::text;

/// A change is folded once so many objects have it.
const FEWEST_OBJECTS: usize = 3;
const LONGEST_VALUE: usize = 200;

/// One object before and after, with all that is secret masked.
pub struct Pair<'a> {
    pub name: &'a str,
    pub is_secret: bool,
    pub old: &'a mut Value,
    pub new: &'a Value,
}

/// Returns one line for each repeated change, and makes that change in the old side.
pub fn fold(mut pairs: Vec<Pair<'_>>) -> Vec<String> {
    let mut places = BTreeMap::<String, Vec<(usize, String)>>::new();
    for (index, pair) in pairs.iter().enumerate() {
        changes(pair.old, pair.new, "", "", &mut |pointer, line| {
            // Masks look alike where the values do not.
            if !masks::is_in(&line) && (!pair.is_secret || pointer.starts_with("/metadata/labels/")) {
                places.entry(line).or_default().push((index, pointer));
            }
        });
    }
    let mut lines = Vec::new();
    for (line, places) in places {
        let objects: BTreeSet<_> = places.iter().map(|(index, _)| *index).collect();
        if objects.len() < FEWEST_OBJECTS {
            continue;
        }
        let names = text::some_of(objects.iter().map(|index| pairs[*index].name), FEWEST_OBJECTS, ", ");
        let is_metadata = places.iter().all(|(_, pointer)| pointer.contains("/metadata/"));
        lines.push(if is_metadata {
            format!("{line}, in {} objects", objects.len())
        } else {
            format!("{line}, in {names}")
        });
        for (index, pointer) in places {
            let (Pair { old, new, .. }, steps) = (&mut pairs[index], json::steps(&pointer));
            match new.pointer(&pointer) {
                Some(value) => json::set(old, &steps, value.clone()),
                None => _ = json::remove(old, &steps),
            }
        }
    }
    lines
}

/// Reports each short value that changes, with its JSON pointer and a line that is the same in any object.
fn changes(old: &Value, new: &Value, pointer: &str, path: &str, report: &mut impl FnMut(String, String)) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(_) | Value::Null, Value::Object(after)) => {
            let names: BTreeSet<_> = json::members(old).chain(after).map(|(name, _)| name).collect();
            let mark = [("metadata.labels", "label"), ("metadata.annotations", "annotation")];
            let mark = mark.into_iter().find(|(end, _)| path.ends_with(end)).map(|(_, word)| word);
            for name in names.into_iter().filter(|_| old.is_object() || mark.is_some()) {
                let path = match mark {
                    Some(word) => format!("{word} {name}"),
                    None if path.is_empty() => name.clone(),
                    None => format!("{path}.{name}"),
                };
                changes(&old[name], &new[name], &format!("{pointer}/{}", json::escape_step(name)), &path, report);
            }
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            for (index, (old, new)) in before.iter().zip(after).enumerate() {
                if old.is_object() && old["name"] == new["name"] {
                    let step = old["name"].as_str().map_or_else(|| index.to_string(), String::from);
                    changes(old, new, &format!("{pointer}/{index}"), &format!("{path}[{step}]"), report);
                }
            }
        }
        _ => {
            if let Some((old, new)) = short(old).zip(short(new)) {
                report(pointer.into(), format!("{path}: {old} → {new}"));
            }
        }
    }
}

fn short(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some("(none)".into()),
        Value::Array(_) | Value::Object(_) => None,
        _ => Some(value.to_string()).filter(|text| text.len() <= LONGEST_VALUE),
    }
}
