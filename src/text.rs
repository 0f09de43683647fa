//! Decodes files, and makes text from bundles, registries and clusters fit for messages.

use std::borrow::Cow;
use std::fmt::{Display, Write};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the text is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8")]
pub struct Malformed;

/// The text of a file, without its byte order mark.
pub fn decode(data: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(data);
    if is_malformed { Err(Malformed) } else { Ok(text) }
}

/// Escapes control characters, so that foreign text cannot drive a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Printable text of at most `bytes` bytes.
pub fn bounded(text: &str, bytes: usize) -> String {
    let mut safe = printable(text);
    if safe.len() > bytes {
        safe.truncate(safe.floor_char_boundary(bytes.saturating_sub('…'.len_utf8())));
        safe.push('…');
    }
    safe
}

/// Foreign text in quotes, short enough to leave room for the rest of a message.
pub fn quoted(foreign: &str) -> String {
    format!("\"{}\"", bounded(foreign, 200))
}

/// Joins the first `most` items and counts the rest.
pub fn some_of(items: impl IntoIterator<Item = impl Display>, most: usize, separator: &str) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    let mut text = shown.join(separator);
    let rest = items.count();
    if rest > 0 {
        let _ = write!(text, "{separator}and {rest} more");
    }
    text
}

/// The first `most` items as lines of bounded length, and a last line that counts the rest.
pub fn listed(items: impl IntoIterator<Item = impl Display>, most: usize) -> Vec<String> {
    let mut items = items.into_iter();
    let mut lines: Vec<_> = items.by_ref().take(most).map(|item| bounded(&item.to_string(), 600)).collect();
    lines.extend(Some(items.count()).filter(|rest| *rest > 0).map(|rest| format!("and {rest} more")));
    lines
}

/// An error followed by each of its causes that adds something.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            let _ = write!(text, ": {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\u{1b}[2J\né"), "a\\u{1b}[2J\\né");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(bounded("ééééé", 8), "éé…");
        assert_eq!(bounded("short", 8), "short");
    }

    #[test]
    fn long_lists_count_what_they_leave_out() {
        assert_eq!(some_of(1..=5, 2, ", "), "1, 2, and 3 more");
        assert_eq!(some_of(1..=2, 2, ", "), "1, 2");
    }
}
