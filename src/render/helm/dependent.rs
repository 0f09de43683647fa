//! Finds what depends on values from Secrets, by comparing a render with one on stand-ins. A template can print a value
//! in any encoding, so searching for the value itself is not enough.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::generated::twins;
use super::values::StandIn;
use crate::api::kinds::SECRET;
use crate::json::scalar;
use crate::json::{items, members};
use crate::render::hidden::{SHORTEST, in_field};
use crate::render::object::Object;
use crate::render::report::Error;

const REST: &str = "[the rest is hidden, since it depends on a Secret; for valuesFrom, davit render --values shows it]";

struct Comparison<'a> {
    /// Every key and line of the render on stand-ins.
    public: HashSet<String>,
    is_in_chart: &'a dyn Fn(&str) -> bool,
    /// Which characters belong to the word that is hidden around a difference.
    is_word: fn(char) -> bool,
    found: BTreeSet<String>,
}

/// The texts of `objects` that `others`, rendered on `stand_in`, do not have. A Secret's data is hidden anyway.
pub fn texts(
    objects: &[Object],
    others: &[Object],
    stand_in: StandIn,
    is_in_chart: &dyn Fn(&str) -> bool,
) -> BTreeSet<String> {
    // The other stand-ins can share punctuation with the real value.
    let is_word = if stand_in == StandIn::Letters { char::is_alphanumeric } else { |c: char| !c.is_whitespace() };
    let mut comparison = Comparison { public: HashSet::new(), is_in_chart, is_word, found: BTreeSet::new() };
    others.iter().for_each(|other| comparison.publish(&other.body));
    for (Object { key, body, .. }, twin) in objects.iter().zip(twins(objects, others)) {
        let is_compared = |field: &str| !matches!((field, key.is(SECRET)), ("apiVersion" | "kind", _) | ("data", true));
        for (field, value) in members(body).filter(|(field, _)| is_compared(field)) {
            comparison.compare(field, value, twin.and_then(|twin| twin.get(field)));
        }
    }
    comparison.found
}

impl Comparison<'_> {
    fn publish(&mut self, value: &Value) {
        self.public.extend(scalar(value).iter().flat_map(|text| text.lines()).map(|line| line.trim().to_owned()));
        self.public.extend(members(value).map(|(key, _)| key.clone()));
        items(value).chain(members(value).map(|(_, member)| member)).for_each(|child| self.publish(child));
    }

    /// For a text with no counterpart, such as one that a branch of a template adds. A short one could be in the chart
    /// by chance.
    fn is_public(&self, text: &str) -> bool {
        self.public.contains(text) || (text.len() >= SHORTEST && (self.is_in_chart)(text))
    }

    /// `twin` is what stands in the same place of the other render.
    fn compare(&mut self, field: &str, value: &Value, twin: Option<&Value>) {
        if twin == Some(value) {
            return;
        }
        for (key, member) in members(value) {
            let twin = twin.and_then(|twin| twin.get(key));
            if twin.is_none() && !self.public.contains(key) && !(self.is_in_chart)(key) {
                self.add("", key, key);
            }
            self.compare(key, member, twin);
        }
        let twins = twin.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let is_aligned = value.as_array().is_some_and(|own| own.len() == twins.len());
        for (index, item) in items(value).enumerate() {
            let by_name = || twins.iter().find(|twin| item["name"].is_string() && twin["name"] == item["name"]);
            self.compare(field, item, if is_aligned { twins.get(index) } else { by_name() });
        }
        if let Some(text) = scalar(value) {
            self.compare_lines(field, &text, twin.and_then(scalar).as_deref());
        }
    }

    fn compare_lines(&mut self, field: &str, text: &str, twin: Option<&str>) {
        let twins = Vec::from_iter(twin.into_iter().flat_map(str::lines).map(str::trim));
        let (is_aligned, known) = (text.lines().count() == twins.len(), HashSet::<&&str>::from_iter(&twins));
        for (index, line) in text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty()) {
            match twins.get(index).filter(|_| is_aligned) {
                Some(other) if *other == line => {}
                Some(other) => self.add(field, line, difference(line, other, self.is_word)),
                None if known.contains(&line) || (twin.is_none() && self.is_public(line)) => {}
                None => self.add(field, line, line),
            }
        }
    }

    /// Records `part` of a line, or the whole line if the part is too short to be searched for.
    fn add(&mut self, field: &str, line: &str, part: &str) {
        let text = [part, line].into_iter().find(|text| text.trim().len() >= SHORTEST);
        self.found.insert(text.map_or_else(|| in_field(field, line), String::from));
        // Where the API server quotes JSON, it escapes these characters.
        let pieces = text.into_iter().flat_map(|text| text.split(['<', '>', '&']));
        self.found.extend(pieces.filter(|piece| piece.trim().len() >= SHORTEST).map(String::from));
    }
}

