//! Finds what a chart makes up anew on each run, by comparing two runs.

use std::collections::HashMap;

use serde_json::Value;

use crate::api::kinds::{API_SERVICE, CRD, SECRET};
use crate::json::{escape_step, items, members, string};
use crate::render::object::Object;
use crate::render::report::Warnings;
use crate::render::yaml::decode_base64;

/// A shorter generated value could be found in another object by chance.
const SHORTEST_COPY: usize = 8;

pub fn mark_generated(objects: &mut [Object], again: &[Object], warnings: &mut Warnings) {
    let again: HashMap<_, _> = again.iter().map(|object| (&object.key, &object.body)).collect();
    let mut made_up = Vec::new();
    for object in objects.iter_mut() {
        let Some(other) = again.get(&object.key) else { continue };
        let differs =
            |pointer: &String| object.body.pointer(pointer).is_some_and(|own| Some(own) != other.pointer(pointer));
        object.generated = candidates(object).into_iter().filter(differs).collect();
        if object.key.is(SECRET) {
            let values = object.generated.iter().filter_map(|pointer| object.body.pointer(pointer));
            let decoded = values.filter_map(|value| String::from_utf8(decode_base64(string(value))?).ok());
            made_up.extend(decoded.filter(|text| text.len() >= SHORTEST_COPY).map(|text| (text, object.key.clone())));
        }
    }
    if made_up.is_empty() {
        // With no generated Secret to keep the old certificate, a caBundle has to follow the new one.
        return objects.iter_mut().filter(|object| !object.key.is(SECRET)).for_each(|object| object.generated.clear());
    }
    for object in
        objects.iter().filter(|object| !object.key.is(SECRET) && again.get(&object.key) != Some(&&object.body))
    {
        if let Some((_, secret)) = made_up.iter().find(|(text, _)| mentions(&object.body, text)) {
            let cause = "after an upgrade the two will differ, so set that value yourself";
            warnings.add(&object.origin, format_args!("{} repeats a generated value of {secret}; {cause}", object.key));
        }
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

fn mentions(value: &Value, text: &str) -> bool {
    string(value).contains(text)
        || items(value).any(|item| mentions(item, text))
        || members(value).any(|(_, member)| mentions(member, text))
}
