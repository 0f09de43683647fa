//! Reads one value of a JSON stream, within the budget.

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Map, Value};

use super::budget::{Budget, Cost};
use super::piece::{Document, Fault, Piece};
use super::scalar::number;

pub enum Failure {
    /// It is no JSON.
    Syntax(Fault),
    Refused(Fault),
}

/// Takes a value from the start of `rest`, which stays as it is on failure.
pub fn take_document(rest: &mut Piece, budget: &mut Budget) -> Result<Document, Failure> {
    let piece = rest.trim_start();
    let fault = |error: serde_json::Error, prefix: &str| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        Fault::new(piece.line + error.line().saturating_sub(1), format!("{prefix}{cause}"))
    };
    // A pass that neither builds nor recurses finds the end, and tells JSON from YAML.
    let mut stream = Deserializer::from_str(piece.text).into_iter::<IgnoredAny>();
    stream.next().transpose().map_err(|error| Failure::Syntax(fault(error, "invalid JSON: ")))?;
    let mut deserializer = Deserializer::from_str(piece.text);
    deserializer.disable_recursion_limit();
    let value = Seed { budget, depth: 0 }.deserialize(&mut deserializer);
    let value = value.map_err(|error| Failure::Refused(fault(error, "")))?;
    *rest = piece.skip(stream.byte_offset());
    Ok(Document { value, line: piece.line, item_lines: Vec::new() })
}

struct Seed<'a> {
    budget: &'a mut Budget,
    depth: usize,
}

impl Seed<'_> {
    fn child(&mut self) -> Seed<'_> {
        Seed { budget: self.budget, depth: self.depth + 1 }
    }

    fn open<E: de::Error>(&mut self, cost: Cost) -> Result<(), E> {
        self.budget.check_depth(self.depth + 1).and_then(|()| self.budget.spend(cost)).map_err(E::custom)
    }

    fn count<E: de::Error>(&mut self, text: &str) -> Result<(), E> {
        self.budget.spend(Cost::scalar(text.len())).map_err(E::custom)
    }

    fn small<E: de::Error>(mut self, value: impl Into<Value>) -> Result<Value, E> {
        self.count("").map(|()| value.into())
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        self.small(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        self.small(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.small(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.small(i64::try_from(value).map_or_else(|_| number(value as f64), Value::from))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        self.small(number(value))
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<Value, E> {
        self.count(text).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        self.open(Cost::LIST)?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.child())? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        self.open(Cost::MAP)?;
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            self.count(&key)?;
            fields.insert(key, access.next_value_seed(self.child())?);
        }
        Ok(Value::Object(fields))
    }
}
