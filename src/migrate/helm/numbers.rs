//! Keeps large whole numbers as the release has printed them.
//!
//! `--set tag=20240101` gives a template an integer. From a file the same value is a float, which prints as
//! 2.0240101e+07. Only a text prints as the integer did.

use std::collections::BTreeSet;

use serde_json::Value;

use super::values::{contents, texts};
use crate::json::{escape_step, items, members};

/// From here on, Go prints a float with an exponent.
const LARGE: u64 = 1_000_000;
const MOST_RENDERS: usize = 30;

/// The values with each such number as a text, where that brings the objects closer to those that are `installed`.
pub fn as_installed(values: &Value, installed: &[Value], render: impl Fn(&Value) -> Option<Vec<Value>>) -> Value {
    let (mut values, mut pointers) = (values.clone(), Vec::new());
    collect(&values, "", &mut pointers);
    let all_texts = |objects: &[Value]| BTreeSet::from_iter(objects.iter().flat_map(texts).chain(contents(objects)));
    let known = all_texts(installed);
    let distance = |values: &Value| render(values).map_or(usize::MAX, |it| all_texts(&it).difference(&known).count());
    let mut least = if pointers.is_empty() { 0 } else { distance(&values) };
    for pointer in pointers.iter().take(MOST_RENDERS) {
        let mut other = values.clone();
        other.pointer_mut(pointer).into_iter().for_each(|number| *number = number.to_string().into());
        if let Some(less) = Some(distance(&other)).filter(|distance| *distance < least) {
            (values, least) = (other, less);
        }
    }
    values
}

fn collect(value: &Value, pointer: &str, found: &mut Vec<String>) {
    found.extend(value.as_i64().filter(|number| number.unsigned_abs() >= LARGE).map(|_| pointer.into()));
    items(value).enumerate().for_each(|(at, item)| collect(item, &format!("{pointer}/{at}"), found));
    members(value).for_each(|(key, member)| collect(member, &format!("{pointer}/{}", escape_step(key)), found));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_becomes_a_text_only_where_it_would_print_differently() {
        let chart = |values: &Value| {
            let tag = &values["tags"][0];
            let tag = tag.as_f64().map_or_else(|| crate::json::string(tag).into(), |number| format!("{number:e}"));
            Some(vec![json!({"image": format!("app:{tag}"), "runAsUser": values["user"]})])
        };
        let values = json!({"tags": [20240101], "user": 1000660000});
        let of = |image| as_installed(&values, &[json!({"image": image, "runAsUser": 1000660000})], chart);
        assert_eq!(of("app:20240101"), json!({"tags": ["20240101"], "user": 1000660000}));
        assert_eq!(of("app:2.0240101e7"), values);
    }
}
