//! Tells which of a release's values end up in Secrets, and so must stay out of a spec.
//!
//! A template can hash or encode a value, so searching for it is not enough. The chart is rendered with other values in
//! their place, and those count that change what a Secret holds.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use crate::json::{self, items, members, string};
use crate::render::StandIn;

/// After this many renders, the values that are still in doubt count as secret.
const MOST_RENDERS: usize = 120;
/// A shorter text could be in a Secret by chance.
const SHORTEST: usize = 4;
/// A longer text that the chart refuses in any other form is taken for a key, and a shorter one for a choice.
const LONGEST_CHOICE: usize = 32;
/// For a password that only goes into a salted hash, which differs on each render anyway.
const TELLING_ENDS: [&str; 8] =
    ["password", "passwd", "passphrase", "token", "secretkey", "apikey", "privatekey", "clientsecret"];

#[derive(Debug, PartialEq)]
pub struct Split {
    pub public: Value,
    pub secret: Value,
    /// The paths of the secret values, with dots.
    pub moved: Vec<String>,
}

/// A value that is no mapping. A list counts as one, since Helm does not merge lists.
struct Leaf<'a> {
    path: Vec<&'a str>,
    value: &'a Value,
}

/// `installed` are the release's objects. `render` gives the objects for some values, or `None` if the chart refuses them.
pub fn split(values: &Value, installed: &[Value], mut render: impl FnMut(&Value) -> Option<Vec<Value>>) -> Split {
    let mut leaves = Vec::new();
    collect(values, &mut Vec::new(), &mut leaves);
    let held = contents(installed);
    let encoded = BTreeSet::from_iter(held.iter().map(|content| BASE64_STANDARD.encode(content)));
    let is_held = |text: &String| {
        encoded.contains(text)
            || held.iter().any(|content| content == text || (text.len() >= SHORTEST && content.contains(text)))
    };
    let is_known = |leaf: &&Leaf| {
        texts(leaf.value).iter().any(is_held) || is_named_secret(leaf.path.last().unwrap_or(&""), leaf.value)
    };
    let (mut secret, doubtful): (Vec<_>, Vec<_>) =
        leaves.iter().filter(|leaf| !texts(leaf.value).is_empty()).partition(is_known);

    // What two renders of the same values disagree on is random, and tells nothing.
    let mut contents_for = |values: &Value| render(values).map(|objects| contents(&objects));
    let mut stable =
        || Some(contents_for(values)?.intersection(&contents_for(values)?).cloned().collect::<BTreeSet<_>>());
    if let Some(stable) = (!doubtful.is_empty()).then(&mut stable).flatten().filter(|stable| !stable.is_empty()) {
        let (mut groups, mut renders) = (vec![&doubtful[..]], 0);
        while let Some(group) = groups.pop() {
            renders += 1;
            if renders > MOST_RENDERS {
                secret.extend(group);
                continue;
            }
            let mut other = values.clone();
            group.iter().for_each(|leaf| json::set(&mut other, &leaf.path, altered(leaf.value)));
            match (contents_for(&other).map(|contents| !stable.is_subset(&contents)), group) {
                (Some(false), _) => {}
                (None, [leaf]) if texts(leaf.value).iter().all(|text| text.len() <= LONGEST_CHOICE) => {}
                (_, [leaf]) => secret.push(leaf),
                _ => groups.extend(group.chunks(group.len().div_ceil(2))),
            }
        }
    }

    let mut split = Split { public: json!({}), secret: json!({}), moved: Vec::new() };
    for leaf in &leaves {
        let is_secret = secret.iter().any(|other| other.path == leaf.path);
        json::set(if is_secret { &mut split.secret } else { &mut split.public }, &leaf.path, leaf.value.clone());
        split.moved.extend(is_secret.then(|| leaf.path.join(".")));
    }
    split
}

