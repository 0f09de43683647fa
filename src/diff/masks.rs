//! Hides what depends on values from Secrets in both sides of a diff, and keeps visible which lines change.

use std::collections::HashMap;

use serde_json::Value;

use crate::json::items;
use crate::render::{HIDDEN, Hidden};

/// A mask is this, a number and [`END`]: one word to YAML, so that it changes no quoting.
const START: &str = "davitHidden";
const END: char = 'X';

/// Gives equal texts the same mask and different texts different ones, until [`uniform`] removes that trace.
pub struct Masks<'a> {
    hidden: &'a Hidden,
    numbers: HashMap<String, usize>,
}

impl<'a> Masks<'a> {
    pub fn new(hidden: &'a Hidden) -> Self {
        Self { hidden, numbers: HashMap::new() }
    }

    pub fn apply(&mut self, old: Option<&mut Value>, mut new: Option<&mut Value>) {
        if self.hidden.is_empty() {
            return;
        }
        new.iter_mut().for_each(|new| self.mask("", new, &Value::Null));
        old.into_iter().for_each(|old| self.mask("", old, new.as_deref().unwrap_or(&Value::Null)));
    }

    fn of(&mut self, text: &str) -> String {
        let next = self.numbers.len();
        format!("{START}{}{END}", self.numbers.entry(text.into()).or_insert(next))
    }

    /// `new` is what takes this value's place, already masked.
    fn mask(&mut self, field: &str, value: &mut Value, new: &Value) {
        let hidden = self.hidden;
        match value {
            Value::Object(fields) => {
                for (key, mut member) in std::mem::take(fields) {
                    let masked = hidden.mask("", &key, |text| self.of(text));
                    self.mask(&key, &mut member, &new[&masked]);
                    fields.insert(masked, member);
                }
            }
            Value::Array(list) => {
                for (index, item) in list.iter_mut().enumerate() {
                    let successor = match item["name"].is_string() {
                        true => items(new).find(|other| other["name"] == item["name"]),
                        false => items(new).find(|other| **other == *item).or(new.get(index)),
                    };
                    self.mask(field, item, successor.unwrap_or(&Value::Null));
                }
            }
            Value::String(_) | Value::Number(_) => {
                let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                let mut masked = hidden.mask(field, &text, |text| self.of(text));
                // A live value that no stored revision wrote, as before an adoption, is likely an earlier secret.
                if let Some(new) = new.as_str().filter(|new| new.contains(START) && masked == text) {
                    let line =
                        |line: &str| if new.split('\n').any(|kept| kept == line) { line.into() } else { self.of(line) };
                    masked = Vec::from_iter(text.split('\n').map(line)).join("\n");
                }
                if masked != text {
                    *value = masked.into();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
}

pub fn is_in(text: &str) -> bool {
    text.contains(START)
}

/// Replaces each mask by the same word.
pub fn uniform(diff: &str) -> String {
    let mut parts = diff.split(START);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| match part.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(END) {
        Some(rest) => text + HIDDEN + rest,
        None => text + START + part,
    })
}
