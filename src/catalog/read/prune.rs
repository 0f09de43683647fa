//! Parses a document, building only the keys that the graph uses. Most of a catalog is icons, prose and manifests.
//!
//! Scalars become text, so that a channel named `4.10` keeps its name. Nulls are left out.

use std::collections::HashMap;
use std::fmt;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::malformed::Malformed;

/// What a value is taken to cost besides its text.
const VALUE_BYTES: usize = 32;
const HEAVIEST: usize = 8 << 20;
/// serde_json's limit on nesting.
const DEEPEST: usize = 128;
const MERGE: &str = "<<";

/// The value, and its weight in bytes.
pub type Pruned = Result<(Value, usize), Malformed>;

/// The same keys are kept at every level, since a property's `value` may come before its `type`.
fn is_wanted(key: &str) -> bool {
    matches!(key, "schema" | "name" | "package" | "defaultChannel" | "image" | "properties" | "type" | "value")
        || matches!(key, "entries" | "replaces" | "skips" | "skipRange" | "reference" | "message")
        || matches!(key, "packageName" | "version" | "versionRange" | "group" | "kind" | "label")
        || matches!(key, "failureMessage" | "gvk" | "all" | "any" | "not" | "constraints" | "cel" | "rule")
}

#[derive(Default)]
struct Scale(usize);

impl Scale {
    fn add(&mut self, text_bytes: usize) -> Result<(), Malformed> {
        self.0 += VALUE_BYTES + text_bytes;
        if self.0 > HEAVIEST {
            return Err(Malformed::TooHeavy(HEAVIEST >> 20));
        }
        Ok(())
    }
}

pub fn json(text: &[u8]) -> Pruned {
    let mut scale = Scale::default();
    let value = Json(&mut scale).deserialize(&mut serde_json::Deserializer::from_slice(text));
    Ok((value.map_err(Malformed::Json)?, scale.0))
}

struct Json<'a>(&'a mut Scale);

impl<'de> DeserializeSeed<'de> for Json<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.0.add(0).map_err(de::Error::custom)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Json<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.to_string().into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.to_string().into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.to_string().into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.to_string().into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.0.add(text.len()).map_err(E::custom)?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(Json(self.0))? {
            list.extend(present(item));
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if is_wanted(&key) {
                map.extend(present(entries.next_value_seed(Json(self.0))?).map(|value| (key, value)));
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(map.into())
    }
}

fn present(value: Value) -> Option<Value> {
    Some(value).filter(|value| !value.is_null())
}

pub fn yaml(text: &[u8]) -> Pruned {
    let text = str::from_utf8(text).map_err(|_| Malformed::NotUtf8)?;
    // What was cut may have held an anchor, and an error must give the true line.
    parse_yaml(&without_bulk(text)).or_else(|_| parse_yaml(text))
}

/// Cuts the bulky properties where they are laid out as opm writes them, since parsing YAML is slow.
/// A dash in the first column can only begin an item, which lasts until something else stands in that column.
fn without_bulk(text: &str) -> String {
    let mut in_bulk = false;
    let kept = text.split_inclusive('\n').filter(|line| {
        if !line.starts_with([' ', '\t', '\r', '\n', '#']) {
            in_bulk = matches!(line.trim_end(), "- type: olm.csv.metadata" | "- type: olm.bundle.object");
        }
        !in_bulk
    });
    kept.collect()
}

fn parse_yaml(text: &str) -> Pruned {
    let parser = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
    let mut yaml = Yaml { parser, anchors: HashMap::new(), scale: Scale::default() };
    loop {
        match yaml.event()? {
            Event::StreamStart | Event::DocumentStart(..) => {}
            Event::StreamEnd => return Ok((Value::Null, 0)),
            first => return Ok((yaml.node(first, true, 0)?, yaml.scale.0)),
        }
    }
}

struct Yaml<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    scale: Scale,
}

impl<'a> Yaml<'a> {
    fn event(&mut self) -> Result<Event<'a>, Malformed> {
        Ok(self.parser.next().ok_or(Malformed::Truncated)?.map_err(Malformed::Yaml)?.0)
    }

    /// Reads the node that `first` begins. It is null unless it is wanted or has an anchor.
    fn node(&mut self, first: Event<'a>, wanted: bool, depth: usize) -> Result<Value, Malformed> {
        let anchor = first.anchor_id();
        let wanted = wanted || anchor.is_some();
        check_depth(depth)?;
        let value = match first {
            Event::SequenceStart(..) => self.list(wanted, depth)?,
            Event::MappingStart(..) => self.map(wanted, depth)?,
            _ if !wanted => Value::Null,
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "" | "~" | "null") => Value::Null,
            Event::Scalar(text, ..) => self.scale.add(text.len()).map(|()| text.into())?,
            Event::Alias(id) => copy(self.anchors.get(&id).unwrap_or(&Value::Null), &mut self.scale, depth)?,
            _ => Value::Null,
        };
        if wanted {
            self.scale.add(0)?;
        }
        if let Some(id) = anchor {
            self.anchors.insert(id, copy(&value, &mut self.scale, 0)?);
        }
        Ok(value)
    }

    fn list(&mut self, wanted: bool, depth: usize) -> Result<Value, Malformed> {
        let mut list = Vec::new();
        loop {
            match self.event()? {
                Event::SequenceEnd => return Ok(list.into()),
                first => list.extend(present(self.node(first, wanted, depth + 1)?).filter(|_| wanted)),
            }
        }
    }

    fn map(&mut self, wanted: bool, depth: usize) -> Result<Value, Malformed> {
        let mut map = Map::new();
        loop {
            let key = match self.event()? {
                Event::MappingEnd => return Ok(map.into()),
                Event::Scalar(key, ..) => Some(key).filter(|key| wanted && (is_wanted(key) || key == MERGE)),
                other => self.node(other, false, depth + 1).map(|_| None)?,
            };
            let first = self.event()?;
            match (present(self.node(first, key.is_some(), depth + 1)?), key) {
                (Some(value), Some(key)) if key == MERGE => merge(&mut map, value),
                (Some(value), Some(key)) => drop(map.insert(key.into_owned(), value)),
                _ => {}
            }
        }
    }
}

fn check_depth(depth: usize) -> Result<(), Malformed> {
    if depth > DEEPEST { Err(Malformed::TooDeep(DEEPEST)) } else { Ok(()) }
}

/// Counts the copy, since aliases can multiply both size and depth.
fn copy(value: &Value, scale: &mut Scale, depth: usize) -> Result<Value, Malformed> {
    check_depth(depth)?;
    scale.add(value.as_str().map_or(0, str::len))?;
    match value {
        Value::Array(items) => items.iter().map(|item| copy(item, scale, depth + 1)).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| Ok((key.clone(), copy(item, scale, depth + 1)?))).collect(),
        scalar => Ok(scalar.clone()),
    }
}

fn merge(map: &mut Map<String, Value>, from: Value) {
    match from {
        Value::Array(maps) => maps.into_iter().for_each(|from| merge(map, from)),
        Value::Object(from) => from.into_iter().for_each(|(key, value)| _ = map.entry(key).or_insert(value)),
        _ => {}
    }
}
