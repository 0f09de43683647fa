//! A chart's values, and the same with stand-ins for those from Secrets.

use serde_json::{Value, json};

use crate::json::{items, members};
use crate::limits::Limits;
use crate::render::options::{Options, SecretValues};
use crate::render::report::Error;
use crate::render::yaml::{read_value, type_name};

/// What takes the place of the values from Secrets. Keys, booleans, zeros and empty texts stay, since they mostly choose
/// what a chart renders.
#[derive(Clone, Copy, PartialEq)]
pub enum StandIn {
    /// Another letter for each character but blanks.
    Letters,
    /// Another letter for each letter and another digit for each digit, for a chart that checks a value's form. A value
    /// that the chart itself spells out, such as the name of a mode, stays.
    SameForm,
    /// The chart's defaults.
    Defaults,
}

impl StandIn {
    pub fn of_text(self, text: &str) -> String {
        match self {
            Self::SameForm => text.chars().map(same_form).collect(),
            _ => text.chars().map(|c| if c.is_whitespace() { c } else { other_letter(c) }).collect(),
        }
    }
}

pub struct Values {
    /// The files of `valuesFrom` in order, each with whether it is secret.
    files: Vec<(Value, bool)>,
    from_spec: Vec<Value>,
}

impl Values {
    pub fn of(options: &Options, limits: &Limits) -> Result<Self, Error> {
        let mut files = Vec::new();
        for SecretValues { place, yaml, is_secret } in &options.secret_values {
            files.push((mapping(place, read_value(place, yaml, limits)?)?, *is_secret));
        }
        let read = |values: &Value| match values {
            Value::String(text) => mapping("config.values", read_value("config.values", text.as_bytes(), limits)?),
            other => mapping("config.values", other.clone()),
        };
        Ok(Self { files, from_spec: options.values.iter().map(read).collect::<Result<_, _>>()? })
    }

    pub fn has_secrets(&self) -> bool {
        self.files.iter().any(|(_, is_secret)| *is_secret)
    }

    /// Later files win, and `values` wins over all.
    pub fn merged(&self) -> Value {
        self.merged_with(|values| Some(values.clone()))
    }

    pub fn with(&self, stand_in: StandIn, is_in_chart: &dyn Fn(&str) -> bool) -> Value {
        let replace = |text: &str| match stand_in {
            StandIn::SameForm if is_in_chart(text) => text.to_owned(),
            _ => stand_in.of_text(text),
        };
        self.merged_with(|values| (stand_in != StandIn::Defaults).then(|| substitute(values, &replace)))
    }

    /// Each text and number that came from a Secret.
    pub fn secret_texts(&self) -> Vec<String> {
        fn collect(value: &Value, found: &mut Vec<String>) {
            found.extend(crate::json::scalar(value));
            items(value).chain(members(value).map(|(_, member)| member)).for_each(|child| collect(child, found));
        }
        let mut found = Vec::new();
        self.files.iter().filter(|(_, is_secret)| *is_secret).for_each(|(values, _)| collect(values, &mut found));
        found
    }

    /// `for_secret` gives what takes the place of a Secret's file.
    fn merged_with(&self, for_secret: impl Fn(&Value) -> Option<Value>) -> Value {
        let mut merged = json!({});
        let files = self
            .files
            .iter()
            .filter_map(|(values, is_secret)| if *is_secret { for_secret(values) } else { Some(values.clone()) });
        files.chain(self.from_spec.iter().cloned()).for_each(|values| merge(&mut merged, values));
        merged
    }
}

/// Files of values as one, each with the name that a message gives it. A later one wins.
pub fn merge_values(files: impl IntoIterator<Item = (String, Value)>) -> Result<Value, Error> {
    let mut merged = json!({});
    for (place, values) in files {
        merge(&mut merged, mapping(&place, values)?);
    }
    Ok(merged)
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

fn substitute(value: &Value, replace: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), substitute(value, replace))).collect(),
        Value::Array(items) => items.iter().map(|item| substitute(item, replace)).collect(),
        Value::String(text) => replace(text).into(),
        Value::Number(number) if value != 0 => {
            serde_json::from_str(&number.to_string().chars().map(other_digit).collect::<String>()).unwrap_or(json!(1))
        }
        _ => value.clone(),
    }
}

/// It differs from `c` in either case.
fn other_letter(c: char) -> char {
    // One letter on from `c`, where `c` is a letter.
    char::from(b'a' + ((u32::from(c.to_ascii_lowercase()) + 8) % 26) as u8)
}

/// Never a zero, which could not lead a number.
fn other_digit(c: char) -> char {
    c.to_digit(10).and_then(|digit| char::from_digit(digit % 9 + 1, 10)).unwrap_or(c)
}

fn same_form(c: char) -> char {
    match c {
        '0'..='9' => other_digit(c),
        'A'..='Z' => other_letter(c).to_ascii_uppercase(),
        _ if c.is_alphanumeric() => other_letter(c),
        _ => c,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stand_ins_replace_texts_and_numbers_from_secrets_beneath_the_specs_values() {
        let from_secrets = json!({"key": "Az9-x\ny", "mode": "ha", "port": 509, "on": true, "none": 0, "own": "a"});
        let values = Values { files: vec![(from_secrets, true)], from_spec: vec![json!({"own": "spec"})] };
        let with = |stand_in| values.with(stand_in, &|text| text == "ha");
        let expected = |key, mode| json!({"key": key, "mode": mode, "port": 611, "on": true, "none": 0, "own": "spec"});
        assert_eq!(with(StandIn::Letters), expected("banby\nz", "ib"));
        assert_eq!(with(StandIn::SameForm), expected("Ba1-y\nz", "ha"));
        assert_eq!(with(StandIn::Defaults), json!({"own": "spec"}));
    }

    #[test]
    fn values_from_config_maps_keep_their_place_in_the_order_and_get_no_stand_ins() {
        let files =
            vec![(json!({"a": "m", "b": "m"}), false), (json!({"b": "s", "c": "s"}), true), (json!({"c": "m"}), false)];
        let values = Values { files, from_spec: Vec::new() };
        assert_eq!(values.merged(), json!({"a": "m", "b": "s", "c": "m"}));
        assert_eq!(values.with(StandIn::Letters, &|_| false), json!({"a": "m", "b": "t", "c": "m"}));
    }
}
