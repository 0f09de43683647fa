//! Puts one word in the place of what a chart makes up on each run, so that it does not show as a change.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

pub const GENERATED: &str = "(generated)";

/// `again` is the same object from another run.
pub fn mark(value: &mut Value, again: &Value) {
    match (value, again) {
        (Value::Object(fields), Value::Object(others)) => {
            for (name, field) in fields {
                others.get(name).into_iter().for_each(|other| mark(field, other));
            }
        }
        (Value::Array(items), Value::Array(others)) => {
            items.iter_mut().zip(others).for_each(|(item, other)| mark(item, other));
        }
        (value, again) if value == again => {}
        (Value::String(text), Value::String(other)) => {
            let decoded = |text: &str| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok();
            *text = match decoded(text).zip(decoded(other)).map(|(text, other)| marked(&text, &other)) {
                Some(plain) if plain != GENERATED => BASE64_STANDARD.encode(plain),
                _ => marked(text, other),
            };
        }
        (value, _) => *value = GENERATED.into(),
    }
}

/// The rest of a URL or of a configuration file can still change. Some lines of two certificates agree by chance.
fn marked(text: &str, other: &str) -> String {
    if text.lines().count() != other.lines().count() || text.starts_with("-----BEGIN") {
        return GENERATED.into();
    }
    let line = |(line, other): (&str, &str)| {
        let (words, others) = (words(line), words(other));
        let start = words.iter().zip(&others).take_while(|(a, b)| a == b).count();
        let end = words[start..].iter().rev().zip(others[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        let middle = if line == other { "" } else { GENERATED };
        [&words[..start], &[middle], &words[words.len() - end..]].concat().concat()
    };
    Vec::from_iter(text.split('\n').zip(other.split('\n').chain(std::iter::repeat(""))).map(line)).join("\n")
}

/// Each run of the characters that base64 and UUIDs are made of, and each other character.
fn words(line: &str) -> Vec<&str> {
    let is_joined = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte) || !byte.is_ascii();
    let words = line.as_bytes().chunk_by(|a, b| is_joined(a) && is_joined(b));
    words.filter_map(|word| std::str::from_utf8(word).ok()).collect()
}

pub fn mark_at(mut object: Value, pointers: &[String]) -> Value {
    for pointer in pointers {
        object.pointer_mut(pointer).into_iter().for_each(|value| *value = GENERATED.into());
    }
    object
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_word_that_is_made_up_is_marked() {
        let render = |password: &str| {
            let url = format!("db://u:{password}@host/x");
            json!({"url": url, "encoded": BASE64_STANDARD.encode(&url), "alone": BASE64_STANDARD.encode(password)})
        };
        let (mut first, url) = (render("abc1"), "db://u:(generated)@host/x");
        mark(&mut first, &render("abd1"));
        assert_eq!(first, json!({"url": url, "encoded": BASE64_STANDARD.encode(url), "alone": GENERATED}));
    }
}
