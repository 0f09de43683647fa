//! Finds the texts that depend on values from Secrets, in messages and in objects.

use std::collections::BTreeSet;
use std::ops::Range;

use super::yaml::decode_base64;

pub const HIDDEN: &str = "[hidden]";
/// A shorter text cannot be told from a message's own words.
pub const SHORTEST: usize = 4;

/// How a revision records a line that is too short to be searched for: with the name of the field that holds it.
pub fn in_field(field: &str, line: &str) -> String {
    format!("{field}={line}")
}

#[derive(Default)]
pub struct Hidden {
    /// What is searched for.
    texts: BTreeSet<String>,
    /// As the revisions record them, for [`in_field`].
    entries: BTreeSet<String>,
}

impl Hidden {
    /// `secrets` are those of one or more revisions. An entry may be a whole value, with many lines or in base64.
    pub fn new(secrets: &[String]) -> Self {
        let decoded = secrets.iter().filter_map(|secret| String::from_utf8(decode_base64(secret)?).ok());
        let mut texts = BTreeSet::new();
        for secret in secrets.iter().cloned().chain(decoded) {
            // Quoting escapes these characters, so what lies between them is looked for too.
            let pieces = secret.split(|c: char| c.is_control() || c == '"' || c == '\\');
            texts.extend(pieces.chain([&*secret]).filter(|piece| piece.trim().len() >= SHORTEST).map(String::from));
        }
        Self { texts, entries: secrets.iter().cloned().collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn hide(&self, message: &str) -> String {
        replace(message, self.find(message), |_| HIDDEN.into())
    }

    /// Replaces what is hidden in the value of `field` by what `mask` makes of it.
    pub fn mask(&self, field: &str, value: &str, mask: impl FnMut(&str) -> String) -> String {
        let (mut ranges, mut start) = (self.find(value), 0);
        for line in value.split_inclusive('\n') {
            let (indent, short) = (line.len() - line.trim_start().len(), line.trim());
            if short.len() < SHORTEST && self.entries.contains(&in_field(field, short)) {
                ranges.push(start + indent..start + indent + short.len());
            }
            start += line.len();
        }
        replace(value, ranges, mask)
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let fitting = self.texts.iter().filter(|secret| secret.len() <= text.len());
        fitting.flat_map(|secret| text.match_indices(secret.as_str())).map(|(at, found)| at..at + found.len()).collect()
    }
}

/// Ranges that overlap or touch are replaced as one.
fn replace(text: &str, mut ranges: Vec<Range<usize>>, mut mask: impl FnMut(&str) -> String) -> String {
    ranges.sort_by_key(|range| range.start);
    let (mut replaced, mut done, mut ranges) = (String::new(), 0, ranges.into_iter().peekable());
    while let Some(Range { start, mut end }) = ranges.next() {
        while let Some(next) = ranges.next_if(|next| next.start <= end) {
            end = end.max(next.end);
        }
        replaced.extend([&text[done..start], &mask(&text[start..end])]);
        done = end;
    }
    replaced + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hidden(secrets: &[&str]) -> Hidden {
        Hidden::new(&Vec::from_iter(secrets.iter().map(ToString::to_string)))
    }

    #[test]
    fn texts_are_hidden_where_they_overlap_are_escaped_or_are_decoded() {
        assert_eq!(hidden(&["abcdef", "defghi"]).hide("é abcdefghi!"), "é [hidden]!");
        assert_eq!(hidden(&["first\nsec\"ond line"]).hide(r#"first\nsec\"ond line"#), r#"[hidden]\nsec\"[hidden]"#);
        assert_eq!(hidden(&["aHVudGVyMg=="]).hide("is hunter2"), "is [hidden]");
    }

    #[test]
    fn a_short_line_is_hidden_only_in_its_field() {
        let mask = |field, value| hidden(&[&in_field("a", "7")]).mask(field, value, |_| HIDDEN.into());
        assert_eq!([mask("a", "x\n  7\n"), mask("a", "17"), mask("b", "7")], ["x\n  [hidden]\n", "17", "7"]);
    }
}