/// What is left of `line` without the start and end that `other` shares, in whole words.
fn difference<'a>(line: &'a str, other: &str, is_word: fn(char) -> bool) -> &'a str {
    let shared = |pairs: &mut dyn Iterator<Item = (char, char)>| {
        pairs.take_while(|(own, other)| own == other).map(|(own, _)| own.len_utf8()).sum::<usize>()
    };
    let start = shared(&mut line.chars().zip(other.chars()));
    let end = line.len() - shared(&mut line[start..].chars().rev().zip(other[start..].chars().rev()));
    &line[line[..start].trim_end_matches(is_word).len()..line.len() - line[end..].trim_start_matches(is_word).len()]
}

/// The words with which a message starts on stand-ins too.
fn shared_words<'a>(message: &'a str, with_stand_ins: Option<&str>) -> Vec<&'a str> {
    let pairs = message.split(' ').zip(with_stand_ins.unwrap_or_default().split(' '));
    pairs.take_while(|(real, other)| real == other).map(|(word, _)| word).collect()
}

/// What is safe to show of Helm's complaint: what it also says on stand-ins, or else the template at fault.
pub fn safe_complaint(complaint: &str, with_stand_ins: Option<&str>) -> String {
    if with_stand_ins == Some(complaint) {
        return complaint.into();
    }
    let mut safe = shared_words(complaint, with_stand_ins);
    let opening = ["execution error at ", "template: ", "YAML parse error on ", ""];
    let first = opening.iter().find_map(|words| complaint.strip_prefix(words)).and_then(|rest| rest.split(' ').next());
    if let Some(place) = first.filter(|word| word.contains("/templates/") && !safe.contains(word)) {
        safe = vec![place];
    }
    if complaint.starts_with("values don't meet the specifications") {
        safe = vec!["the values do not fit the chart's values.schema.json"];
    }
    safe.push(REST);
    safe.join(" ")
}

/// The same for davit's refusal of what Helm printed, which can quote a name or a key.
pub fn safe_error(error: Error, with_stand_ins: Option<&Error>) -> Error {
    if with_stand_ins == Some(&error) {
        return error;
    }
    let place = error.place().map(|place| format!("{place}:")).unwrap_or_default();
    error.reworded(|message| {
        let shared = shared_words(message, with_stand_ins.map(ToString::to_string).as_deref()).join(" ");
        format!("{} {REST}", if shared.len() > place.len() { &shared } else { &place }).trim_start().into()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::testing::object;

    fn found(real: Value, other: Value, stand_in: StandIn) -> Vec<String> {
        let of =
            |spec| [object(json!({"apiVersion": "v1", "kind": "Sample", "metadata": {"name": "a"}, "spec": spec}))];
        texts(&of(real), &of(other), stand_in, &|text| text == "Always").into_iter().collect()
    }

    #[test]
    fn only_the_words_that_differ_are_found() {
        let config = |key: &str| json!({"config": format!("level: debug\nurl: db://{key}@host\n")});
        assert_eq!(found(config("hunter2"), config("hvoufs2"), StandIn::Letters), ["hunter2"]);
        assert_eq!(found(config("hunter2"), config("ivoufs3"), StandIn::SameForm), ["db://hunter2@host"]);
    }

    #[test]
    fn a_short_value_is_found_with_its_line_or_its_field() {
        let spec = |pin: u8| json!({"config": format!("pin: {pin}"), "replicas": pin});
        assert_eq!(found(spec(7), spec(8), StandIn::Letters), ["pin: 7", "replicas=7"]);
    }

    #[test]
    fn what_has_no_counterpart_is_found_unless_it_is_known_to_be_public() {
        let real = json!({"list": ["Always", "plain", "hunter2"], "swordfish": "plain"});
        assert_eq!(found(real, json!({"list": ["plain"]}), StandIn::Letters), ["hunter2", "swordfish"]);
    }
}
