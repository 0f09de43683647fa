//! Fits an object to its type. OLM decodes into Go types, which forgive what server-side apply refuses.

mod known;

use std::fmt::Display;

use serde_json::{Value, json};

use crate::render::paths::Fields;
use crate::render::report::Warnings;
use crate::render::yaml::type_name;
use crate::text;
use known::{KNOWN, RELEASE, Shape};

const MOST_FINDINGS: usize = 10;
const PATH_BYTES: usize = 200;

/// Of a kind that is not built in, only the metadata has a known shape.
pub fn conform(object: &mut Fields) -> Findings {
    let has = |name, value: &str| object.get(name).is_some_and(|found| found == value);
    match KNOWN.kinds.iter().find(|(version, kind, _)| has("apiVersion", version) && has("kind", kind)) {
        Some((_, kind, shape)) => conform_to(object, shape, *kind == "Deployment"),
        None => conform_metadata(object),
    }
}

pub fn conform_metadata(object: &mut Fields) -> Findings {
    let mut findings = Findings::default();
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        findings.fields(metadata, resolve(&KNOWN.metadata), &Path::Field(&Path::Root, "metadata"));
    }
    findings
}

pub fn conform_config(config: &mut Fields) -> Findings {
    conform_to(config, &KNOWN.config, true)
}

fn conform_to(fields: &mut Fields, shape: &Shape, keeps_unknown: bool) -> Findings {
    let mut findings = Findings { keeps_unknown, ..Findings::default() };
    findings.fields(fields, resolve(shape), &Path::Root);
    findings
}

/// What was changed. It never holds a value, which might be a Secret's.
#[derive(Default)]
#[must_use]
pub struct Findings {
    lines: Vec<String>,
    left_out: usize,
    mistyped: Option<String>,
    /// A newer cluster may know more of a Deployment, so its write drops only what the API server refuses.
    keeps_unknown: bool,
}

impl Findings {
    pub fn warn(self, origin: &str, subject: impl Display, warnings: &mut Warnings) {
        for line in self.lines {
            warnings.add(origin, format_args!("{subject}: {line}"));
        }
        if self.left_out > 0 {
            warnings.add(origin, format_args!("{subject}: {} more fields are corrected or left out", self.left_out));
        }
    }

    /// The first value of a wrong type.
    pub fn mistyped(&self) -> Option<&str> {
        self.mistyped.as_deref()
    }

    fn note(&mut self, path: &Path, what: impl Display) {
        if self.lines.len() < MOST_FINDINGS {
            self.lines.push(format!("{} {what}", path.shown()));
        } else {
            self.left_out += 1;
        }
    }

    /// Returns whether the value is to be kept.
    fn value(&mut self, value: &mut Value, shape: &Shape, path: &Path) -> bool {
        let mut shape = resolve(shape);
        if let Shape::OneOf(choices) = shape {
            let mut choices = choices.iter().map(resolve);
            shape = choices.clone().find(|choice| fits(value, choice)).or(choices.next()).unwrap_or(&Shape::Any);
        }
        if !fits(value, shape) {
            let fault = format!("must be {}, not {}", describe(shape), type_name(value));
            self.mistyped.get_or_insert_with(|| format!("{} {fault}", path.shown()));
            let Some(converted) = convert(value.take(), shape) else {
                self.note(path, format_args!("{fault}, and is left out"));
                return false;
            };
            self.note(path, format_args!("{fault}, and is converted"));
            *value = converted;
        }
        match (value, shape) {
            (Value::Object(fields), _) => self.fields(fields, shape, path),
            (Value::Array(items), Shape::List(item)) => {
                let mut indices = 0..;
                items.retain_mut(|found| self.member(found, item, &Path::Item(path, indices.next().unwrap_or(0))));
            }
            _ => {}
        }
        true
    }

    /// In a list or map, Go reads null as the zero value: `apiGroups: [~]` is the core group.
    fn member(&mut self, value: &mut Value, shape: &Shape, path: &Path) -> bool {
        match (value.is_null(), resolve(shape)) {
            (true, Shape::Text) => *value = "".into(),
            (true, Shape::Struct(_)) => *value = json!({}),
            (true, Shape::Any) => {}
            (true, _) => return false,
            (false, _) => return self.value(value, shape, path),
        }
        true
    }

