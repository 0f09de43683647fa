//! Regular expressions as the API server reads them.

use regex::{Regex, RegexBuilder};

/// `None` if the pattern has no sure equivalent, or would take more than `most_bytes` of memory.
pub fn go_regex(pattern: &str, most_bytes: usize) -> Option<Regex> {
    RegexBuilder::new(&from_go(pattern)?).size_limit(most_bytes).build().ok()
}

/// The API server's patterns are Go's: its classes are ASCII, and it takes more characters literally.
fn from_go(pattern: &str) -> Option<String> {
    let (mut out, mut rest, mut in_class) = (String::new(), pattern, false);
    let through = |text: &str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    while let Some(first) = rest.chars().next() {
        let second = rest.chars().nth(1).unwrap_or_default();
        let (length, replacement) = match (first, second) {
            ('\\', 'd' | 'D' | 'w' | 'W' | 's' | 'S') => {
                let members = match second.to_ascii_lowercase() {
                    'd' => "0-9",
                    'w' => "0-9A-Za-z_",
                    _ => r"\t\n\f\r ",
                };
                let dash = if in_class && rest[2..].starts_with('-') { r"\-" } else { "" };
                let not = if second.is_ascii_uppercase() { "^" } else { "" };
                (2 + dash.len() / 2, Some(format!("[{not}{members}]{dash}")))
            }
            ('\\', 'p' | 'P' | 'x') if rest[2..].starts_with('{') => (through(rest, "}"), None),
            ('\\', 'b' | 'B') => (2, Some(format!(r"(?-u:\{second})"))),
            // To Go that is part of a range, and here it would be the difference of two classes.
            ('-', '-') if in_class => return None,
            ('\\', '<' | '>') => (2, Some(second.into())),
            ('\\', _) => (rest.len().min(1 + second.len_utf8()), None),
            ('[', ':') if in_class => (through(rest, ":]"), None),
            ('[' | '&' | '~', _) if in_class => (1, Some(format!("\\{first}"))),
            ('[', _) => {
                in_class = true;
                let opening = if second == '^' { 2 } else { 1 };
                (opening + usize::from(rest[opening..].starts_with(']')), None)
            }
            (']', _) => {
                in_class = false;
                (1, None)
            }
            ('{', _) if !second.is_ascii_digit() => (1, Some(r"\{".into())),
            _ => (first.len_utf8(), None),
        };
        out.push_str(replacement.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    Some(out)
}
