//! Finds what a chart makes up anew on each run, by comparing two runs, and keeps the live values in its place.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::renewal::{self, Generated};
use super::splice::splice;
use crate::api::ObjectKey;
use crate::api::kinds::{API_SERVICE, CRD, SECRET};
use crate::json::{self, escape_step, items, members, string};
use crate::render::object::Object;
use crate::render::report::Warnings;
use crate::render::yaml::decode_base64;

/// A shorter generated value could be found in another object by chance, so both runs have to show it there.
const SHORTEST_COPY: usize = 8;

/// The Secrets with generated keys that exist already, and objects with a generated CA that none of them has.
pub type LiveObjects = HashMap<ObjectKey, Value>;

/// For each of `objects`, the same object in another run. Hooks may share a key.
pub fn twins<'a>(objects: &[Object], others: &'a [Object]) -> Vec<Option<&'a Value>> {
    let mut by_key = HashMap::<_, Vec<_>>::new();
    others.iter().rev().for_each(|other| by_key.entry(&other.key).or_default().push(&other.body));
    objects.iter().map(|object| by_key.get_mut(&object.key)?.pop()).collect()
}

pub fn mark(objects: &mut [Object], again: &[Object]) {
    for (other, object) in twins(objects, again).into_iter().zip(objects.iter_mut()) {
        differences(&object.body, other, String::new(), &mut object.random);
        object.generated = candidates(object).into_iter().filter(|pointer| object.random.contains(pointer)).collect();
    }
    if !objects.iter().any(|object| object.key.is(SECRET) && !object.generated.is_empty()) {
        // With no generated Secret to keep the old certificate, a caBundle has to follow the new one.
        objects.iter_mut().for_each(|object| object.generated.clear());
    }
}

fn differences(own: &Value, other: Option<&Value>, at: String, found: &mut Vec<String>) {
    match (own, other) {
        _ if Some(own) == other => {}
        (Value::Object(own), Some(Value::Object(other)))
            if own.len() == other.len() && own.keys().all(|key| other.contains_key(key)) =>
        {
            own.iter()
                .for_each(|(key, it)| differences(it, other.get(key), format!("{at}/{}", escape_step(key)), found));
        }
        (Value::Array(own), Some(Value::Array(other))) if own.len() == other.len() => {
            own.iter()
                .enumerate()
                .for_each(|(index, it)| differences(it, other.get(index), format!("{at}/{index}"), found));
        }
        _ => found.push(at),
    }
}

/// A Secret's keys, and the CAs that must go on matching a certificate among them.
fn candidates(Object { key, body, .. }: &Object) -> Vec<String> {
    match key.kind.pair() {
        SECRET => members(&body["data"]).map(|(name, _)| format!("/data/{}", escape_step(name))).collect(),
        CRD => vec!["/spec/conversion/webhook/clientConfig/caBundle".into()],
        API_SERVICE => vec!["/spec/caBundle".into()],
        _ if key.kind.is_webhook_configuration() => {
            (0..items(&body["webhooks"]).count()).map(|at| format!("/webhooks/{at}/clientConfig/caBundle")).collect()
        }
        _ => Vec::new(),
    }
}

/// A generated value as two runs have it, and as it is live.
struct Kept {
    new: String,
    again: String,
    live: String,
}

impl Kept {
    /// `text` with the live value in the place of the new one, if it has that. `other` is the same text in the other run.
    fn put_into(&self, text: &str, other: &str) -> Option<String> {
        let is_copy = |at: &usize| {
            self.new.len() >= SHORTEST_COPY
                || (self.again != self.new && other.get(*at..*at + self.new.len()) == Some(self.again.as_str()))
        };
        let places = Vec::from_iter(text.match_indices(&self.new).map(|(at, _)| at).filter(is_copy));
        let mut text = text.to_owned();
        places.iter().rev().for_each(|at| text.replace_range(*at..*at + self.new.len(), &self.live));
        (!places.is_empty()).then_some(text)
    }
}

pub fn text_at(body: &Value, pointer: &str) -> Option<String> {
    String::from_utf8(decode_base64(body.pointer(pointer)?.as_str()?)?).ok().filter(|text| !text.is_empty())
}