fn collect<'a>(value: &'a Value, path: &mut Vec<&'a str>, leaves: &mut Vec<Leaf<'a>>) {
    for (key, member) in members(value) {
        path.push(key);
        match member.as_object() {
            Some(fields) if !fields.is_empty() => collect(member, path, leaves),
            _ => leaves.push(Leaf { path: path.clone(), value: member }),
        }
        path.pop();
    }
}

/// The texts and numbers in a value.
pub(super) fn texts(value: &Value) -> Vec<String> {
    let own = crate::json::scalar(value);
    let inner = items(value).chain(members(value).map(|(_, member)| member)).flat_map(texts);
    own.filter(|text| !text.is_empty()).into_iter().chain(inner).collect()
}

fn is_named_secret(key: &str, value: &Value) -> bool {
    let key = key.to_lowercase().replace(['_', '-'], "");
    (!string(value).is_empty() && TELLING_ENDS.iter().any(|end| key.ends_with(end)))
        || items(value).any(|item| is_named_secret("", item))
        || members(value).any(|(key, member)| is_named_secret(key, member))
}

/// The values of the Secrets among the objects. Their names and labels are public.
pub(super) fn contents(objects: &[Value]) -> BTreeSet<String> {
    let mut contents = BTreeSet::new();
    for secret in objects.iter().filter(|object| object["kind"] == "Secret") {
        contents.extend(texts(&secret["stringData"]));
        for encoded in texts(&secret["data"]) {
            let decoded = BASE64_STANDARD.decode(&encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            contents.insert(decoded.unwrap_or(encoded));
        }
    }
    contents
}

/// Another value of the same form.
fn altered(value: &Value) -> Value {
    match value {
        Value::String(text) => StandIn::SameForm.of_text(text).into(),
        Value::Number(number) => number.as_i64().map_or(json!(0.5), |number| number.wrapping_add(1).into()),
        Value::Array(items) => items.iter().map(altered).collect(),
        Value::Object(fields) => Map::from_iter(fields.iter().map(|(key, value)| (key.clone(), altered(value)))).into(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Refuses any mode but one, and has a random key.
    fn chart(values: &Value) -> Option<Vec<Value>> {
        let data = json!({
            "url": format!("db://{}@host", string(&values["db"]["login"])),
            "hash": crate::hash::short([values["db"]["pin"].to_string(), values["users"].to_string()]).to_string(),
            "random": fastrand::u64(..).to_string(),
        });
        let secret = json!({"kind": "Secret", "metadata": {"name": values["name"]}, "stringData": data});
        (values["mode"] == "ha").then(|| vec![secret, json!({"kind": "ConfigMap", "data": values})])
    }

    #[test]
    fn what_reaches_a_secret_in_any_form_is_set_apart_and_the_rest_stays() {
        let secret =
            json!({"db": {"login": "hunter2", "pin": 7}, "users": [{"name": "a"}], "ui": {"adminPassword": "x"}});
        let public =
            json!({"db": {"size": "1Gi", "on": true, "none": null, "empty": {}}, "mode": "ha", "name": "shop"});
        let values =
            crate::render::merge_values([secret.clone(), public.clone()].map(|it| (String::new(), it))).unwrap();
        let moved = ["db.login", "db.pin", "ui.adminPassword", "users"].map(String::from).into();
        assert_eq!(split(&values, &chart(&values).unwrap(), chart), Split { public, secret, moved });
    }

    #[test]
    fn a_chart_that_cannot_be_rendered_is_judged_by_what_is_installed() {
        let url = BASE64_STANDARD.encode("db://hunter2@host");
        let values = json!({"db": {"login": "hunter2", "url": url}, "mode": "ha"});
        assert_eq!(split(&values, &chart(&values).unwrap(), |_| None).moved, ["db.login", "db.url"]);
    }

    #[test]
    fn a_key_that_the_chart_takes_in_no_other_form_is_secret() {
        let values = json!({"signer": "k".repeat(64), "mode": "ha"});
        let signing = |other: &Value| chart(other).filter(|_| other["signer"] == values["signer"]);
        assert_eq!(split(&values, &[], signing).moved, ["signer"]);
    }
}