    fn fields(&mut self, fields: &mut Fields, shape: &Shape, path: &Path) {
        let known = match shape {
            Shape::Struct(known) => known,
            Shape::Map(shape) => return fields.retain(|key, value| self.member(value, shape, &Path::Field(path, key))),
            _ => return,
        };
        let mut unknown = Vec::new();
        fields.retain(|name, value| match known.get(name) {
            Some(shape) if value.is_null() => matches!(shape, Shape::Any),
            // Go leaves it out when empty; as part of a port's key, it would never match the defaulted one.
            Some(_) if name == "protocol" && value == "" => false,
            Some(shape) => self.value(value, shape, &Path::Field(path, name)),
            None => {
                unknown.extend((!value.is_null()).then(|| (name.clone(), value.take())));
                false
            }
        });
        for (written, mut value) in unknown {
            let place = Path::Field(path, &written);
            match known.iter().find(|(name, _)| name.eq_ignore_ascii_case(&written) && !fields.contains_key(*name)) {
                Some((name, shape)) => {
                    self.note(&place, format_args!("is read as {name}"));
                    if self.value(&mut value, shape, &place) {
                        fields.insert(name.clone(), value);
                    }
                }
                None if self.keeps_unknown
                    && !matches!(path, Path::Root)
                    && !known.keys().any(|name| name.eq_ignore_ascii_case(&written)) =>
                {
                    fields.insert(written.clone(), value);
                }
                None => self.note(&place, format_args!("is unknown as of Kubernetes {RELEASE}, and is left out")),
            }
        }
    }
}

fn resolve(shape: &Shape) -> &Shape {
    match shape {
        Shape::Named(index) => KNOWN.named.get(*index).unwrap_or(&Shape::Any),
        _ => shape,
    }
}

fn fits(value: &Value, shape: &Shape) -> bool {
    match shape {
        Shape::Text => value.is_string(),
        Shape::Integer => value.is_i64(),
        Shape::Number => value.is_number(),
        Shape::Boolean => value.is_boolean(),
        Shape::IntegerOrText => value.is_i64() || value.is_string(),
        Shape::Quantity => value.is_number() || value.is_string(),
        Shape::List(_) => value.is_array(),
        Shape::Map(_) | Shape::Struct(_) => value.is_object(),
        Shape::Any | Shape::OneOf(_) | Shape::Named(_) => true,
    }
}

fn describe(shape: &Shape) -> &'static str {
    match shape {
        Shape::Text => "text",
        Shape::Integer => "an integer",
        Shape::Number => "a number",
        Shape::Boolean => "a boolean",
        Shape::IntegerOrText => "an integer or text",
        Shape::Quantity => "a quantity",
        Shape::List(_) => "a list",
        _ => "a mapping",
    }
}

/// Converts a mistyped value, where the author's meaning is unambiguous.
fn convert(value: Value, shape: &Shape) -> Option<Value> {
    match (shape, value) {
        (Shape::Text, scalar @ (Value::Bool(_) | Value::Number(_))) => Some(scalar.to_string().into()),
        (Shape::Integer, Value::String(text)) => text.trim().parse::<i64>().ok().map(Value::from),
        (Shape::Number, Value::String(text)) => text.trim().parse().ok().map(Value::Number),
        (Shape::Boolean, Value::String(text)) => text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from),
        (Shape::List(_), Value::Object(fields)) if fields.is_empty() => None,
        (Shape::List(item), value) if fits(&value, resolve(item)) => Some(vec![value].into()),
        (Shape::Struct(_) | Shape::Map(_), Value::Array(mut items)) if items.len() == 1 => {
            items.pop().filter(Value::is_object)
        }
        _ => None,
    }
}

/// Linked through the stack, so that a path costs nothing until it is shown.
enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Item(&'a Path<'a>, usize),
}

impl Path<'_> {
    /// The path as text, or its end if it is long.
    fn shown(&self) -> String {
        let (mut at, mut shown) = (self, String::new());
        loop {
            let (parent, step) = match at {
                Self::Root => return shown.trim_start_matches('.').into(),
                _ if shown.len() > PATH_BYTES => return format!("…{shown}"),
                Self::Field(parent, name) => (parent, format!(".{}", text::bounded(name, PATH_BYTES / 2))),
                Self::Item(parent, index) => (parent, format!("[{index}]")),
            };
            shown.insert_str(0, &step);
            at = parent;
        }
    }
}