/// Makes the objects agree with the generated values that the live objects keep. Returns those that it has put into other
/// kinds of object.
pub fn follow_live(
    objects: &mut [Object],
    again: &[Object],
    live: &LiveObjects,
    warnings: &mut Warnings,
) -> Vec<String> {
    renew(objects, again, live);
    let mut kept = Vec::new();
    for (other, object) in twins(objects, again).into_iter().zip(objects.iter_mut()) {
        let Some((other, live)) = other.zip(live.get(&object.key)) else { continue };
        for pointer in object.generated.clone() {
            let [Some(new), Some(other), Some(old)] = [&object.body, other, live].map(|it| text_at(it, &pointer))
            else {
                continue;
            };
            let Some(spliced) = splice(&new, &other, &old) else {
                let cause = "mixes random and other text in a new way, so all of it keeps its live value; remove the key from the Secret to renew it";
                warnings.add(&object.origin, format_args!("{} at {pointer} {cause}", object.key));
                continue;
            };
            for (part, live) in spliced.kept {
                let again = new.find(&part).and_then(|at| other.get(at..at + part.len())).unwrap_or_default().into();
                kept.push(Kept { new: part, again, live });
            }
            if spliced.text != old {
                json::set(&mut object.body, &json::steps(&pointer), BASE64_STANDARD.encode(spliced.text).into());
                fix(object, &pointer);
            }
        }
    }
    let mut copied = Vec::new();
    for kept in &kept {
        for (other, object) in twins(objects, again).into_iter().zip(objects.iter_mut()) {
            if replace_copies(object, other.unwrap_or(&Value::Null), kept) && !object.key.is(SECRET) {
                copied.extend([BASE64_STANDARD.encode(&kept.live), kept.live.clone()]);
            }
        }
    }
    copied
}

/// The value is applied as the revision has it.
fn fix(object: &mut Object, pointer: &str) {
    object.generated.retain(|other| other != pointer);
    object.random.retain(|other| other != pointer);
    object.holds_generated |= object.key.is(SECRET);
}

fn renew(objects: &mut [Object], again: &[Object], live: &LiveObjects) {
    let (mut places, mut values) = (Vec::new(), Vec::new());
    for (index, (object, other)) in objects.iter().zip(twins(objects, again)).enumerate() {
        for pointer in &object.generated {
            let text = |body: Option<&Value>| text_at(body?, pointer);
            let Some((new, again)) = text(Some(&object.body)).zip(text(other)) else { continue };
            let stem = (index, pointer.rsplit_once('.').map_or(&**pointer, |(stem, _)| stem).to_owned());
            // A new `caBundle` can repeat a live one, and a hook's Secret may be gone after each run.
            let is_lasting = object.key.is(SECRET) && object.hook.is_none();
            values.push(Generated { stem, new, again, live: text(live.get(&object.key)), is_lasting });
            places.push((index, pointer.clone()));
        }
    }
    let due = renewal::due(&values);
    // Where nothing is replaced, as in an install, what is made up now stays from then on.
    if due.iter().any(|at| values[*at].live.is_some()) {
        due.into_iter().for_each(|at| fix(&mut objects[places[at].0], &places[at].1));
    }
}

/// The generated values that objects other than Secrets repeat, plain or encoded.
pub fn copies(objects: &[Object], again: &[Object]) -> Vec<String> {
    let outside = objects.iter().filter(|object| !object.key.is(SECRET));
    let outside = outside.flat_map(|it| it.random.iter().filter_map(|pointer| it.body.pointer(pointer)));
    let outside: String = outside.map(Value::to_string).collect();
    let mut parts = Vec::new();
    for (object, other) in objects.iter().zip(twins(objects, again)).filter(|(object, _)| object.key.is(SECRET)) {
        for pointer in &object.generated {
            let Some((new, other)) = text_at(&object.body, pointer).zip(other.and_then(|it| text_at(it, pointer)))
            else {
                continue;
            };
            parts.extend(splice(&new, &other, &other).into_iter().flat_map(|it| it.kept).map(|(part, _)| part));
        }
    }
    parts.retain(|part| part.len() >= SHORTEST_COPY && !part.starts_with("-----BEGIN CERTIFICATE"));
    let forms = parts.into_iter().flat_map(|part| [BASE64_STANDARD.encode(&part), part]);
    forms.filter(|form| outside.contains(Value::from(form.as_str()).to_string().trim_matches('"'))).collect()
}

