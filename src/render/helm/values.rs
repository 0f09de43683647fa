//! A chart's values, and keeping those from Secrets out of messages.

use serde_json::{Value, json};

use crate::limits::Limits;
use crate::render::options::{Options, SecretValues};
use crate::render::report::Error;
use crate::render::yaml::{read_value, type_name};

const HIDDEN: &str = "[hidden]";
/// A shorter value cannot be told from a message's own words.
const SHORTEST: usize = 4;

pub struct Values {
    pub merged: Value,
    /// The same with stand-ins for what came from Secrets, if anything did.
    pub masked: Option<Value>,
    /// The texts that came from Secrets, longest first.
    pub secrets: Vec<String>,
}

impl Values {
    /// Later files win, and `values` wins over all.
    pub fn of(options: &Options, limits: &Limits) -> Result<Self, Error> {
        let (mut merged, mut secrets) = (json!({}), Vec::new());
        for SecretValues { place, yaml } in &options.secret_values {
            merge(&mut merged, mapping(place, read_value(place, yaml, limits)?)?);
        }
        let mut masked = (!options.secret_values.is_empty()).then(|| mask(&merged, &mut secrets));
        for values in &options.values {
            let values = match values {
                Value::String(text) => read_value("config.values", text.as_bytes(), limits)?,
                other => other.clone(),
            };
            let values = mapping("config.values", values)?;
            masked.iter_mut().for_each(|masked| merge(masked, values.clone()));
            merge(&mut merged, values);
        }
        secrets.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        secrets.dedup();
        Ok(Self { merged, masked, secrets })
    }

    pub fn hide(&self, message: &str) -> String {
        self.secrets.iter().fold(message.to_owned(), |message, secret| message.replace(secret, HIDDEN))
    }
}

fn mapping(place: &str, value: Value) -> Result<Value, Error> {
    match value {
        Value::Null => Ok(json!({})),
        Value::Object(_) => Ok(value),
        _ => Err(Error::at(place, format_args!("values must be a mapping, not {}", type_name(&value)))),
    }
}

/// As Helm merges its files. A null stays, since it removes one of the chart's defaults.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

fn mask(value: &Value, secrets: &mut Vec<String>) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), mask(value, secrets))).collect(),
        Value::Array(items) => items.iter().map(|item| mask(item, secrets)).collect(),
        Value::String(text) if !text.is_empty() => {
            secrets.extend((text.len() >= SHORTEST).then(|| text.clone()));
            HIDDEN.into()
        }
        Value::Number(number) => {
            secrets.extend(Some(number.to_string()).filter(|text| text.len() >= SHORTEST));
            1.into()
        }
        _ => value.clone(),
    }
}

/// A template can print a value in any encoding, so only the words that Helm also says without the secrets are safe.
pub fn without_secrets(complaint: &str, with_stand_ins: Option<&str>) -> String {
    if with_stand_ins == Some(complaint) {
        return complaint.into();
    }
    let pairs = complaint.split(' ').zip(with_stand_ins.unwrap_or_default().split(' '));
    let mut safe: Vec<_> = pairs.take_while(|(real, masked)| real == masked).map(|(word, _)| word).collect();
    let opening = ["execution error at ", "template: ", "YAML parse error on ", ""];
    let first = opening.iter().find_map(|words| complaint.strip_prefix(words)).and_then(|rest| rest.split(' ').next());
    if let Some(place) = first.filter(|word| word.contains("/templates/") && !safe.contains(word)) {
        safe = vec![place];
    }
    if complaint.starts_with("values don't meet the specifications") {
        safe = vec!["the values do not fit the chart's values.schema.json"];
    }
    safe.push("[the rest is hidden, since it depends on valuesFrom; davit render --values shows it]");
    safe.join(" ")
}
