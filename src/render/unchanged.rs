//! Tells whether rendering a chart again has changed anything, what it makes up on each run aside.

use std::collections::HashMap;

use serde_json::Value;

use super::object::Object;
use crate::api::names::HOOK_OF;
use crate::json::{self, string};

fn identity(body: &Value) -> [String; 4] {
    let metadata = &body["metadata"];
    [&body["apiVersion"], &body["kind"], &metadata["namespace"], &metadata["name"]].map(|part| string(part).into())
}

/// `stored` are the objects as a revision has them, and `rendered` were rendered with `Options::finds_random`.
pub fn is_unchanged<'a>(stored: &[Value], rendered: impl Iterator<Item = &'a Object>) -> bool {
    let mut by_identity = HashMap::<_, Vec<_>>::new();
    stored.iter().rev().for_each(|body| by_identity.entry(identity(body)).or_default().push(body));
    let mut randomly_named = 0;
    for object in rendered {
        if object.random == [""] {
            randomly_named += 1;
            continue;
        }
        let Some(mut old) = by_identity.get_mut(&identity(&object.body)).and_then(Vec::pop).cloned() else {
            return false;
        };
        json::remove(&mut old, &["metadata", "annotations", HOOK_OF]);
        for pointer in &object.random {
            old.pointer_mut(pointer)
                .into_iter()
                .zip(object.body.pointer(pointer))
                .for_each(|(old, new)| old.clone_from(new));
        }
        if old != *object.whole() {
            return false;
        }
    }
    by_identity.values().map(Vec::len).sum::<usize>() == randomly_named
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::testing::object;

    fn config(name: &str, random: &str, fixed: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"random": random, "fixed": fixed}})
    }

    #[test]
    fn only_what_is_not_random_counts() {
        let stored = [config("a", "1", "x"), config("b-1", "", "")];
        let rendered = |fixed| {
            let random = |body, pointer: &str| Object { random: vec![pointer.into()], ..object(body) };
            [random(config("a", "2", fixed), "/data/random"), random(config("b-2", "", ""), "")]
        };
        assert!(is_unchanged(&stored, rendered("x").iter()));
        assert!(!is_unchanged(&stored, rendered("y").iter()));
        assert!(!is_unchanged(&stored, rendered("x").iter().take(1)));
        assert!(!is_unchanged(&stored[1..], rendered("x").iter()));
    }
}
