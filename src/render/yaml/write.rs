//! Writes block-style YAML that means the same to kubectl and to readers of YAML 1.1 or 1.2.

use std::fmt::Write;

use serde_json::{Map, Value};

use super::scalar::resolve;

/// These keys lead; the others follow in alphabetical order.
const FIRST: [&str; 5] = ["apiVersion", "kind", "metadata", "name", "namespace"];
/// Parsers look no further than 1024 characters for the colon of a key.
const LONGEST_SIMPLE_KEY: usize = 1000;

/// One document, ending in a newline.
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    match value {
        Value::String(text) => {
            quote(&mut out, text);
            out.push('\n');
        }
        _ => node(&mut out, value, 0),
    }
    out
}

/// Continues the current line. Further lines are indented by `indent`.
fn node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(fields) if !fields.is_empty() => mapping(out, fields, indent),
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                node(out, item, indent + 2);
            }
        }
        Value::String(text) if suits_literal(text) => literal(out, text, indent),
        Value::String(text) => {
            string(out, text);
            out.push('\n');
        }
        _ => {
            let _ = writeln!(out, "{value}");
        }
    }
}

fn mapping(out: &mut String, fields: &Map<String, Value>, indent: usize) {
    let first = FIRST.iter().filter_map(|key| fields.get_key_value(*key));
    let others = fields.iter().filter(|(key, _)| !FIRST.contains(&key.as_str()));
    for (index, (key, value)) in first.chain(others).enumerate() {
        pad(out, if index == 0 { 0 } else { indent });
        let start = out.len();
        string(out, key);
        if out.len() - start > LONGEST_SIMPLE_KEY {
            out.insert_str(start, "? ");
            out.push('\n');
            pad(out, indent);
        }
        out.push(':');
        let (own_line, inner) = match value {
            Value::Object(fields) => (!fields.is_empty(), indent + 2),
            Value::Array(items) => (!items.is_empty(), indent),
            _ => (false, indent + 2),
        };
        if own_line {
            out.push('\n');
            pad(out, inner);
        } else {
            out.push(' ');
        }
        node(out, value, inner);
    }
}

fn pad(out: &mut String, width: usize) {
    const BLANKS: &str = "                                                                ";
    (0..width / BLANKS.len()).for_each(|_| out.push_str(BLANKS));
    out.push_str(&BLANKS[..width % BLANKS.len()]);
}

/// Control characters, and those that parsers take for line breaks or that reorder a terminal's text.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffd}'..='\u{ffff}')
}

/// Whether it has only line feeds and printable ASCII. Most text does, and this is quick to tell.
fn is_simple(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~' | b'\n'))
}

fn suits_literal(text: &str) -> bool {
    text.contains('\n')
        && !text.trim().is_empty()
        && !text.trim_start_matches('\n').starts_with([' ', '\t'])
        && (is_simple(text) || !text.contains(|c| c != '\n' && c != '\t' && needs_escape(c)))
}

fn literal(out: &mut String, text: &str, indent: usize) {
    out.push_str(match text.strip_suffix('\n') {
        None => "|-\n",
        Some(rest) if rest.ends_with('\n') => "|+\n",
        Some(_) => "|\n",
    });
    for line in text.split_terminator('\n') {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.push_str(line);
        out.push('\n');
    }
}

fn string(out: &mut String, text: &str) {
    if suits_plain(text) { out.push_str(text) } else { quote(out, text) }
}

fn suits_plain(text: &str) -> bool {
    let is_flag =
        text.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic()) && !text.starts_with("---");
    let starts_well = is_flag || text.starts_with(|c: char| c.is_alphanumeric() || "/_$(^\\".contains(c));
    // Other readers take these for dates, times or numbers.
    let looks_numeric = text.starts_with(|c: char| c.is_ascii_digit())
        && text.matches('.').count() < 2
        && text.bytes().all(|b| b.is_ascii_hexdigit() || b"-+:._ TtZxo".contains(&b));
    starts_well
        && !looks_numeric
        && resolve(text).is_none()
        && !text.ends_with([' ', ':'])
        && !text
            .bytes()
            .zip(text.bytes().skip(1))
            .fold(false, |any, pair| any | matches!(pair, (b':', b' ') | (b' ', b'#')))
        && if is_simple(text) { !text.contains('\n') } else { !text.contains(needs_escape) }
}

fn quote(out: &mut String, text: &str) {
    if text.contains(['"', '\\']) && !text.contains(|c| c == '\'' || needs_escape(c)) {
        let _ = write!(out, "'{text}'");
        return;
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ if needs_escape(c) => {
                let _ = write!(out, "\\u{:04x}", u32::from(c));
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}