/// Returns whether the object had a copy.
fn replace_copies(Object { key, body, random, .. }: &mut Object, other: &Value, kept: &Kept) -> bool {
    let mut has_copy = false;
    for pointer in random.iter() {
        let decoded = text_at(body, pointer);
        let decoded = decoded.and_then(|text| kept.put_into(&text, &text_at(other, pointer).unwrap_or_default()));
        let Some(Value::String(text)) = body.pointer_mut(pointer) else { continue };
        *text = match decoded {
            Some(decoded) => BASE64_STANDARD.encode(decoded),
            None if key.is(SECRET) && pointer.starts_with("/data/") => continue,
            None if let Some(plain) = kept.put_into(text, other.pointer(pointer).map_or("", string)) => plain,
            None => continue,
        };
        has_copy = true;
    }
    has_copy
}

/// The decoded values of a Secret.
pub fn texts_of(secret: &Value) -> impl Iterator<Item = String> {
    members(&secret["data"]).filter_map(|(_, value)| String::from_utf8(decode_base64(string(value))?).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::testing::object;

    fn secret(name: &str, data: &[(&str, &str)]) -> Object {
        let data = Value::from_iter(data.iter().map(|(key, text)| (*key, BASE64_STANDARD.encode(text))));
        object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}))
    }

    fn settled(run: impl Fn(&str) -> Vec<Object>, live: Object) -> (Vec<Object>, Vec<String>) {
        let (mut objects, again) = (run("1111first"), run("2222second"));
        mark(&mut objects, &again);
        let hidden = follow_live(&mut objects, &again, &[(live.key, live.body)].into(), &mut Warnings::default());
        (objects, hidden)
    }

    #[test]
    fn a_changed_host_and_every_copy_get_the_live_password() {
        let run = |random: &str| {
            let copy = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": format!("key: {random}")}});
            let url = format!("db://app:{random}@new");
            vec![secret("db", &[("password", random), ("url", &url)]), secret("added", &[("url", &url)]), object(copy)]
        };
        let (objects, hidden) = settled(run, secret("db", &[("password", "kept"), ("url", "db://app:kept@old")]));
        assert_eq!(objects[0].generated, ["/data/password"]);
        assert_eq!([0, 1].map(|at| text_at(&objects[at].body, "/data/url").unwrap()), ["db://app:kept@new"; 2]);
        assert_eq!(objects[2].body["data"]["a"], "key: kept");
        assert!(hidden.contains(&"kept".into()));
    }

    #[test]
    fn a_short_value_is_copied_only_where_both_runs_have_it() {
        let kept = Kept { new: "12".into(), again: "34".into(), live: "live".into() };
        assert_eq!(kept.put_into("port=12 pin=12", "port=12 pin=34").unwrap(), "port=12 pin=live");
        assert_eq!(kept.put_into("9129", "7777"), None);
    }

    #[test]
    fn a_password_is_hidden_in_its_copies_from_the_install_on() {
        let run = |random: &str| {
            let copy = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": format!("key: {random}")}});
            vec![secret("db", &[("url", &format!("db://app:{random}@host"))]), object(copy)]
        };
        let (mut objects, again) = (run("1111first"), run("2222second"));
        mark(&mut objects, &again);
        assert_eq!(copies(&objects, &again), ["1111first"]);
    }

    #[test]
    fn an_added_certificate_renews_the_others_but_no_password() {
        let pem = || rcgen::generate_simple_self_signed(["a".into()]).unwrap().cert.pem();
        let server = |random: &str| secret("server", &[("crt", &pem()), ("password", &format!("p{random}"))]);
        assert_eq!(settled(|random| vec![server(random)], server("live")).0[0].generated.len(), 2);
        let run = |random: &str| vec![server(random), secret("client", &[("crt", &pem())])];
        assert_eq!(settled(run, server("live")).0[0].generated, ["/data/password"]);
    }
}
