//! Where the syntax of go-yaml v2 differs from YAML 1.2, which the parser reads.

use std::borrow::Cow;

use granit_parser::ScalarStyle;

use super::cause::Cause;
use super::piece::{Fault, Piece};

/// The text as kubectl hands it to its parser, with the line breaks of YAML 1.1.
pub fn prepare(piece: Piece<'_>) -> Result<Cow<'_, str>, Fault> {
    let mut text = Cow::Borrowed(piece.text);
    let is_ordinary = |byte: u8| matches!(byte, b' '..=b'~' | b'\n' | b'\r' | b'\t');
    // `fold` has no early exit, unlike `all`, so the compiler vectorises it.
    if !text.bytes().fold(true, |all, byte| all & is_ordinary(byte)) {
        check_characters(piece)?;
        if text.contains('\u{85}') {
            text = text.replace('\u{85}', "\n").into();
        }
    }
    if !text.ends_with('\n') {
        text.to_mut().push('\n');
    }
    Ok(text)
}

fn check_characters(piece: Piece) -> Result<(), Fault> {
    for (offset, c) in piece.text.char_indices().filter(|(_, c)| !matches!(c, ' '..='~')) {
        let (before, after) = piece.text.split_at(offset);
        let cause = match c {
            '\t' | '\n' | '\r' | '\u{85}' => continue,
            // Line breaks to kubectl, which would drop the blanks around them.
            '\u{2028}' | '\u{2029}'
                if before.ends_with([' ', '\t']) || after.chars().nth(1).is_some_and(|c| c == ' ' || c == '\t') =>
            {
                "a Unicode line or paragraph separator beside a blank is ambiguous; remove it, or escape it in double quotes"
            }
            _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => {
                "control characters are not allowed; save the file as UTF-8 text, and escape them in double quotes"
            }
            _ => continue,
        };
        return Err(Fault::new(piece.line_at(offset), cause));
    }
    Ok(())
}

/// `source` is the scalar as written.
pub fn check_scalar(source: &str, style: ScalarStyle, in_flow: bool) -> Result<(), Cause> {
    match style {
        ScalarStyle::Plain if in_flow && source.contains('?') => Err(Cause::BareQuestionMark),
        ScalarStyle::DoubleQuoted => check_escapes(source),
        _ => Ok(()),
    }
}

fn check_escapes(mut rest: &str) -> Result<(), Cause> {
    while let Some((_, escape)) = rest.split_once('\\') {
        match escape.as_bytes() {
            [b'/', ..] => return Err(Cause::EscapedSlash),
            [b'u', b'd' | b'D', b'8'..=b'9' | b'a'..=b'f' | b'A'..=b'F', ..] => {
                return Err(Cause::SurrogatePair);
            }
            _ => rest = escape.strip_prefix('\\').unwrap_or(escape),
        }
    }
    Ok(())
}

/// The offset of a tab that starts a line in the text between two nodes, be that line blank or a comment.
pub fn leading_tab(between: &str) -> Option<usize> {
    between.find("\n\t").map(|offset| offset + 1)
}
