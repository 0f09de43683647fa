//! Turns JSON into the values that an expression sees.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::objects::OptionalValue;
use cel::{Context, Program, Value};
use regex::Regex;
use serde_json::Value as Json;

use super::library::ENV;
use crate::json::string;

#[derive(Default)]
pub struct Variables {
    pub(super) values: Vec<(String, Value)>,
    pub(super) has_unordered_list: bool,
}

impl Variables {
    pub fn set(&mut self, name: &str, json: &Json) {
        self.set_typed(name, json, &Json::Null);
    }

    /// With the types that a CRD's schema gives. False if it is not certain what the API server would make of the value.
    pub fn set_typed(&mut self, name: &str, json: &Json, schema: &Json) -> bool {
        self.convert(json, schema).map(|value| self.values.push((name.into(), value))).is_some()
    }

    /// Turns a variable into an optional, which is empty if the variable is not set.
    pub fn make_optional(&mut self, name: &str) {
        let set = self.values.iter().position(|(known, _)| known == name).map(|at| self.values.remove(at).1);
        self.values
            .push((name.into(), Value::Opaque(Arc::new(set.map_or_else(OptionalValue::none, OptionalValue::of)))));
    }

    fn convert(&mut self, json: &Json, schema: &Json) -> Option<Value> {
        Some(match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => match (string(&schema["type"]), number.as_i64()) {
                ("integer", None) => return None,
                ("number", _) | (_, None) => Value::Float(number.as_f64()?),
                (_, Some(whole)) => Value::Int(whole),
            },
            Json::String(text) if schema["type"] == "string" => formatted(text, string(&schema["format"]))?,
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => {
                self.has_unordered_list |= matches!(string(&schema["x-kubernetes-list-type"]), "set" | "map");
                items.iter().map(|item| self.convert(item, &schema["items"])).collect::<Option<Vec<_>>>()?.into()
            }
            Json::Object(fields) => {
                let mut converted = HashMap::new();
                for (name, inner) in fields {
                    // A property that is null counts as absent.
                    match schema["properties"].get(name) {
                        Some(_) if inner.is_null() => None,
                        known => {
                            let schema = known.unwrap_or(&schema["additionalProperties"]);
                            converted.insert(name.clone(), self.convert(inner, schema)?)
                        }
                    };
                }
                converted.into()
            }
        })
    }
}

fn formatted(text: &str, format: &str) -> Option<Value> {
    static TIMESTAMP: LazyLock<Option<Program>> = LazyLock::new(|| ENV.compile("timestamp(text)").ok());
    static DURATION: LazyLock<Option<Program>> = LazyLock::new(|| ENV.compile("duration(text)").ok());
    // The interpreter stops at what it cannot read, and so would take `1h 30m` for an hour.
    static PLAIN_DURATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^-?(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$").expect("it is valid"));
    let read = |program: &Option<Program>, text: &str| {
        let mut context = Context::with_env(ENV.clone());
        context.add_variable_from_value("text", text);
        program.as_ref()?.execute(&context).ok()
    };
    match format {
        "date-time" => read(&TIMESTAMP, text),
        "date" => read(&TIMESTAMP, &format!("{text}T00:00:00Z")),
        "duration" => read(&DURATION, text).filter(|_| PLAIN_DURATION.is_match(text)),
        "byte" => {
            let bytes = base64::Engine::decode(&base64::engine::general_purpose::STANDARD, text).ok()?;
            Some(Value::Bytes(bytes.into()))
        }
        _ => Some(text.into()),
    }
}
